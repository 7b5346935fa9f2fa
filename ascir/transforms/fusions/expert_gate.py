"""The choice of experts, where its ids only feed `npu.route`. Any others keep eager's ties."""

from __future__ import annotations

import math
from typing import Any

from ascir.dialects.npu.experts import SigmoidGateOp, SoftmaxGateOp
from ascir.patterns import (
    Call,
    DType,
    Node,
    Plan,
    Refusal,
    Stage,
    Value,
    before_widening,
    build,
    require,
    required,
    rule,
)
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import behind_reshapes, operand_of, per_channel

_ARITHMETIC = ("aten.add.Tensor", "aten.mul.Tensor", "aten.div.Tensor", "aten._to_copy")
_LOOP = (
    "the experts run as written, one after another; load the model with "
    "experts_implementation='grouped_mm', or 'batched_mm' outside bf16"
)


def _readers(x: Value) -> list[Node]:
    return [y for n in x.users for y in (_readers(n.result) if n.key == "aten.reshape" else [n])]


def _routed(ids: Value) -> Value | None:
    """Their cast to i32, if routing is all that reads it."""
    casts = (node for node in ids.users if node.key == "aten._to_copy")
    routed = (n for n in casts if {r.key for r in _readers(n.result)} == {"npu.route"})
    return next((node.result for node in routed if node.args("self", "dtype")), None)


def _ignores_the_order(weights: Value) -> bool:
    """Whether they only reach `npu.combine`, through steps that treat a token's weights alike."""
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
    """The scores and k, if this is that result of a `topk` along the last axis."""
    node = x.made_by("aten.topk") if isinstance(x, Value) and x.rank == rank else None
    if node is None or node.results[index] is not x:
        return None
    scores, k, dim, largest, _ = node.all_args().values()
    return (scores, k) if largest and dim in (-1, rank - 1) else None


def _softmax(top: Node) -> tuple[Call, Value] | None:
    found = _largest(top.result, 0)
    node = found and found[0].made_by("aten.softmax.int", "aten._softmax")
    if not found or not node or node.all_args()["dim"] != 1:
        return None
    require(top.result.dtype is DType.f32, "the softmax is not in f32, so it has ties of its own")
    return SoftmaxGateOp.plan(before_widening(node.operands[0]), k=found[1]), top.result


def _within_groups(x: Value) -> tuple[Value, dict[str, Any]]:
    """The scores behind DeepSeek's limit to the best groups, or else these."""
    where = x.made_by("aten.where.self")
    if where is None:
        return x, {}
    is_out, lowest, choice = where.all_args().values()
    flags = operand_of(operand_of(is_out, "aten.bitwise_not"), "aten._to_copy", DType.bool)
    spread = flags and operand_of(behind_reshapes(flags), "aten.expand")
    marks = spread and behind_reshapes(spread).made_by("aten.scatter.value")
    if marks and lowest.contents.constant == -math.inf:
        zeros, dim, best, mark = marks.all_args().values()
        kept = _largest(best, 1) if (zeros.contents.constant, dim, mark) == (0, 1, 1) else None
        two = kept and _largest(operand_of(kept[0], "aten.sum.dim_IntList", (2,), False), 0, 3)
        if kept and two and two[1] == 2 and operand_of(two[0], "aten.reshape") is choice:
            by_group = (*two[0].shape[:2], 1)
            if (
                two[0].shape[0] == x.shape[0]
                and spread.shape == by_group
                and flags.shape == x.shape
            ):
                return choice, {"groups": by_group[1], "kept": kept[1]}
    raise Refusal("its groups are not chosen by the sum of their best two")


def _sigmoid(top: Node) -> tuple[Call, Value] | None:
    if (found := _largest(top.results[1], 1)) is None:
        return None
    picks = [node for node in top.results[1].users if node.key == "aten.gather"]
    weights = picks[0].result if len(picks) == 1 else top.result
    scores = operand_of(weights, "aten.gather", 1) if picks else found[0]
    if (logits := operand_of(scores, "aten.sigmoid")) is None:
        return None
    (choice, options), bias = _within_groups(found[0]), None
    if choice is not scores:
        add = choice.made_by("aten.add.Tensor")
        first, bias, alpha = add.all_args().values() if add else (None, None, None)
        require(
            first is scores and isinstance(bias, Value) and alpha == 1, "it chooses by other scores"
        )
        require(choice.type == scores.type, "the bias widens the scores")
        bias = bias and per_channel(build.cast(bias, scores.dtype), scores.shape[1])
    share = next((n for n in weights.users if n.key == "aten.div.Tensor"), None)
    require(share and share.arg("self") is weights, "the vendor's sigmoid gate always renormalises")
    assert share is not None
    total, result = share.arg("other"), share.result
    if isinstance(total, Value) and (add := total.made_by("aten.add.Tensor")):
        total, options["eps"], alpha = add.all_args().values()
        require(alpha == 1, "the add has an alpha")
    is_sum = operand_of(total, "aten.sum.dim_IntList", (1,), True, None) is weights
    require(is_sum, "the weights are not divided by their sum")
    if (
        result.is_only_used_once
        and (scaling := result.users[0]).key == "aten.mul.Tensor"
        and type(factor := scaling.arg("other")) in (int, float)
    ):
        result, options["factor"] = scaling.result, float(factor)
        scaling.all_args()
    return SigmoidGateOp.plan(logits, bias, k=found[1], **options), result


@rule("aten.topk", stage=Stage.RECOGNISE)
def expert_gate(root: Node) -> Plan | None:
    """Fuse the softmax or sigmoid of an expert router with its top-k."""
    ids = root.results[1]
    if (routed := _routed(ids)) is None:
        is_gate = root.operands[0].made_by("aten.softmax.int", "aten._softmax", "aten.sigmoid")
        uses = {node.key.split(".")[1] for node in _readers(ids)}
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
