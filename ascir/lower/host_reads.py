"""This module gives a step its one wait for the device, to check indices and to learn lengths.

Earlier passes ask for each of these with an operation of its own. The requests of all layers are
hoisted, with what computes their operands, so that one `npu.read_on_host` serves them.
"""

import bisect
import collections
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ascir.dialects.npu.host import (
    CheckFlagsOp,
    CheckRangeOp,
    HostRequestOp,
    KeyLengthsOp,
    ReadOnHostOp,
)
from ascir.dialects.torch import BindOp, build
from ascir.dialects.torch.ops import ConstantOp
from ascir.hosts import RUN_ON_THE_HOST
from ascir.ir import (
    Call,
    CallOp,
    DType,
    IntType,
    ModuleOp,
    Operation,
    OpResult,
    Size,
    SSAValue,
    TensorType,
    Term,
    effects,
    sizes,
    tensor_type,
)
from ascir.lower.index_checks import CheckIndices
from ascir.lower.slice_caches import SliceCaches
from ascir.rewrite import Edit, EditPass, Erase, Insert, Move, Name, PassContext, current_graphs
from ascir.rewrite.graph import Graph
from ascir.rewrite.passes import Pass, Pipeline

_FLAGS = (1, 0)
"""The range by which `npu.read_on_host` knows a run of flags."""
_MAX_HOISTED = 64
_TOO_LATE = "all of the cache is read: its mask is not known where the step reads its lengths"


class ReadOnHost(Pipeline):
    """Read indices and sequence lengths on the host in one transfer, and check the indices."""

    name = "read-on-host"

    def steps(self) -> Sequence[Pass]:
        return (SliceCaches(), CheckIndices(), HoistHostReads())


class HoistHostReads(EditPass):
    """Merge the checks and the requests for key lengths into as few host reads as possible."""

    name = "hoist-host-reads"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            if requests := _whole_tensors(list(_requests(graph))):
                yield from _Hoisting(graph).edits(context, requests)
            if context.target.has_vendor_library:
                _remark_on_other_waits(context, graph)


def _remark_on_other_waits(context: PassContext, graph: Graph) -> None:
    for op in graph.block.ops:
        if isinstance(op, CallOp) and op.key in RUN_ON_THE_HOST and not graph.runs_at_load(op):
            message = f"torch_npu lacks {op.key}, so each call {RUN_ON_THE_HOST[op.key]}"
            context.miss("on_the_device", op, message)


class _Request(NamedTuple):
    op: HostRequestOp
    site: Operation
    """The first of the adjacent requests that include this one. They count as one place."""
    value: SSAValue
    limits: tuple[Size, Size] | None
    """The range that a check allows, or None for a request for lengths."""


def _requests(graph: Graph) -> Iterator[_Request]:
    for op in graph.block.ops:
        if not isinstance(op.prev_op, HostRequestOp):
            site = op
        if isinstance(op, CheckRangeOp):
            yield _Request(op, site, op.operands[0], (op.literal("lowest"), op.literal("limit")))
        elif isinstance(op, HostRequestOp):
            yield _Request(
                op, site, op.operands[0], _FLAGS if isinstance(op, CheckFlagsOp) else None
            )


def _whole_tensors(requests: Sequence[_Request]) -> list[_Request]:
    """Check a tensor in place of its rows if all are checked, as the layers' positions are."""
    rows = collections.defaultdict(set)
    for request in requests:
        rows[request.value.owner, request.limits].add(request.value)

    def whole(request: _Request) -> _Request:
        op, limits = request.value.owner, request.limits
        is_split = isinstance(op, CallOp) and op.key == "aten.unbind.int" and limits
        if isinstance(op, CallOp) and is_split and len(rows[op, limits]) == len(op.results):
            return request._replace(value=op.operands[0])
        return request

    return list(map(whole, requests))


