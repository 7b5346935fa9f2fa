"""Matmuls, alone and in groups."""

from templates.common import PRODUCTS, either, halves, hidden, product, template


@template
def matmul_bias(g):
    (x, shape, dtype), outer = hidden(g, 1, 2), g.size()
    y = product(g, x, shape[-1], outer, dtype, g.pick(*PRODUCTS[:2]))
    return g.let(either(g, y, "+", g.weight(g.pick((outer,), (1, outer)), dtype)))


@template
def merge_projections(g):
    (x, shape, dtype), spelling = hidden(g, 1, 2), g.pick(*PRODUCTS)
    for _ in range(g.pick(2, 3)):
        y = product(g, x, shape[-1], g.size(), dtype, g.rarely(20, spelling, *PRODUCTS))
        result = g.let(g.pick("{}.relu()", "{} * 2", "{}.tanh()").format(y))
    return result


@template
def row_selection(g):
    (x, shape, dtype), rows = hidden(g, 2, 1), g.pick(1, 1, 1, None)
    kept = g.input((*shape[:-1], rows or shape[-1]), "b8")
    chosen = g.let(f"torch.where({kept}, {x}, {g.rarely(10, 0.0, 1.0)})")
    y = product(g, chosen, shape[-1], shape[-1], dtype, g.pick(*PRODUCTS))
    return g.let(f"{y} + {g.tensor(shape, dtype)}")


@template
def packed_linear(g):
    x = g.tensor((*g.rows(1, 2), 128), dtype := g.rarely(10, "f32", "bf16"))
    y = product(g, x, 128, g.pick(128, 130), dtype, g.pick(*PRODUCTS))
    return g.let(
        g.pick(
            "{}.relu()", "F.gelu({})", "F.silu({})", "F.gelu({}, approximate='tanh')", "-{}"
        ).format(y)
    )


@template
def unpacked_linear(g):
    y = product(g, g.tensor((1, 512), "f32"), 512, 512, "f32", g.pick(*PRODUCTS))
    return g.let(g.pick("{}.relu()", "F.silu({})", "-{}").format(y))


@template
def independent_matmuls(g):
    rows, dtype, spelling = g.rows(1, 2), halves(g), g.pick(*PRODUCTS)
    count = g.pick(2, 3, 2, 8)
    inputs = [g.tensor((*rows, 8), dtype) for _ in range(1 if count < 8 else 3)]
    return [product(g, g.pick(*inputs), 8, g.size(), dtype, spelling) for _ in range(count)][-1]


@template
def grouped_matmul(g):
    rows, dtype, spelling = g.rows(1), halves(g), g.pick(*PRODUCTS, "torch.addmm({b}, {x}, {w})")
    inputs = [(g.tensor((*rows, inner), dtype), inner) for inner in (4, g.size())]
    towers = [product(g, *g.pick(*inputs), 4, dtype, spelling) for _ in range(g.pick(8, 9))]
    return g.let(f"torch.cat([{', '.join(towers)}], {g.pick(1, -1)})")


@template
def matmul_all_reduce(g):
    rows, dtype = g.rows(1, 2), halves(g)
    y = product(g, g.tensor((*rows, 8), dtype), 8, 4, dtype, g.pick(*PRODUCTS))
    y = either(g, y, "+", g.tensor((*rows, 4), dtype)) if g.chance(30) else y
    return g.let(f"all_reduce({y}, 'sum')")
