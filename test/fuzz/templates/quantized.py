"""Matmuls with quantised weights."""

from templates.common import either, halves, hidden, optional, template


def _dequantized(g, shape, dtype):
    levels = g.let(f"{g.weight(shape, 'i8')}.to({dtype})")
    levels = g.let(f"{levels} - {g.weight((*shape[:-1], 1), 'i8')}") if g.chance(25) else levels
    return g.let(either(g, levels, "*", g.weight((*shape[:-1], 1), dtype, "small")))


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
    y = g.let(f"F.linear({x} / 16, {weight}, {bias})")
    return g.let(f"{y} * {g.weight((8,), dtype)}") if g.pick(False, True) else y


@template
def narrow_weight(g):
    x = g.tensor((*g.rows(1), 128), "f32")
    return g.let(f"F.linear({x}, {_dequantized(g, (128, 128), 'f32')}.sin())")
