"""The forms that autograd gives to gradients."""

from templates.common import PRODUCTS, halves, hidden, product, template


@template
def slice_gradients(g):
    x, shape, _ = hidden(g, 1, 2, width=g.pick(16, 9, 70))
    axis = g.pick("..., ", "..., ", "")
    size = shape[-1 if axis else 0]
    size = size if isinstance(size, int) else 2
    parts = []
    for _ in range(g.pick(2, 3, 6, 1)):
        start = g.pick(*range(-size, size + 1))
        cut = g.pick(f"{start}:{start + g.pick(1, 3, 8)}", f"{start}:", f":{start}", "-1", "::2")
        parts.append(g.let(f"{x}[{axis}{cut}]{g.pick(' * 2', '.tanh()', '')}"))
    g.extra_outputs += parts[1:]
    return parts[0]


@template
def weight_gradients(g):
    dtype, width = halves(g), g.pick(8, 16)
    x, spelling = g.tensor((*g.rows(1, 2), width), dtype), g.pick(*PRODUCTS[::-1])
    for _ in range(g.pick(8, 9, 5)):
        inner, width = width, g.pick(8, 16, 3)
        x = product(g, x, inner, width, dtype, spelling)
    return x
