import math

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, export
from torch import nn

from benchmarks.launches import count_launches

C = math.sqrt(2 / math.pi)
GELUS = {
    "erf": [
        F.gelu,
        lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.41421)),
        lambda x: 0.5 * x + torch.erf(math.sqrt(0.5) * x) * x / 2,
    ],
    "tanh": [
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: 0.5 * x * (1 + torch.tanh(C * (x + 0.044715 * x**3))),
        lambda x: 0.5 * x * (1.0 + torch.tanh(x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
    ],
    "quick": [lambda x: x * torch.sigmoid(1.702 * x), lambda x: (x.float() * 1.702).sigmoid() * x],
}


@pytest.mark.parametrize("target", ["ascend910b", "ascend910_93", "cpu"])
@pytest.mark.parametrize(
    ("kind", "spelling"), [(k, n) for k in GELUS for n in range(len(GELUS[k]))]
)
def test_each_gelu_keeps_its_kind(target, kind, spelling):
    x = torch.linspace(-5, 5, 99)
    compiled = Backend(target).check(GELUS[kind][spelling], x, applied={"gelu": 1})
    assert compiled.report.launches_after == 1
    assert ("npu_fast_gelu" in compiled.source) == (kind == "quick" and target != "cpu")
    # On an NPU, plain F.gelu computes tanh whatever it is asked.
    assert kind != "erf" or target == "cpu" or "F.gelu" not in compiled.source


def test_fast_math_stays_within_the_error_that_it_reports():
    x = torch.linspace(-5, 5, 99)
    compiled = Backend("ascend910b").compile(export(F.gelu, x), fast_math=True)
    assert 0.01 < (compiled(x) - F.gelu(x)).abs().max() < 0.021


@pytest.mark.parametrize(
    ("rule", "activation", "first", "operator"),
    [
        ("swiglu", F.silu, True, "npu::npu_swiglu"),
        ("swiglu", F.silu, False, "triton kernel"),
        ("swiglu", lambda x: x * x.sigmoid(), True, "npu::npu_swiglu"),
        ("geglu", F.gelu, True, "npu::npu_geglu"),
        ("geglu", F.gelu, False, "npu::npu_geglu"),
        ("geglu", GELUS["tanh"][1], False, "npu::npu_geglu"),
        ("geglu", GELUS["quick"][0], True, "triton kernel"),
    ],
)
def test_the_right_half_is_activated(rule, activation, first, operator):
    def gated(x):
        a, b = x.chunk(2, -1)
        return activation(a) * b if first else a * activation(b)

    x = torch.randn(2, 3, 20)
    compiled = Backend("ascend910b").check(gated, x, applied={rule: 1})
    assert count_launches(lambda: compiled(x)) == {operator: 1}


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(16, 40), nn.Linear(16, 40), nn.Linear(40, 16)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


@pytest.mark.parametrize("shape", [(5, 16), (2, 5, 16)])
def test_the_projections_of_a_gated_mlp_merge(backend, shape):
    compiled = backend.check(
        Mlp(), torch.randn(shape), applied={"merge_projections": 1, "swiglu": 1}
    )
    assert compiled.report.launches_after == 3
