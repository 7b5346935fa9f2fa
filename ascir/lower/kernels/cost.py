"""The cost model of a kernel of segments, and of its operations without it."""

import collections
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ascir.dialects.kernel import FUNCTIONS, Formula, KernelFuncOp, KernelOp, SegmentOp, formulas
from ascir.dialects.kernel.primitives import PRIMITIVES, REDUCTIONS
from ascir.ir import Shape, Size, sizes
from ascir.lower.kernels.schedule import Schedule
from ascir.rewrite import Node
from ascir.rewrite.costs import cost_of_node, cost_of_terms
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality
from ascir.targets.timing import Cost

_REGROUPING_COST = 0.25


class Load(NamedTuple):
    """The demands of a segment on the device. Transfers and arithmetic overlap."""

    moved: int
    memory_time: float
    compute_time: float

    @property
    def busy_us(self) -> float:
        return max(self.memory_time, self.compute_time)


def is_costly(formula: Formula) -> bool:
    """Return whether computing the formula takes longer than reading its result would."""
    is_slow = isinstance(formula, formulas.Apply) and FUNCTIONS[formula.function].cost > 1
    return is_slow or isinstance(formula, formulas.Reduce)


def work_of(formula: Formula) -> float:
    """Return the formula's arithmetic, as the bytes that could move in that time."""
    return sum(
        PRIMITIVES[part.function].cost * max(map(_elements, (part, part.parts[0])))
        for part in formula.walk()
        if isinstance(part, formulas.Apply | formulas.Reduce)
    )


def _elements(formula: Formula) -> int:
    return sizes.typical(sizes.product(formula.shape))


def cost_alone(node: Node, work: float) -> Cost:
    """Return the cost of running the operation in the best way that is no generated kernel."""
    speeds = node.target.speeds
    if node.key.startswith("npu.") and (candidate := node.implementations().best_call):
        cost = cost_of_terms(candidate.terms, node.target)
        # A decomposition is never as good as one launch: its views, too, take time or copies.
        if candidate.quality is Quality.DECOMPOSITION and cost.launches < 2:
            cost += speeds.call(0)
    else:
        cost = Cost() if node.result.is_constant else cost_of_node(node)
    waiting = speeds.memory_time(max(work - cost.moved, 0))
    return cost + Cost(device_us=waiting) if cost.launches else cost


def cost_of(kernel: KernelFuncOp, target: Target) -> Cost:
    loads = [load_of(Schedule(segment, target)) for segment in kernel.segments]
    return target.speeds.kernel(sum(x.moved for x in loads), sum(x.busy_us for x in loads))


def load_of(schedule: Schedule) -> Load:
    segment, target = schedule.segment, schedule.target
    speeds, cores, entries = target.speeds, target.vector_cores or 1, _entries(segment)
    count = sizes.typical(sizes.product(segment.rows)) * entries
    tile_rows, passes = (
        max(min(schedule.rows, sizes.typical(segment.rows[-1])), 1),
        _passes(schedule),
    )
    outer = sizes.typical(sizes.product(n for k, n in schedule.outer.items() if k != "column"))
    moved = padded = work = waiting = 0.0
    for outer_op in segment.ops:
        # It runs so many times along its whole width, on so many rows at once.
        rows = tile_rows if "tile" in schedule.varies_along[outer_op] else 1
        times = count / tile_rows * (passes[outer_op] or 1)
        times = min(outer * cores, times) if outer_op in schedule.hoisted else times
        times *= _entries(outer_op)
        for op in (outer_op, *outer_op.ops):
            width = _mean(given := _width(op, segment), segment)
            if op.access is None:
                work += _arithmetic(op) * times * rows * width
                continue
            size = op.dtype.size * times * rows * width
            if not target.unified_buffer:  # Caches hold what is read again.
                size = min(size, _distinct_bytes(op, segment) * (entries * _entries(outer_op)))
            lanes = min(schedule.lanes_of(given), width) or 1
            burst = op.dtype.size * _run_length(op, rows, lanes)
            moved += size
            padded += size * max(speeds.shortest_burst / burst, 1)
            waiting += speeds.transfer_us * times * width / lanes
            waiting += 2 * speeds.scalar_read_us * times * len(op.indices)
    memory_time = max(speeds.memory_time(padded), waiting / cores)
    return Load(int(moved), memory_time, speeds.memory_time(work))


def _entries(op: KernelOp) -> int:
    return len(op.table.entries) or 1


def _arithmetic(op: KernelOp) -> float:
    if op.function in PRIMITIVES:
        return PRIMITIVES[op.function].cost
    return 0 if op.function == "constant" else _REGROUPING_COST


def _passes(schedule: Schedule) -> collections.Counter[KernelOp]:
    """Count the passes over a long row that each operation runs in."""
    segment = schedule.segment
    roots = (
        [segment.stores, *(op.inputs for op in segment.reductions)] if schedule.makes_passes else []
    )
    return collections.Counter(op for each in roots for op in segment.cone(*each, wide_only=True))


def _distinct_bytes(op: KernelOp, segment: SegmentOp) -> float:
    walked = zip(segment.rows, op.address.strides, strict=False)
    rows = sizes.product(n for n, stride in walked if stride != 0 or op.indices)
    return op.dtype.size * sizes.typical(rows) * _mean(_width(op, segment), segment)


def _run_length(op: KernelOp, rows: int, lanes: float) -> float:
    """Return how many elements of a tile lie side by side in memory."""
    row, lane = op.address.strides[-2:]
    if lanes > 1 and lane not in (0, 1):
        return 1
    return lanes * rows if row == lanes else lanes


def needed_bytes(kernel: KernelFuncOp, shapes: Sequence[Shape]) -> int:
    """Return the bytes if each element that is touched, of buffers of these shapes, moved once."""
    touched = collections.Counter[int]()
    for segment in kernel.segments:
        for outer in segment.ops:
            repeats = _entries(segment) * _entries(outer)
            for op in (op for op in (outer, *outer.ops) if op.access):
                touched[op.address.buffer] += int(_distinct_bytes(op, segment) * repeats)
    return sum(
        min(touched[number], sizes.typical(sizes.product(shape)) * buffer.type.dtype.size)
        for number, (shape, buffer) in enumerate(zip(shapes, kernel.buffers, strict=True))
    )


def _width(op: KernelOp, segment: SegmentOp) -> Size:
    if op.function in REDUCTIONS:
        return op.inputs[0].width
    return segment.width if op.function == "store" else op.width


def _mean(width: Size, segment: SegmentOp) -> float:
    """Return the width, or its mean over the entries of the table if that gives it."""
    if isinstance(width, int) or (name := sizes.name_of(width)) not in segment.table.variables:
        return sizes.typical(width)
    column = segment.table.variables.index(name)
    return statistics.fmean(entry[column] for entry in segment.table.entries)
