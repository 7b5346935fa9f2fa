"""A mixture of experts as transformers writes it, from the chosen ids to the weighted sum.

The grouped form sorts the pairs by expert for `_grouped_mm`. The batched form gathers a weight for
each pair. Between the matmuls, both may have anything that treats each row by itself.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ascir.analysis.content_rules import is_index_into
from ascir.dialects.npu.experts import (
    CombineOp,
    ExpertMatmulOp,
    RouteOp,
    order_of,
    rows_of,
    weighted_sum,
)
from ascir.dialects.npu.host import checked_index
from ascir.dialects.torch import build, find_schema
from ascir.ir import Call, DType, Term, require, required, sizes
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, rule
from ascir.targets.inventory import Quality
from ascir.transforms.dequantized import dequantized
from ascir.transforms.helpers import behind_reshapes, operand_of, viewed, with_operands
from ascir.transforms.quantized_matmul import as_signed

_LOOK_BACK = 96
_BY_ROW = ("aten._to_copy", "aten.clone", "aten.contiguous", "aten.reshape", "aten.gelu")
_ALONG_AN_AXIS = ("aten.slice.Tensor", "aten.select.int", "aten.mean.dim", "aten.sum.dim_IntList")


class FuseExperts(RulePass):
    """Fuse a mixture of experts into routing, grouped matmuls and a weighted sum."""

    name = "fuse-experts"
    backward = True
    only_with = frozenset({"aten._grouped_mm", "aten.bmm"})

    def rules(self) -> Sequence[Rule]:
        return [experts]


def _lookup(node: Node | None) -> tuple[Value, Value] | None:
    """The table and the vector, if it picks along the first axis."""
    if node is None or node.key not in ("aten.index.Tensor", "aten.index_select"):
        return None
    table, *rest = node.all_args().values()
    given = rest[0] if node.key == "aten.index.Tensor" else [rest[1]] * (rest[0] == 0)
    is_vector = len(given) == 1 and given[0] and given[0].rank == 1 and given[0].dtype.size >= 4
    return (table, given[0]) if is_vector else None


def _has_strict_lookup(ids: Value) -> bool:
    """Whether `index_select` takes the ids in some shape. It raises for a negative one."""
    pending = [behind_reshapes(ids)]
    while pending:
        users = (x := pending.pop()).users
        if any(user.key == "aten.index_select" and user.arg("index") is x for user in users):
            return True
        pending += (user.result for user in users if user.key == "aten.reshape")
    return False


def _upstream(x: Value) -> Iterable[Node]:
    """Yields the producers that have one row for each (token, expert) pair."""
    seen, pending = {x}, [x]
    while pending and len(seen) < _LOOK_BACK:
        if node := pending.pop(0).producer:
            yield node
            fresh = [y for y in node.operands if y.shape[:1] == x.shape[:1] and y not in seen]
            seen.update(fresh)
            pending += fresh


class _Routing:
    """Plans each tensor that has a row for each pair again, in the order of `npu.route`."""

    def __init__(self, root: Node, ids: Value, experts: Any, sort: Node | None, k: Any) -> None:
        self.root, self.ids, self.experts, self.sort, self.k = root, ids, experts, sort, k
        self.tokens = required(sizes.exact_quotient(ids.shape[0], k), "the pairs are not by token")
        self.route: Call | None = None
        self.wraps = not sort and not _has_strict_lookup(ids)
        """Whether a negative id counts from the end."""
        self._known: dict[Value, Term] = {}

    def checked(self, call: Call) -> Call:
        least = Quality.VENDOR if self.root.target.has_vendor_library else Quality.DECOMPOSITION
        self.root.implementations(call).require(least)
        return call

    @functools.cached_property
    def _ids(self) -> Term:
        source = behind_reshapes(self.ids)
        top = source.made_by("aten.topk")
        scores, _, dim, *_ = top.all_args().values() if top else (None, None, None)
        is_inside = scores and self.root.bounds.at_most(scores.shape[dim], self.experts)
        is_inside = is_inside or is_index_into(source, self.experts, self.root.bounds)
        if self.sort and not is_inside:
            is_counted_only = self.sort.result.is_only_used_once
            require(is_counted_only, "an id may name no expert here, as under expert parallelism")
        lowest = -self.experts if self.wraps else 0
        ids = (
            build.cast(source, DType.i32)
            if is_inside
            else checked_index(source, lowest, self.experts, DType.i32)
        )
        return build.reshape(ids, (self.tokens, self.k))

    @property
    def _routed(self) -> Sequence[Term]:
        return required(self.route, "the experts' input is not gathered from the tokens").results

    @property
    def places(self) -> Term:
        return self._routed[1]

    @functools.cached_property
    def _order(self) -> Term:
        return order_of(self.places)

    def _tokens_behind(self, x: Value) -> Term | None:
        """If each pair's row is its token's."""
        found = _lookup(x.producer)
        if found and self.sort:
            quotients = (("aten.floor_divide",), ("aten.div.Tensor_mode", "floor"))
            pairs = (operand_of(found[1], key, self.k, *mode) for key, *mode in quotients)
            return found[0] if self.sort.results[1] in pairs else None
        repeat = behind_reshapes(x).made_by("aten.expand")
        if self.sort or repeat is None or repeat.result.shape[:2] != (self.tokens, self.k):
            return None
        source = viewed(repeat)
        return source if source.shape == (self.tokens, 1, sizes.product(x.shape[1:])) else None

    def start_at(self, nodes: Iterable[Node]) -> None:
        for x in (node.result for node in nodes):
            if (tokens := self._tokens_behind(x)) is not None and x.dtype.is_float:
                width = sizes.product(x.shape[1:])
                if sizes.product(tokens.shape) == self.tokens * width and width != 1:
                    rows = build.reshape(tokens, (self.tokens, width))
                    self.route = self.checked(RouteOp.plan(rows, self._ids, experts=self.experts))
                    self._known[x] = build.reshape(self.route.results[0], x.shape)
                    return

    def sorted(self, x: Any) -> Any:
        if isinstance(x, Value) and x not in self._known:
            self._known[x] = self._planned(x)
        return self._known[x] if isinstance(x, Value) else x

    def _planned(self, x: Value) -> Term:
        node = x.producer
        if self.sort and x in self.sort.results:
            return self._order if x is self.sort.results[1] else rows_of(self.ids, self._order)
        if node and (matmul := self._planned_matmul(node)):
            return matmul
        if found := _lookup(node):
            table, index = found[0], self.sorted(found[1])
            if x.made_by("aten.index_select"):
                return rows_of(table, index)
            return build.aten("index.Tensor", table, (index,), gives=x.type)
        if node and self._is_by_row(node):
            return with_operands(node, lambda y: self.sorted(y) if _has_rows(y, x) else y).result
        name = node.key if node else "an input"
        require(not self.sort, f"{name} among the experts does not treat each row by itself")
        return rows_of(x, self._order)

    def _is_by_row(self, node: Node) -> bool:
        x = node.result
        if len(node.results) > 1 or not node.operands:
            return False
        if node.key in _ALONG_AN_AXIS:
            dims = node.arg("dim")
            return bool(
                dims not in (None, ())
                and all(
                    d % node.operands[0].rank
                    for d in (dims if isinstance(dims, tuple) else (dims,))
                )
            )
        if node.key in _BY_ROW:
            return node.operands[0].shape[:1] == x.shape[:1]
        return "pointwise" in getattr(find_schema(node.key), "tags", ())

    def _planned_matmul(self, node: Node) -> Term | None:
        if node.key == "aten._grouped_mm" and self.sort:
            x, weight, ends, bias, dtype = node.all_args().values()
            require(
                _sort_behind(ends) == (self.sort, self.experts), "the groups are another sort's"
            )
            require(bias is None and dtype in (None, x.dtype), "it has a bias or another dtype")
            return self._matmul(x, weight, None, False)
        if node.key == "aten.bmm" and not self.sort and (found := _batched(node)):
            x, weight, is_left = found

            def lookup(node: Node | None) -> Value | None:
                found = _lookup(node)
                return (
                    found[0]
                    if found and behind_reshapes(found[1]) is behind_reshapes(self.ids)
                    else None
                )

            return build.reshape(self._matmul(x, weight, lookup, is_left), node.result.shape)
        return None

    def _matmul(self, x: Value, weight: Value, lookup: Any, is_transposed: bool) -> Term:
        rows = build.reshape(self.sorted(x), (x.shape[0], sizes.product(x.shape[1:])))
        counts = self._routed[2]
        if narrow := dequantized(weight, lookup):
            require(self.root.target.has_vendor_library, "torch has no grouped matmul for int8")
            narrow = narrow.mapped(build.transpose) if is_transposed else narrow
            assert narrow is not None  # Every part has a transpose.
            narrow, _ = as_signed(narrow)
            call = ExpertMatmulOp.plan(rows, narrow.levels, counts, *narrow.by_group(x.dtype))
            return self.checked(call).result
        table: Term = weight
        if lookup:
            if turn := weight.made_by("aten.permute"):
                require(turn.arg("dims") == (0, 2, 1), "the weights' first axis is moved")
                weight, is_transposed = viewed(turn), not is_transposed
            table = required(lookup(weight.producer), "a weight is not picked by the ids")
            is_aligned = all(n % (16 // x.dtype.size) == 0 for n in table.shape[1:])
            if not self.root.target.has_vendor_library:
                require(is_aligned, "torch's grouped matmul takes rows of 16 bytes")
                table = build.contiguous(table)
        table = build.transpose(table) if is_transposed else table
        return self.checked(ExpertMatmulOp.plan(rows, table, counts)).result


def _has_rows(x: Any, like: Value) -> bool:
    """Whether an operand is not one that is broadcast over the rows."""
    is_aligned = isinstance(x, Value) and (
        x.rank >= like.rank or bool(like.made_by("aten.reshape"))
    )
    return is_aligned and x.shape[:1] == like.shape[:1]


def _sort_behind(ends: Value | None) -> tuple[Node, int] | None:
    """The sort and the number of experts, if these are the running totals of its ids' counts."""
    counts = operand_of(ends, "aten.cumsum", 0)
    if not counts or not (histogram := counts.made_by("aten.histc")):
        return None
    ids, bins, low, high = histogram.all_args().values()
    ids = operand_of(ids, "aten._to_copy") or ids
    sort = ids.made_by("aten.sort", "aten.sort.stable")
    if sort is None or ids is not sort.result or ids.rank != 1 or (low, high) != (0, bins - 1):
        return None
    return None if sort.all_args()["descending"] else (sort, bins)


