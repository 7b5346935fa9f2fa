"""Gives an operation, before autograd, the form that returns what its backward operator needs."""

from ascir.analysis.content_rules import contents_of
from ascir.dialects.npu.attention import inside_band, of_rank_4
from ascir.dialects.npu.attention_gradients import AttentionForwardOp
from ascir.dialects.npu.norm_gradients import (
    AddLayerNormForwardOp,
    AddRmsNormForwardOp,
    RmsNormForwardOp,
)
from ascir.dialects.torch import build
from ascir.ir import Call, Refusal, Term, layouts, require
from ascir.rewrite import Node, Plan, exact_rule, rule_pass
from ascir.targets.inventory import Quality
from ascir.transforms.attention import BY_TOKEN

_NORMS = {
    "npu.rms_norm": RmsNormForwardOp,
    "npu.add_rms_norm": AddRmsNormForwardOp,
    "npu.add_layer_norm": AddLayerNormForwardOp,
}


def _without_gaps(x: Term) -> Term:
    """Copy a slice of merged projections, as the vendor would, so that the copy is saved."""
    dense = layouts.dense_strides(x.shape, layouts.order_of(x.shape, x.strides))
    if layouts.same_strides(x.shape, x.strides, dense):
        return x
    return build.permute(build.contiguous(build.permute(x, BY_TOKEN)), BY_TOKEN)


def _attention(node: Node) -> Call:
    q, k, v, mask, bias = node.args("query", "key", "value", "mask", "bias")
    scale, causal, before, after = node.args("scale", "causal", "before", "after")
    zeroes_empty, _ = node.args("zeroes_empty", "cached")
    require(bias is None, "it has a bias")
    scores = (*q.shape[:3], k.shape[2])
    if mask and not contents_of(build.expand(mask, scores), node.bounds).each_row_has_a_true:
        # What a query with no key gives is replaced later, but would still reach every key's
        # gradient. So it gets keys, and with a gradient of zero adds nothing.
        require(not zeroes_empty, "a query may have no key")
        idle = build.aten("logical_not", build.aten("any.dim", of_rank_4(mask), 3, True))
        ends = [end for end in (before, after) if end is not None]
        if ends and scores[2] == scores[3] and all(node.bounds.at_most(0, end) for end in ends):
            idle = build.aten("logical_and", idle, inside_band(scores[2], scores[3], 0, 0))
        else:
            before = after = None
        mask = build.aten("logical_or", mask, idle)
    operands = map(_without_gaps, (q, k, v))
    return AttentionForwardOp.plan(*operands, mask, scale, causal, before, after)


@exact_rule("npu.attention", *_NORMS, is_mandatory=True)
def keep_statistics(node: Node) -> Plan | None:
    """Make norms and attention return the statistics that the vendor's backward operators need."""
    try:
        kind = _NORMS.get(node.key)
        call = kind.plan(**node.all_args()) if kind else _attention(node)
        node.implementations(call).require(Quality.VENDOR)
    except Refusal as refusal:
        if node.key == "npu.rms_norm":
            return None  # Its gradient works the statistic out again.
        terms = node.implementations().require_tier(Quality.DECOMPOSITION).terms
        reason = f"it was matched, but is left to torch's own gradient: {refusal}"
        return Plan(dict(zip(node.results, terms, strict=True)), unfuses=reason)
    return Plan(dict(zip(node.results, call.results, strict=False)))


KeepStatistics = rule_pass("keep-statistics", keep_statistics)
