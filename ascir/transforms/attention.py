"""`scaled_dot_product_attention` becomes `npu.attention` where the target has a kernel for it."""

import math
from collections.abc import Iterator
from typing import Any

from ascir.analysis.content_rules import contents_of
from ascir.analysis.contents import Band
from ascir.analysis.views import (
    COPIES,
    EXPAND,
    PERMUTE,
    RESHAPE,
    base_of,
    view_chain,
    view_of,
)
from ascir.dialects.npu.attention import AttentionOp, of_rank_4
from ascir.dialects.npu.caches import PagedAttentionOp
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Refusal, Shape, Term, require, shapes, sizes
from ascir.rewrite import Miss, Node, Plan, Value, launches_of, rule, rule_pass
from ascir.rewrite.costs import bytes_of
from ascir.targets.inventory import Quality
from ascir.transforms.attention_masks import OPEN, Mask, enclosing_band, mask_or_bias
from ascir.transforms.paged_caches import pages_of

BY_TOKEN = (0, 2, 1, 3)
_SDPA = "aten.scaled_dot_product_attention"


def _with_heads(x: Term, rank: int, grouped: bool) -> Term:
    """Reshape to [batch, heads, ...]. At rank 3, axis 0 is the heads only under enable_gqa."""
    shape = (1,) * (rank - x.rank) + x.shape
    if rank == 3 and not grouped:
        shape = (shape[0], 1, *shape[1:])
    return build.reshape(x, (1,) * (4 - len(shape)) + shape)


def before_repeat(x: Term) -> Term:
    """Return the tensor with each head once if `x` repeats each in a row, and otherwise `x`."""
    permuted = view_chain(x, PERMUTE, *COPIES)
    merged, axis = permuted.base, permuted.axes[1]
    repeat = view_of(base_of(merged, RESHAPE, *COPIES), EXPAND)
    if repeat is None or repeat.source.rank != 5 or repeat.source.shape[axis + 1] != 1:
        return x
    single = shapes.with_size(repeat.source.shape, axis + 1)
    is_repeat = shapes.with_size(repeat.result.shape, axis + 1) == single
    if not is_repeat or shapes.with_size(merged.shape, axis) != shapes.with_size(single, axis):
        return x
    return build.permute(build.reshape(repeat.source, single), permuted.axes)


def _without_repeated_heads(k: Term, v: Term) -> tuple[Term, Term]:
    keys, values = map(before_repeat, (k, v))
    return (keys, values) if keys.shape[1] == values.shape[1] else (k, v)


def _without_copies(x: Term, takes_a_factor: bool = False) -> tuple[Term, float]:
    """Drop the copies that a model makes for another kernel, and split off the query's scale."""

    def is_dispensable(y: Term) -> bool:
        if not isinstance(y, Value) or not y.is_only_used_once or y.is_constant:
            return False
        if node := y.made_by("aten.mul.Tensor"):
            scaled, other = node.args("self", "other")
            is_factor = type(other) is float and 0 < other <= 1 and scaled.type == y.type
            return takes_a_factor and is_factor
        return not ((node := y.made_by(RESHAPE)) and launches_of(node))

    chain = view_chain(x, PERMUTE, RESHAPE, *COPIES, "aten.mul.Tensor", where=is_dispensable)
    if all(view.key in (PERMUTE, RESHAPE) for view in chain.views):
        return x, 1.0
    factor = math.prod(view.arguments.get("other", 1.0) for view in chain.views)
    return chain.apply(chain.base), factor


def _prescaled(root: Node, q: Term, k: Term, scale: float, why: str) -> tuple[Term, Term]:
    """Multiply the scale into the smaller operand: the vendor adds a bias before it scales."""
    require(not root.is_differentiated, "it has a bias, and so is left to torch's own gradient")
    reason = f"{why}; under a bias, the scale of {scale:.3g} must go into the query or key"
    require(abs(scale) <= 1, f"{reason}, which could overflow")
    is_exact = not q.dtype.is_half or abs(math.frexp(scale)[0]) == 0.5
    require(is_exact or root.fast_math, f"{reason} and be rounded there, which takes fast_math")
    if bytes_of(k) < bytes_of(q):
        return q, build.aten("mul.Tensor", k, scale)
    return build.aten("mul.Tensor", q, scale), k


def _remaining_costs(root: Node, k: Term, v: Term, dense: Term | None, band: Band) -> list[Miss]:
    reasons = []
    if any(before_repeat(x) is not x for x in (k, v)):
        reasons.append("the heads of K or V are copied, since the other's are not repeated alike")
    if dense is not None and band == OPEN and of_rank_4(dense).shape[2] != 1:
        reasons.append("the mask is not proved causal or banded, so no block is skipped")
    return [Miss(root, reason) for reason in reasons]