def _batched(matmul: Node) -> tuple[Value, Value, bool] | None:
    """The rows, their weights, and whether those stand on the left."""
    left, right = matmul.all_args().values()
    if right.shape[2] == 1:
        return right, left, True
    return (left, right, False) if left.shape[1] == 1 else None


def _unsorted(x: Value) -> tuple[Value, Value] | None:
    """The sorted rows and the order, if these are those rows put back in place."""
    if put := x.made_by("aten.index_copy"):
        blank, dim, order, rows = put.all_args().values()
        operand_of(blank, "aten.empty_like")  # It goes with the rest.
        return (rows, order) if dim == 0 and rows.shape == x.shape else None
    found = _lookup(x.producer)
    inverse = found[1].made_by("aten.argsort") if found else None
    if found is None or inverse is None or inverse.all_args()["descending"]:
        return None
    return found[0], inverse.operands[0]


def _weighted(total: Node) -> tuple[Value, Value, Any] | None:
    """The pairs' rows, their weights, and the number of a token's experts."""
    pairs, dims, keeps, _ = total.all_args().values()
    if (
        pairs.rank != 3
        or dims != (1,)
        or keeps
        or not (scaling := behind_reshapes(pairs).made_by("aten.mul.Tensor"))
    ):
        return None
    tokens, k, width = pairs.shape
    left, right = scaling.all_args().values()
    for rows, weights in ((left, right), (right, left)):
        are_tensors = isinstance(rows, Value) and isinstance(weights, Value)
        if (
            are_tensors
            and rows.shape[-1:] == (width,)
            and weights.shape == (*rows.shape[:-1], 1)
            and rows.shape == scaling.result.shape
        ):
            while rows.shape != (tokens * k, width) and (
                source := operand_of(rows, "aten.reshape")
                or operand_of(rows, "aten._to_copy", DType.f32)
            ):
                rows = source
            return (rows, weights, k) if rows.shape[:1] == (tokens * k,) else None
    return None


