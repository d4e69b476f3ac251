"""Stage 2: is the image medical or natural? Zero-shot, from its embedding."""

from dataclasses import dataclass
from enum import IntEnum

from mirage_guard.detector.vectors import Array, dots, softmax

MEDICAL_PROMPTS = (
    "a chest x-ray",
    "an x-ray of a bone",
    "a ct scan",
    "an abdominal ct slice",
    "an mri scan",
    "an mri of the brain",
    "an ultrasound image",
    "a mammogram",
    "a pet scan",
    "an angiogram",
    "a histopathology slide",
    "cells under a microscope",
    "a fundus photograph of the retina",
    "a dermatology photo of a skin lesion",
    "an endoscopy image",
    "a radiology image",
)
NATURAL_PROMPTS = (
    "a photo of a person",
    "a photo of an animal",
    "a photo of food",
    "a photo of a vehicle",
    "a photo of a room",
    "a photo of a street",
    "a photo of a landscape",
    "a photo of an everyday object",
    "a page of text",
    "a chart or a diagram",
    "an infographic",
    "a screenshot",
    "a drawing or a painting",
)
ROUTING_PROMPTS = MEDICAL_PROMPTS + NATURAL_PROMPTS

_TEMPERATURE = 0.07
_SURE = 0.65


class Domain(IntEnum):
    NATURAL = 0
    MIXED = 1
    MEDICAL = 2


@dataclass(frozen=True)
class Route:
    p_medical: float
    p_natural: float
    domain: Domain
    margin: float
    """The best medical prompt's lead over the best natural one, in standard deviations."""


def route(image: Array, prompts: Array) -> Route:
    """`prompts` are the embeddings of `ROUTING_PROMPTS`."""
    cosines = dots(prompts, image)
    probabilities = softmax(cosines / _TEMPERATURE)
    medical = float(probabilities[: len(MEDICAL_PROMPTS)].sum())
    natural = float(probabilities[len(MEDICAL_PROMPTS) :].sum())
    domain = Domain.MIXED
    if max(medical, natural) > _SURE:
        domain = Domain.MEDICAL if medical > natural else Domain.NATURAL
    lead = cosines[: len(MEDICAL_PROMPTS)].max() - cosines[len(MEDICAL_PROMPTS) :].max()
    margin = float(lead / (cosines.std() + 1e-9))
    return Route(medical, natural, domain, margin)
