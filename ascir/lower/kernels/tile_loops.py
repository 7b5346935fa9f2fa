"""Lowers segments to loops over tiles, for Triton.

It keeps to what the Ascend compiler vectorises. An address is a 64-bit scalar plus a multiple of
each axis of the tile, and a mask is a bound on each axis: any other mask is dropped, and the
masked-off memory is read.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from ascir.dialects.kernel import REDUCTIONS, KernelFuncOp, KernelOp, RegroupOp, SegmentOp, Value
from ascir.errors import AscirError
from ascir.ir import DType, Shape, Size, shapes, sizes
from ascir.lower.kernels.emission import SegmentEmitter
from ascir.lower.kernels.schedule import Schedule
from ascir.targets.catalog import Target


class TileLoops(SegmentEmitter):
    """`is_proved` says whether all the ids of a lookup are known to be in range."""

    def __init__(
        self,
        kernel: KernelFuncOp,
        inputs: int,
        target: Target,
        is_proved: Callable[[KernelOp], bool],
    ) -> None:
        super().__init__(kernel, inputs, target, in_chunks=False)
        self._is_proved = is_proved
        schedules = [Schedule(segment, target) for segment in kernel.segments]
        self.items = sizes.total(schedule.items for schedule in schedules)
        counts = [sizes.typical(schedule.items) for schedule in schedules]
        remaining = sum(counts)
        for number, self._schedule in enumerate(schedules):
            # Each segment starts on the core after the one where the last ended. The shift is a
            # guess: any that is not negative only rotates the programs.
            self._segment(shift=remaining % 2**23 if number else 0)
            remaining -= counts[number]

    def _segment(self, shift: int) -> None:
        k, schedule, segment = self.k, self._schedule, self._schedule.segment
        if segment.regroups and not (self.target.unified_buffer and schedule.holds_whole_rows):
            raise AscirError("a kernel that regroups its lanes needs whole rows on an Ascend chip")
        self.at, k.symbols = {}, {}
        outer, inner = (sizes.product(axes.values()) for axes in (schedule.outer, schedule.inner))
        # An empty tensor may have no memory to load from.
        may_be_empty = any(op.access for op in schedule.hoisted) and not isinstance(inner, int)
        with k.when(k.index(inner) > 0) if may_be_empty else contextlib.nullcontext():
            for turn in k.range(outer, name="outer") if outer != 1 else [k.index(0)]:
                self.locate(turn, schedule.outer, schedule.tile)
                self.emit(segment, (op for op in segment.ops if op in schedule.hoisted))
                for item in k.parallel(inner, turn + shift):
                    self.locate(item, schedule.inner, schedule.tile)
                    self.read_table(segment.table, self.at.get("entry", 0))
                    self._item(segment, [op for op in segment.ops if op not in schedule.hoisted])

    def _item(self, segment: SegmentOp, ops: list[KernelOp]) -> None:
        if not self._schedule.makes_passes:
            self.emit(segment, ops)
            return
        self.emit(segment, (op for op in ops if op.width == 1 and op.function != "store"))
        for _ in self._columns(segment.width):
            self.emit(segment, segment.cone(*segment.stores, wide_only=True))

    def _columns(self, width: Size) -> Iterator[None]:
        for column in self.k.range(0, width, self._schedule.lanes, name="column"):
            self.at["column"] = column
            yield
        del self.at["column"]

    def shape_of(self, width: Size, is_tall: bool = False) -> Shape:
        return self._schedule.rows if is_tall else 1, self._schedule.lanes_of(width)

    def _bound(self, axis: str, extent: Size, count: Size) -> Value | None:
        """Return how many of a tile's rows or lanes exist, unless all of them always do."""
        if extent % count == 0:
            return None
        bound = self.k.bound(self.k.index(extent) - self.at.get(axis, 0), count)
        return bound.named("height" if axis == "row" else "width")

    def _offset(self, segment: SegmentOp, op: KernelOp) -> Value:
        return self.offset(op.address, segment.rows)

    def _layout(self, segment: SegmentOp, op: KernelOp, width: Size) -> tuple[Shape, Any, Any]:
        """Return the shape, the strides and the bounds of the tile that is loaded or stored."""
        row, lane = op.address.strides[-2:]
        rows, lanes = self.shape_of(width, is_tall=row != 0)
        strides = (row if rows != 1 else int(self._schedule.rows == 1), 0 if width == 1 else lane)
        lane_bound = self._bound("column", width, lanes) if lane != 0 else None
        return (rows, lanes), strides, (self._bound("row", segment.rows[-1], rows), lane_bound)

    def _index(self, segment: SegmentOp, load: KernelOp) -> Value:
        """Load an index as a scalar."""
        index = self.buffers[load.address.buffer].load(self._offset(segment, load))
        return index.to(DType.i64).named("index")

    def value_of(self, segment: SegmentOp, op: KernelOp) -> Value:
        if op.access:
            offset = self._offset(segment, op)
            for load, pick in zip(op.indices, op.access.picks, strict=True):
                index = self.k.checked(
                    self._index(segment, load), 0, pick.limit, self._is_proved(op)
                )
                offset += index.named("inside") * pick.scale
            return self.buffers[op.access.buffer].load(offset, *self._layout(segment, op, op.width))
        if op.function in REDUCTIONS:
            return self._reduce(segment, op)
        if isinstance(op, RegroupOp):
            parts = [self.values[x] for x in op.inputs]
            (rows,) = shapes.broadcast(*(x.shape[:1] for x in parts)) or ()
            parts = [x.broadcast((rows, x.shape[1])) for x in parts]
            start = {"start": op.literal("start")} if op.LITERAL else {}
            return self.k.emit(op.function, (rows, op.width), op.dtype, *parts, **start)
        return super().value_of(segment, op)

    def _reduce(self, segment: SegmentOp, op: KernelOp) -> Value:
        """Reduce a row that no tile holds lane by lane over its tiles first, and then across."""
        k, reduction, (row,) = self.k, REDUCTIONS[op.function], op.inputs

        def kept() -> Value:
            shape = self.shape_of(row.width)
            if (bound := self._bound("column", row.width, shape[1])) is None:
                return self.values[row]
            return k.where(k.arange(shape) < bound, self.values[row], reduction.neutral)

        if self._schedule.makes_passes:
            partial = k.variable(
                k.full(self._schedule.tile, reduction.neutral, op.dtype), "partial"
            )
            for _ in self._columns(row.width):
                self.emit(segment, segment.cone(row, wide_only=True))
                partial.set(k.apply(reduction.merge, partial, kept()))
        lanes = partial if self._schedule.makes_passes else kept()
        return lanes.reduce("sum") / row.width if reduction.averages else lanes.reduce(op.function)

    def store(self, segment: SegmentOp, op: KernelOp) -> None:
        k, offset, conditions = self.k, self._offset(segment, op), list[Value]()
        for load, (scale, lowest, limit) in zip(op.indices, op.address.picks, strict=True):
            index = self._index(segment, load)
            index = index if lowest == 0 else k.where(index < 0, index + limit, index)
            offset += index * scale
            conditions += index >= 0, index < limit
        with (
            k.when(functools.reduce(operator.and_, conditions))
            if conditions
            else contextlib.nullcontext()
        ):
            shape, strides, bounds = self._layout(segment, op, segment.width)
            value = self.values[op.inputs[0]].broadcast(shape)
            self.buffers[op.address.buffer].store(value, offset, strides, bounds)
