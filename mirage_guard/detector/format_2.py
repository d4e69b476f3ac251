"""Format 2 of the calibration file: format 1's names, and these. Frozen as format 1 is."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mirage_guard.detector import format_1
from mirage_guard.detector.calibration import Calibration, SecondLook
from mirage_guard.detector.features.second_look import Perceptron, Readout
from mirage_guard.detector.fusion import Fusion

# Name on disk: attribute in memory. Only the right-hand side may change.
_SETTINGS = {name: name for name in ("averages_frames", "budget_spent", "probed")}
_SECOND_LOOK = {
    "second_look.fingerprint": "fingerprint",
    "second_look.related_scores": "related_scores",
}
_FUSION = {f"second_look.{name}": attribute for name, attribute in format_1.FUSION.items()}
_PERCEPTRON = ("mean", "scale", "hidden_weights", "hidden_bias", "weights", "bias")
_WHOLE = {f"second_look.whole.{name}": name for name in _PERCEPTRON}
_BY_TOKEN = {f"second_look.contrast.{name}": name for name in _PERCEPTRON}
_SUBJECT = {f"second_look.subject.{name}": name for name in _PERCEPTRON}
_FLOAT16 = [name for name in _WHOLE | _BY_TOKEN | _SUBJECT if name.endswith(".hidden_weights")]


def encode(calibration: Calibration) -> dict[str, Any]:
    values = format_1.encode(calibration) | format_1.stored(calibration, _SETTINGS)
    if (look := calibration.second_look) is None:
        return values | {"second_look": None}
    for part, schema in (
        (look, _SECOND_LOOK),
        (look.fusion, _FUSION),
        (look.readout.whole, _WHOLE),
        (look.readout.by_token, _BY_TOKEN),
        (look.readout.subject, _SUBJECT),
    ):
        values |= format_1.stored(part, schema)
    return values | {name: values[name].astype(np.float16) for name in _FLOAT16}


def decode(values: Mapping[str, Any]) -> Calibration:
    arguments = partial(format_1.restored, values, _FLOAT16)
    look = None
    if "second_look" not in values:
        readout = Readout(*(Perceptron(**arguments(s)) for s in (_WHOLE, _BY_TOKEN, _SUBJECT)))
        fusion = Fusion(**arguments(_FUSION))
        look = SecondLook(readout=readout, fusion=fusion, **arguments(_SECOND_LOOK))
    first = format_1.decode(values)
    return replace(first, second_look=look, **arguments(_SETTINGS))
