"""Each kind of file, in each shape that an API takes it, through the real SDKs."""

import io

import pytest
from PIL import Image

from mirage_guard import GuardedVLM, Reason, guard, verdict_of
from mirage_guard.errors import LimitError
from mirage_guard.testing import FakeDetector
from tests.images.documents import INVOICE_TEXT, LOCK, black, fading_in, pdf, video
from tests.images.samples import saved, scene
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, b64, make_client
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

PDF, MP4, PNG = "application/pdf", "video/mp4", "image/png"
GOOD_PDF = pdf(INVOICE_TEXT)
FILES = {
    "image": (PNG, INVOICE, Reason.LOCAL_MATCH),
    "blank image": (PNG, BLANK, Reason.BLANK_IMAGE),
    "pdf": (PDF, GOOD_PDF, Reason.LOCAL_MATCH),
    "scanned pdf": (PDF, pdf("", scene()), Reason.LOCAL_MATCH),
    "blank pdf": (PDF, pdf("", Image.new("RGB", (99, 99), "white")), Reason.BLANK_IMAGE),
    "empty pdf": (PDF, b"", Reason.NO_IMAGE),
    "damaged pdf": (PDF, GOOD_PDF[:200], Reason.UNREADABLE_IMAGE),
    "encrypted pdf": (PDF, pdf(INVOICE_TEXT, trailer=LOCK), Reason.UNREADABLE_IMAGE),
    "video": (MP4, video(fading_in(scene())), Reason.LOCAL_MATCH),
    "black video": (MP4, video(black()), Reason.BLANK_IMAGE),
    "damaged video": ("video/mpeg", b"\0\0\1\xba" + bytes(99), Reason.UNREADABLE_IMAGE),
    "unread video": (MP4, video(black()).replace(b"avc1", b"zzzz"), Reason.NOT_CHECKED),
    "text": ("text/csv", b"BMI,age\n21.5,40\n23.0,51\n", Reason.NOT_CHECKED),
}
every_api = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


def url(media_type, data):
    return f"data:{media_type};base64,{b64(data)}"


def attached(api, media_type, data):
    """A file in the API's own usual shape."""
    is_video = media_type.startswith("video/")
    if api is GEMINI:
        return {"inline_data": {"mime_type": media_type, "data": data}}
    if media_type == PNG:
        return api.image(data)
    if api is MESSAGES:
        source = {"type": "base64", "media_type": media_type, "data": b64(data)}
        if media_type.startswith("text/"):
            source = {"type": "text", "media_type": "text/plain", "data": data.decode()}
        return {"type": "video" if is_video else "document", "source": source}
    if api is RESPONSES:
        return {"type": "input_file", "filename": "a", "file_data": url(media_type, data)}
    if is_video:
        return {"type": "video_url", "video_url": {"url": url(media_type, data)}}
    return {"type": "file", "file": {"file_data": url(media_type, data)}}


@pytest.fixture
def judge(provider):
    def judge(api, *parts, detector=None, config=None, **settings):
        client = make_client(api.kind, provider.url)
        client = guard(client, detector=detector or FakeDetector(), **settings)
        asked_before = len(provider.questions)
        verdict = verdict_of(api.create(client, api.user(*parts, QUESTION), **config or {}))
        assert len(provider.questions) - asked_before == verdict.released
        return verdict

    return judge


@every_api
@pytest.mark.parametrize("name", FILES)
def test_each_file_on_each_api(api, name, judge, provider):
    media_type, data, reason = FILES[name]
    verdict = judge(api, attached(api, media_type, data))
    assert verdict.reason is reason
    if verdict.released and name != "text":
        assert provider.questions[0].images == [data]


SHAPES = {
    "file with a format": lambda t, d: {"type": "file", "file": {"file_data": b64(d), "format": t}},
    "bare file": lambda t, d: {"type": "file", "file": {"file_data": b64(d)}},
    "undeclared file": lambda t, d: attached(CHAT, "application/octet-stream", d),
    "image_url": lambda t, d: CHAT.url(url(t, d)),
    "bare image_url": lambda t, d: CHAT.url(b64(d)),
    "with a caption": lambda t, d: CHAT.url(url(t, d)) | {"text": "A caption"},
    "untyped": lambda t, d: {"image_url": b64(d)},
    "untyped image": lambda t, d: {"image": b64(d)},
    "langchain": lambda t, d: {"type": "image", "base64": b64(d), "mime_type": t},
    "anthropic's": lambda t, d: attached(MESSAGES, t, d),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["image", "blank image", "pdf", "blank pdf"])
def test_other_shapes_in_chat(shape, name, judge):
    media_type, data, reason = FILES[name]
    assert judge(CHAT, SHAPES[shape](media_type, data)).reason is reason


def test_images_inside_an_anthropic_document(judge):
    def document(image):
        content = MESSAGES.parts(["Page 1", image])
        return {"type": "document", "source": {"type": "content", "content": content}}

    assert judge(MESSAGES, document(INVOICE)).reason is Reason.LOCAL_MATCH
    assert judge(MESSAGES, document(BLANK)).reason is Reason.BLANK_IMAGE


@pytest.mark.parametrize(
    ("api", "part"),
    [
        (CHAT, {"type": "image", "handle": "a1"}),
        (CHAT, {"type": "file", "file": {"file_id": "file-1", "format": "image/png"}}),
        (GEMINI, {"file_data": {"file_uri": "https://files.invalid/v1beta/files/a1"}}),
    ],
    ids=["unknown", "named", "no type"],
)
def test_an_image_that_we_cannot_see_is_left_to_the_probe(api, part, judge, provider):
    assert judge(api, part).reason is Reason.PROBE_MATCH
    provider.vote = "UNRELATED_REAL"
    assert judge(api, part).reason is Reason.PROBE_MISMATCH
    assert b"a1" in provider.probes[0].raw or b"file-1" in provider.probes[0].raw


