"""Gives a step its one wait for the device, in which the host checks indices and learns lengths.

Triton kernels and the vendor's operators raise for no index, and its attention takes the lengths of
a cache as a list on the host. What each layer needs is moved up, so that all of it is read at once.
"""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ascir.analysis.content_rules import is_index_into
from ascir.dialects.kernel import Kernel, LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.npu.host import CheckedIndexOp, ReadOnHostOp
from ascir.dialects.torch import BindOp, build
from ascir.dialects.torch.ops import overload_class
from ascir.hosts import RUN_ON_THE_HOST
from ascir.ir import (
    CallOp,
    DType,
    IntType,
    Size,
    TensorType,
    Term,
    effects,
    shapes,
    sizes,
    tensor_type,
)
from ascir.ir.types import IntListType
from ascir.lower.schedule import items_of
from ascir.rewrite import Pass, PassContext, Value, current_graphs
from ascir.rewrite.commit import build_before
from ascir.rewrite.graph import Graph
from ascir.rewrite.provenance import inherit
from ascir.targets.ascend.attention_inference import FUSED_INFER_ATTENTION_SCORE

_VENDOR = f"torch.npu.{FUSED_INFER_ATTENTION_SCORE.name}"
_LIBRARY = "aten.scaled_dot_product_attention"
FLAGS = (1, 0)
"""In place of a range, for flags that a kernel sets. They are known only once it has run."""
_MOST_MOVED = 64
_GPU_PROGRAMS = 1024
"""The most that run a kernel with flags, on a target that has no fixed number of cores."""
_TOO_LATE = "all of the cache is read: its mask is not known where the step reads its lengths"


class _Need(NamedTuple):
    user: CallOp
    value: SSAValue
    limits: tuple[Size, Size] | None = None
    """The range of an index. A mask has none."""


class ReadOnHost(Pass):
    """Read indices and sequence lengths on the host in one transfer, and check the indices."""

    name = "read-on-host"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            _add_flags(graph)
        for graph in current_graphs(module, context.target):
            needs = [need for op in graph.block.ops for need in _needs(graph, op)]
            was_lowered = any(isinstance(op, ReadOnHostOp) for op in graph.block.ops)
            if was_lowered:
                needs = [x for x in needs if x.limits == FLAGS and not x.value.first_use]
            for need in _Step(graph).meet(needs) if needs else ():
                context.miss("attention", need.user, _TOO_LATE)
        for graph in current_graphs(module, context.target) if context.target.series else ():
            _remark_on_other_waits(context, graph)


def _remark_on_other_waits(context: PassContext, graph: Graph) -> None:
    for op in graph.block.ops:
        if isinstance(op, CallOp) and op.key in RUN_ON_THE_HOST and not graph.runs_at_load(op):
            message = f"torch_npu lacks {op.key}, so each call {RUN_ON_THE_HOST[op.key]}"
            context.miss("on_the_device", op, message)


def _add_flags(graph: Graph) -> None:
    """Gives flags to each Triton kernel that looks up ids which may be bad."""
    # From the last, since the graph knows nothing of a new launch's results.
    for op in [op for op in reversed(graph.block.ops) if _is_triton(graph, op)]:
        kernel = graph.node(op).kernel()
        if not kernel.flags and _may_meet_bad_ids(kernel, graph):
            flags = TensorType.of((_programs(kernel, graph),), DType.i64)
            outputs, strides = (*kernel.outputs, flags), (*kernel.strides, (1,))
            call = replace(kernel, outputs=outputs, strides=strides, flags=True).call()
            *results, added = build_before(op, call.results, op.location)
            for old, new in zip(op.results, results, strict=True):
                new.name_hint = old.name_hint
            added.name_hint = "flags"
            assert isinstance(added, OpResult)
            inherit(added.op, op)
            Rewriter.replace_op(op, [], results)


def _is_triton(graph: Graph, op: Operation) -> bool:
    kernels = graph.target.kernels
    return isinstance(op, LaunchOp) and kernels is not None and kernels.language == "triton"


