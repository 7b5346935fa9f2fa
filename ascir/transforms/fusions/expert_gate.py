"""A choice of experts is fused if its ids only feed `npu.route`. Any other keeps eager's ties."""

import math
from typing import Any

from ascir.analysis.views import RESHAPE, base_of, users_below
from ascir.dialects.npu.experts import SigmoidGateOp, SoftmaxGateOp
from ascir.patterns import (
    Call,
    DType,
    Node,
    Plan,
    Stage,
    Value,
    before_widening,
    build,
    require,
    required,
    rule,
)
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import operand_of, per_channel

_ARITHMETIC = ("aten.add.Tensor", "aten.mul.Tensor", "aten.div.Tensor", "aten._to_copy")
_LOOP = (
    "the experts run as written, one after another; load the model with "
    "experts_implementation='grouped_mm', or 'batched_mm' outside bf16"
)


def _readers(x: Value) -> set[str]:
    """Return the operations that read the value, in any shape."""
    return {user.key for user, _ in users_below(x, lambda node: node.key == RESHAPE)}


def _routed(ids: Value) -> Value | None:
    """Return the ids' cast to i32, if routing is all that reads it."""
    casts = (node for node in ids.users if node.key == "aten._to_copy")
    routed = (n for n in casts if _readers(n.result) == {"npu.route"})
    return next((node.result for node in routed if node.args("self", "dtype")), None)


def _ignores_the_order(weights: Value) -> bool:
    """Return whether they only reach `npu.combine`, by steps that treat a token's alike."""
    cone, nodes, pending = {weights}, set[Node](), [weights]
    while pending:
        x = pending.pop()
        for node in x.users:
            if node.key == "npu.combine" and node.operands[2] is x:
                continue
            is_total = node.key == "aten.sum.dim_IntList" and node.arg("dim") == (1,)
            if node.key in _ARITHMETIC or is_total:
                if x.rank != 2 or x.shape[0] != weights.shape[0]:
                    return False
            elif node.key != "aten.reshape":
                return False
            if node not in nodes and not is_total:
                nodes.add(node)
                cone.add(node.result)
                pending.append(node.result)
    return all(x in cone or x.shape[-1:] in ((), (1,)) for n in nodes for x in n.operands)


def _largest(x: Any, index: int, rank: int = 2) -> tuple[Value, Any] | None:
    """Return the scores and k, if `x` is that result of a `topk` along the last axis."""
    node = x.made_by("aten.topk") if isinstance(x, Value) and x.rank == rank else None
    if node is None or node.results[index] is not x:
        return None
    scores, k, dim, largest, _ = node.args("self", "k", "dim", "largest", "sorted")
    return (scores, k) if largest and dim in (-1, rank - 1) else None


def _softmax(top: Node) -> tuple[Call, Value] | None:
    """Plan a softmax gate, and return it with the weights that it replaces."""
    found = _largest(top.result, 0)
    node = found and found[0].made_by("aten.softmax.int", "aten._softmax")
    if not found or not node or node.all_args()["dim"] != 1:
        return None
    require(top.result.dtype is DType.f32, "the softmax is not in f32, so it has ties of its own")
    return SoftmaxGateOp.plan(before_widening(node.operands[0]), k=found[1]), top.result


