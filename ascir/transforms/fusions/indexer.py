"""These rules find the indexer of sparse attention, and the mask that is made of its picks."""

import math
from typing import Any

from ascir.analysis.views import COPIES, PERMUTE, RESHAPE, base_of, view_of
from ascir.dialects.npu.indexer import PickKeysOp
from ascir.ir import Size, shapes
from ascir.patterns import (
    DType,
    Node,
    Plan,
    Stage,
    Term,
    Value,
    before_widening,
    build,
    require,
    required,
    rule,
)
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import arguments_of_call, operand_of
from ascir.transforms.token_counts import TokenCounts

_WHERE = "aten.where.self"


def _unscaled(x: Value) -> Value:
    """Look through reshapes, widening casts and positive factors, which change no ranking."""
    x = base_of(x, RESHAPE)
    product = arguments_of_call(x, "aten.mul.Tensor") if x.dtype is DType.f32 else None
    if product and type(product["other"]) is float and 0 < product["other"] < math.inf:
        return _unscaled(product["self"])
    return x if before_widening(x) is x else _unscaled(before_widening(x))


def _score_operands(scores: Value) -> tuple[Term, Term, Term] | None:
    """Read `weights @ relu(query @ keys^T)` in f32 as the query, the keys and the weights."""
    total = arguments_of_call(_unscaled(scores), "aten.matmul")
    kept = operand_of(_unscaled(total["other"]), "aten.relu") if total else None
    products = arguments_of_call(_unscaled(kept), "aten.matmul") if kept else None
    if not (total and products) or (scores.rank, products["self"].rank) != (3, 4):
        return None
    (batch, queries, length), (heads, depth) = scores.shape, products["self"].shape[2:]
    query, columns, weights, by_head = given = *products.values(), *total.values()
    wanted = (
        (queries, heads, depth),
        (1, depth, length),
        (queries, 1, heads),
        (queries, heads, length),
    )
    if [x.shape for x in given] != [(batch, *shape) for shape in wanted]:
        return None
    require(by_head.dtype is DType.f32, "the scores are not computed in f32")
    view = view_of(columns := _unscaled(columns), PERMUTE)
    if view and view.arguments["dims"] == (0, 2, 1) and columns.shape == (batch, depth, length):
        keys: Term = before_widening(view.source)
    else:
        keys = build.transpose(build.reshape(columns, (batch, depth, length)))
    return before_widening(query), keys, build.reshape(_unscaled(weights), (batch, queries, heads))


def _chosen(x: Any, fill: float) -> tuple[Value, Value] | None:
    """Read `where(condition, fill, kept)` as the condition and what is kept."""
    where = arguments_of_call(x, _WHERE)
    if where is None or where["self"].contents.constant != fill or where["other"].type != x.type:
        return None
    return where["condition"], where["other"]


def _ranked_scores(ranks: Value) -> Value | None:
    """Read the indices of a `topk`, with -1 for each score of -inf and for any padding after."""
    pad = arguments_of_call(ranks, "aten.pad", mode="constant", value=-1)
    if pad and len(pad["pad"]) == 2 and pad["pad"][0] == 0:
        ranks = pad["self"]
    is_empty, indices = _chosen(ranks, -1) or (None, None)
    top = arguments_of_call(indices, "aten.topk", dim=-1, largest=True, sorted=True)
    best = operand_of(is_empty, "aten.eq.Scalar", other=-math.inf)
    if top is None or not (node := best and best.producer) or node.results != [best, indices]:
        return None
    scores: Value = top["self"]
    return scores if pad is None or top["k"] == scores.shape[-1] else None


def _is_zero(starts: Value, counts: TokenCounts) -> bool:
    """Return whether it is the start of packed sequences, found by a jump that no count makes."""
    node = starts.made_by("aten.cummax")
    where = arguments_of_call(node.all_args()["self"], _WHERE) if node else None
    if node is None or where is None or starts is not node.result:
        return False
    steps = operand_of(where["condition"], "aten.gt.Scalar", other=1)
    source = operand_of(steps, "aten.diff", n=1, dim=1, prepend=None, append=None)
    return where["other"].contents.constant == 0 and counts.is_read_by(source)


def _bound(test: Value, key: str, length: Size) -> Value | None:
    """Return what this comparison holds the number of each key against."""
    given = arguments_of_call(test, key)
    is_range = given and arguments_of_call(given["self"], "aten.arange", end=length)
    return given["other"] if given and is_range and given["self"].dtype is DType.i64 else None


