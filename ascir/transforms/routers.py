"""This module reads a router's steps around its `topk` as the arguments of `npu.gate`."""

import math
from collections.abc import Callable
from typing import Any

from ascir.analysis.views import RESHAPE, base_of
from ascir.dialects.npu.gates import Gate
from ascir.dialects.torch import build
from ascir.ir import DType, require, required
from ascir.rewrite import Node, Value
from ascir.rewrite.matching.expressions import CAST, before_widening
from ascir.transforms.helpers import operand_of, operand_orders, per_channel

SOFTMAX = ("aten.softmax.int", "aten._softmax")
_OTHER_GROUPS = "its groups are not chosen by the sum of their best experts"


def _largest(x: Any, index: int, rank: int = 2) -> tuple[Value, Any] | None:
    """Return the scores and k, if `x` is that result of a `topk` along the last axis."""
    node = x.made_by("aten.topk") if isinstance(x, Value) and x.rank == rank else None
    if node is None or node.results[index] is not x:
        return None
    scores, k, dim, largest, _ = node.args("self", "k", "dim", "largest", "sorted")
    return (scores, k) if largest and dim in (-1, rank - 1) else None


def _activation(node: Node | None) -> str | None:
    if node is None or node.key not in (*SOFTMAX, "aten.sigmoid"):
        return None
    given = node.all_args()
    if node.key == "aten.sigmoid":
        return "sigmoid"
    is_widened = node.result.dtype.size >= given["self"].dtype.size
    return "softmax" if given["dim"] == 1 and is_widened else None


def _group_merits(merits: Value) -> tuple[Value, int]:
    """Return the grouped scores, and the number of each group's best that its merit adds up."""
    for key, axis in (("aten.max.dim", -1), ("aten.max.dim", 2), ("aten.amax", (2,))):
        if grouped := operand_of(merits, key, dim=axis, keepdim=False):
            require(merits.dtype is grouped.dtype, _OTHER_GROUPS)  # `max` gives indices too.
            return grouped, 1
    best = operand_of(merits, "aten.sum.dim_IntList", dim=(2,), keepdim=False, dtype=None)
    return required(_largest(best, 0, 3), _OTHER_GROUPS)


def _before_groups(x: Value) -> tuple[Value, dict[str, Any]]:
    """Return the scores before DeepSeek limits them to the best groups, with the gate's options."""
    if (where := x.made_by("aten.where.self")) is None:
        return x, {}
    is_out, lowest, choice = where.args("condition", "self", "other")
    flags = operand_of(operand_of(is_out, "aten.bitwise_not"), CAST, dtype=DType.bool)
    each = flags and base_of(flags, RESHAPE)
    spread = operand_of(each, "aten.expand")
    if not (marks := spread and base_of(spread, RESHAPE).made_by("aten.scatter.value")):
        return x, {}
    zeros, dim, best, mark = marks.args("self", "dim", "index", "value")
    fill = lowest.contents.constant
    require(fill is not None and (zeros.contents.constant, dim, mark) == (0, 1, 1), _OTHER_GROUPS)
    merits, kept = required(_largest(best, 1), _OTHER_GROUPS)
    grouped, count = _group_merits(merits)
    require(grouped.rank == 3 and operand_of(grouped, RESHAPE) is choice, _OTHER_GROUPS)
    tokens, groups, _ = grouped.shape
    found = tokens, spread.shape, each.shape, flags.shape, choice.type
    wanted = x.shape[0], (tokens, groups, 1), grouped.shape, x.shape, x.type
    require(found == wanted, _OTHER_GROUPS)
    options = {"groups": groups, "kept": kept, "best": count}
    return choice, options | {"fill": None if fill == -math.inf else float(fill)}


def _bias(choice: Value, scores: Value) -> Value:
    orders = operand_orders(add) if (add := choice.made_by("aten.add.Tensor")) else []
    bias = next((other for first, other in orders if first is scores), None)
    require(isinstance(bias, Value) and choice.shape == scores.shape, "it chooses by other scores")
    require(choice.dtype is not DType.f64, "the bias widens the scores to f64")
    assert isinstance(bias, Value)
    return bias