def test_a_pdf_by_url_is_judged_if_it_can_be_fetched(judge, provider):
    provider.files["/blank"] = FILES["blank pdf"][1]
    part = {"type": "document", "source": {"type": "url", "url": f"{provider.url}/blank"}}
    assert judge(MESSAGES, part).reason is Reason.NOT_CHECKED  # The address is private.
    detector = FakeDetector()
    detector.allow_private_urls = True
    assert judge(MESSAGES, part, detector=detector).reason is Reason.BLANK_IMAGE
    assert provider.probes == []


@every_api
def test_a_pdf_is_an_image_where_one_is_required(api, judge):
    assert judge(api, attached(api, PDF, GOOD_PDF), require_image=True).released
    assert not judge(api, attached(api, *FILES["text"][:2]), require_image=True).released


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=wire.name)
def test_an_uploaded_document_passes_and_may_be_what_is_asked_about(api, judge, provider):
    assert judge(api, api.document(), require_image=True).reason is Reason.NOT_CHECKED
    both, unrelated = (api.document(), INVOICE), FakeDetector("unrelated")
    assert judge(api, *both, detector=unrelated, self_assessment="never").released
    provider.vote = "UNRELATED_REAL"
    assert not judge(api, *both, detector=unrelated).released
    assert b"a file that is not shown here" in provider.probes[0].raw


@every_api
def test_no_attachment_exempts_the_images_beside_it(api, judge, provider):
    text = attached(api, *FILES["text"][:2])
    assert judge(api, text, BLANK).reason is Reason.BLANK_IMAGE
    assert judge(api, api.document(), BLANK).reason is Reason.BLANK_IMAGE
    assert not judge(api, text, INVOICE, detector=FakeDetector("unrelated")).released
    provider.vote = "NOT_NEEDED"
    assert judge(api, text, INVOICE, detector=FakeDetector("unrelated", unsure=True)).released
    assert b"BMI,age" in provider.probes[-1].raw


@every_api
def test_a_later_question_is_judged_against_the_newest_pdf(api, provider, detector):
    client = guard(make_client(api.kind, provider.url), detector=detector)
    history = api.user(attached(api, *FILES["blank pdf"][:2]), "Keep this."), api.assistant("OK.")
    provider.vote = "BLANK_OR_NOISE"
    response = api.create(client, *history, api.user("What does the picture above show?"))
    assert verdict_of(response).reason is Reason.BLANK_IMAGE


def test_a_record_keeps_the_file_whole(judge, tmp_path):
    for name in ("pdf", "video"):
        judge(GEMINI, attached(GEMINI, *FILES[name][:2]), record=tmp_path)
    kept = {path.suffix: path.read_bytes() for path in (tmp_path / "images").iterdir()}
    assert kept == {".pdf": GOOD_PDF, ".mp4": FILES["video"][1]}


def test_a_call_that_draws_asks_no_question(judge):
    assert judge(GEMINI, BLANK, config={"response_modalities": ["TEXT", "IMAGE"]}).released
    assert judge(GEMINI, config={"response_modalities": ["IMAGE"]}, require_image=True).released
    assert not judge(GEMINI, BLANK, config={"response_modalities": ["TEXT"]}).released
    assert judge(CHAT, BLANK, config={"modalities": ["image", "text"]}).released
    assert judge(RESPONSES, BLANK, config={"tool_choice": {"type": "image_generation"}}).released


@pytest.fixture
def sent(provider):
    def sent(kind, source):
        vlm = GuardedVLM(make_client(kind, provider.url), "m", detector=FakeDetector())
        assert vlm.ask(source, QUESTION) == provider.answer
        return provider.questions[-1]

    return sent


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("azure", b'"file_data"'), ("anthropic", b'"document"'), ("gemini", PDF.encode())],
)
def test_ask_sends_the_pdf_itself(kind, shape, sent):
    request = sent(kind, GOOD_PDF)
    assert request.images == [GOOD_PDF]
    assert shape in request.raw


def test_ask_sends_pages_and_frames_where_the_file_is_not_taken(sent):
    clip = FILES["video"][1]
    assert [page[:4] for page in sent("openai", pdf("One", "Two")).images] == [b"\x89PNG"] * 2
    assert len(sent("anthropic", clip).images) == 8
    assert sent("gemini", clip).images == [clip]


def test_ask_keeps_to_each_providers_limits(sent):
    def sizes(request):
        return {Image.open(io.BytesIO(image)).size for image in request.images}

    photo = saved(scene().convert("L").resize((8000, 6000), Image.Resampling.NEAREST), "JPEG")
    ((width, height),) = sizes(sent("azure", photo))
    assert 29_000 < -(-width // 32) * -(-height // 32) <= 30_000
    scan = saved(scene((2400, 200)), "JPEG")
    assert sizes(sent("anthropic", [scan] * 20)) == {(2400, 200)}
    assert max(max(sizes(sent("anthropic", [scan] * 21)))) <= 2000
    with pytest.raises(LimitError, match="takes 100"):
        sent("anthropic", [INVOICE] * 101)


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=["chat", "responses"])
@pytest.mark.parametrize(
    "mark", [{"prompt_cache_breakpoint": {"mode": "explicit"}}, {"cache_control": {"ttl": "1h"}}]
)
def test_a_cache_mark_is_not_taken_for_an_images_source(provider, guarded, api, mark):
    response = api.create(guarded(api), api.user(api.url("") | mark, QUESTION))
    assert verdict_of(response).reason is Reason.NO_IMAGE
    assert provider.requests == []
