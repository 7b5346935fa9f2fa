"""Lowers segments to loops over scalars, which a C compiler vectorises.

Each pass over a row computes all that it needs again, so no row is kept in memory.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from ascir.dialects.kernel import (
    REDUCTIONS,
    KernelBuilder,
    KernelFuncOp,
    KernelOp,
    SegmentOp,
    Value,
)
from ascir.dialects.kernel.builder import Operand
from ascir.errors import AscirError
from ascir.ir import DType, Shape, Size, sizes
from ascir.lower.kernels.emission import SegmentEmitter
from ascir.lower.kernels.schedule import Schedule
from ascir.targets.catalog import Target

_RUN = 1024
_MOST_STRIDED_LOADS = 16
"""The most in a vectorised loop. With 64, gcc needs over 20 s for code that is no faster."""


def reduce_elements(
    k: KernelBuilder,
    function: str,
    count: Operand,
    dtype: DType,
    element: Callable[[Value], Value],
    simd: bool = True,
) -> Value:
    """Reduce the elements at so many positions."""
    reduction = REDUCTIONS[function]

    def merged(start: Operand, stop: Operand, dtype: DType, name: str) -> Value:
        total = k.variable(k.full((), reduction.neutral, dtype), name)
        for lane in k.range(start, stop, name="lane", simd=simd, reduction=function):
            total.set(k.apply(reduction.merge, total, element(lane).to(dtype)))
        return total.get()

    if reduction.merge != "add":
        return merged(0, count, dtype, "most")
    # In float, the errors of a constant row would all have one sign. Runs do as much for f64.
    total = k.variable(k.full((), 0.0, DType.f64), "total")
    for run in k.range(0, count, _RUN, name="run"):
        total.set(total + merged(run, k.apply("minimum", run + _RUN, count), DType.f64, "partial"))
    return (total / k.index(count).to(DType.f64) if reduction.averages else total).to(dtype)


class ScalarLoops(SegmentEmitter):
    def __init__(self, kernel: KernelFuncOp, inputs: int, target: Target) -> None:
        super().__init__(kernel, inputs, target, in_chunks=True)
        if any(segment.regroups for segment in kernel.segments):
            raise AscirError("a kernel that regroups its lanes was tiled for Ascend, not for a CPU")
        self.work = sizes.total(map(_work_of, kernel.segments))
        """The elements times the operations on each."""
        self._picked: dict[KernelOp, Value] = {}
        """The part of each address that loaded indices give."""
        schedules = (Schedule(segment, target) for segment in kernel.segments)
        for _, neighbours in itertools.groupby(schedules, _row_loop):
            self._rows(list(neighbours))

    def _rows(self, schedules: Sequence[Schedule]) -> None:
        """Finish a row before the next, since its segments touch memory that lies close."""
        k, lead = self.k, schedules[0]
        if len(schedules) > 1 and len(lead.segment.rows) == 1:
            lead = Schedule(lead.segment, self.target, (1, lead.lanes))  # Threads get even shares.
        axes = {name: extent for name, extent in lead.axes.items() if name != "entry"}
        self.at, k.symbols = {}, {}
        for item in k.parallel(sizes.product(axes.values())):
            self.locate(item, axes, lead.tile)
            column = self.at.pop("column", None)
            for row in self._tile(self.at.get("row"), lead.segment.rows[-1], lead.rows, "r"):
                self.at["row"] = row
                for schedule in schedules:
                    table, k.symbols = schedule.segment.table, {}
                    for entry in (
                        k.range(len(table.entries), name="entry") if table.entries else [0]
                    ):
                        self.read_table(table, entry)
                        self._segment(schedule, column)

    def _tile(
        self, start: Value | None, extent: Size, count: int, name: str, simd: bool = False
    ) -> Iterator[Value]:
        if start is None:
            return self.k.range(extent, name=name, simd=simd)
        return self.k.range(
            start, self.k.apply("minimum", start + count, extent), name=name, simd=simd
        )

    def _segment(self, schedule: Schedule, column: Value | None) -> None:
        k, segment = self.k, schedule.segment
        for op in segment.ops:
            if op.indices:
                self._picked[op] = self._pick(op)
            if op.width == 1 and op.function != "store":
                self.emit(segment, [op])
        loads = [op for op in segment.ops if op.function == "load" and op.width != 1]
        for load in loads if segment.table.entries else ():
            # A table's short runs lie too far apart for the processor to see the next one coming.
            ahead = self.offset(load.address, segment.rows, row=self.at["row"] + 1)
            k.emit("prefetch", (), load.dtype, self.buffers[load.address.buffer], offset=ahead)
        body = segment.cone(*segment.stores, wide_only=True)
        strided = sum(op.function == "load" and op.address.strides[-1] not in (0, 1) for op in body)
        simd = strided <= _MOST_STRIDED_LOADS
        for lane in self._tile(column, segment.width, schedule.lanes, "lane", simd):
            self._at_lane(segment, body, lane)

    def _at_lane(self, segment: SegmentOp, ops: Sequence[KernelOp], lane: Value) -> None:
        self.at["column"] = lane
        self.emit(segment, ops)
        del self.at["column"]

    def _pick(self, op: KernelOp) -> Value:
        total = self.k.index(0)
        for load, (scale, lowest, limit) in zip(op.indices, op.address.picks, strict=True):
            index = self.k.checked(self.values[load], lowest, limit).named("index")
            total += (
                index if lowest == 0 else self.k.where(index < 0, index + limit, index)
            ) * scale
        return total

    def _offset(self, segment: SegmentOp, op: KernelOp) -> Value:
        return self.offset(op.address, segment.rows) + self._picked.get(op, 0)

    def shape_of(self, width: Size, is_tall: bool = False) -> Shape:
        return ()

    def value_of(self, segment: SegmentOp, op: KernelOp) -> Value:
        if op.access:
            return self.buffers[op.access.buffer].load(self._offset(segment, op))
        if op.function not in REDUCTIONS:
            return super().value_of(segment, op)
        (row,) = op.inputs

        def element(lane: Value) -> Value:
            self._at_lane(segment, segment.cone(row, wide_only=True), lane)
            return self.values[row]

        return reduce_elements(self.k, op.function, row.width, op.dtype, element)

    def store(self, segment: SegmentOp, op: KernelOp) -> None:
        self.buffers[op.address.buffer].store(self.values[op.inputs[0]], self._offset(segment, op))


def _row_loop(schedule: Schedule) -> Hashable:
    """Return a value that is equal for segments that can share their loops over rows."""
    return schedule.segment.rows if schedule.axes["column"] == 1 else schedule


def _work_of(segment: SegmentOp) -> Size:
    lanes, table = sizes.total(op.width for op in segment.ops), segment.table

    def for_entry(entry: Sequence[int]) -> Size:
        known = dict(zip(table.variables, entry, strict=True))
        return sizes.substitute(lanes, lambda name: known.get(name, sizes.symbol(name)))

    return sizes.product((*segment.rows, sizes.total(map(for_entry, table.entries or [()]))))
