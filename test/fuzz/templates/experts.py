"""Mixtures of experts."""

from templates.common import halves, template


def _mixture(g, x, weights, ids, dtype):
    rows = g.let(f"{x}.repeat_interleave(2, 0)")
    for _ in range(g.pick(1, 2)):
        picked = g.let(f"{g.weight((4, 8, 8), dtype, 'small')}[{ids}.flatten()]")
        product = g.pick("torch.bmm({w}, {x}[..., None])", "torch.bmm({x}[:, None], {w})")
        rows = g.let(
            g.pick("{}", "F.silu({})", "{} * 2").format(
                f"{product.format(w=picked, x=rows)}.flatten(1)"
            )
        )
    return g.let(f"({rows}.unflatten(0, (-1, 2)) * {weights}[..., None]).sum(1).to({dtype})")


@template
def experts(g):
    (tokens,), dtype = g.rows(1), halves(g)
    ids = g.let(f"{g.input((tokens, 2), 'i64')}.remainder(4)")
    return _mixture(g, g.tensor((tokens, 8), dtype), g.input((tokens, 2), dtype), ids, dtype)


@template
def expert_gate(g):
    (tokens,), dtype = g.rows(1), halves(g)
    scores = g.let(f"{g.input((tokens, 4), 'f32', 'normal')}.softmax(-1)")
    weights, ids = (g.let(f"{scores}.topk(2)[{n}]") for n in range(2))
    weights = g.let(f"{weights} / {weights}.sum(-1, True)") if g.pick(True, False) else weights
    return _mixture(g, g.tensor((tokens, 8), dtype), weights, ids, dtype)
