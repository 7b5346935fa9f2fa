"""Export leaves the casts of autocast out of the graph, and the importer puts them in."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, export
from torch import nn

import ascir

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda y: y @ y.t(), lambda y: -(y @ y.t()), (x,))


CASES = {
    "layers": lambda: nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Tanh(), nn.Linear(8, 8)),
    "attention": lambda: lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3) * 2 + 1,
    "a composite product": lambda: lambda x: torch.tensordot(x, x.t(), 1) * 2 + 1,
    "an operator that is widened": lambda: lambda x: torch.prod(x.bfloat16(), 1) * 2 + 1,
    "a branch": lambda: in_a_branch,
}


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_around_export(name):
    model = CASES[name]()
    with torch.autocast("cpu"):
        program, want = export(model, X), model(X)
    assert_close(ascir.compile(program)(X), want)


@torch.no_grad()
def test_verify_knows_the_mode_around_export():
    with torch.autocast("cpu"):
        program = export(CASES["layers"](), X)
    assert ascir.verify(program).ok


class Cast(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        with torch.autocast("cpu"):
            y = self.inner(x)
        return y, x @ x.t()


@pytest.mark.parametrize("inner", [lambda: nn.GRUCell(8, 8), lambda: in_a_branch])
@torch.no_grad()
def test_inside_the_model(inner):
    model = Cast(inner())
    assert_close(ascir.compile(export(model, X))(X), model(X))
