"""Norms, with the adds and modulations around them."""

from templates.common import PRODUCTS, either, epsilon, hidden, optional, product, template


def rms_of(g, x, shape, dtype):
    weight, eps = optional(g, shape[-1:], dtype), epsilon(g)
    if g.chance(25):
        return g.let(f"F.rms_norm({x}, {shape[-1:]}, {weight}, {g.pick(eps, None)})")
    wide = g.let(f"{x}.to(f32)") if g.pick(True, False) else x
    squares = g.pick(f"{wide}.pow(2)", f"({wide} * {wide})", f"{wide}.square()")
    mean = g.pick(f"{squares}.mean(-1, keepdim=True)", f"{squares}.sum(-1, True) / {shape[-1]}")
    scaling = g.pick("* torch.rsqrt({})", "/ torch.sqrt({})", "* ({}) ** -0.5")
    normed = f"{wide} {scaling.format(f'{mean} + {eps}')}"
    normed = normed if wide == x else f"({normed}).to({dtype})"
    return g.let(either(g, normed, "*", g.pick(weight, f"1 + {weight}")) if weight else normed)


@template
def rms_norm(g):
    return rms_of(g, *hidden(g, 1, 2, 3, 0))


def _residual(g):
    x, shape, dtype = hidden(g, 1, 2, 3)
    if len(shape) > 1 and g.chance(15):
        x = g.let(f"{g.tensor((*shape[:-2], shape[-1], shape[-2]), dtype)}.transpose(-1, -2)")
    total = g.let(f"{x} + {g.tensor(shape, dtype)}")
    g.extra_outputs += [total] * g.pick(0, 1)
    return total, shape, dtype


@template
def add_rms_norm(g):
    return rms_of(g, *_residual(g))


def _layer_norm_of(g, x, shape, dtype, written_out):
    weight, bias = (optional(g, shape[-1:], dtype) for _ in range(2))
    if not written_out:
        return g.let(f"F.layer_norm({x}, {shape[-1:]}, {weight}, {bias}, {epsilon(g)})")
    centred = g.let(f"{x} - {x}.mean(-1, keepdim=True)")
    variance = g.pick(f"{centred}.pow(2).mean(-1, True)", f"{x}.var(-1, False, True)")
    normed = f"{centred} {g.pick('* torch.rsqrt', '/ torch.sqrt')}({variance} + {epsilon(g)})"
    normed = either(g, normed, "*", weight) if weight else normed
    return g.let(either(g, normed, "+", bias) if bias else normed)


@template
def layer_norm(g):
    return _layer_norm_of(g, *hidden(g, 1, 2, 3), written_out=True)


@template
def add_layer_norm(g):
    return _layer_norm_of(g, *_residual(g), written_out=g.chance(20))


def _conditioning(g, shape, dtype):
    return g.tensor(g.pick((shape[0], 1, shape[-1]), shape, shape[-1:]), dtype)


@template
def ada_layer_norm(g):
    x, shape, dtype = hidden(g, 2)
    normed = _layer_norm_of(g, x, shape, dtype, written_out=g.chance(20))
    scale, shift = (_conditioning(g, shape, dtype) for _ in range(2))
    return g.let(either(g, either(g, normed, "*", g.pick(f"1 + {scale}", scale)), "+", shift))


@template
def gated_residual(g):
    x, shape, dtype = hidden(g, 2, 3)
    gate = g.tensor((shape[0], *[1] * (len(shape) - 2), shape[-1]), g.rarely(20, dtype, "f32"))
    return g.let(either(g, x, "+", either(g, g.tensor(shape, dtype), "*", gate)))


@template
def group_norm_silu(g):
    groups, dtype = g.pick(2, 1, 4), g.floats()
    channels = groups * g.pick(2, 1, 4)
    x = g.tensor((*g.rows(1), channels, *g.pick((4,), (3, 2), (8,))), dtype)
    weight, bias = (optional(g, (channels,), dtype) for _ in range(2))
    normed = g.let(f"F.group_norm({x}, {groups}, {weight}, {bias}, {epsilon(g)})")
    return g.let(g.pick(f"F.silu({normed})", f"{normed} * {normed}.sigmoid()"))


@template
def batch_norm(g):
    dtype, channels = g.floats(), g.pick(4, 2, 1)
    if rank := g.pick(0, 1, 2):
        x = g.tensor((*g.rows(1), 2, *[4] * rank), dtype)
        weight = g.weight((channels, 2, *[g.pick(1, 3)] * rank), dtype, "small")
        options = f"{optional(g, (channels,), dtype)}, padding={g.pick(0, 1, 'same')!r}"
        y = g.let(f"F.conv{rank}d({x}, {weight}, {options})")
    else:
        y = product(g, g.tensor((*g.rows(1), 8), dtype), 8, channels, dtype, g.pick(*PRODUCTS))
    mean, variance = (g.weight((channels,), dtype, values) for values in ("normal", "positive"))
    weight, bias = (optional(g, (channels,), dtype) for _ in range(2))
    return g.let(
        f"F.batch_norm({y}, {mean}, {variance}, {weight}, {bias}, False, 0.1, {epsilon(g)})"
    )