def _choice(top: Node) -> tuple[Gate, Value]:
    """Read the steps up to the `topk`. Return them with the picked scores."""
    limited, k = required(_largest(top.results[1], 1), "it does not pick each row's largest")
    choice, options = _before_groups(limited)
    scores, picked = choice, top.result
    if gathers := [node for node in top.results[1].users if node.key == "aten.gather"]:
        scores, dim, _, _ = gathers[0].args("self", "dim", "index", "sparse_grad")
        require(dim in (1, -1) and not picked.users, "it picks along two ways")
        picked = gathers[0].result
    # Scores that are rounded to half precision have ties of their own, and stay as they are.
    scoring = _activation(scores.producer) if scores.dtype is DType.f32 else None
    logits = before_widening(scores.producer.operands[0]) if scoring and scores.producer else scores
    gate = Gate(before_widening(logits), k=k, scoring=scoring or "none", **options)
    if choice is not scores:
        bias = build.cast(_bias(choice, scores), choice.dtype)
        return gate._replace(bias=per_channel(bias, scores.shape[1])), picked
    if scoring and gate.fill is not None and gate.fill <= 0:
        gate = gate._replace(fill=None)  # No score is below it.
    require(gathers or gate.fill is None, "the fill of a group that is left out may be a weight")
    require(gate.best == 1 or not options or scores.dtype is DType.f32, "the merits are rounded")
    return gate, picked


def _only_user(x: Value) -> Node | None:
    return x.users[0] if len(x.users) == 1 else None


def _weighting(gate: Gate, x: Value, _: Value) -> tuple[Gate, Value] | None:
    activation = _activation(node := _only_user(x))
    return (gate._replace(weighting=activation), node.result) if node and activation else None


def _renormalising(gate: Gate, x: Value, _: Value) -> tuple[Gate, Value] | None:
    share = next((n for n in x.users if n.key == "aten.div.Tensor"), None)
    if share is None or share.arg("self") is not x:
        return None
    total, eps, floor = share.arg("other"), 0.0, None
    if isinstance(total, Value) and (clamp := total.made_by("aten.clamp")):
        total, floor, ceiling = clamp.args("self", "min", "max")
        total = total if type(floor) in (int, float) and ceiling is None else None
    if isinstance(total, Value) and (add := total.made_by("aten.add.Tensor")):
        total, eps, alpha = add.args("self", "other", "alpha")
        total = total if type(eps) in (int, float) and alpha == 1 else None
    if operand_of(total, "aten.sum.dim_IntList", dim=(1,), keepdim=True, dtype=None) is not x:
        return None
    floor = None if floor is None else float(floor)
    return gate._replace(renormalises=True, eps=float(eps), floor=floor), share.result


def _multipliers(x: Value) -> list[tuple[Any, Value]]:
    """Return what the value's only user multiplies it by, and the product."""
    if (node := _only_user(x)) is None or node.key != "aten.mul.Tensor":
        return []
    return [(other, node.result) for first, other in operand_orders(node) if first is x]


def _factor(gate: Gate, x: Value, _: Value) -> tuple[Gate, Value] | None:
    numbers = (pair for pair in _multipliers(x) if type(pair[0]) in (int, float))
    return next(((gate._replace(factor=float(n)), product) for n, product in numbers), None)


def _gains(gate: Gate, x: Value, ids: Value) -> tuple[Gate, Value] | None:
    for other, product in _multipliers(x):
        table = operand_of(other, "aten.index.Tensor", indices=(ids,))
        if table and table.shape == gate.logits.shape[1:]:
            return gate._replace(gains=table), product
    return None


def _widening(gate: Gate, x: Value, _: Value) -> tuple[Gate, Value] | None:
    node = _only_user(x)
    is_wider = node and node.key == CAST and before_widening(node.result) is not node.result
    return (gate, node.result) if node and is_wider else None


def _rounding(gate: Gate, x: Value, _: Value) -> tuple[Gate, Value] | None:
    node = _only_user(x)
    is_half = (
        node and node.key == CAST and node.args("self", "dtype")[1] and node.result.dtype.is_half
    )
    return (gate, node.result) if node and is_half else None


_STEPS: tuple[Callable[[Gate, Value, Value], tuple[Gate, Value] | None], ...] = (
    *(_widening, _weighting, _renormalising, _factor, _gains, _rounding),
)


def read_router(top: Node) -> list[tuple[Gate, Value]]:
    """Return the gate with more and more of the router's steps, each with the weights after it."""
    readings = [_choice(top)]
    for step in _STEPS:
        readings += filter(None, [step(*readings[-1], top.results[1])])
    return [(gate._replace(dtype=weights.dtype), weights) for gate, weights in readings]
