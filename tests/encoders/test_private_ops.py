"""A private torch op that is missing or wrong must cost speed, and never change a result."""

import pytest
import torch
from torch.nn import functional

from mirage_guard.encoders import int8, int8_products, linear
from mirage_guard.encoders.runtime import Runtime, best_runtime

FAST = Runtime(onednn=True)


def missing(*args):
    raise AttributeError("no such op")


def wrong(x, *args):
    return torch.ones(*x.shape[:-1], 64)


@pytest.fixture(autouse=True)
def unchecked():
    for check in (checks := (linear._packing_works, int8.int8_works, int8_products._has_vnni)):
        check.cache_clear()
    yield
    for check in checks:
        check.cache_clear()


@pytest.mark.parametrize("op", [missing, wrong])
def test_a_linear_layer_falls_back_to_the_public_op(monkeypatch, caplog, op):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", op, raising=False)
    x, weight, bias = torch.randn(3, 8), torch.randn(4, 8), torch.randn(4)
    layer = linear.linear(weight, bias, FAST, "gelu")
    assert torch.equal(layer(x), functional.gelu(functional.linear(x, weight, bias)))
    assert "slower" in caplog.text


@pytest.mark.parametrize("op", [missing, wrong])
def test_int8_is_not_used_with_a_bad_op(monkeypatch, op):
    for name in ("qlinear_pointwise", "qconv_pointwise"):
        monkeypatch.setattr(torch.ops.onednn, name, op, raising=False)
    assert not int8.int8_works(FAST)


def test_working_ops_are_used():
    if not (runtime := best_runtime("cpu")).onednn:
        pytest.skip("this CPU or torch has no oneDNN")
    for each in (runtime, FAST):
        assert int8.int8_works(each)
        assert all(linear._packing_works(each, activation) for activation in linear.FUSED)


def test_without_the_private_test_for_bfloat16_a_cpu_stays_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert best_runtime("cpu").dtype == torch.float32
