"""Attention and its masks."""

from templates.common import template


def _heads(g, dtype, repeats=1):
    *rows, queries = g.rows(3, 3, 3, 2, 1)
    keys, depth = g.pick(queries, 3, 4, 1, "n"), g.pick(4, 16, 8, 3)
    if len(rows) == 2 and g.chance(30):
        shapes = [(rows[0], length, rows[1], depth) for length in (queries, keys, keys)]
        q, k, v = (g.let(f"{g.tensor(shape, dtype)}.transpose(1, 2)") for shape in shapes)
    elif len(rows) == 2 and rows[1] != "n" and repeats > 1:
        q = g.tensor((rows[0], rows[1] * repeats, queries, depth), dtype)
        k, v = (g.tensor((*rows, keys, depth), dtype) for _ in range(2))
    else:
        q, k, v = (g.tensor((*rows, length, depth), dtype) for length in (queries, keys, keys))
    return q, k, v, (*g.shape(q)[:-1], keys)


def _mask(g, scores):
    padding = (*scores[:1], *[1] * (len(scores) - 2), scores[-1])
    if not g.chance(50):
        return g.input(g.pick(scores[-2:], scores, padding, scores[-1:]), "b8")
    ones, before, after = (
        f"torch.ones({scores[-2:]}, dtype=b8)",
        g.pick(1, 0, 2, -1),
        g.pick(0, 0, 1, -1),
    )
    ahead = f"(torch.arange({scores[-1]}) - torch.arange({scores[-2]})[:, None])"
    band = g.pick(
        f"{ones}.tril()",
        f"{ones}.tril({after})",
        f"{ones}.tril({after}).triu({-before})",
        f"({ahead} <= {after}) & ({ahead} >= {-before})",
        f"{ahead} <= {scores[-1]} - {scores[-2]}",
        ones,
    )
    return g.let(f"({band}) & {g.input(padding, 'b8')}" if g.chance(30) else band)


def _fill(g, dtype):
    return g.pick("-inf", "-inf", "-65504.0" if dtype == "f16" else "-3.3e38")


def _additive(g, scores, dtype):
    if g.chance(20):
        filled = f"torch.full({scores[-2:]}, {_fill(g, dtype)}, dtype={dtype})"
        return g.pick(
            f"{filled}.triu({g.pick(1, 1, 2, 0)})", g.tensor(g.pick(scores, scores[-2:]), dtype)
        )
    return f"torch.where({_mask(g, scores)}, 0.0, {_fill(g, dtype)}).to({dtype})"


@template
def attention(g):
    q, k, v, scores = _heads(g, dtype := g.floats(), g.pick(1, 2))
    options = g.pick("", "", ", scale=0.3", ", scale=1.0")
    q = g.let(g.pick("{} * 0.25", "{}.contiguous()", "{0} * {0}").format(q)) if g.chance(15) else q
    if g.shape(q)[:-2] != g.shape(k)[:-2]:
        if g.pick(True, False):
            options += ", enable_gqa=True"
        else:
            k, v = (f"{x}.repeat_interleave(2, 1)" for x in (k, v))
    masking = g.pick("", ", is_causal=True", "bool", "additive")
    if masking in ("bool", "additive"):
        masking = f", {_mask(g, scores) if masking == 'bool' else _additive(g, scores, dtype)}"
    return g.let(f"F.scaled_dot_product_attention({q}, {k}, {v}{masking}{options})")


@template
def decompose(g):
    q, k, v, scores = _heads(g, dtype := g.floats())
    bias = g.tensor(g.pick(scores, scores[-2:]), dtype)
    return g.let(f"F.scaled_dot_product_attention({q}, {k}, {v}, {bias}, scale=1.5)")


@template
def repeated_heads(g):
    batch, heads, queries, keys = g.pick(2, 1, "n"), g.pick(2, 1, 3), g.pick(1, 3), g.pick(4, 1, 5)
    left = g.tensor((batch, 2 * heads, queries, keys), dtype := g.floats())
    turn = g.pick("", ".transpose(2, 3)")
    once = g.tensor((batch, heads, *((3, keys) if turn else (keys, 3))), dtype)
    return g.let(f"{left} @ {g.let(f'{once}.repeat_interleave(2, 1)')}{turn}")


def _with_position_bias(g, q, k, scores, shape, dtype):
    bias = g.pick(f"(torch.arange({shape[-1]}) * -0.25).to({dtype})", g.tensor(shape[-2:], dtype))
    if len(shape) < 3 or not g.chance(50):
        return g.let(f"{scores} + {bias}")
    q, k = (f"{x}.flatten(0, -3)" for x in (q, k))
    return g.let(f"torch.baddbmm({bias}, {q}, {k}.mT, alpha=0.3).view({shape})")


@template
def written_out_attention(g):
    q, k, v, shape = _heads(g, dtype := g.floats())
    scaling = g.pick("{} @ {} * 0.25", "{} @ {} / 4.0", "({} * 0.25) @ {}", "{} @ {}")
    scores = g.let(scaling.format(q, f"{k}.transpose(-1, -2)"))
    masking = g.pick("none", "fill", "where", "add")
    if masking != "none" and g.chance(40):
        scores = _with_position_bias(g, q, k, scores, shape, dtype)
    if masking == "fill":
        scores = f"{scores}.masked_fill(~{_mask(g, shape)}, {_fill(g, dtype)})"
    elif masking == "where":
        scores = f"torch.where({_mask(g, shape)}, {scores}, {_fill(g, dtype)})"
    elif masking == "add":
        bias = f" + {g.tensor(shape[-2:], dtype)}" if g.chance(25) else ""
        scores = f"({scores}{bias} + {_additive(g, shape, dtype)})"
    softmax = g.pick("softmax(-1)", f"softmax(-1, dtype=f32).to({dtype})")
    return g.let(f"{scores}.{softmax} @ {v}")
