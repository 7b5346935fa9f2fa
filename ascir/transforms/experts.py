"""This pass fuses transformers' mixture of experts, from the chosen ids to the weighted sum.

The grouped form sorts the pairs by expert for `_grouped_mm`. The batched form gathers a weight for
each pair.
"""

from collections.abc import Iterable
from itertools import islice, permutations
from typing import Any

from ascir.analysis.views import (
    RESHAPE,
    base_of,
    view_of,
)
from ascir.dialects.npu.experts import (
    CombineOp,
    weighted_sum,
)
from ascir.dialects.torch import build
from ascir.ir import DType, Term, require
from ascir.rewrite import Node, Plan, Value, rule, rule_pass
from ascir.transforms.helpers import (
    ancestors,
    operand_of,
)
from ascir.transforms.sorted_experts import (
    MATMULS,
    Routing,
    counted_sort,
    per_row_matmul,
    vector_lookup,
)

_LOOK_BACK = 96


def _pair_producers(x: Value) -> Iterable[Node]:
    """Yield the producers that have one row per (token, expert) pair."""
    values = islice(ancestors([x], lambda y: y.shape[:1] == x.shape[:1]), _LOOK_BACK)
    return filter(None, (value.producer for value in values))


def _unsorted(x: Value) -> tuple[Value, Value] | None:
    """Return the sorted rows and the order, if `x` is those rows put back in place."""
    if put := x.made_by("aten.index_copy"):
        blank, dim, order, rows = put.args("self", "dim", "index", "source")
        operand_of(blank, "aten.empty_like")  # This makes it a part of the match.
        return (rows, order) if dim == 0 and rows.shape == x.shape else None
    found = vector_lookup(x.producer)
    inverse = found[1].made_by("aten.argsort") if found else None
    if found is None or inverse is None or inverse.all_args()["descending"]:
        return None
    return found[0], inverse.operands[0]


def _weighted_sum_operands(total: Node) -> tuple[Value, Value, Any] | None:
    """Return the pairs' rows, their weights, and the number of experts that a token has."""
    pairs, dims, keeps, _ = total.args("self", "dim", "keepdim", "dtype")
    if pairs.rank != 3 or dims != (1,) or keeps:
        return None
    scaling = base_of(pairs, RESHAPE).made_by("aten.mul.Tensor")
    if scaling is None or len(scaling.operands) != 2:
        return None
    (tokens, k, width), shape = pairs.shape, scaling.result.shape

    def is_above_the_rows(x: Value) -> bool:
        is_narrowed = x.dtype is not DType.f32 and x.made_by("aten._to_copy")
        return x.shape != (tokens * k, width) and not is_narrowed

    for rows, weights in permutations(scaling.args("self", "other")):
        if rows.shape == shape == (*shape[:-1], width) and weights.shape == (*shape[:-1], 1):
            rows = base_of(rows, RESHAPE, "aten._to_copy", where=is_above_the_rows)
            return (rows, weights, k) if rows.shape[:1] == (tokens * k,) else None
    return None


def _routing(root: Node, rows: Value, k: Any, is_needed: bool) -> tuple[Routing, Value] | None:
    """Recognise the grouped or the batched form. Return it with the experts' output rows."""
    if found := _unsorted(rows):
        rows, order = found
        matmuls = (node for node in _pair_producers(rows) if node.key == "aten._grouped_mm")
        counted = next((counted_sort(node.arg("offs")) for node in matmuls), None)
        is_wanted = is_needed or root.target.has_vendor_library
        if not counted or counted[0].results[1] is not order or not is_wanted:
            return None
        return Routing(root, counted[0].operands[0], counted[1], counted[0], k), rows
    for node in _pair_producers(rows):
        if node.key == "aten.bmm" and (matmul := per_row_matmul(node)):
            lookups = filter(None, map(vector_lookup, _pair_producers(matmul[1])))
            if picked := next((x for x in lookups if x[0].rank == 3), None):
                require(
                    root.target.has_general_matmuls,
                    "torch's grouped matmul on cuda reads its counts on the host",
                )
                return Routing(root, picked[1], picked[0].shape[0], None, k), rows
    return None


@rule("aten.sum.dim_IntList", "aten._to_copy")
def experts(root: Node, is_needed: bool = False) -> Plan | None:
    """Fuse a mixture of experts into routing, grouped matmuls and a weighted sum."""
    summed = cast.source if (cast := view_of(root.result, "aten._to_copy")) else root.result
    if not (root.result.dtype.is_float and summed.dtype.is_float):
        return None
    total = summed.made_by("aten.sum.dim_IntList")
    if total is None or (weighted := _weighted_sum_operands(total)) is None:
        return None
    rows, weights, k = weighted
    if (routed := _routing(root, rows, k, is_needed)) is None:
        return None
    routing, rows = routed
    routing.start_at(_pair_producers(rows))
    by_token = build.reshape(weights, (routing.tokens, k))
    outputs = build.reshape(routing.sorted(rows), (rows.shape[0], root.result.shape[1]))
    result: Term = routing.checked(CombineOp.plan(outputs, routing.places, by_token)).result
    if result.dtype is not root.result.dtype:
        require(root.result.dtype is not DType.f64, "it sums in f64")
        result = build.cast(weighted_sum(outputs, routing.places, by_token), root.result.dtype)
    return Plan(
        {root.result: result}, [f"{k} of {routing.experts} for each token"], consulted=[routing.ids]
    )


FuseExperts = rule_pass("fuse-experts", experts, backward=True, only_with=MATMULS)
