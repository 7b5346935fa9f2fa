"""Attention whose keys and values are projections of one latent can attend to the latent itself.

The keys' projection is then applied to the query, and the values' to the result. That makes each
score dearer, but spares the projection of every key, which in a decoding step is all of the cache.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ascir.analysis.views import COPIES, EXPAND, PERMUTE, RESHAPE, view_chain, view_of
from ascir.dialects.npu.attention import AttentionOp, inside_band, of_rank_4
from ascir.dialects.npu.latent_attention import HeadMatmulOp, LatentAttentionOp, SparseAttentionOp
from ascir.ir import Size, ancestor_calls, sizes
from ascir.ir.call import is_default
from ascir.patterns import Call, DType, Node, Plan, Stage, Term, Value, build, require, rule
from ascir.rewrite.costs import cost_of_node, cost_of_terms
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality
from ascir.transforms.attention_masks import additive
from ascir.transforms.fusions.indexer import has_a_pick, picks_of
from ascir.transforms.helpers import ancestors, arguments_of_call, operand_of
from ascir.transforms.matmuls import MATMULS, Matmul, matmul_of

_SDPA = "aten.scaled_dot_product_attention"
_WEIGHT_ONLY = "npu.weight_only_matmul"
_ACCOUNTED_FOR = {
    *("query", "key", "value", "scale", "attn_mask", "is_causal", "enable_gqa"),
    *("mask", "causal", "before", "after", "zeroes_empty", "cached", "sinks"),
}


@dataclass(frozen=True)
class _Heads:
    """`[batch, heads, keys, depth]`, where each head has some columns of a matmul."""

    matmul: Matmul
    heads: Size
    start: Size
    depth: Size

    @staticmethod
    def of(x: Value, root: Node) -> "_Heads | None":
        chain = view_chain(x, RESHAPE, PERMUTE, "aten.slice.Tensor", *COPIES)
        node = chain.base.made_by(*MATMULS, _WEIGHT_ONLY)
        if not (matmul := node and matmul_of(node)) or not (address := chain.address(root.bounds)):
            return None
        (batch, heads, keys, depth), columns = x.shape, matmul.weight.shape[1]
        pitch = sizes.exact_quotient(columns, heads)
        if pitch is None or sizes.product(chain.base.shape[:-1]) != batch * keys:
            return None
        strides = zip(x.shape, address.scales, (keys * columns, pitch, columns, 1), strict=True)
        is_by_head = all(size == 1 or found == wanted for size, found, wanted in strides)
        fits = is_by_head and root.bounds.at_most(address.offset + depth, pitch)
        return _Heads(matmul, heads, address.offset, depth) if fits else None

    @property
    def weight(self) -> Term:
        """The weight as `[heads, latent, depth]`."""
        matmul, (inputs, columns) = self.matmul, self.matmul.weight.shape
        weight = matmul.weight
        if matmul.node.key == _WEIGHT_ONLY:
            identity = build.cast(inside_band(inputs, inputs, 0, 0), matmul.x.dtype)
            weight = matmul.changed(x=identity)
        by_head = build.reshape(weight, (inputs, self.heads, columns // self.heads))
        return build.transpose(build.narrow(by_head, 2, self.start, self.depth), 0, 1)


def _parts(x: Value) -> Sequence[Value]:
    """Return what is concatenated along the depth, or else the tensor alone."""
    joined = arguments_of_call(view_chain(x, *COPIES).base, "aten.cat", dim=3)
    is_plain = joined and all(part.dtype is x.dtype for part in joined["tensors"])
    return joined["tensors"] if joined and is_plain else [x]


def _shared_by_heads(x: Value) -> Term | None:
    """Return `[batch, keys, depth]`, if each head of `x` is that."""
    source = view.source if (view := view_of(x, EXPAND)) else x
    if source.rank != 4 or source.shape != (x.shape[0], 1, *x.shape[2:]):
        return None
    return build.reshape(source, (x.shape[0], *x.shape[2:]))


def _split_query(query: Value, depth: Size) -> tuple[Term, float, Term | None]:
    """Return the part that meets the projected keys, its factor and any rest, tokens first."""
    parts: Sequence[Term] = _parts(query)
    if depth == query.shape[3]:
        parts = [query]
    elif len(parts) != 2 or parts[0].shape[3] != depth:
        cuts = (0, depth), (depth, query.shape[3] - depth)
        parts = [build.narrow(query, 3, *cut) for cut in cuts]
    first, factor = parts[0], 1.0
    product = arguments_of_call(first, "aten.mul.Tensor")
    if product and type(product["other"]) is float and product["self"].type == first.type:
        first, factor = product["self"], product["other"]
    rest = build.transpose(parts[1], 1, 2) if parts[1:] else None
    return build.transpose(first, 1, 2), factor, rest


def _kept_keys(root: Node, queries: Size, keys: Size) -> tuple[Term, bool]:
    """Return the mask, and whether a query with no key must give zeros."""
    if root.key == _SDPA:
        mask, causal = root.args("attn_mask", "is_causal")
        before, after, zeroes = None, None, True
        if mask is not None and mask.dtype is not DType.bool:
            read = additive(mask)
            require(not read.is_finite, "under a finite mask, a query with no key takes them all")
            mask = read.keep
    else:
        names = "mask", "causal", "before", "after", "zeroes_empty"
        mask, causal, before, after, zeroes = root.args(*names)
    require(mask is None or not causal, "it has a mask and is causal too")
    if mask is None:
        return of_rank_4(inside_band(queries, keys, before, 0 if causal else after)), False
    mask = of_rank_4(mask)
    require(mask.shape[1] == 1, "the mask differs between heads")
    return build.expand(mask, (*mask.shape[:3], keys)), zeroes


def _by_head(x: Term, weight: Term) -> tuple[Call, Term]:
    call = HeadMatmulOp.plan(build.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])), weight)
    return call, build.reshape(call.result, (*x.shape[:3], weight.shape[2]))


def _means(value: Value, latent: Term, weight: Term) -> dict[Value, Term]:
    """Plan from the latent the values' mean, which a finite mask gives a query with no key."""
    users = (node.result for node in value.users if node.key == "aten.mean.dim")
    found = [x for x in users if operand_of(x, "aten.mean.dim", dim=(2,), keepdim=True, dtype=None)]
    mean = build.aten("mean.dim", latent, (1,), True)
    for_each_head = build.expand(mean, (latent.shape[0], *weight.shape[:2]))
    projected = HeadMatmulOp.plan(for_each_head, weight).result
    return {x: build.reshape(projected, x.shape) for x in found}


