"""Matmuls with quantised weights."""

from templates.common import either, halves, hidden, optional, template


def _dequantized(g, shape, dtype):
    levels = g.let(f"{g.weight(shape, 'i8')}.to({dtype})")
    levels = g.let(f"{levels} - {g.weight((*shape[:-1], 1), 'i8')}") if g.chance(25) else levels
    return g.let(either(g, levels, "*", g.weight((*shape[:-1], 1), dtype, "small")))


def unpacked(g, words):
    """Eight int4 from each i32 of the last axis. Only the first order is Huawei's."""
    shifts = g.rarely(20, "28, -4, -4", "0, 32, 4")
    top = g.let(f"{words}[..., None] << torch.arange({shifts}, dtype=i32)")
    return g.let(f"({top} >> 28).flatten(-2)")


def words(g, shape):
    return g.let(f"{g.weight((*shape[:-1], 4 * shape[-1]), 'i8')}.contiguous().view(i32)")


@template
def int8_matmul(g):
    (rows,), dtype = g.rows(1), halves(g)
    sums = g.let(f"torch._int_mm({g.input((rows, 16), 'i8')}, {g.weight((8, 16), 'i8')}.t())")
    for shape in g.pick([(rows, 1), (8,)], [(8,), (rows, 1)], [(8,)], [(1,)]):
        sums = g.let(either(g, sums, "*", g.weight(shape, "f32", "small")))
    y = g.let(f"({sums} / 64).to({dtype})")
    return g.let(f"{y} + {g.weight((8,), dtype)}") if g.pick(False, True) else y


@template
def weight_only_matmul(g):
    x, _, dtype = hidden(g, 1, 2, width=32)
    weight, bias = _dequantized(g, (8, 32), dtype), optional(g, (8,), dtype)
    if g.chance(30):
        levels = g.let(f"{unpacked(g, words(g, (32, 1)))}.to({dtype})")
        levels = g.let(f"{levels} + {g.weight((1, 8), dtype)}") if g.chance(50) else levels
        weight = g.let(f"({levels} * {g.weight((1, 8), dtype, 'small')}).t()")
    y = g.let(f"F.linear({x} / 16, {weight}, {bias})")
    return g.let(f"{y} * {g.weight((8,), dtype)}") if g.pick(False, True) else y


@template
def narrow_weight(g):
    x = g.tensor((*g.rows(1), 128), "f32")
    return g.let(f"F.linear({x}, {_dequantized(g, (128, 128), 'f32')}.sin())")


@template
def scaled_matmul(g):
    (rows,), dtype = g.rows(1), g.pick("bf16", "f16")
    x, scheme = (
        g.input((rows, 64), dtype, "normal"),
        g.pick("fp8 by token", "fp8 by block", "mxfp8"),
    )
    weight = g.let(f"{g.weight((8, 64), 'f32')}.to(torch.float8_e4m3fn)")
    if scheme == "mxfp8":
        scale = g.let(f"{g.weight((8, 2), 'u8')} % 4 + 120")
    else:
        scale = g.weight((8 if scheme == "fp8 by token" else 1, 1), "f32", "small")
    bias = optional(g, (8,), dtype)
    return g.let(f"torch.ops.ascir.scaled_linear({x}, {weight}, {scale}, {bias}, {scheme!r})")
