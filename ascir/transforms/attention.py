"""`scaled_dot_product_attention` becomes `npu.attention` where the target has a kernel for it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ascir.analysis.content_rules import contents_of
from ascir.analysis.contents import Band
from ascir.dialects.npu.attention import AttentionOp, of_rank_4
from ascir.dialects.npu.caches import PagedAttentionOp
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Refusal, Shape, Term, require, shapes, sizes
from ascir.ir.terms import Result
from ascir.rewrite import Miss, Node, Plan, Rule, RulePass, Value, launches_of, rule
from ascir.rewrite.costs import bytes_of
from ascir.targets.inventory import Quality
from ascir.transforms.attention_masks import OPEN, Mask, additive, enclosing_band, mask_or_bias
from ascir.transforms.helpers import COPIES, viewed, viewed_alike
from ascir.transforms.paged_caches import pages_of

BY_TOKEN = (0, 2, 1, 3)


class FuseAttention(RulePass):
    """Use the target's attention kernel for scaled_dot_product_attention."""

    name = "fuse-attention"

    def rules(self) -> Sequence[Rule]:
        return [attention]


def _with_heads(x: Term, rank: int, grouped: bool) -> Term:
    """As [batch, heads, ...]. At rank 3, the first axis counts as heads only under enable_gqa."""
    shape = (1,) * (rank - x.rank) + x.shape
    if rank == 3 and not grouped:
        shape = (shape[0], 1, *shape[1:])
    return build.reshape(x, (1,) * (4 - len(shape)) + shape)


def before_repeat(x: Term) -> Term:
    """The tensor with each head once, if this one repeats each several times in a row."""
    value, order = x, tuple(range(x.rank))
    while isinstance(value, Value) and (step := value.made_by("aten.permute", *COPIES)):
        if step.key == "aten.permute":
            order = tuple(step.arg("dims")[axis] for axis in order)
        value = viewed(step)
    merged, axis = value.shape, order[1]
    while isinstance(value, Value) and (step := value.made_by("aten.reshape", *COPIES)):
        value = viewed(step)
    if not isinstance(value, Value) or (expand := value.made_by("aten.expand")) is None:
        return x
    source = viewed(expand)
    if source.rank != 5 or source.shape[axis + 1] != 1:
        return x
    single = shapes.with_size(source.shape, axis + 1)
    is_repeat = shapes.with_size(value.shape, axis + 1) == single
    if not is_repeat or shapes.with_size(merged, axis) != shapes.with_size(single, axis):
        return x
    return build.permute(build.reshape(source, single), order)


def _each_head_once(k: Term, v: Term) -> tuple[Term, Term]:
    keys, values = map(before_repeat, (k, v))
    return (keys, values) if keys.shape[1] == values.shape[1] else (k, v)


def _as_projected(x: Term, takes_a_factor: bool = False) -> tuple[Term, float]:
    """Without the copies that a model makes for another attention kernel, nor the query's scale."""
    source, views, factor, is_changed = x, [], 1.0, False
    while isinstance(source, Value) and source.is_only_used_once and not source.is_constant:
        if view := source.made_by("aten.permute", "aten.reshape"):
            if launches_of(view):
                break
            views.append(view)
        elif (view := source.made_by("aten.mul.Tensor")) and takes_a_factor:
            scaled, other = view.args("self", "other")
            if type(other) is not float or not 0 < other <= 1 or scaled.type != source.type:
                break
            factor, is_changed = factor * other, True
        elif view := source.made_by(*COPIES):
            is_changed = True
        else:
            break
        source = viewed(view)
    return (viewed_alike(source, views), factor) if is_changed else (x, 1.0)


def _scaled_ahead(root: Node, q: Term, k: Term, scale: float, why: str) -> tuple[Term, Term]:
    """The vendor adds a bias before it scales, so the smaller operand takes the scale."""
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


def _forms(root: Node, keep: Term | None, scores: Shape) -> Iterator[tuple[dict[str, Any], bool]]:
    """The ways to state a mask, the cheapest first, with whether a query may then have no key."""
    if (
        keep is None
        or (contents := contents_of(build.expand(keep, scores), root.bounds)).is_all_true
    ):
        yield {}, False
        return
    is_filled = contents.each_row_has_a_true
    if contents.is_causal:
        yield {"causal": True}, False
    if is_filled and contents.band:
        yield contents.band._asdict(), False
    yield {"mask": keep, **enclosing_band(keep, scores, root.bounds)._asdict()}, not is_filled


