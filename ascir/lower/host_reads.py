"""Gives a step its one wait for the device, in which the host checks indices and learns lengths.

Triton kernels and the vendor's operators raise for no index, and its attention takes the lengths of
a cache as a list on the host. What each layer needs is moved up, so that all of it is read at once.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.npu.host import CheckedIndexOp, ReadOnHostOp
from ascir.dialects.torch import BindOp, build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import (
    CallOp,
    DType,
    IntType,
    Size,
    TensorType,
    Term,
    describe_location,
    effects,
    shapes,
    sizes,
    tensor_type,
)
from ascir.ir.types import IntListType
from ascir.report import Remark
from ascir.rewrite import Pass, PassContext, Value, current_graphs
from ascir.rewrite.commit import build_before
from ascir.rewrite.graph import Graph
from ascir.targets.ascend.attention_inference import FUSED_INFER_ATTENTION_SCORE

_VENDOR = f"torch.npu.{FUSED_INFER_ATTENTION_SCORE.name}"
_LIBRARY = "aten.scaled_dot_product_attention"
FLAGS = (1, 0)
"""In place of a range, for flags that a kernel sets. They are known only once it has run."""
_MOST_MOVED = 64
_TOO_LATE = "all of the cache is read: its mask is not known where the step reads its lengths"


class _Need(NamedTuple):
    user: CallOp
    value: SSAValue
    limits: tuple[Size, Size] | None = None
    """The range of an index. A mask has none."""


class ReadOnHost(Pass):
    """Check the indices of caches, and give attention the lengths in use, in one read a call."""

    name = "read-on-host"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            if not any(isinstance(op, ReadOnHostOp) for op in graph.block.ops):
                needs = [need for op in graph.block.ops for need in _needs(graph, op)]
                for need in _Step(graph).meet(needs) if needs else ():
                    place = describe_location(need.user)
                    context.remarks.append(Remark("attention", False, _TOO_LATE, place))


def _needs(graph: Graph, op: Operation) -> Iterator[_Need]:
    if isinstance(op, CheckedIndexOp):
        yield _Need(op, op.operands[0], (op.literal("lowest"), op.literal("limit")))
    elif isinstance(op, EmbeddingBagsOp) and tensor_type(op.results[1]).shape != (0,):
        yield _Need(op, op.results[1], FLAGS)
    elif isinstance(op, LaunchOp):
        yield from _indices_of(graph, op)
    elif isinstance(op, CallOp) and op.key in (_VENDOR, _LIBRARY):
        given = op.arguments(graph.value)
        mask = given["atten_mask" if op.key == _VENDOR else "attn_mask"]
        if op.key == _LIBRARY:
            fits = not (graph.target.series or given["is_causal"] or given["dropout_p"])
        else:
            fits = given["sparse_mode"] == 0 and (
                given["actual_seq_lengths_kv"] is None or given["block_table"]
            )
        if fits and mask and graph.is_plain(op) and _bounds_a_cache(mask, given, graph):
            yield _Need(op, mask._ssa)


def _bounds_a_cache(mask: Value, given: dict[str, Value], graph: Graph) -> bool:
    key = given["key"]
    if given.get("block_table") is not None:
        return True
    is_whole = mask.rank == key.rank == 4 and mask.shape[3] in key.shape[1:3] and mask.shape[3] != 1
    return is_whole and key.is_state and not mask.is_constant


def _indices_of(graph: Graph, op: LaunchOp) -> Iterator[_Need]:
    assert graph.target.kernels is not None
    if graph.target.kernels.language == "triton" and effects.written_operands(op):
        for segment in graph.node(op).kernel().segments:
            for store in map(segment.steps.__getitem__, segment.stores):
                for load, pick in zip(store.indices, store.picks, strict=True):
                    access = segment.steps[load].access
                    assert access is not None
                    yield _Need(op, op.operands[access.buffer], (pick.lowest, pick.limit))


def _whole_tensors(needs: Sequence[_Need]) -> list[_Need]:
    """In place of all the rows of a tensor, as of the layers' positions, that tensor."""
    rows = collections.defaultdict(set)
    for need in needs:
        rows[need.value.owner, need.limits].add(need.value)

    def whole(need: _Need) -> _Need:
        op = need.value.owner
        is_split = isinstance(op, CallOp) and op.key == "aten.unbind.int" and need.limits
        if isinstance(op, CallOp) and is_split and len(rows[op, need.limits]) == len(op.results):
            return need._replace(value=op.operands[0])
        return need

    return list(map(whole, needs))


