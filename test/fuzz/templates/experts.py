"""Mixtures of experts."""

from templates.common import halves, template
from templates.quantized import unpacked, words


def _mixture(g, x, weights, ids, dtype):
    rows = g.let(f"{x}.repeat_interleave(2, 0)")
    for _ in range(g.pick(1, 2)):
        picked = g.let(f"{g.weight((4, 8, 8), dtype, 'small')}[{ids}.flatten()]")
        if g.chance(25):
            levels = f"{g.weight((4, 8, 8), 'i8')}[{ids}.flatten()]"
            if g.chance(50):
                levels = unpacked(g, g.let(f"{words(g, (4, 8, 1))}[{ids}.flatten()]"))
            scales = f"{g.weight((4, 1, 8), dtype, 'small')}[{ids}.flatten()] / 64"
            picked = g.let(f"{levels}.to({dtype}) * ({scales})")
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
    scoring = g.pick("{}.softmax(-1)", "{}.sigmoid()", "{}.exp()")
    scores = g.let(scoring.format(g.input((tokens, 4), "f32", "normal")))
    weights, ids = (g.let(f"{scores}.topk(2)[{n}]") for n in range(2))
    weights = g.let(f"{weights} / {weights}.sum(-1, True)") if g.pick(True, False) else weights
    weights = g.let(g.pick("{}", "{} * 2.5", "{}.softmax(-1)").format(weights))
    return _mixture(g, g.tensor((tokens, 8), dtype), weights, ids, dtype)


@template
def uncast_weights(g):
    (tokens,), dtype = g.rows(1), halves(g)
    ids = g.let(f"{g.input((tokens, 2), 'i64')}.remainder(4)")
    weights = g.let(f"{g.input((tokens, 2), dtype)}.float()")
    return _mixture(g, g.tensor((tokens, 8), dtype), weights, ids, dtype)


@template
def sparse_mixer(g):
    (tokens,), dtype, threshold = g.rows(1), halves(g), g.pick(0.02, 0.7)
    left = logits = g.input((tokens, 4), "f32", "normal")
    weights, ids = [], []
    for _ in range(2):
        left = g.let(f"{left}.scatter(-1, {ids[0]}, -inf)") if ids else left
        best = g.let(f"{left}.max(-1, True)[1]")
        top = g.let(f"{left}.max(-1, True)[0]")
        far = g.let(f"({top} - {logits}) / {logits}.abs().clamp(min={top}) > {threshold}")
        weights.append(g.let(f"{left}.masked_fill({far}, -inf).softmax(-1).gather(-1, {best})"))
        ids.append(best)
    weights, ids = (g.let(f"torch.cat([{', '.join(x)}], -1)") for x in (weights, ids))
    return _mixture(g, g.tensor((tokens, 8), dtype), weights, ids, dtype)


@template
def row_gate(g):
    shape, dtype = (*g.rows(1, 2), 8), g.floats()
    logit = f"F.linear({g.tensor(shape, dtype)}, {g.weight((1, 8), dtype, 'small')})"
    return g.let(f"{logit}.sigmoid() * {g.tensor(shape, dtype)}")