class _Hoisting:
    """The placement of one block's reads."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.at = graph, graph.positions.__getitem__
        *ops, self.end = graph.block.ops
        binds = (self.at(op) for op in ops if isinstance(op, BindOp))
        self.last_bind = max(binds, default=-math.inf)
        self.state_writes = [
            op
            for op, written in graph.storage.writers.items()
            if any(graph.value(x).is_state for x in written)
        ]

    def edits(self, context: PassContext, requests: Sequence[_Request]) -> Iterator[Edit]:
        """Yield one read for all that can be hoisted. Other checks wait for the end if they may."""
        flags = [x for x in requests if isinstance(x.op, CheckFlagsOp)]
        requests = [x for x in requests if not isinstance(x.op, CheckFlagsOp)]
        anchor, hoisted = self._anchor(requests, flags), set[Operation]()
        reads: dict[Operation, list[_Request]] = collections.defaultdict(list)
        for request in requests:
            op, site = request.op, request.site
            producers = self._to_hoist(request, anchor)
            is_blocking = isinstance(op, CheckRangeOp) and op.literal("blocking")
            if is_blocking and (producers is None or self.at(site) < self.at(anchor)):
                reads[site].append(request)
            elif producers is not None:
                hoisted |= producers
                reads[anchor].append(request)
            elif request.limits:
                may_wait = self._to_hoist(request, self.end) is not None
                reads[self.end if may_wait else site].append(request)
            else:
                for attention in sorted(set(_consumers(op)), key=self.at):
                    context.miss("attention", attention, _TOO_LATE)
                yield Erase(op, [_full_length(op)])
        for request in flags:
            due = self._next_write(request.site)
            in_time = (x for x in reads if self.at(request.site) <= self.at(x) <= self.at(due))
            reads[next(in_time, due)].append(request)
        yield Move(sorted(hoisted, key=self.at), anchor)
        for place, served in reads.items():
            yield from _read(self.graph, place, served)

    def _anchor(self, requests: Sequence[_Request], flags: Sequence[_Request]) -> Operation:
        """Return the operation before which the step reads all that it can."""
        anchor = requests[0].site if requests else self.end
        lengths = next((x for x in requests if not x.limits), None)
        if lengths and self._to_hoist(lengths, anchor) is None:
            anchor = lengths.site
        if flags and self.at(due := self._next_write(flags[0].site)) < self.at(anchor):
            known = (x for x in requests if self._to_hoist(x, anchor) is not None)
            if all(self._to_hoist(x, due) is not None for x in known):
                return due
        return anchor

    def _next_write(self, op: Operation) -> Operation:
        """Return the next write to a buffer or an input, or the end. A bad id raises before it."""
        place = bisect.bisect_right(self.state_writes, self.at(op), key=self.at)
        return self.state_writes[place] if place < len(self.state_writes) else self.end

    def _to_hoist(self, request: _Request, anchor: Operation) -> set[Operation] | None:
        """Return what must move for the value to be known at the anchor, or None if it cannot."""
        graph, found = self.graph, set[Operation]()
        pending, values = [request.value], []
        while pending:
            values.append(value := pending.pop())
            if not isinstance(value, OpResult) or (op := value.op) in found:
                continue
            if self.at(op) >= self.at(anchor):
                is_movable = graph.is_plain(op) and not isinstance(op, HostRequestOp)
                if not is_movable or len(found) == _MAX_HOISTED:
                    return None
                found.add(op)
                pending += op.operands
        first, last = sorted((anchor, request.site), key=self.at)
        is_unbound = self.at(anchor) <= self.last_bind < self.at(request.site)
        return None if is_unbound or graph.is_written_between(values, first, last) else found


def _consumers(op: Operation) -> Iterator[Operation]:
    """Yield the users of the operation's result, looking through views."""
    for user in (use.operation for use in op.results[0].uses):
        yield from _consumers(user) if effects.may_alias(user) else [user]


def _full_length(op: Operation) -> Term:
    capacity, kind = tensor_type(op.operands[0]).shape[3], op.result_types[0]
    value = capacity if isinstance(kind, IntType) else (capacity,)
    return Call(ConstantOp, {"value": value}, [kind]).result


def _read(graph: Graph, place: Operation, requests: Sequence[_Request]) -> Iterator[Edit]:
    """Yield the edits that replace the requests with one read before `place`."""
    checks = dict.fromkeys((graph.value(x.value), x.limits) for x in requests if x.limits)
    lengths: dict[Operation, tuple[Term, bool, object]] = {
        x.op: (graph.value(x.value), x.op.literal("drops"), x.op.result_types[0])
        for x in requests
        if isinstance(x.op, KeyLengthsOp)
    }
    masks = dict.fromkeys(lengths.values())
    parts = [*(index for index, _ in checks), *(_last_keys(x, drops) for x, drops, _ in masks)]
    flat = [build.reshape(build.cast(x, DType.i64), (sizes.product(x.shape),)) for x in parts]
    arguments = {
        "numbers": build.cat(flat, 0) if flat[1:] else flat[0],
        "indices": tuple((sizes.product(x.shape), *limits) for x, limits in checks),
        "lengths": tuple((x.shape[0], x.shape[3]) for x, _, _ in masks),
    }
    read = Call(ReadOnHostOp, arguments, [kind for _, _, kind in masks])
    yield Insert(read, place, requests[0].op)
    results = dict(zip(masks, read.results, strict=True))
    for op, *_ in requests:
        yield Erase(op, [results[lengths[op]]] if op in lengths else [])
    yield from (Name(result, "lengths") for result in read.results)


def _last_keys(mask: Term, drops: bool) -> Term:
    """Return, for each sequence, the index of the last key that any query keeps, or 0."""
    batch, keys = mask.shape[0], mask.shape[3]
    if mask.dtype is not DType.bool:
        mask, drops = build.compare("eq", mask, -math.inf), True
    if mask.shape[1:3] != (1, 1):
        kind = TensorType.of((batch, keys), DType.bool)
        mask = build.aten("all.dims" if drops else "any.dims", mask, (1, 2), gives=kind)
    places, zero = build.arange(keys, DType.i64), build.full((), 0, DType.i64)
    sides = (zero, places) if drops else (places, zero)
    kept = build.where(build.reshape(mask, (batch, keys)), *sides, DType.i64)
    return build.aten("amax", kept, (1,), gives=TensorType.of((batch,), DType.i64))
