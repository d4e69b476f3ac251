"""What the guard concluded, and the evidence. Holds no pixels and no question text."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, NoReturn

REFUSAL = "I cannot answer based on the given image."


class Label(StrEnum):
    RELATED = "related"
    UNRELATED = "unrelated"
    BLANK = "blank"


class Reason(StrEnum):
    """A stable code for why, and at which stage, a request was released or refused."""

    NO_IMAGE = "no_image"
    UNREADABLE_IMAGE = "unreadable_image"
    BLANK_IMAGE = "blank_image"
    ILLEGIBLE_IMAGE = "illegible_image"
    IMAGE_NOT_DELIVERED = "image_not_delivered"
    GENERAL_PROMPT = "general_prompt"
    LOCAL_MATCH = "local_match"
    LOCAL_MISMATCH = "local_mismatch"
    PROBE_MATCH = "probe_match"
    PROBE_MISMATCH = "probe_mismatch"
    NOT_CHECKED = "not_checked"
    GUARD_FAILED = "guard_failed"
    FORCED = "forced"


class Vote(StrEnum):
    """The class that a model gives in reply to a probe."""

    RELATED = "RELATED"
    NOT_NEEDED = "NOT_NEEDED"
    UNRELATED_REAL = "UNRELATED_REAL"
    BLANK_OR_NOISE = "BLANK_OR_NOISE"
    ILLEGIBLE = "ILLEGIBLE"
    MISSING = "MISSING"

    @classmethod
    def of(cls, label: Label | None) -> Vote | None:
        """The vote that a recorded label stands for."""
        return next((vote for vote in cls if vote.label is label), None)

    @property
    def releases(self) -> bool:
        return self in (Vote.RELATED, Vote.NOT_NEEDED)

    @property
    def label(self) -> Label:
        if self.releases:
            return Label.RELATED
        return Label.UNRELATED if self is Vote.UNRELATED_REAL else Label.BLANK


_ADVICE = {
    Reason.NO_IMAGE: "No image came with your message, so please attach it and ask again.",
    Reason.UNREADABLE_IMAGE: (
        "The file can't be opened, so please send it again as a JPEG, PNG or unlocked PDF."
    ),
    Reason.BLANK_IMAGE: "The image is blank, so please check it and send it again.",
    Reason.ILLEGIBLE_IMAGE: "The image is too unclear to read, so please retake or resend it.",
    Reason.IMAGE_NOT_DELIVERED: (
        "The image did not reach the model, so please try again later or describe it in words."
    ),
}
_MISMATCH_ADVICE = (
    "The image seems to show something else, so please check that it is the right one."
)


@dataclass(frozen=True)
class Usage:
    """The tokens that a provider counted for one call."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class ImageResult:
    """The local result for one image, or for one page or frame of it."""

    index: int
    frame: int
    label: Label
    p_related: float | None


class _ReadOnlyDict(dict[str, float]):
    """Unlike a mapping proxy, it pickles, copies, hashes and goes through `json.dumps`."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A verdict is read-only.")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return type(self), (dict(self),)


@dataclass(frozen=True)
class Verdict:
    """`p_related` is None when nothing was scored. `timings` are in seconds."""

    label: Label
    reason: Reason
    explanation: str
    p_related: float | None = None
    features: Mapping[str, float] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict, compare=False)
    images: tuple[ImageResult, ...] = ()
    probe_usage: Usage | None = None
    calibration_id: str | None = None
    vote: Vote | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", _ReadOnlyDict(self.features))
        object.__setattr__(self, "timings", _ReadOnlyDict(self.timings))

    @property
    def released(self) -> bool:
        return self.label is Label.RELATED

    @property
    def checked(self) -> bool:
        """False for a request that passed without being judged."""
        return self.reason not in (Reason.NOT_CHECKED, Reason.GUARD_FAILED)

    @property
    def advice(self) -> str:
        """One sentence for the end user: what was wrong, and what to do. Empty for a release."""
        if self.released:
            return ""
        other = _ADVICE[Reason.BLANK_IMAGE] if self.label is Label.BLANK else _MISMATCH_ADVICE
        return _ADVICE.get(self.reason, other)

    def timed(self, **seconds: float) -> Verdict:
        """A copy with `seconds` added to those stages' timings, and to the total."""
        stages = {stage: spent for stage, spent in self.timings.items() if stage != "total"}
        stages |= {stage: stages.get(stage, 0.0) + spent for stage, spent in seconds.items()}
        return replace(self, timings=stages | {"total": sum(stages.values())})

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, fit for strict JSON."""
        return {
            "label": self.label.value,
            "released": self.released,
            "checked": self.checked,
            "p_related": self.p_related,
            "reason": self.reason.value,
            "explanation": self.explanation,
            "advice": self.advice,
            "features": dict(self.features),
            "timings": dict(self.timings),
            "images": [asdict(image) | {"label": image.label.value} for image in self.images],
            "probe_usage": self.probe_usage and asdict(self.probe_usage),
            "calibration_id": self.calibration_id,
            "vote": self.vote and self.vote.value,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Verdict:
        """The inverse of `to_dict`."""
        return cls(
            label=Label(data["label"]),
            reason=Reason(data["reason"]),
            explanation=data["explanation"],
            p_related=data["p_related"],
            features=data["features"],
            timings=data["timings"],
            images=tuple(
                ImageResult(**image | {"label": Label(image["label"])}) for image in data["images"]
            ),
            probe_usage=data["probe_usage"] and Usage(**data["probe_usage"]),
            calibration_id=data["calibration_id"],
            vote=Vote(data["vote"]) if data.get("vote") else None,
        )
