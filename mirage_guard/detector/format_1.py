"""Format 1 of the calibration file. Frozen: every later release must read these names.

A file maps each name to an array, or to a JSON value in its header. An absent part is a JSON null
under the part's name.
"""

from collections.abc import Container, Mapping
from functools import partial
from typing import Any

import numpy as np

from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.features.reference import Reference
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.prompt.sentence_head import Basis, SentenceHead

# Name on disk: attribute in memory. Only the right-hand side may change.
_ENCODER = {"encoder": "encoder", "fingerprint": "fingerprint"}
_STATISTICS = {
    "related_scores": "related_scores",
    "vote_weights": "vote_weights",
    "typical_curves": "typical_curves",
    "fitted_images": "fitted_images",
}
FUSION = {
    "fusion.names": "names",
    "fusion.means": "means",
    "fusion.weights": "weights",
    "fusion.bias": "bias",
    "fusion.split_features": "split_features",
    "fusion.split_points": "split_points",
    "fusion.node_values": "node_values",
}
_REFERENCE = {"reference.texts": "texts", "reference.images": "images"}
_PROMPT_MODEL = {
    "reader.routing": "routing",
    "reader.topics.captions": "captions",
    "reader.topics.caption_topics": "caption_topics",
    "reader.topics.suits": "suits",
    "reader.topics.kin": "suits_family",
    "reader.topics.prompts": "prompts",
}
_HEAD = {"reader.head.weights": "weights", "reader.head.families": "families"}
_BASIS = {
    "reader.head.basis.mean_meaning": "mean_pooled",
    "reader.head.basis.mean_words": "mean_words",
    "reader.head.basis.centres": "centres",
}
# Tables of embeddings are most of the file, and half precision is enough for them.
_FLOAT16 = (
    *_REFERENCE,
    "reader.topics.captions",
    "reader.topics.prompts",
    "reader.head.basis.centres",
)


def stored(part: object, schema: Mapping[str, str]) -> dict[str, Any]:
    return {name: getattr(part, attribute) for name, attribute in schema.items()}


def restored(
    values: Mapping[str, Any], halved: Container[str], schema: Mapping[str, str]
) -> dict[str, Any]:
    """The arguments that rebuild a `stored` part. Arrays named in `halved` go back to float32."""
    return {
        attribute: values[name].astype(np.float32) if name in halved else values[name]
        for name, attribute in schema.items()
    }


def encode(calibration: Calibration) -> dict[str, Any]:
    model, reference = calibration.prompt_model, calibration.reference
    values = stored(calibration, _ENCODER)
    if model:
        values |= stored(model, _PROMPT_MODEL) | stored(model.head, _HEAD)
        values |= stored(model.head.basis, _BASIS)
    else:
        values["reader"] = None
    values |= stored(reference, _REFERENCE) if reference else {"reference": None}
    values |= stored(calibration.fusion, FUSION) | stored(calibration, _STATISTICS)
    return values | {name: values[name].astype(np.float16) for name in _FLOAT16 if name in values}


def decode(values: Mapping[str, Any]) -> Calibration:
    arguments = partial(restored, values, _FLOAT16)
    model = None
    if "reader" not in values:
        head = SentenceHead(basis=Basis(**arguments(_BASIS)), **arguments(_HEAD))
        model = PromptModel(head=head, **arguments(_PROMPT_MODEL))
    return Calibration(
        prompt_model=model,
        reference=None if "reference" in values else Reference(**arguments(_REFERENCE)),
        fusion=Fusion(**arguments(FUSION)),
        averages_frames=False,
        budget_spent=0.85,
        probed=0.23,
        **arguments(_ENCODER | _STATISTICS),
    )