class _Step:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.at = graph, graph.positions.__getitem__
        binds = (self.at(op) for op in graph.block.ops if isinstance(op, BindOp))
        self.last_bind = max(binds, default=-math.inf)

    def meet(self, needs: Sequence[_Need]) -> list[_Need]:
        """Returns the masks that came too late. An index that does is checked at the end."""
        needs, end = _whole_tensors(needs), self.graph.block.last_op
        assert end is not None
        anchor: Operation = next((x.user for x in needs if x.limits != FLAGS), end)
        if (mask := next((x for x in needs if not x.limits), None)) and self._moves(
            mask, anchor
        ) is None:
            anchor = mask.user
        reads: dict[Operation, list[_Need]] = collections.defaultdict(list)
        moved, missed = set[Operation](), []
        for need in needs:
            if need.limits == FLAGS:
                reads[end].append(need)
            elif (moves := self._moves(need, anchor)) is not None:
                moved |= moves
                reads[anchor].append(need)
            elif need.limits:
                reads[need.user if self._moves(need, end) is None else end].append(need)
            else:
                missed.append(need)
        for op in sorted(moved, key=self.at):
            self.graph.block.detach_op(op)
            self.graph.block.insert_op_before(op, anchor)
        lengths = [pair for place, met in reads.items() for pair in self._read(place, met)]
        for need, length in lengths:
            self._bound(need.user, length)
        return missed

    def _moves(self, need: _Need, anchor: Operation) -> set[Operation] | None:
        """What must move before the anchor for the value to be known there, if it can."""
        graph, first, last = self.graph, *sorted((anchor, need.user), key=self.at)
        found: set[Operation] = set()
        pending, values = [need.value], []
        while pending:
            values.append(value := pending.pop())
            if (
                isinstance(value, OpResult)
                and self.at(value.op) >= self.at(anchor)
                and value.op not in found
            ):
                if not graph.is_plain(value.op) or value.op is anchor or len(found) == _MOST_MOVED:
                    return None
                found.add(value.op)
                pending += value.op.operands
        is_unbound = self.at(anchor) <= self.last_bind < self.at(need.user)
        return None if is_unbound or graph.is_written_between(values, first, last) else found

    def _read(self, anchor: Operation, needs: Sequence[_Need]) -> Iterator[tuple[_Need, SSAValue]]:
        graph, location = self.graph, needs[0].user.location
        checks = dict.fromkeys((graph.value(x.value), x.limits) for x in needs if x.limits)
        masks = {x.value: x.user.key == _VENDOR for x in needs if not x.limits}
        lasts = [_last_keys(graph.value(mask), drops) for mask, drops in masks.items()]
        parts = [*(index for index, _ in checks), *lasts]
        flat = [build.reshape(build.cast(x, DType.i64), (sizes.product(x.shape),)) for x in parts]
        (numbers,) = build_before(anchor, [build.cat(flat, 0) if flat[1:] else flat[0]], location)
        arguments = {
            "numbers": numbers,
            "indices": tuple((sizes.product(x.shape), *limits) for x, limits in checks),
            "lengths": tuple((tensor_type(x).shape[0], tensor_type(x).shape[3]) for x in masks),
        }
        types = [IntListType() if drops else IntType() for drops in masks.values()]
        read = ReadOnHostOp.call(arguments, types, location=location)
        graph.block.insert_op_before(read, anchor)
        for result in read.results:
            result.name_hint = "lengths"
        lengths = dict(zip(masks, read.results, strict=True))
        return ((need, lengths[need.value]) for need in needs if not need.limits)

    def _bound(self, op: CallOp, lengths: SSAValue) -> None:
        given = op.arguments()
        if op.key == _VENDOR:
            given["actual_seq_lengths_kv"] = lengths
        else:
            axes = {"key": 2, "value": 2, "attn_mask": 3}
            given |= {
                name: self._start_of(given[name], axis, lengths, op) for name, axis in axes.items()
            }
        twin = op.call(given, op.result_types, attributes=op.attributes, location=op.location)
        Rewriter.replace_op(op, twin)

    def _start_of(self, x: SSAValue, axis: int, length: SSAValue, user: CallOp) -> SSAValue:
        assert isinstance(length, OpResult)
        used = sizes.symbol(self.graph.bounds.unused_name(f"used{length.index}"))
        kind = TensorType.of(
            shapes.with_size(tensor_type(x).shape, axis, used), tensor_type(x).dtype
        )
        arguments = {"self": x, "dim": axis, "start": 0, "end": length}
        view = overload_class("torch.aten.slice.Tensor").call(
            arguments, [kind], location=user.location
        )
        self.graph.block.insert_op_before(view, user)
        return view.results[0]


def _last_keys(mask: Term, drops: bool) -> Term:
    """For each sequence, the index of the last key that any query keeps, or 0."""
    batch, keys = mask.shape[0], mask.shape[3]
    if mask.dtype is not DType.bool:
        mask, drops = build.aten("eq.Scalar", mask, -math.inf, gives=DType.bool), True
    if mask.shape[1:3] != (1, 1):
        kind = TensorType.of((batch, keys), DType.bool)
        mask = build.aten("all.dims" if drops else "any.dims", mask, (1, 2), gives=kind)
    places, zero = build.arange(keys, DType.i64), build.full((), 0, DType.i64)
    sides = (zero, places) if drops else (places, zero)
    kept = build.where(build.reshape(mask, (batch, keys)), *sides, DType.i64)
    return build.aten("amax", kept, (1,), gives=TensorType.of((batch,), DType.i64))