def _within_groups(x: Value) -> tuple[Value, dict[str, Any]]:
    """Return the scores before DeepSeek limits them to the best groups, with the gate's options."""
    if (where := x.made_by("aten.where.self")) is None:
        return x, {}
    reason = "its groups are not chosen by the sum of their best two"
    is_out, lowest, choice = where.args("condition", "self", "other")
    flags = operand_of(operand_of(is_out, "aten.bitwise_not"), "aten._to_copy", dtype=DType.bool)
    spread = flags and operand_of(base_of(flags, RESHAPE), "aten.expand")
    marks = required(spread and base_of(spread, RESHAPE).made_by("aten.scatter.value"), reason)
    zeros, dim, best, mark = marks.args("self", "dim", "index", "value")
    require(
        (lowest.contents.constant, zeros.contents.constant, dim, mark) == (-math.inf, 0, 1, 1),
        reason,
    )
    totals, kept = required(_largest(best, 1), reason)
    best_two = operand_of(totals, "aten.sum.dim_IntList", dim=(2,), keepdim=False)
    grouped, count = required(_largest(best_two, 0, 3), reason)
    require(count == 2 and operand_of(grouped, RESHAPE) is choice, reason)
    tokens, groups, _ = grouped.shape
    require(
        (tokens, spread.shape, flags.shape) == (x.shape[0], (tokens, groups, 1), x.shape), reason
    )
    return choice, {"groups": groups, "kept": kept}


def _sigmoid(top: Node) -> tuple[Call, Value] | None:
    """Plan a renormalised sigmoid gate, and return it with the weights that it replaces."""
    if (found := _largest(top.results[1], 1)) is None:
        return None
    picks = [node for node in top.results[1].users if node.key == "aten.gather"]
    weights = picks[0].result if len(picks) == 1 else top.result
    scores = operand_of(weights, "aten.gather", dim=1) if picks else found[0]
    if (logits := operand_of(scores, "aten.sigmoid")) is None:
        return None
    (choice, options), bias = _within_groups(found[0]), None
    if choice is not scores:
        add = choice.made_by("aten.add.Tensor")
        first, bias, alpha = add.args("self", "other", "alpha") if add else (None, None, None)
        is_biased = first is scores and isinstance(bias, Value) and alpha == 1
        require(is_biased, "it chooses by other scores")
        require(choice.type == scores.type, "the bias widens the scores")
        bias = bias and per_channel(build.cast(bias, scores.dtype), scores.shape[1])
    share = next((n for n in weights.users if n.key == "aten.div.Tensor"), None)
    require(share and share.arg("self") is weights, "the vendor's sigmoid gate always renormalises")
    assert share is not None
    total, result = share.arg("other"), share.result
    if isinstance(total, Value) and (add := total.made_by("aten.add.Tensor")):
        total, options["eps"], alpha = add.args("self", "other", "alpha")
        require(alpha == 1, "the add has an alpha")
    summed = operand_of(total, "aten.sum.dim_IntList", dim=(1,), keepdim=True, dtype=None)
    require(summed is weights, "the weights are not divided by their sum")
    if (
        result.is_only_used_once
        and (scaling := result.users[0]).key == "aten.mul.Tensor"
        and type(factor := scaling.all_args()["other"]) in (int, float)
    ):
        result, options["factor"] = scaling.result, float(factor)
    return SigmoidGateOp.plan(logits, bias, k=found[1], **options), result


@rule("aten.topk", stage=Stage.RECOGNISE)
def expert_gate(root: Node) -> Plan | None:
    """Fuse the softmax or sigmoid of an expert router with its top-k."""
    ids = root.results[1]
    if (routed := _routed(ids)) is None:
        is_gate = root.operands[0].made_by("aten.softmax.int", "aten._softmax", "aten.sigmoid")
        uses = {key.split(".")[1] for key in _readers(ids)}
        require(not (is_gate and uses & {"one_hot", "eq"}), _LOOP)
        return None
    if not root.target.has_vendor_library:
        return None
    reason = "the vendor's gates choose by a softmax alone, or by a sigmoid and a bias"
    call, weights = required(_softmax(root) or _sigmoid(root), reason)
    others = [
        node for node in ids.users if node.key != "aten.gather" or call.key != SigmoidGateOp.name
    ]
    require(
        len(others) == 1, "the ids are used elsewhere too, so they keep eager's order among ties"
    )
    require(_ignores_the_order(weights), "the weights are used elsewhere too, in eager's order")
    chosen = root.implementations(call).require(Quality.VENDOR)
    replacements = {weights: build.cast(call.results[0], weights.dtype), routed: call.results[1]}
    return Plan(replacements, [chosen.name])
