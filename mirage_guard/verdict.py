"""What the guard concluded, and the evidence. Holds no pixels and no question text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
    GENERAL_PROMPT = "general_prompt"
    LOCAL_MATCH = "local_match"
    LOCAL_MISMATCH = "local_mismatch"
    PROBE_MATCH = "probe_match"
    PROBE_MISMATCH = "probe_mismatch"
    NOT_CHECKED = "not_checked"
    GUARD_FAILED = "guard_failed"
    FORCED = "forced"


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

    def to_dict(self) -> dict[str, Any]:
        """Plain values only, fit for strict JSON."""
        return {
            "label": self.label.value,
            "released": self.released,
            "checked": self.checked,
            "p_related": self.p_related,
            "reason": self.reason.value,
            "explanation": self.explanation,
            "features": dict(self.features),
            "timings": dict(self.timings),
            "images": [asdict(image) | {"label": image.label.value} for image in self.images],
            "probe_usage": self.probe_usage and asdict(self.probe_usage),
            "calibration_id": self.calibration_id,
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
        )
