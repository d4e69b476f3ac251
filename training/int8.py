"""`python -m training.int8 CORPUS`: fit what the default encoder needs to run in int8.

It reads train images, drawn documents and our own prompts, in float32, in about a minute.
"""

from __future__ import annotations

import random
from collections import defaultdict
from pathlib import Path

import torch
import typer
from PIL import Image
from safetensors.torch import save
from torch import Tensor

from mirage_guard.detector.prompt.examples import examples
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Kernels, Layer
from mirage_guard.encoders.presets import DEFAULT, download
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.siglip import INT8_FILE, LINEAR_READ_OUT, SiglipEncoder
from mirage_guard.images import open_images
from training.corpus import MEASURE_ONLY, by_domain, read_samples
from training.drawn import draw_samples

_IMAGES_A_DOMAIN, _DRAWINGS, _TEXTS = 5, 18, 200
_QUANTIZED = ".encoder.layers.", ".head.patch."
_STATES = "vision_model.head.patch.value"
_ONE_PATCH_IN = 5
_RIDGE = 1.0


class Recorder(Kernels):
    """Runs in float32, and keeps the moments of each quantized layer's inputs."""

    def __init__(self) -> None:
        super().__init__(Runtime(onednn=True))
        self.moments: dict[str, list[Tensor]] = defaultdict(list)
        self.weight_sizes: dict[str, Tensor] = {}
        self.states: list[Tensor] = []

    def linear(self, name: str, weight: Tensor, bias: Tensor, activation: str | None) -> Layer:
        layer = super().linear(name, weight, bias, activation)
        if not any(part in name for part in _QUANTIZED):
            return layer
        self.weight_sizes[name] = weight.square().mean(dim=0).sqrt()

        def recorded(x: Tensor) -> Tensor:
            rows = x.flatten(0, -2)
            self.moments[name].append(torch.stack([rows.mean(dim=0), rows.square().mean(dim=0)]))
            if name == _STATES:
                self.states.append(rows[::_ONE_PATCH_IN].clone())
            return layer(x)

        return recorded

    def mean_and_scale(self, name: str) -> Tensor:
        """The scale leaves a channel's inputs and weights equally large, which shares the error."""
        mean, mean_square = torch.stack(self.moments[name]).mean(dim=0)
        spread = (mean_square - mean.square()).clamp_min(1e-6).sqrt()
        spread = spread.clamp_min(0.3 * spread.median())  # a quiet channel may fire on other data
        return torch.stack([mean, (spread / self.weight_sizes[name].clamp_min(1e-5)).sqrt()])


def training_images(corpus: Path, rng: random.Random) -> list[Image.Image]:
    images = [drawing.image for drawing in draw_samples(_DRAWINGS, seed=1)]
    for domain, samples in by_domain(read_samples(corpus, "train")).items():
        if domain != MEASURE_ONLY:
            files = list(dict.fromkeys(sample.images[0] for sample in samples))
            images += [
                open_images(file)[0].frame(0) for file in rng.sample(files, _IMAGES_A_DOMAIN)
            ]
    return images


def ridge_weights(inputs: Tensor, targets: Tensor) -> Tensor:
    """Without the intercept, which changes no ranking."""
    inputs = (inputs - inputs.mean(dim=0)).double()
    gram = inputs.T @ inputs + _RIDGE * torch.eye(inputs.shape[1])
    weights: Tensor = torch.linalg.solve(gram, inputs.T @ targets.double())
    return weights


def main(corpus: Path) -> None:
    rng, recorder = random.Random(0), Recorder()
    encoder = SiglipEncoder(Checkpoint(download(DEFAULT), DEFAULT.fingerprint), Runtime(), recorder)
    for example in rng.sample(examples(), _TEXTS):
        encoder.embed_texts([example.text])
    patches = [
        encoder.embed_images([image])[0].patches.flatten(0, 1)[::_ONE_PATCH_IN].clone()
        for image in training_images(corpus, rng)
    ]
    fitted = {name: recorder.mean_and_scale(name) for name in recorder.moments}
    estimate = ridge_weights(torch.cat(recorder.states), torch.cat(patches))
    fitted[LINEAR_READ_OUT] = estimate / estimate.abs().max()
    INT8_FILE.write_bytes(save({name: t.half().contiguous() for name, t in fitted.items()}))


if __name__ == "__main__":
    typer.run(main)
