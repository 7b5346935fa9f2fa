"""The smallest input for each fault that PyTorch's operator samples, or their variants, showed."""

import pytest
import torch
from harness import batched

CASES = {
    "an integer that f64 rounds to a tie of f32": (
        lambda x: (x + (2**62 + 2**38 + 1)).neg(),
        torch.zeros(2),
    ),
    "a 0-d integer that promotion wraps to zero": (
        lambda x, y: torch.logical_and(x, y).clone(),
        torch.ones(2, dtype=torch.int8),
        torch.tensor(256, dtype=torch.int32),
    ),
    "a 0-d float that promotion rounds to zero": (
        lambda x, y: torch.logical_or(x, y).clone(),
        torch.zeros(2, dtype=torch.float16),
        torch.tensor(1e-30),
    ),
    "a factor of one element, which eager does not round first": (
        lambda x, y: (x * y).neg(),
        torch.tensor([3.0, 5.0], dtype=torch.bfloat16),
        torch.tensor([257], dtype=torch.int32),
    ),
    "a write through a result that is secretly the operand": (
        lambda x, y: (x * 2, torch.atleast_1d(x, y)[0].add_(1), x * 2),
        torch.ones(2),
        torch.ones(2),
    ),
    "a lazily negated operand": (
        lambda z, x: (z.conj().imag * x).neg(),
        torch.tensor(1 + 2j),
        torch.ones(2),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_equals_eager(backend, name):
    backend.check(*CASES[name], exact=True)


def test_a_factor_whose_dynamic_size_comes_to_one(backend):
    def function(x, y):
        return (x * y).neg()

    x, y = torch.tensor([[3.0, 5.0]] * 2, dtype=torch.bfloat16), torch.full((2, 1), 257).int()
    compiled = backend.check(function, x, y, dynamic=batched(x, y), exact=True)
    backend.compare(compiled, function, x[:1], y[:1], exact=True)


@pytest.mark.parametrize("name", ["pow_", "float_power_"])
def test_a_power_in_place_keeps_its_base_and_its_exponent(backend, name):
    backend.check(lambda x: getattr(x.abs(), name)(2.5) + 1, torch.randn(3, 4).double())
