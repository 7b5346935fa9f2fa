"""Activations and gated linear units."""

import math

from templates.common import either, hidden, template


def _gelu_of(g, x):
    cubic = f"{math.sqrt(2 / math.pi)} * ({x} + 0.044715 * {g.pick(f'{x} ** 3', f'{x}*{x}*{x}')})"
    return g.pick(
        f"F.gelu({x})",
        f"F.gelu({x}, approximate='tanh')",
        f"0.5 * {x} * (1.0 + torch.erf({x} / {math.sqrt(2)}))",
        f"{x} * (0.5 + 0.5 * torch.erf({x} * {math.sqrt(0.5)}))",
        f"0.5 * {x} * (1.0 + torch.tanh({cubic}))",
        f"{x} * torch.sigmoid(1.702 * {x})",
    )


@template
def gelu(g):
    x, _, dtype = hidden(g, 1, 2, 0)
    if g.chance(25):
        return g.let(f"({_gelu_of(g, g.let(f'{x}.to(f32)'))}).to({dtype})")
    return g.let(_gelu_of(g, x))


def _gate_and_up(g):
    half = g.pick(4, 8, 3, 1)
    x, shape, dtype = hidden(g, 1, 2, width=2 * half)
    parts = g.pick(
        (f"{x}.chunk(2, -1)[0]", f"{x}.chunk(2, -1)[1]"),
        (f"{x}[..., :{half}]", f"{x}[..., {half}:]"),
        (f"{x}[..., 0::2]", f"{x}[..., 1::2]"),
        None,
    )
    parts = list(map(g.let, parts)) if parts else [x, g.tensor(shape, dtype)]
    return g.pick(parts, parts[::-1])


@template
def swiglu(g):
    gate, up = _gate_and_up(g)
    return g.let(either(g, g.pick(f"F.silu({gate})", f"{gate} * {gate}.sigmoid()"), "*", up))


@template
def geglu(g):
    gate, up = _gate_and_up(g)
    return g.let(either(g, _gelu_of(g, gate), "*", up))
