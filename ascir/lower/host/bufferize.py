"""Gives each launch the memory that its kernel reads and writes."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from ascir.analysis.storage import StorageAnalysis
from ascir.dialects import host
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.embedding import DenseTablesOp, NumbersOnOp
from ascir.dialects.torch.binding import bind_symbol
from ascir.hosts import LARGE_WEIGHT_BYTES
from ascir.ir import (
    Block,
    Bounds,
    Call,
    OpResult,
    SSAValue,
    Strides,
    Term,
    layouts,
    sizes,
    tensor_type,
)
from ascir.ir.function import bounds_of
from ascir.ir.terms import Body, Placeholder
from ascir.lower.host.stages import HostPass, Stages
from ascir.rewrite import Edit, Insert, Replace
from ascir.rewrite.graph import blocks_within
from ascir.targets.catalog import Target


class Bufferize(HostPass):
    """Allocate the results of each launch, and fit its operands to the strides that it assumes."""

    name = "bufferize"

    def edits_of(self, stages: Stages, target: Target) -> Iterator[Edit]:
        for block, bounds in blocks_within(stages.forward.body, bounds_of(stages.function)):
            if any(isinstance(op, LaunchOp) for op in block.ops):
                yield from _Bufferizer(stages, block, bounds).edits()


class _Bufferizer:
    def __init__(self, stages: Stages, block: Block, bounds: Bounds) -> None:
        self.stages, self.block, self.bounds = stages, block, bounds.copy()
        arguments = stages.arguments if block is stages.forward.body else []
        self.storage = StorageAnalysis(block, arguments)
        self.fitted: dict[object, Term] = {}
        self.pending: list[Edit] = []

    def edits(self) -> list[Edit]:
        for op in self.block.ops:
            bind_symbol(op, self.bounds)
            if isinstance(op, LaunchOp):
                self._launch(op)
        return self.pending

    def _insert(self, call: Call, op: LaunchOp) -> Call:
        self.pending.append(Insert(call, op))
        return call

    def _launch(self, op: LaunchOp) -> None:
        given = op.arguments()
        inputs, into, strides = given["inputs"], given["into"], given["strides"]
        # Export takes a dynamic size to be 2 or more. Below that, `n - 2` shortens a buffer.
        if given["extents"]:
            least = functools.reduce(functools.partial(sizes.apply, "min"), given["extents"])
            self._insert(host.CheckExtentsOp.plan(least), op)
        fitted = [self._fit(x, own, op) for x, own in zip(op.operands, strides, strict=False)]
        reads, written = fitted[: len(inputs)], fitted[len(inputs) :]
        pairs = zip(op.results[len(into) :], strides[len(fitted) :], strict=True)
        new = [self._insert(_allocation(result, own), op).result for result, own in pairs]
        outs = [Placeholder(x.type) for x in into]
        pitches = {
            stride: (sizes.name_of(stride), buffer, axis)
            for buffer, own in enumerate(strides[: len(fitted)])
            for axis, stride in enumerate(own)
            if not self.bounds.knows(stride)
        }
        watched = tuple(n for n, x in enumerate(inputs) if self._is_large_weight(x, strides[n]))
        call = host.LaunchOp.plan(
            given["kernel"],
            (*reads, *outs, *new),
            given["sizes"],
            given["programs"],
            tuple(pitches.values()),
            watched,
        )
        if into:
            storages = list(map(self.storage.of, inputs))
            near = (
                itertools.compress(reads, (own is self.storage.of(x) for own in storages))
                for x in into
            )
            call = host.InPlaceOp.plan(
                into, tuple(written), tuple(map(tuple, near)), body=Body(outs, [call])
            )
        self.pending.append(Replace(op, call, (*into, *new)))

    def _fit(self, x: SSAValue, strides: Strides, user: LaunchOp) -> SSAValue | Term:
        """Return a value that is sure to hold the operand with the strides that are assumed."""
        kind, is_written = tensor_type(x), self.storage.of(x).is_written
        if _sure_strides(x) == strides and not is_written:
            return x
        wanted = tuple(stride if self.bounds.knows(stride) else None for stride in strides)
        arguments = x, kind.shape, wanted, kind.dtype
        if self.stages.is_constant(x):
            result, edits = self.stages.at_load(user, host.FitOp, *arguments, gives=kind)
            self.pending += edits
            return result
        if is_written or arguments not in self.fitted:  # A copy would miss the later writes.
            call = host.FitOp.plan(*arguments, gives=kind)
            self.fitted[arguments] = self._insert(call, user).result
        return self.fitted[arguments]

    def _is_large_weight(self, x: SSAValue, strides: Strides) -> bool:
        kind = tensor_type(x)
        stored = (size for size, stride in zip(kind.shape, strides, strict=True) if stride != 0)
        is_large = sizes.typical(sizes.product(stored)) * kind.dtype.size >= LARGE_WEIGHT_BYTES
        return is_large and self.stages.is_constant(x)


def _sure_strides(x: SSAValue) -> Strides | None:
    """Return the strides of a tensor that the emitted code lays out itself."""
    if isinstance(x, OpResult) and isinstance(x.op, LaunchOp):
        strides: Sequence[Strides] = x.op.literal("strides")
        return strides[x.index - len(x.op.results)]
    shape = tensor_type(x).shape
    is_packed = isinstance(x.owner, host.ApplyOp) and not sizes.symbols_of(*shape)
    is_table = isinstance(x.owner, NumbersOnOp | DenseTablesOp)
    return layouts.dense_strides(shape) if is_packed or is_table else None


def _allocation(result: SSAValue, strides: Strides) -> Call:
    is_dense = strides == layouts.dense_strides(tensor_type(result).shape)
    return host.EmptyOp.plan(None if is_dense else strides, gives=result.type)