def _may_meet_bad_ids(kernel: Kernel, graph: Graph) -> bool:
    for segment in kernel.segments:
        for steps in (segment.steps, *(step.body for step in segment.steps)):
            for lookup in (step for step in steps if step.function == "lookup"):
                load = steps[lookup.operands[0]].access
                assert load is not None
                if not is_index_into(
                    kernel.inputs[load.buffer], lookup.picks[0].limit, graph.bounds
                ):
                    return True
    return False


def _programs(kernel: Kernel, graph: Graph) -> int:
    most = graph.target.vector_cores or _GPU_PROGRAMS
    is_tiled = all(segment.tile for segment in kernel.segments)
    items = sizes.total(map(items_of, kernel.segments)) if is_tiled else most
    return max(min(items, most), 1) if isinstance(items, int) else most


def _needs(graph: Graph, op: Operation) -> Iterator[_Need]:
    if isinstance(op, CheckedIndexOp):
        yield _Need(op, op.operands[0], (op.literal("lowest"), op.literal("limit")))
    elif isinstance(op, EmbeddingBagsOp) and tensor_type(op.results[1]).shape != (0,):
        yield _Need(op, op.results[1], FLAGS)
    elif isinstance(op, LaunchOp) and _is_triton(graph, op):
        yield from _indices_of(graph, op)
        if op.literal("flags"):
            yield _Need(op, op.results[-1], FLAGS)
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
    if effects.written_operands(op):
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


def _must_precede(need: _Need) -> bool:
    """A bad slot is skipped only under capture, so otherwise it must raise before its write."""
    return isinstance(need.user, CheckedIndexOp) and bool(need.user.literal("skips"))


class _Step:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.at = graph, graph.positions.__getitem__
        binds = (self.at(op) for op in graph.block.ops if isinstance(op, BindOp))
        self.last_bind = max(binds, default=-math.inf)
        assert graph.block.last_op is not None
        self.end: Operation = graph.block.last_op
        self.state_writes = [
            op
            for op in graph.block.ops
            if any(graph.value(x).is_state for x in effects.written_operands(op))
        ]

    def meet(self, needs: Sequence[_Need]) -> list[_Need]:
        """Returns the masks that came too late. An index that does is checked at the end."""
        needs, end = _whole_tensors(needs), self.end
        flags = [x for x in needs if x.limits == FLAGS]
        needs = [x for x in needs if x.limits != FLAGS]
        anchor = self._anchor(needs, flags)
        reads: dict[Operation, list[_Need]] = collections.defaultdict(list)
        moved, missed = set[Operation](), []
        for need in needs:
            moves = self._moves(need, anchor)
            if _must_precede(need) and (moves is None or self.at(need.user) < self.at(anchor)):
                reads[need.user].append(need)
            elif moves is not None:
                moved |= moves
                reads[anchor].append(need)
            elif need.limits:
                reads[need.user if self._moves(need, end) is None else end].append(need)
            else:
                missed.append(need)
        for need in flags:
            due = self._next_write(need.user)
            in_time = (x for x in reads if self.at(need.user) < self.at(x) <= self.at(due))
            reads[next(in_time, due)].append(need)
        for op in sorted(moved, key=self.at):
            self.graph.block.detach_op(op)
            self.graph.block.insert_op_before(op, anchor)
        lengths = [pair for place, met in reads.items() for pair in self._read(place, met)]
        for need, length in lengths:
            self._bound(need.user, length)
        return missed

    def _anchor(self, needs: Sequence[_Need], flags: Sequence[_Need]) -> Operation:
        """The operation before which the step reads all that it can."""
        anchor: Operation = next((x.user for x in needs), self.end)
        if (mask := next((x for x in needs if not x.limits), None)) and self._moves(
            mask, anchor
        ) is None:
            anchor = mask.user
        if flags and self.at(due := self._next_write(flags[0].user)) < self.at(anchor):
            known = (x for x in needs if self._moves(x, anchor) is not None)
            if all(self._moves(x, due) is not None for x in known):
                return due
        return anchor

    def _next_write(self, op: Operation) -> Operation:
        """The first later write to a buffer or an input, or the end. A bad id raises before it."""
        place = bisect.bisect_right(self.state_writes, self.at(op), key=self.at)
        return self.state_writes[place] if place < len(self.state_writes) else self.end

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
        inherit(twin, op)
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
