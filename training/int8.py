"""`python -m training.int8 CORPUS`: fit what the two default models need to run in int8.

It reads train images, drawn documents and our own prompts, in float32, in a few minutes.
"""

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
from mirage_guard.encoders.int8 import FITTED
from mirage_guard.encoders.linear import Kernels, Layer
from mirage_guard.encoders.presets import DEFAULT, SECOND_LOOK, download
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.siglip import LINEAR_READ_OUT, SiglipEncoder
from mirage_guard.encoders.smolvlm import SmolVlm
from mirage_guard.images import open_images
from training.corpus import MEASURE_ONLY, by_domain, read_samples
from training.drawn import draw_samples

_IMAGES_A_DOMAIN, _DRAWINGS, _TEXTS = 5, 18, 200
_QUANTIZED = ".layers.", ".head.patch."
_LANGUAGE_MODEL = "model.text_model"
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
            if name.startswith(_LANGUAGE_MODEL):
                rows = rows[1:]  # the attention sink's values dwarf the rest
            self.moments[name].append(torch.stack([rows.mean(dim=0), rows.square().mean(dim=0)]))
            if name == _STATES:
                self.states.append(rows[::_ONE_PATCH_IN].clone())
            return layer(x)

        return recorded

    def fitted(self) -> dict[str, Tensor]:
        return {name: self._mean_and_scale(name) for name in self.moments}

    def _mean_and_scale(self, name: str) -> Tensor:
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


def fit_first_look(images: list[Image.Image], texts: list[str]) -> dict[str, Tensor]:
    recorder = Recorder()
    encoder = SiglipEncoder(Checkpoint(download(DEFAULT), DEFAULT.fingerprint), Runtime(), recorder)
    for text in texts:
        encoder.embed_texts([text])
    patches = [
        encoder.embed_images([image])[0].patches.flatten(0, 1)[::_ONE_PATCH_IN].clone()
        for image in images
    ]
    estimate = ridge_weights(torch.cat(recorder.states), torch.cat(patches))
    return recorder.fitted() | {LINEAR_READ_OUT: estimate / estimate.abs().max()}


def fit_second_look(images: list[Image.Image], texts: list[str]) -> dict[str, Tensor]:
    recorder = Recorder()
    model = SmolVlm(Checkpoint(download(SECOND_LOOK), SECOND_LOOK.fingerprint), Runtime(), recorder)
    sink: dict[str, Tensor] = {}
    for name, layer in model.sink_layers().items():
        layer.register_forward_hook(lambda _, x, y, name=name: sink.update({name: y[0, 0]}))
    for number, image in enumerate(images):
        model.read([(model.embed_images([image])[0], texts[number :: len(images)])])
    return recorder.fitted() | sink


@torch.no_grad()
def main(corpus: Path) -> None:
    rng = random.Random(0)
    texts = [example.text for example in rng.sample(examples(), _TEXTS)]
    images = training_images(corpus, rng)
    fitted = fit_first_look(images, texts) | fit_second_look(images[::4], texts[::2])
    FITTED.write_bytes(save({name: t.half().contiguous() for name, t in fitted.items()}))


if __name__ == "__main__":
    typer.run(main)
