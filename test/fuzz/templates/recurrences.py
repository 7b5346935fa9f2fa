"""ascir's own operators, with a state that is dropped, returned or written back."""

import ascir.runtime.recurrences  # noqa: F401
from templates.common import optional, template


def _convolution(g, rows, dtype):
    channels, taps = g.pick(8, 3, 70), g.pick(4, 2, 1)
    x, weight = g.tensor((*rows, channels), dtype), g.weight((taps, channels), dtype)
    rest = f"{x}, {weight}, {optional(g, (channels,), dtype)}, {g.pick(True, False)}"
    return "causal_conv", (rows[0], taps, channels), dtype, rest


def _delta_rule(g, rows, dtype):
    shared, depth, width = g.pick(1, 2), g.pick(16, 4, 6), g.pick(16, 3)
    heads = (*rows, shared * g.pick(1, 2))
    q, k = (g.input((*rows, shared, depth), dtype, "normal") for _ in range(2))
    v, (a, b) = (
        g.input((*heads, width), dtype, "normal"),
        (g.input(heads, dtype, "normal") for _ in "ab"),
    )
    rate, bias = (g.weight(heads[2:], "f32") for _ in range(2))
    decay = g.let(g.pick(f"-{rate}.exp() * F.softplus({a}.to(f32) + {bias})", f"-{a}.abs()"))
    beta = g.pick("{}.sigmoid()", "{}.sigmoid() * 2", "{}.clamp(0, 1)", None)
    rest = f"{q}, {k}, {v}, {decay}, {beta and g.let(beta.format(b))}, 0.5, 1e-6"
    return "delta_rule", (rows[0], heads[2], depth, width), "f32", rest


def _selective_scan(g, rows, dtype):
    channels, depth = g.pick(8, 3), g.pick(4, 3)
    x, dt, b, c = (g.input((*rows, n), dtype, "normal") for n in (channels, channels, depth, depth))
    a = g.let(f"-{g.weight((channels, depth), 'f32')}.exp()")
    rest = f"{x}, {g.let(f'{dt}.abs()')}, {a}, {b}, {c}"
    return "selective_scan", (rows[0], channels, depth), "f32", rest


@template
def recurrence(g):
    rows, dtype = g.pick((2, 1), ("n", 1), (2, "n"), (1, 18)), g.pick("f32", "f16", "bf16")
    name, shape, kept, rest = g.pick(_delta_rule, _convolution, _selective_scan)(g, rows, dtype)
    state = g.input(shape, kept, "normal")
    call = f"torch.ops.ascir.{name}({g.pick(state, None)}, {rest})"
    results = g.pick(f"({state}.copy_(r[1]), r[0])[1]", "r[0]", "r[1]")
    # A statement has one result, and `let` would make one of each operation.
    y = f"v{sum(value[0] == 'v' for value in g.values)}"
    g.rounded |= {y, state}
    g.add(f"{y} = [{results} for r in [{call}]][0]")
    return y