def _ends(excluded: Value, length: Size, counts: TokenCounts) -> Value:
    """Return the `[batch, queries, 1]` counts, if the keys from those on are what is excluded."""
    if either := arguments_of_call(excluded, "aten.__or__.Tensor"):
        starts, excluded = _bound(either["self"], "aten.lt.Tensor", length), either["other"]
        require(starts and _is_zero(starts, counts), "a query's keys may not start at the first")
    ends = _bound(excluded, "aten.ge.Tensor", length)
    _, own = _chosen(ends, 0) or (None, ends)
    return required(
        ends if counts.is_read_by(own) else None, "a query's keys do not end at its count of tokens"
    )


@rule("aten.add.Tensor", stage=Stage.RECOGNISE)
def indexer(root: Node) -> Plan | None:
    """Recognise the indexer of sparse attention, from its scores to the places of its picks."""
    found, first, alpha = root.args("self", "other", "alpha")
    if root.result.dtype is not DType.i32 or alpha != 1:
        return None
    found = operand_of(found, "aten.sub.Tensor", other=1, alpha=1)
    options = {"right": True, "side": None, "sorter": None}
    search = found and arguments_of_call(
        base_of(found, RESHAPE), "aten.searchsorted.Tensor", **options
    )
    if not search or (ranks := base_of(search["self"], RESHAPE)).shape != root.result.shape:
        return None
    excluded, scores = _chosen(_ranked_scores(ranks), -math.inf) or (None, None)
    if excluded is None or scores is None or (operands := _score_operands(scores)) is None:
        return None
    counts = TokenCounts.of(search["sorted_sequence"])
    counts = required(counts, "the keys are not proved to be found by counting a mask's tokens")
    require(counts.is_first(first), "the places do not start at the first count")
    batch, queries, length = scores.shape
    require(root.bounds.at_most(counts.places, length), "there may be more tokens than keys")
    ends = _ends(excluded, length, counts)
    require(ends.shape == (batch, queries, 1), "there is not an end for each query")
    lengths = build.aten("clamp_min", build.reshape(ends, (batch, queries)), 0, gives=DType.i64)
    call = PickKeysOp.plan(
        *operands, build.cast(lengths, DType.i32), counts.slots(), count=ranks.shape[2]
    )
    chosen = root.implementations(call).require(Quality.DECOMPOSITION)
    consulted = [excluded, first, search["sorted_sequence"]]
    return Plan({root.result: call.result}, [chosen.name], consulted=consulted)


def picks_of(mask: Value) -> Node | None:
    """Return the `npu.pick_keys` whose picks, and no other keys, the mask keeps.

    The mask is scattered into a row with one spare column, which takes the picks of -1.
    """
    row = base_of(mask, RESHAPE, *COPIES)
    kept = arguments_of_call(row, "aten.slice.Tensor", dim=2, start=0, step=1)
    scatter = kept and arguments_of_call(kept["self"], "aten.scatter.value", value=True)
    if not scatter or row.rank != 3 or scatter["dim"] not in (2, -1):
        return None
    keys, index = row.shape[2], operand_of(scatter["index"], "aten._to_copy")
    where = arguments_of_call(index, _WHERE) or arguments_of_call(index, "aten.where.ScalarOther")
    both = where and arguments_of_call(where["condition"], "aten.__and__.Tensor")
    if not (where and both and (node := where["self"].made_by(PickKeysOp.name))):
        return None
    spare = (
        where["other"].contents.constant if isinstance(where["other"], Value) else where["other"]
    )
    is_proved = (
        mask.shape == shapes.with_size(row.shape, 1, 1, row.shape[1])
        and row.shape[:2] == node.result.shape[:2]
        and scatter["self"].contents.constant is False
        and spare == keys
        and operand_of(both["self"], "aten.ge.Scalar", other=0) is node.result
        and operand_of(both["other"], "aten.lt.Scalar", other=keys) is node.result
        and node.all_args()["slots"].shape[1] == keys + 1
    )
    return node if is_proved else None


def has_a_pick(picker: Node) -> Term:
    """Plan whether each query picks any key, as `[batch, 1, queries, 1]`."""
    (batch, queries), ends = picker.result.shape[:2], picker.arg("ends")
    return build.reshape(build.compare("gt", ends, 0), (batch, 1, queries, 1))


@rule("aten.any.dim", stage=Stage.RECOGNISE + 1)
def any_pick(root: Node) -> Plan | None:
    """Tell from an indexer's lengths, and not from its mask, whether a query has a key."""
    mask, dim, keepdim = root.args("self", "dim", "keepdim")
    if (dim, keepdim) != (3, True) or (picker := picks_of(mask)) is None:
        return None
    return Plan({root.result: has_a_pick(picker)}, consulted=[mask])
