"""What a generated kernel would take, and what its operations would take without it."""

import collections
import functools
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from ascir.dialects.kernel import (
    FUNCTIONS,
    REDUCTIONS,
    Formula,
    Kernel,
    Segment,
    Step,
    formulas,
    wide_cone,
)
from ascir.dialects.kernel.primitives import PRIMITIVES
from ascir.ir import Size, sizes
from ascir.lower.schedule import Schedule, holds_whole_rows, lanes_of, loops_over_lanes
from ascir.rewrite import Node
from ascir.rewrite.costs import cost_of_node, cost_of_terms
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality
from ascir.targets.timing import Cost

_REGROUPING_COST = 0.25


class Load(NamedTuple):
    """What a segment asks of the device. Transfers and arithmetic overlap."""

    moved: int
    moving_us: float
    compute_time: float

    @property
    def busy_us(self) -> float:
        return max(self.moving_us, self.compute_time)


def is_costly(formula: Formula) -> bool:
    """Whether it takes longer than reading its result would."""
    is_slow = isinstance(formula, formulas.Apply) and FUNCTIONS[formula.function].cost > 1
    return is_slow or isinstance(formula, formulas.Reduce)


def work_of(formula: Formula) -> float:
    """Its arithmetic, as the bytes that could move in that time."""
    return sum(
        PRIMITIVES[part.function].cost * max(map(_elements, (part, part.parts[0])))
        for part in formula.walk()
        if isinstance(part, formulas.Apply | formulas.Reduce)
    )


def _elements(formula: Formula) -> int:
    return sizes.typical(sizes.product(formula.shape))


def cost_alone(node: Node, work: float) -> Cost:
    """Of running the operation in the best way that is no generated kernel."""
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


def cost_of(kernel: Kernel, target: Target) -> Cost:
    """Of a tiled kernel."""
    loads = [load_of(segment, target) for segment in kernel.segments]
    return target.speeds.kernel(sum(x.moved for x in loads), sum(x.busy_us for x in loads))


def load_of(segment: Segment, target: Target) -> Load:
    return _load_of(segment, target, sizes.guesses())


@functools.lru_cache(maxsize=1024)
def _load_of(segment: Segment, target: Target, guesses: object) -> Load:
    speeds, steps, schedule = target.speeds, segment.steps, Schedule(segment, target)
    entries = segment.table.entries or ((),)
    height, cores = sizes.typical(segment.rows[-1]), target.vector_cores or 1
    count = sizes.typical(sizes.product(segment.rows)) * len(entries)
    tile_rows = max(min(segment.tile[0], height), 1)
    runs, hoisted = _runs(segment), set(schedule.hoisted)
    outer = sizes.typical(sizes.product(n for k, n in schedule.outer.items() if k != "column"))
    moved = padded = work = waiting = 0.0

    def visits(number: int) -> tuple[float, int]:
        """How often a step runs along its whole width, and on how many rows at once."""
        rows = tile_rows if "tile" in schedule.reads[number] else 1
        tiles = count / tile_rows * runs[number]
        return min(outer * cores, tiles) if number in hoisted else tiles, rows

    for number, outer_step in enumerate(steps):
        times, rows = visits(number)
        times *= len(outer_step.table.entries) or 1
        for step in (outer_step, *outer_step.body):
            width = _mean(given := _width(step, segment), segment)
            if step.access is None:
                work += _arithmetic(step) * times * rows * width
                continue
            size = step.dtype.size * times * rows * width
            if not target.unified_buffer:  # Caches hold what is read again.
                repeats = len(entries) * (len(outer_step.table.entries) or 1)
                size = min(size, _distinct(step, segment, width) * repeats)
            lanes = min(lanes_of(given, segment, target), width) or 1
            burst = step.dtype.size * _run_length(step, rows, lanes)
            moved += size
            padded += size * max(speeds.shortest_burst / burst, 1)
            waiting += speeds.transfer_us * times * width / lanes
            waiting += 2 * speeds.scalar_read_us * times * len(step.indices)
    return Load(
        int(moved), max(speeds.memory_time(padded), waiting / cores), speeds.memory_time(work)
    )


def _arithmetic(step: Step) -> float:
    if step.function in PRIMITIVES:
        return PRIMITIVES[step.function].cost
    return 0 if step.function == "constant" else _REGROUPING_COST


def _runs(segment: Segment) -> list[int]:
    """A row that no tile holds is walked once for each reduction, and once more for the stores."""
    steps = segment.steps
    if holds_whole_rows(segment) or not loops_over_lanes(segment):
        return [1] * len(steps)
    passes = [segment.stores, *(step.operands for step in steps if step.function in REDUCTIONS)]
    counts = collections.Counter(n for roots in passes for n in wide_cone(steps, *roots))
    return [counts[number] or 1 for number in range(len(steps))]


def _distinct(step: Step, segment: Segment, width: float) -> float:
    assert step.access is not None
    walked = zip(segment.rows, step.access.strides, strict=False)
    rows = sizes.product(n for n, stride in walked if stride != 0 or step.indices)
    return step.dtype.size * sizes.typical(rows) * width


def _run_length(step: Step, rows: int, lanes: float) -> float:
    """The elements of a tile that lie side by side in memory."""
    assert step.access is not None
    row, lane = step.access.strides[-2:]
    if lanes > 1 and lane not in (0, 1):
        return 1
    return lanes * rows if row == lanes else lanes


def needed_bytes(kernel: Kernel) -> int:
    """If each element that the kernel reads or writes moved once."""
    touched = collections.Counter[int]()
    for segment in kernel.segments:
        for step, width, repeats in _accesses(segment):
            assert step.access is not None
            touched[step.access.buffer] += int(_distinct(step, segment, width) * repeats)
    shapes = (*(x.shape for x in kernel.inputs), *(x.shape for x in kernel.outputs))
    return sum(
        min(touched[buffer], sizes.typical(sizes.product(shape)) * dtype.size)
        for buffer, (shape, dtype) in enumerate(zip(shapes, kernel.dtypes, strict=True))
    )


def _accesses(segment: Segment) -> Iterator[tuple[Step, float, int]]:
    for outer in segment.steps:
        repeats = (len(segment.table.entries) or 1) * (len(outer.table.entries) or 1)
        for step in (step for step in (outer, *outer.body) if step.access):
            yield step, _mean(_width(step, segment), segment), repeats


def _width(step: Step, segment: Segment) -> Size:
    if step.function in REDUCTIONS:
        return segment.steps[step.operands[0]].width
    return segment.width if step.function == "store" else step.width


def _mean(width: Size, segment: Segment) -> float:
    """Over the entries of the table, if that gives the width."""
    if (name := sizes.name_of(width)) not in segment.table.variables:
        return sizes.typical(width)
    column = segment.table.variables.index(name)
    return statistics.fmean(entry[column] for entry in segment.table.entries)