def _mask_forms(
    root: Node, keep: Term | None, scores: Shape
) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield the ways to state a mask, cheapest first, with whether a query may have no key."""
    contents = keep and contents_of(build.expand(keep, scores), root.bounds)
    if not keep or not contents or contents.is_all_true:
        yield {}, False
        return
    is_filled = contents.each_row_has_a_true
    if contents.is_causal:
        yield {"causal": True}, False
    if is_filled and contents.band:
        yield contents.band._asdict(), False
    yield {"mask": keep, **enclosing_band(keep, scores, root.bounds)._asdict()}, not is_filled


def _fill_empty_rows(
    root: Node, attended: Term, keep: Term, v: Term, empty_row: float | None
) -> Term:
    """Give a query that has no key the value `empty_row`, or for None the mean of the values."""
    otherwise: Term | float | None = empty_row
    if otherwise is None:
        mean = build.aten("mean.dim", v, (2,), True)
        repeated = build.repeat_interleave(mean, 1, attended.shape[1] // v.shape[1])
        otherwise = build.permute(repeated, BY_TOKEN)
    has_key = build.aten("any.dim", keep, 3, True)
    # With no key, eager sums nothing.
    if empty_row != 0 and not root.bounds.at_most(1, v.shape[2]):
        needed = sizes.apply("min", v.shape[2], 1)
        has_key = build.aten("ge.Scalar", build.cast(has_key, DType.f32), needed, gives=DType.bool)
    has_key, attended = (build.permute(x, BY_TOKEN) for x in (has_key, attended))
    return build.permute(build.where(has_key, attended, otherwise, v.dtype), BY_TOKEN)


def _reading_the_cache(root: Node, plain: Call) -> Call:
    """Plan the form that reads a cache where it lies, and only the part that is in use."""
    q, k, v, mask, scale = (plain.arguments[n] for n in ("query", "key", "value", "mask", "scale"))
    keys, values = pages_of(k, root.bounds), pages_of(v, root.bounds)
    if keys and values:
        require(not plain.arguments["sinks"], "the blocks of the cache are copied: it has sinks")
        require(keys.source is values.source, "keys and values are gathered by different tables")
        operands = q, keys.cache, values.cache, keys.table, mask
        call = PagedAttentionOp.plan(*operands, scale=scale, wraps=keys.wraps and values.wraps)
        cost = "the blocks of the cache are copied"
    elif k.is_state and not mask.is_constant:
        call = AttentionOp.plan(**{**plain.arguments, "cached": True})
        cost = "all of the cache is read"
    else:
        return plain
    selection = root.implementations(call)
    require(selection.of_quality(Quality.VENDOR), f"{cost}: {selection.why_not(Quality.VENDOR)}")
    return call


def attend(
    root: Node,
    q: Term,
    k: Term,
    v: Term,
    mask: Mask | None,
    scale: float,
    *,
    causal: bool = False,
    grouped: bool = False,
    empty_row: float = math.nan,
    sinks: Term | None = None,
) -> Plan:
    """Plan attention for the root. A query whose scores are all -inf gives `empty_row`."""
    result = root.result
    require(result.rank <= 4, "the rank is above 4")
    if q.rank == k.rank == v.rank == 4 and (grouped or k.shape[1] == q.shape[1]):
        (k, v), grouped = _without_repeated_heads(k, v), True
    q, factor = _without_copies(q, takes_a_factor=not (mask and mask.bias))
    k, v, scale = _without_copies(k)[0], _without_copies(v)[0], scale * factor
    scales_bias = bool(mask and mask.scales_bias)
    if mask and mask.bias and scale != 1 and not scales_bias and root.target.has_vendor_library:
        (q, k), scale = _prescaled(root, q, k, scale, mask.why_biased), 1.0
    q, k, v = (_with_heads(x, result.rank, grouped) for x in (q, k, v))
    require(grouped or k.shape[1] in (1, q.shape[1]), "the heads differ without enable_gqa")
    given = (mask.keep, mask.bias) if mask else (None, None)
    keep, bias = (x and _with_heads(x, result.rank, grouped) for x in given)
    # A causal kernel may mask first and scale after, as ATen's does, which then gives NaN.
    require(scale > 0 or not causal, "it is causal, and the scale is not positive")
    AttentionOp.plan(q, k, v, keep, scale=scale, causal=causal, bias=bias)
    # Unlike two matmuls, `scaled_dot_product_attention` itself has no way around that copy.
    is_padded = v.is_state and v.shape[3] != k.shape[3] and root.target.has_vendor_library
    require(
        not is_padded or root.key == _SDPA, "all the cached values would be copied, to pad them"
    )
    misses: list[Miss] = []
    added: dict[str, Any] = {"bias": bias, "scales_bias": scales_bias, "sinks": sinks}
    for form, has_empty_rows in _mask_forms(root, keep, (*q.shape[:3], k.shape[2])):  # noqa: B007
        options = {"causal": causal, **added, **form}
        is_default = keep is None or form.keys() <= {"causal"}
        call = AttentionOp.plan(q, k, v, scale=scale, zeroes_empty=is_default, **options)
        if "mask" in form and form["after"] is None and not (bias or root.is_differentiated):
            try:
                call = _reading_the_cache(root, call)
            except Refusal as refusal:
                misses.append(Miss(root, str(refusal)))
        selection = root.implementations(call)
        if (scale > 0 or "mask" in form) and selection.of_quality(Quality.VENDOR):
            break
    chosen = selection.require(Quality.KERNEL)
    is_bounded = call.arguments.get("cached", True)
    attended: Term = call.result
    if mask and keep and has_empty_rows:
        is_exact = not (mask.is_finite and root.is_differentiated)
        require(is_exact, "under a finite mask, a query with no key has a gradient of its own")
        attended = _fill_empty_rows(root, attended, keep, v, None if mask.is_finite else empty_row)
    band = Band(form.get("before"), form.get("after"))
    misses += _remaining_costs(root, k, v, None if bias or is_bounded else form.get("mask"), band)
    return Plan(
        {result: build.cast(build.reshape(attended, result.shape), result.dtype)},
        [chosen.name],
        misses,
        consulted=[mask.given] if mask and mask.given else [],
    )


def _simplified_sdpa(node: Node, mask: Mask | None) -> Plan | None:
    """Tell torch's own kernel of a causal mask or grouped heads, which it runs faster."""
    given, changes = node.all_args(), dict[str, Any]()
    q, k, v = given["query"], given["key"], given["value"]
    if not q.rank == k.rank == v.rank == 4 or not q.shape[0] == k.shape[0] == v.shape[0]:
        return None
    if mask and not given["is_causal"] and (given["scale"] is None or given["scale"] > 0):
        form, _ = next(_mask_forms(node, mask.keep, (*q.shape[:3], k.shape[2])))
        if form.keys() <= {"causal"}:
            changes |= {"attn_mask": None, "is_causal": bool(form)}
    keys, values = _without_repeated_heads(k, v)
    is_unmasked = (given | changes)["attn_mask"] is None
    # On a GPU, only the kernel for half precision and no mask takes grouped heads.
    is_fused = node.target.has_general_sdpa or (is_unmasked and q.dtype.is_half)
    if keys is not k and is_fused and k.shape[1] == q.shape[1]:
        changes |= {"key": keys, "value": values, "enable_gqa": True}
    is_bool = not is_unmasked and given["attn_mask"].dtype is DType.bool
    if node.target.has_general_sdpa and is_bool and not given["is_causal"] and q.dtype.is_float:
        # The library would do this in each layer. Here it is done once, and often in a kernel.
        changes["attn_mask"] = build.where(given["attn_mask"], 0.0, -math.inf, q.dtype)
    if not changes:
        return None
    replacements = {node.result: node.changed(**changes).result}
    consulted = [given["attn_mask"]] if mask else []
    return Plan(replacements, ["scaled_dot_product_attention"], consulted=consulted)


@rule(_SDPA)
def attention(node: Node) -> Plan | None:
    """Use the target's attention kernel for scaled_dot_product_attention."""
    q, k, v, given = node.args("query", "key", "value", "attn_mask")
    causal, scale, grouped = node.args("is_causal", "scale", "enable_gqa")
    require(node.arg("dropout_p") == 0, "it has dropout")
    mask = given and (Mask(given) if given.dtype is DType.bool else mask_or_bias(given))
    if not node.target.has_vendor_library:  # The library takes a bias as it is.
        return _simplified_sdpa(node, None if mask and mask.bias else mask)
    if scale is None:
        require(isinstance(q.shape[-1], int) and q.shape[-1], "the default scale is no constant")
        scale = 1 / math.sqrt(q.shape[-1])
    return attend(node, q, k, v, mask, scale, causal=causal, grouped=grouped, empty_row=0)


FuseAttention = rule_pass("fuse-attention", attention)
