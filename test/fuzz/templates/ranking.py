"""Lookups, slices and stacks of ranking models."""

from templates.common import hidden, template


@template
def embedding_bags(g):
    (rows,), dtype, parts = g.rows(1), g.floats(), []
    ids = g.input((rows, 3, 4), g.pick("i64", "i32"))
    spelling = g.pick(
        "F.embedding({i}[:, 0], {t})",
        "F.embedding({i}, {t}).sum(1)",
        "F.embedding({i}, {t}).mean(1)",
        "(F.embedding({i}, {t}) * ({i} > 0)[..., None]).sum(1)",
    )
    for number in range(g.pick(2, 3)):
        own = g.let(g.pick("{}.remainder(7)", "{}.clamp(0, 6)").format(f"{ids}[:, {number}]"))
        parts.append(g.let(spelling.format(i=own, t=g.weight((7, g.size()), dtype))))
    return g.let(f"torch.cat([{', '.join(parts)}], 1)")


@template
def slice_concat(g):
    rows, dtype = g.rows(1), g.rarely(15, g.floats(), "i32", "i64", "i8", "b8")
    sources = [g.input((*rows, width), dtype) for width in g.pick((12,), (12, 70))]
    masks, parts = [g.input((*rows, 1), "b8") for _ in range(g.pick(0, 1, 2))], []
    for _ in range(g.rarely(6, g.pick(2, 3, 4, 6), 16)):
        start = g.pick(*range(8))
        part = f"{g.pick(*sources)}[:, {start}:{start + g.pick(2, 4, 1, 3, 2, 0)}]"
        if mask := g.pick(None, *masks):
            part = g.pick(f"torch.where({mask}, 0, {part})", f"{part}.masked_fill({mask}, 0)")
        parts.append(part)
    return g.let(f"torch.cat([{', '.join(parts)}], {g.pick(1, -1)})")


@template
def stack_sum(g):
    x, shape, dtype = hidden(g, 1, 2, 0)
    parts = ", ".join([x, *(g.tensor(shape, dtype) for _ in range(g.pick(1, 2, 1, 3, 9)))])
    axis, options = g.pick(0, 1, -1), g.pick("", "", ", keepdim=True", ", dtype=f32")
    return g.let(f"torch.stack([{parts}], {axis}).sum({axis}{options})")
