"""The default encoder's int8 path, against float32."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from mirage_guard.encoders import int8_products
from mirage_guard.encoders.int8 import Int8Kernels
from mirage_guard.encoders.linear import Kernels
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.tensors import EncodedImage

CPU = best_runtime("cpu")
pytestmark = pytest.mark.skipif(not CPU.onednn, reason="this CPU or torch has no oneDNN")
each_cpu = pytest.mark.parametrize("runtime", [CPU, Runtime(onednn=True)], ids=["this", "no_bf16"])


@pytest.fixture(params=["matmul", "convolution"])
def each_kernel(request, monkeypatch):
    if not int8_products._has_vnni():
        monkeypatch.setattr(int8_products._Matmul, "levels", int8_products._Convolution.levels)
    monkeypatch.setattr(int8_products, "_has_vnni", lambda: request.param == "matmul")


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def moments(x):
    return torch.stack([x.mean(dim=(0, 1)), x.std(dim=(0, 1)).sqrt()])


def worst_error(found, exact):
    return float(((found - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


@pytest.mark.parametrize("activation", [None, "gelu_pytorch_tanh"])
@pytest.mark.parametrize("shape", [(1, 256), (2, 50, 256)])
def test_a_product_is_close_to_float32s(each_kernel, activation, shape):
    x, weight, bias = draw(*shape), draw(128, 256) / 16, draw(128)
    exact = Kernels(Runtime()).linear("layer", weight, bias, activation)(x)
    found = int8_products.product(weight, torch.clone, bias, activation)(x)
    assert found.shape == exact.shape
    assert worst_error(found, exact) < 0.02


def test_a_cpu_capped_at_avx2_has_no_vnni():
    code = "from mirage_guard.encoders.int8_products import _has_vnni; print(_has_vnni())"
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    found = subprocess.check_output([sys.executable, "-c", code], env=capped, text=True)
    assert found.strip() == "False"


def test_outlier_channels_and_tokens_cost_the_others_little(each_kernel):
    x, weight, bias = draw(1, 50, 256), draw(128, 256) / 16, draw(128)
    x[..., 3] += 500
    weight[:, 3] /= 500
    inputs = {"layer": moments(x)}
    x[0, 7, 100] = 2000
    found = Int8Kernels(CPU, inputs).linear("layer", weight, bias, None)(x)
    assert worst_error(found, x @ weight.T + bias) < 0.03


@each_cpu
def test_attention_is_the_same_with_its_values_smoothed(runtime):
    x = draw(1, 20, 128) + 1
    qkv = list(zip((draw(384, 128) / 16).chunk(3), draw(384).chunk(3), strict=True))
    out = draw(128, 128) / 11, draw(128)

    def attention(kernels):
        split, join = kernels.around_attention("it", qkv, out)
        mixed = kernels.attend(split(x).view(1, 20, 3, 2, 64).permute(2, 0, 3, 1, 4), False)
        return join(mixed.transpose(1, 2).flatten(2).float())

    inputs = {"it.qkv": moments(x), "it.out": moments(x * draw(128))}
    inputs["it.out"][1] += 0.5
    assert (
        worst_error(attention(Int8Kernels(runtime, inputs)), attention(Kernels(Runtime()))) < 0.03
    )


def test_embeddings_and_curves_stay_close_even_on_unusual_images(drawings):
    noise = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    images = [
        drawings["receipt"],
        Image.fromarray(noise),
        Image.radial_gradient("L").convert("RGB"),
    ]
    texts = ["How much was the tip?", "这张片子有骨折吗？", "x " * 80]

    def encode(runtime):
        runner = start_runner(DEFAULT, runtime)
        vectors = runner.embed_texts(texts)
        encoded = runner.queue.call(lambda: [runner.encoder.embed_images([i])[0] for i in images])
        curves = runner.queue.call(
            lambda: [e.best_cosines(text, 10).mean(axis=1) for e in encoded for text in vectors]
        )
        return vectors, np.stack([e.embedding for e in encoded]), np.stack(curves), type(encoded[0])

    fast, exact = encode(CPU), encode(Runtime())
    assert fast[3] is not exact[3] is EncodedImage
    assert (fast[0] * exact[0]).sum(axis=1).min() > 0.999
    assert (fast[1] * exact[1]).sum(axis=1).min() > 0.995
    assert np.abs(fast[2] - exact[2]).mean() < 0.002
