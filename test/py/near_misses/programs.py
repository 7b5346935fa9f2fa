"""Near misses of elementwise kernels and the importer."""

import torch
from torch import nn

from near_misses.inputs import INF, NAN, randn


def ew_floor_trunc_remainder():
    """C-style / and % used for floor division and remainder of negatives."""

    def f(a, b, x, y):
        return (
            a // b,
            torch.div(a, b, rounding_mode="trunc"),
            a % b,
            torch.fmod(a, b),
            x // y,
            x % y,
        )

    return f, (
        torch.tensor([-9, 9, -9, 9, -8, 2**40 + 1]),
        torch.tensor([4, -4, -4, 4, 4, -3]),
        torch.tensor([-5.5, 5.5, 1.0]),
        torch.tensor([2.0, -2.0, 0.1]),
    )


def ew_nan_in_max_clamp():
    """NaN in either operand lost by maximum, minimum, clamp or relu; fmax must lose it."""

    def f(x, y):
        return (
            torch.maximum(x, y) + 1,
            torch.minimum(x, y) * 2,
            x.clamp(-1, 1).neg(),
            x.relu() - 1,
            torch.fmax(x, y) + 1,
        )

    return f, (torch.tensor([NAN, 2.0, NAN, -3.0]), torch.tensor([1.0, NAN, NAN, INF]))


def ew_scalar_and_0d_promotion():
    """Python scalars and 0-d tensors promoted as if they were dimensioned tensors."""

    def f(h, i, wide_0d, wide_1d, long_0d):
        return h * wide_0d, h * wide_1d, i + long_0d, i * 0.5, i / 2, i.clamp(min=0.5)

    return f, (
        torch.tensor([1.5, -2.0, 3.0]).half(),
        torch.tensor([-3, 0, 120], dtype=torch.int8),
        torch.tensor(2.0),
        torch.tensor([2.0]),
        torch.tensor(20),
    )


def ew_zero_size():
    """An empty grid is launched, or a reduction over nothing is left uninitialised."""

    def f(empty, row):
        y = (empty + row).sigmoid() * 2
        return y, y.sum(0) + row, y.mean(0)

    return f, (torch.zeros(0, 4), *randn((4,)))


def imp_input_mutation():
    """Input write-backs lost or reordered, or an overlapping shift done in place."""

    def f(state, saved, ring):
        saved.copy_(state[:])
        state.mul_(-2)
        ring[:, 2:] = ring[:, :-2].clone()
        return state + saved

    return f, randn((3, 4), (3, 4), (3, 6))


def imp_buffer_mutation():
    """Mutated buffers frozen as constants; a non-persistent one is missing from state_dict."""

    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4))
            self.register_buffer("calls", torch.zeros((), dtype=torch.long), persistent=False)

        def forward(self, x):
            before = self.total.clone()
            self.total.add_(x.sum(0))
            self.calls.add_(1)
            return before, self.total / self.calls

    return Tally().eval(), randn((3, 4))


def imp_output_aliasing():
    """No-op removal or CSE makes fresh outputs share storage, or views come back as copies."""

    def f(x, y):
        shared = y.exp()
        return x * 1, x.clone(), y.sin(), y.sin(), y, y[1:].t(), shared, shared

    return f, randn((3, 4), (3, 4))


def imp_inf_nan_literals():
    """inf and nan printed as bare names in generated code, or folded away."""

    def f(x):
        return (
            torch.where(x > 0, x, -INF).exp(),
            x.masked_fill(x < 0, NAN) + 1,
            x.clamp(max=INF) * 0,
            torch.maximum(x, torch.full_like(x, NAN)),
        )

    return f, (torch.tensor([-2.0, 0.0, 1.5, INF]),)


def ew_int64_stays_wide():
    """int64 arithmetic narrowed to int32 or float32 for speed."""

    def f(i):
        return i.long() * 100000 + 1, (torch.arange(4) * 2**30 + 1) % 7, (i + 2**24 + 1) // 3

    return f, (torch.tensor([100000, 1, -7], dtype=torch.int32),)


def imp_view_after_fusion():
    """A view that is valid only for the strides that eager gives an intermediate."""

    def f(x, w):
        h = x.transpose(1, 2)
        y = (h * 2 + w).relu()
        return y.transpose(1, 2).view(2, -1), y

    return f, randn((2, 3, 8), (3,))
