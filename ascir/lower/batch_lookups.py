"""The lookups that one concatenation joins become `npu.embedding_bags`, where that is faster."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from ascir.analysis.content_rules import is_index_into
from ascir.analysis.views import RESHAPE, base_of
from ascir.dialects.npu.embedding import COMPARISONS, POOLINGS, EmbeddingBagsOp
from ascir.dialects.npu.fused import FLOATS
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Refusal, Shape, Size, TensorType, Term, require, shapes, sizes
from ascir.lower.index_views import IndexView, index_view_of
from ascir.rewrite import Miss, Node, Plan, Value, rule, rule_pass
from ascir.rewrite.costs import UNFUSED, cost_of_node, cost_of_terms
from ascir.targets.timing import Cost

_BAGS = (
    *("aten.embedding_bag", "aten.embedding_bag.padding_idx"),
    *("aten._embedding_bag", "aten._embedding_bag_forward_only"),
)
_TYPICAL_ROWS = 256
"""The rows that are assumed for a dynamic batch, which holds a request's candidates."""
_WEIGHTS = (*FLOATS, DType.bool, DType.i32, DType.i64)


@dataclass(frozen=True)
class _Bag:
    table: Value
    pooling: str
    count: Size
    ids: IndexView
    is_inside: bool
    passes: int = 1
    """The launches that move its rows, as it is written."""
    offsets: IndexView | None = None
    weights: IndexView | None = None
    bounds: Size = 0
    padding: int = -1

    @property
    def views(self) -> tuple[IndexView | None, ...]:
        return self.ids, self.offsets, self.weights

    @property
    def kind(self) -> object:
        """A value that is equal for bags that can share a kernel."""
        read = (x and (x.source.dtype, *(name for name, _ in x.steps)) for x in self.views)
        return self.table.dtype, self.pooling, *read


def _lookup(x: Value, rows: Size, count: Size) -> _Bag | None:
    if not x.is_only_used_once or (node := x.made_by("aten.embedding")) is None:
        return None
    table, ids = itemgetter("weight", "indices")(node.all_args())
    if sizes.product(ids.shape) != rows * count:
        return None
    is_inside = is_index_into(ids, table.shape[0], node.bounds)
    return _Bag(table, "none", count, index_view_of(ids, (rows, count)), is_inside)


def _pooled(node: Node, rows: Size) -> _Bag | None:
    x, dims, dtype = itemgetter("self", "dim", "dtype")(node.all_args())
    if x.rank < 2 or dims != (x.rank - 2,) or dtype not in (None, x.dtype):
        return None
    count, pooling = x.shape[-2], node.key.split(".")[1]
    if pooling == "mean" and not node.bounds.at_most(1, count):
        return None
    if not x.is_only_used_once or (scaling := x.made_by("aten.mul.Tensor")) is None:
        bag = _lookup(x, rows, count)
        return bag and replace(bag, pooling=pooling, passes=2)
    left, right = scaling.args("self", "other")
    for vectors, weights in ((left, right), (right, left)):
        if not (isinstance(vectors, Value) and isinstance(weights, Value)):
            return None
        if vectors.type == x.type and (bag := _lookup(vectors, rows, count)):
            is_each = weights.shape == (*x.shape[:-1], 1) and weights.dtype in _WEIGHTS
            require(is_each, "its weights are not one for each id")
            return replace(
                bag, pooling=pooling, passes=3, weights=index_view_of(weights, (rows, count))
            )
    return None


def _of_a_bag(node: Node, rows: Size) -> _Bag | None:
    given = node.all_args()
    table, ids, offsets, mode = itemgetter("weight", "indices", "offsets", "mode")(given)
    weights, has_last = given["per_sample_weights"], given["include_last_offset"]
    require(not any(x.users for x in node.results[1:]), "the bag's other results are used")
    if node.result.shape[0] != rows or (ids.rank, offsets.rank) != (1, 1) or mode not in range(3):
        return None
    if (padding := given.get("padding_idx")) is None:
        padding = -1
    elif padding < 0 and node.key.endswith("padding_idx"):
        padding += table.shape[0]
    starts, total = offsets.contents.affine, ids.shape[0]
    count = starts.scales[0] if starts and starts.offset == 0 else -1
    count = total if count == 0 and rows == 1 and not has_last else count
    is_fixed = rows * count == total and node.bounds.at_most(0, count)
    shape = (rows, count) if is_fixed else (1, total)

    def each(x: Value) -> IndexView:
        found = index_view_of(x, shape)
        return found if is_fixed else replace(found, strides=(0, found.strides[1]))

    is_inside = is_fixed and is_index_into(ids, table.shape[0], node.bounds)
    bag = _Bag(table, POOLINGS[mode], shape[1], each(ids), is_inside)
    bag = replace(bag, padding=padding, weights=weights and each(weights))
    if is_fixed:
        return replace(bag, passes=2)  # Its ids are flattened first.
    found = index_view_of(offsets, (*offsets.shape, 1))
    plain = IndexView(offsets, 0, (1, 0)) if found.steps else found
    return replace(bag, offsets=plain, bounds=offsets.shape[0])


def _bag(x: Value, rows: Size) -> _Bag | None:
    x = base_of(x, RESHAPE, where=lambda y: y.is_only_used_once)
    if not x.is_only_used_once or x.is_constant or x.dtype not in FLOATS:
        return None
    if node := x.made_by("aten.sum.dim_IntList", "aten.mean.dim"):
        bag = _pooled(node, rows)
    elif node := x.made_by(*_BAGS):
        bag = _of_a_bag(node, rows)
    else:
        bag = _lookup(x, rows, 1)
    if bag is not None:
        is_known = bag.table.rank == 2 and all(type(n) is int and n > 0 for n in bag.table.shape)
        require(is_known, "the table's size is not a constant")
        require(not any(name in COMPARISONS for name, _ in bag.ids.steps), "its ids are a mask")
    return bag