def _own_us(terms: Sequence[Term], mask: Any, target: Target) -> float:
    """Estimate the terms without their work on the mask alone, which all layers share."""
    shared = {mask}
    for call in ancestor_calls(terms):
        if shared.issuperset(call.operands):
            shared.update(call.results)
    return cost_of_terms(terms, target).us - cost_of_terms([x for x in shared if x], target).us


def _planned_us(root: Node, call: Call) -> float:
    way = root.implementations(call).require(Quality.DECOMPOSITION)
    given = cost_of_terms(call.operands, root.target).us
    mask = call.arguments.get("mask")
    return _own_us(way.terms, mask, root.target) - given


def _between(results: Iterable[Value], sources: Sequence[Value]) -> set[Node]:
    """Return the operations that compute the results from the sources."""
    start = min(x.position for x in sources)
    found = ancestors(results, lambda x: x not in sources and x.position > start)
    return {node for x in found if x not in sources and (node := x.producer)}


def _expanded_us(root: Node, spared: Iterable[Node]) -> float:
    way = root.implementations().best_call
    mask = root.all_args().get("mask")
    own = _own_us(way.terms, mask, root.target) if way and way.terms else cost_of_node(root).us
    return own + sum(cost_of_node(node).us for node in spared)


@rule(AttentionOp.name, _SDPA, stage=Stage.RECOGNISE + 1)
def latent_attention(root: Node) -> Plan | None:
    """Absorb the projections of a latent into the query and the result, if that is faster."""
    query, key, value, scale = root.args("query", "key", "value", "scale")
    if root.is_differentiated or not query.rank == key.rank == value.rank == 4:
        return None
    if not query.shape[:2] == key.shape[:2] == value.shape[:2] or len(parts := _parts(key)) > 2:
        return None
    keys, values = _Heads.of(parts[0], root), _Heads.of(value, root)
    if keys is None or values is None or (source := keys.matmul.x) is not values.matmul.x:
        return None
    key_rope = _shared_by_heads(parts[1]) if parts[1:] else None
    # Ordinary attention projects keys and values from one input too, but caches those.
    if key_rope is None and (parts[1:] or not source.is_state):
        return None
    require(keys.matmul.bias is None is values.matmul.bias, "a projection has a bias")
    # Asking for the cost reads every argument, so the driver cannot see one that is left out.
    given = root.all_args()
    for name in sorted(given.keys() - _ACCOUNTED_FOR):
        require(is_default(given[name], root.default_of(name)), f"'{name}' is not at its default")
    if scale is None:
        require(isinstance(query.shape[3], int), "the default scale is no constant")
        scale = 1 / math.sqrt(query.shape[3])

    batch, _, length, _ = key.shape
    latent = build.reshape(source, (batch, length, source.shape[-1]))
    projected, factor, query_rope = _split_query(query, keys.depth)
    absorb, absorbed = _by_head(projected, build.transpose(keys.weight))
    if factor != 1:  # After the matmul, a kernel that is there anyway can take it.
        absorbed = build.aten("mul.Tensor", absorbed, factor)
    operands = absorbed, latent, query_rope, key_rope
    mask, zeroes = _kept_keys(root, query.shape[2], length)
    given_mask = given["attn_mask" if root.key == _SDPA else "mask"]
    options = {"scale": scale, "sinks": given.get("sinks")}
    spared = _between([key, value], [source, *parts[1:]])
    if isinstance(mask, Value) and (picker := picks_of(mask)):
        attention = SparseAttentionOp.plan(*operands, picker.result, **options, causal=True)
        has_key = has_a_pick(picker)
        spared |= _between([given_mask], [picker.result])
    else:
        attention = LatentAttentionOp.plan(*operands, mask, **options)
        has_key = build.aten("any.dim", mask, 3, True)
    project, attended = _by_head(attention.result, to_values := values.weight)
    if zeroes:
        attended = build.where(build.transpose(has_key, 1, 2), attended, 0, attended.dtype)

    before = _expanded_us(root, spared)
    after = sum(_planned_us(root, call) for call in (absorb, attention, project))
    times = f"an estimated {after:.0f} us absorbed, and {before:.0f} us expanded"
    require(after < before, f"it stays expanded: {times}")
    chosen = root.implementations(attention).require(Quality.DECOMPOSITION)
    return Plan(
        {root.result: build.transpose(attended, 1, 2), **_means(value, latent, to_values)},
        [f"{chosen.name}, {times}"],
        consulted=[given_mask] if given_mask else [],
    )
