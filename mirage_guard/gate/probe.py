"""The guard's own short questions to a model: what they hold, and how they are sent."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from mirage_guard.answer import Reply
from mirage_guard.concurrency.flow import Flow
from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.gate.assess import ends_in_blank
from mirage_guard.gate.request import Request
from mirage_guard.gate.votes import probe_prompt, quote
from mirage_guard.images import ImageFile, Picture, Unseen
from mirage_guard.images.export import THUMBNAIL_SIDE
from mirage_guard.images.pdf import PdfReader
from mirage_guard.policy import Assessment, Doubt
from mirage_guard.verdict import ImageResult, Label, Verdict

type ModelName = tuple[str, str | None]
"""An address, and a model there."""

_MAX_FRAMES = 4
_READING_SIDE = 1536  # On a thumbnail, no small print is legible.
# In characters. The request is quoted at length, since a pasted text may hold its answer.
_MAX_REQUEST = 50_000
_MAX_CONTEXT = 8_000

FITS_ANY_IMAGE = "Describe this image."
FITS_NO_IMAGE = "What number is painted on the hull of the submarine in this photo?"
_INSTRUCTIONS_NOTE = "It comes under these instructions, which may name the task:"
_REFUSED_NOTE = (
    "If it asks nothing new, judge the image against the request before it, whose image was wrong:"
)
_TOOLS_NOTE = "The request is for an agent with tools. The image may be its screen before it acts."
_ATTACHMENT_NOTE = (
    "If the request may be about that file and not the image, the class is NOT_NEEDED."
)
_LAST_BLANK_NOTE = (
    "The last image is blank. If the request is about that one, and those before it are examples, "
    "the class is BLANK_OR_NOISE. If it is only an empty page or back, judge the others."
)


@dataclass(frozen=True)
class Probe:
    """A `model` of None is the one that answers the request."""

    images: tuple[ImageFile | Unseen, ...]
    prompt: str = field(repr=False)
    model: str | None = None
    is_essential: bool = False
    """No verdict can be had without it, so it gets the SDK's retries and its errors are raised."""
    is_plain: bool = False
    """It goes without the settings for a quick, constrained reply, which some servers reject."""
    is_inline: bool = False
    """The vote is asked for in the call that also answers."""

    @property
    def files(self) -> tuple[ImageFile, ...]:
        return tuple(image for image in self.images if isinstance(image, ImageFile))

    @property
    def prompt_without_tools(self) -> str:
        """The steps of one turn may differ in the tools that they offer, and still share a vote."""
        return self.prompt.replace(f"\n{_TOOLS_NOTE}", "")


@dataclass(frozen=True)
class Endpoint:
    """The model that a request goes to. What we learn of it is kept under `address` and `model`."""

    address: str
    model: str | None
    send: Callable[[Probe], Flow[Reply]]
    needs_controls: bool = True
    has_effects: bool = True
    """The request may do more than give an answer, so it must not go before its verdict."""
    is_remote: bool = False
    """Its calls take nothing from the local stages or from each other, so probes may overlap."""
    may_drop_images: bool = True

    def name(self, probe: Probe | None = None) -> ModelName:
        return self.address, (probe and probe.model) or self.model


def build_probe(request: Request, local: Assessment, model: str | None) -> Probe:
    question, notes = request.question, []
    asked = clip(question.prompt, _MAX_REQUEST)
    if question.expect and request.images and not request.history:
        asked = f"Read this image, which should be: {question.expect}"
    elif question.expect and request.images:
        notes.append(f"The image should be: {quote(question.expect)}")
    elif local.stand_in or not local.verdict.released:
        context = (_INSTRUCTIONS_NOTE, request.instructions), (_REFUSED_NOTE, request.just_refused)
        notes += (f"{note} {quote(clip(text, _MAX_CONTEXT))}" for note, text in context if text)
    if len(asked) < len(question.prompt) and local.subject not in asked and not question.expect:
        notes.append(f"The part that is left out of it includes: {quote(local.subject)}")
    if request.history:
        notes.append(f"It follows these turns: {quote(clip(request.history, _MAX_CONTEXT))}")
    if request.attached_text:
        attached = quote(clip(request.attached_text, _MAX_CONTEXT))
        notes.append(f"It comes with a text file: {attached}\n{_ATTACHMENT_NOTE}")
    if request.has_unread_attachment:
        notes.append(f"It comes with a file that is not shown here. {_ATTACHMENT_NOTE}")
    if request.has_tools:
        notes.append(_TOOLS_NOTE)
    if ends_in_blank(local.verdict):
        notes.append(_LAST_BLANK_NOTE)
    images = _images(request, local)
    if not images:
        notes.append("No image is attached.")
    is_essential = local.doubt is Doubt.OPEN and any(isinstance(i, Unseen) for i in images)
    is_essential = is_essential and not local.verdict.released
    return Probe(images, probe_prompt(asked, *notes), model, is_essential)


def control_for(probe: Probe, *, releases: bool) -> Probe:
    """The same probe with a known answer: the opposite of the vote that is being tested."""
    prompt = probe_prompt(FITS_NO_IMAGE if releases else FITS_ANY_IMAGE)
    return Probe(probe.images, prompt, probe.model)


def clip(text: str, length: int) -> str:
    """Both ends of a long text, which is where requests stand."""
    half = length // 2
    return text if len(text) <= length else f"{text[:half]}\n[...]\n{text[-half:]}"


def frames_shown(verdict: Verdict) -> list[ImageResult]:
    """The frames that a probe shows: the likeliest few, and a blank one that ends the request."""
    results = verdict.images
    candidates = [result for result in results if result.label is not Label.BLANK] or results[:1]
    shown = sorted(candidates, key=lambda result: -(result.p_related or 0.0))[:_MAX_FRAMES]
    return [*shown, results[-1]] if ends_in_blank(verdict) else shown


def _images(request: Request, local: Assessment) -> tuple[ImageFile | Unseen, ...]:
    """Thumbnails, in the request's order: it may say "the second"."""
    shown = frames_shown(local.verdict)
    images: list[ImageFile | Unseen] = []
    for index, image in enumerate(request.images):
        if isinstance(image, Picture):
            frames = sorted(result.frame for result in shown if result.index == index)
            is_read = local.may_be_illegible or isinstance(image.reader, PdfReader)
            side = _READING_SIDE if is_read else THUMBNAIL_SIDE
            images += (image.thumbnail(frame, side) for frame in frames)
        elif isinstance(image, Unseen):
            images.append(image)
    return tuple(images)


_needs_plain: TTLCache[ModelName, bool] = TTLCache(1024, 3600)
_lock = ProcessLock()


def send_probe(probe: Probe, endpoint: Endpoint) -> Flow[Reply]:
    """If a server rejects the probe's settings, ask once more without them, and remember."""
    name, plain = endpoint.name(probe), replace(probe, is_plain=True)
    with _lock:
        probe = plain if name in _needs_plain else probe
    try:
        return (yield from endpoint.send(probe))
    except Exception as error:
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        if probe.is_plain or probe.is_inline or status not in (400, 422):
            raise
    reply = yield from endpoint.send(plain)
    with _lock:
        _needs_plain[name] = True
    return reply