def _joined(views: Sequence[IndexView | None]) -> tuple[Term | None, list[tuple[Size, ...]]]:
    """Return one vector of all their sources, and each view's part of the layout."""
    sources = list(dict.fromkeys(x.source for x in views if x))
    lengths = [sizes.product(x.shape) for x in sources]
    starts = dict(zip(sources, itertools.accumulate(lengths, initial=0), strict=False))
    flat = [build.reshape(x, (n,)) for x, n in zip(sources, lengths, strict=True)]
    rows = [
        (starts[x.source] + x.start, *x.strides, *(n for _, n in x.steps)) if x else (0, 0, 0)
        for x in views
    ]
    return build.cat(flat, 0) if flat[1:] else next(iter(flat), None), rows


def _call(root: Node, bags: Sequence[_Bag], rows: Size) -> Call:
    (ids, offsets, weights), parts = zip(
        *map(_joined, zip(*(bag.views for bag in bags), strict=True)), strict=True
    )
    layout = tuple(
        (bag.count, bag.padding, bag.bounds, *itertools.chain(*own))
        for bag, *own in zip(bags, *parts, strict=True)
    )
    first, tables = bags[0], tuple(bag.table for bag in bags)
    arguments: dict[str, Any] = {
        "tables": tables,
        "ids": ids,
        "offsets": offsets,
        "weights": weights,
    }
    for name, view in (("id_steps", first.ids), ("weight_steps", first.weights)):
        arguments[name] = tuple(step for step, _ in view.steps) if view else ()
    pooled = TensorType.of((rows, sum(table.shape[1] for table in tables)), first.table.dtype)
    flags = 0 if all(bag.is_inside for bag in bags) else root.target.vector_cores or 0
    arguments |= {"pooling": first.pooling, "layout": layout}
    return Call(EmbeddingBagsOp, arguments, [pooled, TensorType.of((flags,), DType.i64)])


def _cost_apart(root: Node, bags: Sequence[_Bag], rows: Size) -> Cost:
    speeds, total = root.target.speeds, Cost()
    for bag in bags:
        ids = sizes.typical(bag.count if bag.offsets else bag.count * rows)
        moved = 2 * ids * sizes.typical(bag.table.shape[1]) * bag.table.dtype.size
        steps = sum(len(view.steps) for view in bag.views if view)
        total = sum([speeds.call(moved)] * bag.passes + [speeds.call(16 * ids)] * steps, total)
    return total


@rule("aten.cat", "aten.stack")
def embedding_bags(root: Node) -> Plan | None:
    """Run the embedding lookups and pooling that feed one concatenation as one kernel."""
    target, shape = root.target, root.result.shape
    parts, axis = root.args("tensors", "dim")
    if not (target.kernels and target.kernels.batches_lookups) or not 0 < axis < len(shape):
        return None
    rows, misses = sizes.product(shape[:axis]), []
    kinds = collections.defaultdict[object, dict[int, _Bag]](dict)
    for number, part in enumerate(parts):
        try:
            if bag := _bag(part, rows):
                kinds[bag.kind][number] = bag
        except Refusal as refusal:
            misses.append(Miss(root, str(refusal)))
    places: dict[int, tuple[Term, Size, Size]] = {}
    applied = []
    for members in (members for members in kinds.values() if len(members) > 1):
        pooled = _call(root, bags := list(members.values()), rows).results[0]
        with sizes.guessing(dict.fromkeys(root.bounds.ranges, _TYPICAL_ROWS)):
            cost, apart = cost_of_terms([pooled], target), _cost_apart(root, bags, rows)
            apart += cost_of_node(root) if len(bags) == len(parts) else Cost()
        if cost.us >= apart.us:
            reason = f"the vendor's gather is faster: {cost} against {apart} {UNFUSED}"
            misses.append(Miss(root, reason))
            continue
        ends = itertools.accumulate((bag.table.shape[1] for bag in bags), initial=0)
        places |= {
            n: (pooled, *span) for n, span in zip(members, itertools.pairwise(ends), strict=True)
        }
        applied.append(f"{len(bags)} tables: {cost} in place of {apart} {UNFUSED}")
    if not applied:
        return Plan(misses=misses)

    def extent(number: int) -> Size:
        if root.key == "aten.stack":
            return 1
        own: Shape = parts[number].shape
        return 0 if own == (0,) else own[axis]  # cat takes an empty vector at any rank.

    pieces = []
    for pooled, found in itertools.groupby(range(len(parts)), lambda n: places.get(n, (n,))[0]):
        run = list(found)
        piece = parts[run[0]]
        if isinstance(pooled, Term):
            start, end = places[run[0]][1], places[run[-1]][2]
            piece = build.narrow(pooled, 1, start, end - start)
        own = shapes.with_size(shape, axis, sizes.total(map(extent, run)))
        fits = sizes.product(own) == sizes.product(piece.shape)
        require(fits, "an operand is not proved to have the result's rows")
        pieces.append(build.reshape(piece, own))
    result = (
        build.aten("cat", tuple(pieces), axis, gives=root.result.type) if pieces[1:] else pieces[0]
    )
    return Plan({root.result: result}, applied, misses, recomputes=True)


BatchLookups = rule_pass("batch-lookups", embedding_bags)
