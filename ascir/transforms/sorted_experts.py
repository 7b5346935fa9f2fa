"""Plans the work of a mixture's experts on rows that are sorted by expert.

Between the matmuls there may be anything that treats each row by itself.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ascir.analysis.content_rules import is_index_into
from ascir.analysis.views import (
    EXPAND,
    PERMUTE,
    RESHAPE,
    alias_chain,
    base_of,
    users_below,
    view_of,
)
from ascir.dialects.npu.experts import (
    ExpertMatmulOp,
    Int8ExpertMatmulOp,
    RouteOp,
    rows_of,
    stable_argsort,
)
from ascir.dialects.npu.host import checked_index
from ascir.dialects.torch import build, find_schema
from ascir.ir import Call, DType, TensorType, Term, leaves, require, required, sizes
from ascir.ir.terms import Result
from ascir.rewrite import Node, Value
from ascir.targets.inventory import Quality
from ascir.transforms.dequantized import combined, dequantized, int8_rows
from ascir.transforms.helpers import (
    operand_of,
    operand_orders,
    row_lookup,
    with_operands,
)
from ascir.transforms.quantized_matmul import as_signed

MATMULS = frozenset({"aten._grouped_mm", "aten.bmm"})
_ROWWISE = ("aten._to_copy", "aten.clone", "aten.contiguous", "aten.reshape", "aten.gelu")
_NORMS = ("aten.rms_norm", "aten.layer_norm")
_ALONG_AN_AXIS = (
    *("aten.slice.Tensor", "aten.select.int", "aten.mean.dim", "aten.sum.dim_IntList"),
    *("aten.amax", "aten.amin"),
)


def vector_lookup(node: Node | None) -> tuple[Value, Value] | None:
    """Return the table and the indices, if the node picks rows by a vector."""
    return found if (found := row_lookup(node)) and found[1].rank == 1 else None


def _has_strict_lookup(ids: Value) -> bool:
    """Return whether `index_select`, which raises for a negative id, takes the ids in any shape."""
    return any(
        user.key == "aten.index_select" and user.arg("index") is (path[-1].result if path else ids)
        for user, path in users_below(ids, lambda node: node.key == RESHAPE)
    )


class Routing:
    """A plan that computes each tensor with a row per pair in the order of `npu.route`."""

    def __init__(self, root: Node, ids: Value, experts: Any, sort: Node | None, k: Any) -> None:
        self.root, self.ids, self.experts, self.sort, self.k = root, ids, experts, sort, k
        self.tokens = required(sizes.exact_quotient(ids.shape[0], k), "the pairs are not by token")
        self.route: Call | None = None
        self._base_ids = base_of(ids, RESHAPE)
        self._known: dict[Value, Term] = {}

    def checked(self, call: Call) -> Call:
        least = Quality.VENDOR if self.root.target.has_vendor_library else Quality.DECOMPOSITION
        self.root.implementations(call).require(least)
        return call

    @functools.cached_property
    def _ids(self) -> Term:
        source = self._base_ids
        is_inside = is_index_into(source, self.experts, self.root.bounds)
        if (top := source.made_by("aten.topk")) and source is top.results[1]:
            given = top.all_args()
            is_inside |= self.root.bounds.at_most(given["self"].shape[given["dim"]], self.experts)
        if self.sort and not is_inside:
            is_counted_only = self.sort.result.is_only_used_once
            require(is_counted_only, "an id may name no expert here, as under expert parallelism")
        wraps = not self.sort and not _has_strict_lookup(source)  # Negative ids count from the end.
        lowest = -self.experts if wraps else 0
        ids = source if is_inside else checked_index(source, lowest, self.experts, DType.i32)
        return build.reshape(build.cast(ids, DType.i32), (self.tokens, self.k))

    @property
    def _routed(self) -> Sequence[Term]:
        return required(self.route, "the experts' input is not gathered from the tokens").results

    @property
    def places(self) -> Term:
        return self._routed[1]

    @functools.cached_property
    def _order(self) -> Term:
        return stable_argsort(self.places)

    @functools.cached_property
    def _owners(self) -> Term:
        """The expert of each sorted row. Reading the ids would keep their gate from fusing."""
        kind, numbers = (
            TensorType.of(self.ids.shape, DType.i32),
            build.arange(self.experts, DType.i32),
        )
        given = numbers, self._routed[2], 0
        return build.aten(
            "repeat_interleave.self_Tensor", *given, output_size=kind.shape[0], gives=kind
        )

    def _gathered_tokens(self, x: Value) -> Term | None:
        """Return the tokens, if the row of each pair in `x` is a copy of its token's."""
        if self.sort:
            tokens, index = vector_lookup(x.producer) or (None, None)
            pairs = operand_of(index, "aten.floor_divide", other=self.k) or operand_of(
                index, "aten.div.Tensor_mode", other=self.k, rounding_mode="floor"
            )
            return tokens if pairs is self.sort.results[1] else None
        repeat = view_of(base_of(x, RESHAPE), EXPAND)
        if repeat is None or repeat.result.shape[:2] != (self.tokens, self.k):
            return None
        is_repeat = repeat.source.shape == (self.tokens, 1, sizes.product(x.shape[1:]))
        return repeat.source if is_repeat else None

    def start_at(self, nodes: Iterable[Node]) -> None:
        """Plan `npu.route` in place of the first of the nodes that gathers the tokens."""
        for x in (node.result for node in nodes):
            if (tokens := self._gathered_tokens(x)) is not None and x.dtype.is_float:
                width = sizes.product(x.shape[1:])
                if sizes.product(tokens.shape) == self.tokens * width and width != 1:
                    rows = build.reshape(tokens, (self.tokens, width))
                    self.route = self.checked(RouteOp.plan(rows, self._ids, experts=self.experts))
                    self._known[x] = build.reshape(self.route.results[0], x.shape)
                    return

    def sorted(self, x: Value) -> Term:
        """Plan the tensor with its rows sorted by expert."""
        if x not in self._known:
            self._known[x] = self._planned(x)
        return self._known[x]

    def _planned(self, x: Value) -> Term:
        node = x.producer
        if self.sort and x in self.sort.results:
            return self._order if x is self.sort.results[1] else rows_of(self.ids, self._order)
        if node and (matmul := self._planned_matmul(node) or self._with_bias(node)):
            return matmul
        table = None if self.sort or not self.root.target.has_vendor_library else self._table(node)
        if table and table.shape[0] == self.experts:
            return rows_of(table, self._owners)
        if found := vector_lookup(node):
            table, index = found[0], self.sorted(found[1])
            if x.made_by("aten.index_select"):
                return rows_of(table, index)
            return build.aten("index.Tensor", table, (index,), gives=x.type)
        if node and self._is_rowwise(node):
            return with_operands(node, lambda y: self.sorted(y) if _has_rows(y, x) else y).result
        name = node.key if node else "an input"
        require(not self.sort, f"{name} among the experts does not treat each row by itself")
        return rows_of(x, self._order)

    def _is_rowwise(self, node: Node) -> bool:
        x = node.result
        if len(node.results) > 1 or not node.operands:
            return False
        if node.key in _ALONG_AN_AXIS:
            dims = leaves(node.arg("dim"))
            return bool(dims) and all(d is not None and d % node.operands[0].rank for d in dims)
        if node.key == "aten.gather":
            return bool(node.arg("dim") % x.rank) and node.operands[0].shape[0] == x.shape[0]
        if node.key in _NORMS:
            return len(node.arg("normalized_shape")) < x.rank
        if node.key in _ROWWISE:
            return node.operands[0].shape[:1] == x.shape[:1]
        return "pointwise" in getattr(find_schema(node.key), "tags", ())

    def _planned_matmul(self, node: Node) -> Term | None:
        if node.key == "aten._grouped_mm" and self.sort:
            x, weight, ends, bias, dtype = node.args("self", "mat2", "offs", "bias", "out_dtype")
            is_ours = counted_sort(ends) == (self.sort, self.experts)
            require(is_ours, "the groups are another sort's")
            require(bias is None and dtype in (None, x.dtype), "it has a bias or another dtype")
            return self._matmul(x, weight, None, False)
        # A matmul of integers is written in f32, and its call rounds to what follows.
        is_narrowed = node.key == "aten._to_copy" and node.operands[0].dtype is DType.f32
        above = node.operands[0] if is_narrowed and node.result.dtype.is_half else node.result
        product = base_of(above, RESHAPE, where=lambda y: y is node.result or y.is_only_used_once)
        matmul = product.made_by("aten.bmm") if is_narrowed or product is node.result else None
        if matmul and not self.sort and (found := per_row_matmul(matmul)):
            x, weight, is_left = found
            result = self._of_integers(x, weight, is_left, node.result.dtype)
            if result is None and matmul is node:
                result = self._matmul(x, weight, self._table, is_left)
            return result and build.reshape(result, node.result.shape)
        return None

    def _of_integers(self, x: Value, weight: Value, is_left: bool, dtype: DType) -> Term | None:
        """Plan the vendor's matmul of rows of i8, if both sides have plain scales."""
        rows, narrow = int8_rows(x), dequantized(weight, self._table)
        if not (rows and narrow and not narrow.zero and self.root.target.has_vendor_library):
            return None
        narrow, bits = as_signed(narrow.transposed() if is_left else narrow)
        if (scale := narrow.by_group(DType.f32)[0]).shape[1] != 1:
            return None
        (levels, each), scale = rows, build.reshape(scale, scale.shape[::2])
        given = self.sorted(levels), narrow.levels, self._routed[2]
        by_row = build.cast(self.sorted(each), DType.f32) if each else None
        if dtype.is_half:
            by_row = (
                build.reshape(by_row, x.shape[:1])
                if by_row
                else build.full(x.shape[:1], 1, DType.f32)
            )
            call = Int8ExpertMatmulOp.plan(*given, scale, by_row, dtype=dtype, bits=bits)
            is_taken = self.root.implementations(call).of_quality(Quality.VENDOR)
            return call.result if is_taken else None
        sums = self.checked(Int8ExpertMatmulOp.plan(*given, dtype=DType.i32, bits=bits)).result
        return combined("mul", by_row, combined("mul", sums, rows_of(scale, self._owners)))

    def _with_bias(self, node: Node) -> Term | None:
        """Plan a matmul that adds each expert's bias, if the node adds that to a product."""
        if node.key != "aten.add.Tensor" or not self.root.target.has_vendor_library:
            return None
        for product, biases in operand_orders(node):
            if any(
                not isinstance(x, Value) or x.type != node.result.type for x in (product, biases)
            ):
                continue
            table, ids = vector_lookup(biases.producer) or (None, None)
            is_ours = ids is self.sort.result if self.sort else self._table(biases.producer)
            if not (table and is_ours and table.shape[0] == self.experts):
                continue
            matmul = base_of(product, RESHAPE, "aten.select.int")
            if matmul.made_by(*MATMULS) and matmul.is_only_used_once:
                plain = alias_chain(self.sorted(matmul))[-1]
                if isinstance(plain, Result) and plain.call.key == ExpertMatmulOp.name:
                    given = plain.call.arguments
                    if given["scale"] is None and plain.type == product.type:
                        return self.checked(ExpertMatmulOp.plan(**{**given, "bias": table})).result
        return None

    def _table(self, node: Node | None) -> Value | None:
        """Return the table, if the node looks it up by the experts' ids."""
        found = vector_lookup(node)
        return found[0] if found and base_of(found[1], RESHAPE) is self._base_ids else None

    def _matmul(self, x: Value, weight: Value, lookup: Any, is_transposed: bool) -> Term:
        rows = build.reshape(self.sorted(x), (x.shape[0], sizes.product(x.shape[1:])))
        counts = self._routed[2]
        if narrow := dequantized(weight, lookup):
            narrow, bits = as_signed(narrow.transposed() if is_transposed else narrow)
            call = ExpertMatmulOp.plan(
                rows, narrow.levels, counts, *narrow.by_group(x.dtype), bits=bits
            )
            self.root.implementations(call).require(Quality.VENDOR)
            return call.result
        table: Term = weight
        if lookup:
            if view := view_of(weight, PERMUTE):
                require(view.arguments["dims"] == (0, 2, 1), "the weights' first axis is moved")
                weight, is_transposed = view.source, not is_transposed
            table = required(lookup(weight.producer), "a weight is not picked by the ids")
            if not self.root.target.has_vendor_library:
                is_aligned = all(n % (16 // x.dtype.size) == 0 for n in table.shape[1:])
                require(is_aligned, "torch's grouped matmul takes rows of 16 bytes")
                table = build.contiguous(table)
        table = build.transpose(table) if is_transposed else table
        return self.checked(ExpertMatmulOp.plan(rows, table, counts)).result


def _has_rows(x: Value, like: Value) -> bool:
    """Return whether an operand of `like` has its rows, and is not broadcast over them."""
    is_aligned = x.rank >= like.rank or like.made_by(RESHAPE) is not None
    return is_aligned and x.shape[:1] == like.shape[:1]


def counted_sort(ends: Value | None) -> tuple[Node, int] | None:
    """Return the sort and the number of experts, if `ends` accumulates its ids' counts."""
    counts = operand_of(ends, "aten.cumsum", dim=0)
    if not counts or not (histogram := counts.made_by("aten.histc")):
        return None
    ids, bins, low, high = histogram.args("self", "bins", "min", "max")
    ids = operand_of(ids, "aten._to_copy") or ids
    sort = ids.made_by("aten.sort", "aten.sort.stable")
    if sort is None or ids is not sort.result or ids.rank != 1 or (low, high) != (0, bins - 1):
        return None
    return None if sort.all_args()["descending"] else (sort, bins)


def per_row_matmul(matmul: Node) -> tuple[Value, Value, bool] | None:
    """Return the rows of a `bmm` of vectors, their weights, and if those are on the left."""
    left, right = matmul.args("self", "mat2")
    if right.shape[2] == 1:
        return right, left, True
    return (left, right, False) if left.shape[1] == 1 else None
