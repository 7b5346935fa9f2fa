"""Products on a CPU with packed weights, by either library."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, assert_close

from ascir.runtime import packing

CPU = Backend("cpu")
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


class Activated(torch.nn.Linear):
    def __init__(self, name, bias=True):
        super().__init__(256, 256, bias)
        self.name = name

    def forward(self, x):
        return ACTIVATIONS[self.name](super().forward(x))


@pytest.fixture(params=["mkl", "onednn"], autouse=True)
def library(request, monkeypatch):
    if request.param == "mkl" and not hasattr(torch.ops.mkl, "_mkl_linear"):
        pytest.skip("this torch has no MKL")
    monkeypatch.setattr(packing, "_prefers_mkl", lambda: request.param == "mkl")


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_taken_in_and_keeps_nan(name):
    x = torch.randn(4, 32, 256)
    x[1, 2, 3] = math.nan
    compiled = CPU.check(Activated(name), x, applied={"packed_linear": 1})
    assert compiled.report.launches_after == 1


def test_any_number_of_rows_and_any_strides():
    model = Activated("gelu", bias=False)
    compiled = CPU.check(
        model, torch.randn(4, 256), dynamic=({0: BATCH},), applied={"packed_linear": 1}
    )
    for x in (torch.randn(0, 256), torch.randn(1, 256), torch.randn(256, 300).t()):
        CPU.compare(compiled, model, x)


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.float32), (8, torch.float64)])
def test_what_would_gain_nothing_is_not_packed(rows, dtype):
    CPU.check(
        Activated("none").to(dtype), torch.randn(rows, 256).to(dtype), applied={"packed_linear": 0}
    )


def test_a_product_with_another_user_keeps_its_activation_apart():
    class Both(Activated):
        def forward(self, x):
            return (y := super().forward(x)), y.relu()

    assert '"relu"' not in CPU.check(Both("none"), torch.randn(128, 256)).source


@pytest.mark.parametrize("is_intel", [False, True])
@pytest.mark.parametrize(("rows", "disabled"), [(1, ()), (3, ["packed_linear"])])
def test_without_a_pack_there_is_no_second_copy(monkeypatch, is_intel, rows, disabled):
    monkeypatch.setattr("ascir.runtime.packing._prefers_mkl", lambda: is_intel)
    model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.SiLU())
    applied = {"packed_linear": 0, "unpacked_linear": 1}
    compiled = Backend("cpu").check(
        model, torch.randn(rows, 512), applied=applied, disable=disabled
    )
    assert compiled.report.estimate.weight_bytes == compiled.report.estimate.eager.weight_bytes


def test_onednn_meets_few_shapes_however_many_the_program_does(monkeypatch):
    model, heights = Activated("gelu").requires_grad_(False), set()
    multiply = torch.ops.mkldnn._linear_pointwise.default
    monkeypatch.setattr(
        torch.ops.mkldnn._linear_pointwise,
        "default",
        lambda x, *rest: heights.add(x.numel() // 256) or multiply(x, *rest),
    )
    linear = packing.packed_linear(model.weight.detach(), model.bias.detach(), "gelu", None)
    for rows in range(32, 256, 5):
        x = torch.randn(2, rows, 256)
        assert_close(result := linear(x), model(x))
        assert result.is_contiguous()
    assert 12 <= len(heights) <= 16 + 13