def _routing(root: Node, rows: Value, k: Any) -> tuple[_Routing, Value] | None:
    if found := _unsorted(rows):
        rows, order = found
        matmuls = (node for node in _upstream(rows) if node.key == "aten._grouped_mm")
        counted = next((_sort_behind(node.arg("offs")) for node in matmuls), None)
        if not counted or counted[0].results[1] is not order or not root.target.has_vendor_library:
            return None
        return _Routing(root, counted[0].operands[0], counted[1], counted[0], k), rows
    for node in _upstream(rows):
        if node.key == "aten.bmm" and (matmul := _batched(node)):
            lookups = filter(None, map(_lookup, _upstream(matmul[1])))
            if picked := next((x for x in lookups if x[0].rank == 3), None):
                require(
                    root.target.has_general_matmuls,
                    "torch's grouped matmul on cuda reads its counts on the host",
                )
                return _Routing(root, picked[1], picked[0].shape[0], None, k), rows
    return None


@rule("aten.sum.dim_IntList", "aten._to_copy")
def experts(root: Node) -> Plan | None:
    total = root
    if root.key == "aten._to_copy":
        source = viewed(root)
        if not root.result.dtype.is_float or not (found := source.made_by("aten.sum.dim_IntList")):
            return None
        total = found
    if (weighted := _weighted(total)) is None or not total.result.dtype.is_float:
        return None
    rows, weights, k = weighted
    if (routed := _routing(root, rows, k)) is None:
        return None
    routing, rows = routed
    routing.start_at(_upstream(rows))
    by_token = build.reshape(weights, (routing.tokens, k))
    outputs = build.reshape(routing.sorted(rows), (rows.shape[0], root.result.shape[1]))
    result: Term = routing.checked(CombineOp.plan(outputs, routing.places, by_token)).result
    if result.dtype is not root.result.dtype:
        require(root.result.dtype is not DType.f64, "it sums in f64")
        result = build.cast(weighted_sum(outputs, routing.places, by_token), root.result.dtype)
    return Plan(
        {root.result: result}, [f"{k} of {routing.experts} for each token"], consulted=[routing.ids]
    )
