"""Attention over a latent, and the indexer that picks its keys."""

from templates.common import template


def _attend(g, batch, queries, keys, dtype, mask):
    heads, (rank, rope), depth = g.pick(4, 3, 1), g.pick((16, 16), (8, 4), (512, 64)), g.pick(16, 6)
    shapes = (batch, heads, queries, depth + rope), (batch, keys, rank), (batch, 1, keys, rope)
    q, latent, k_rope = (g.input(shape, dtype, "normal") for shape in shapes)
    weight = g.weight((heads * (depth + 16), rank), dtype, "small")
    both = g.let(
        f"F.linear({latent}, {weight}).unflatten(2, ({heads}, {depth + 16})).transpose(1, 2)"
    )
    k = g.let(f"torch.cat(({both}[..., :{depth}], {k_rope}.expand(-1, {heads}, -1, -1)), -1)")
    options = g.pick("", ", scale=0.1")
    return g.let(
        f"F.scaled_dot_product_attention({q}, {k}, {both}[..., {depth}:], {mask}{options})"
    )


@template
def latent_attention(g):
    batch, queries, keys = g.pick(2, 1, "n"), g.pick(1, 1, 2), g.pick(48, 70)
    shape = g.pick((batch, 1, queries, keys), (keys,), (queries, keys))
    mask = g.input(shape, "b8") if g.chance(80) else None
    return _attend(g, batch, queries, keys, g.pick("f16", "bf16", "f32"), mask)


def _picks(g, batch, queries, keys, dtype):
    """Pick all keys that a query may see, so that no tie decides which."""
    valid, heads, depth = g.input((batch, keys), "b8"), g.pick(2, 3), g.pick(128, 8)
    shapes = (batch, queries, heads, depth), (batch, keys, depth), (batch, queries, heads)
    q, k, weights = (g.input(shape, dtype, "normal") for shape in shapes)
    p = g.let(f"torch.arange({-keys}, 1) + {keys - g.pick(0, 0, 3)}")
    before = g.let(f"F.pad({valid}.cumsum(-1), (1, 0)).index_select(1, {p}.clamp_min(0))")
    counts = g.let(f"torch.where({p} < 0, {p}, {before})")
    by_head = g.let(f"({q}.float() @ {k}.transpose(1, 2).float().unsqueeze(1) * 0.5).relu()")
    scores = g.let(f"({weights}.float().unsqueeze(2) @ {by_head}).squeeze(2)")
    excluded = g.let(f"torch.arange({keys}) >= {counts}[:, {-queries}:, None]")
    # A statement has one result, and `let` would make one of each operation.
    ranks = f"v{sum(value[0] == 'v' for value in g.values)}"
    top = f"{scores}.masked_fill({excluded}, -inf).topk({keys})"
    g.add(f"{ranks} = [r[1].masked_fill(r[0] == -inf, -1) for r in [{top}]][0]")
    found = f"torch.searchsorted({counts}, {ranks}.flatten(1), right=True, out_int32=True)"
    return g.let(f"{found}.reshape_as({ranks}) - 1 + {counts}[0, 0]")


@template
def indexer(g):
    picks = _picks(g, g.pick(2, 1), g.pick(1, 3), g.pick(16, 7), g.pick("f16", "bf16", "f32"))
    return g.let(f"({picks} + 1).sum(-1)")


@template
def any_pick(g):
    batch, queries, keys, dtype = g.pick(2, 1), g.pick(1, 3), g.pick(48, 7), g.pick("f16", "bf16")
    picks = _picks(g, batch, queries, keys, dtype)
    columns = g.let(f"torch.where(({picks} >= 0) & ({picks} < {keys}), {picks}, {keys}).long()")
    row = f"torch.zeros(({batch}, {queries}, {keys + 1}), dtype=b8).scatter(-1, {columns}, True)"
    return _attend(g, batch, queries, keys, dtype, g.let(f"{row}[..., :{keys}].unsqueeze(1)"))