def _for_empty_rows(root: Node, attended: Term, keep: Term, v: Term, idle: float | None) -> Term:
    """With `idle` for a query that has no key, or with the mean of all values for None."""
    otherwise: Term | float | None = idle
    if otherwise is None:
        mean = build.aten("mean.dim", v, (2,), True)
        otherwise = build.permute(
            build.repeat_interleave(mean, 1, attended.shape[1] // v.shape[1]), BY_TOKEN
        )
    stands = build.aten("any.dim", keep, 3, True)
    if idle != 0 and not root.bounds.at_most(1, v.shape[2]):  # With no key, eager sums nothing.
        needed = sizes.apply("min", v.shape[2], 1)
        stands = build.aten("ge.Scalar", build.cast(stands, DType.f32), needed, gives=DType.bool)
    stands, attended = (build.permute(x, BY_TOKEN) for x in (stands, attended))
    return build.permute(build.where(stands, attended, otherwise, v.dtype), BY_TOKEN)


def _is_a_cache(x: Term) -> bool:
    while isinstance(x, Result) and x.source:
        x = x.source
    return isinstance(x, Value) and x.is_state


def _over_a_cache(root: Node, plain: Call) -> Call:
    """The form that reads only the part of a cache that is in use, and reads it where it is."""
    q, k, v, mask, scale = list(plain.arguments.values())[:5]
    keys, values = pages_of(k), pages_of(v)
    if keys and values:
        require(keys.source is values.source, "keys and values are gathered by different tables")
        operands = q, keys.cache, values.cache, keys.table, mask
        call = PagedAttentionOp.plan(*operands, scale=scale, wraps=keys.wraps and values.wraps)
        cost = "the blocks of the cache are copied"
    elif _is_a_cache(k) and not mask.is_constant:
        call, cost = (
            AttentionOp.plan(**{**plain.arguments, "cached": True}),
            "all of the cache is read",
        )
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
    idle: float = math.nan,
) -> Plan:
    """Replaces the root by attention. `idle` is what a query gives whose scores are all -inf."""
    result = root.result
    require(result.rank <= 4, "the rank is above 4")
    if q.rank == k.rank == v.rank == 4 and (grouped or k.shape[1] == q.shape[1]):
        (k, v), grouped = _each_head_once(k, v), True
    q, factor = _as_projected(q, takes_a_factor=not (mask and mask.bias))
    k, v, scale = _as_projected(k)[0], _as_projected(v)[0], scale * factor
    if mask and mask.bias and scale != 1 and root.target.has_vendor_library:
        (q, k), scale = _scaled_ahead(root, q, k, scale, mask.why_biased), 1.0
    q, k, v = (_with_heads(x, result.rank, grouped) for x in (q, k, v))
    require(grouped or k.shape[1] in (1, q.shape[1]), "the heads differ without enable_gqa")
    given = (mask.keep, mask.bias) if mask else (None, None)
    keep, bias = (x and _with_heads(x, result.rank, grouped) for x in given)
    # A causal kernel may mask first and scale after, as ATen's does, which then gives NaN.
    require(scale > 0 or not causal, "it is causal, and the scale is not positive")
    AttentionOp.plan(q, k, v, keep, scale=scale, causal=causal, bias=bias)
    misses: list[Miss] = []
    for form, is_open_ended in _forms(root, keep, (*q.shape[:3], k.shape[2])):
        has_empty_rows = is_open_ended
        options = {"causal": causal, "bias": bias, **form}
        is_default = keep is None or form.keys() <= {"causal"}
        call = AttentionOp.plan(q, k, v, scale=scale, zeroes_empty=is_default, **options)
        if "mask" in form and form["after"] is None and not (bias or root.is_differentiated):
            try:
                call = _over_a_cache(root, call)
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
        attended = _for_empty_rows(root, attended, keep, v, None if mask.is_finite else idle)
    band = Band(form.get("before"), form.get("after"))
    return Plan(
        {result: build.cast(build.reshape(attended, result.shape), result.dtype)},
        [chosen.name],
        [
            *misses,
            *_remaining_costs(root, k, v, None if bias or is_bounded else form.get("mask"), band),
        ],
        consulted=[mask.given] if mask and mask.given else [],
    )


def _for_the_library(node: Node, mask: Mask | None) -> Plan | None:
    """torch's own kernels skip blocks and read grouped heads too, if they are told."""
    given, changes = node.all_args(), dict[str, Any]()
    q, k, v = given["query"], given["key"], given["value"]
    if not q.rank == k.rank == v.rank == 4 or not q.shape[0] == k.shape[0] == v.shape[0]:
        return None
    if mask and not given["is_causal"] and (given["scale"] is None or given["scale"] > 0):
        form, _ = next(_forms(node, mask.keep, (*q.shape[:3], k.shape[2])))
        if form.keys() <= {"causal"}:
            changes |= {"attn_mask": None, "is_causal": bool(form)}
    keys, values = _each_head_once(k, v)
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


@rule("aten.scaled_dot_product_attention")
def attention(node: Node) -> Plan | None:
    q, k, v, given, dropout, causal, scale, grouped = node.all_args().values()
    require(dropout == 0, "it has dropout")
    if not node.target.has_vendor_library:
        with contextlib.suppress(Refusal):  # The library takes any other bias as it is.
            is_bool = given is None or given.dtype is DType.bool
            return _for_the_library(node, (given and Mask(given)) if is_bool else additive(given))
        return _for_the_library(node, None)
    if scale is None:
        require(isinstance(q.shape[-1], int) and q.shape[-1], "the default scale is no constant")
        scale = 1 / math.sqrt(q.shape[-1])
    mask = given and (Mask(given) if given.dtype is DType.bool else mask_or_bias(given))
    return attend(node, q, k, v, mask, scale, causal=causal, grouped=grouped, idle=0)
