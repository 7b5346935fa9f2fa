"""Fits each kernel to its target: loops in place of repeated code, and a tile for each segment."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ascir.dialects.kernel import Kernel, Segment
from ascir.dialects.kernel.launch import Step
from ascir.ir import Bounds, Size, Term, required, sizes
from ascir.lower.buffers import buffer_bytes
from ascir.lower.coalescing import coalesced
from ascir.lower.cost import load_of
from ascir.lower.rolling import TABLE_VARIABLES, roll_segments, roll_sums
from ascir.lower.schedule import (
    holds_whole_rows,
    lanes_for,
    loops_over_lanes,
    power_of_two_above,
    widths_of,
    work_axes,
)
from ascir.rewrite import Node, Rule, RulePass, exact_rule
from ascir.targets.catalog import Target

_SMALLEST_WORTHWHILE = 2048
"""Elements. A tile is not cut below this to keep more cores busy."""
_LANE_GRAIN = 256
"""A tile of a long row starts at a multiple of this, so at one of 512 bytes."""


class TileKernels(RulePass):
    """Roll repeated code in kernels into loops, and choose tile sizes for the target."""

    name = "tile-kernels"

    def rules(self) -> Sequence[Rule]:
        return [tile]


@exact_rule("kernel.launch", is_mandatory=True)
def tile(node: Node) -> Sequence[Term] | None:
    kernel = node.kernel()
    required(node.target.kernels, f"{node.target} has no kernel compiler")
    fitted = tiled(kernel, node.target, node.bounds)
    return None if fitted.segments == kernel.segments else fitted.call().results


def tiled(kernel: Kernel, target: Target, bounds: Bounds) -> Kernel:
    shapes = (*(x.shape for x in kernel.inputs), *(x.shape for x in kernel.outputs))
    lasts = tuple(
        sizes.total((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        for shape, strides in zip(shapes, kernel.strides, strict=True)
    )
    taken = frozenset(name for name in bounds.ranges if name.startswith(TABLE_VARIABLES))
    return replace(kernel, segments=_tiled(kernel.segments, lasts, target, taken))


@functools.lru_cache(maxsize=256)  # A model's layers repeat their kernels.
def _tiled(
    given: tuple[Segment, ...], lasts: tuple[Size, ...], target: Target, taken: frozenset[str]
) -> tuple[Segment, ...]:
    assert target.kernels is not None
    name = Bounds(dict.fromkeys(taken, (0, 0))).unused_name
    segments = roll_segments(given, name)
    if not target.kernels.prefers_unrolled_sums:
        segments = [roll_sums(segment, name) for segment in segments]
    if target.unified_buffer:
        whole = [_with_best_tile(segment, target) for segment in coalesced(segments, lasts)]
        if all(holds_whole_rows(segment) for segment in whole if segment.regroups):
            return tuple(whole)
    return tuple(_with_best_tile(segment, target) for segment in segments)


def _with_best_tile(segment: Segment, target: Target) -> Segment:
    """Along the row axis for which the transfers are longest, and least is loaded again."""
    best = _with_tile(segment, target)
    for axis in range(len(segment.rows) - 1) if target.unified_buffer else ():
        other = _with_tile(_with_last_axis(segment, axis), target)
        if load_of(other, target).busy_us < 0.9 * load_of(best, target).busy_us:
            best = other
    return best


def _with_last_axis(segment: Segment, axis: int) -> Segment:
    def moved(sizes: Sequence[Size], count: int) -> tuple[Size, ...]:
        return (*sizes[:axis], *sizes[axis + 1 : count], sizes[axis], *sizes[count:])

    def step_with(step: Step) -> Step:
        access = step.access and step.access._replace(strides=moved(step.access.strides, count))
        return step._replace(access=access, body=tuple(map(step_with, step.body)))

    count = len(segment.rows)
    return segment._replace(
        rows=moved(segment.rows, count), steps=tuple(map(step_with, segment.steps))
    )


def _counts(extent: Size, most: int, grain: int, target: Target) -> Iterator[int]:
    """Sizes of a tile, the largest first. One that divides the extent needs no mask."""
    power = min(power_of_two_above(extent), 1 << most.bit_length() - 1)
    is_exact = target.unified_buffer and isinstance(extent, int) and extent > 0
    while power:
        nearby = range(power - power % grain, power // 2, -grain) if is_exact else ()
        yield next((count for count in nearby if extent % count == 0), power)
        power //= 2


def _with_tile(segment: Segment, target: Target) -> Segment:
    """As wide as fits, since long rows make the best transfers, and then as tall."""
    assert target.kernels is not None
    most, cores = target.kernels.max_tile, target.vector_cores
    on_chip = target.unified_buffer and target.unified_buffer - target.reserved_buffer

    def fits(rows: int, lanes: int) -> bool:
        return (
            rows * lanes <= most
            and _reach(segment, rows, lanes) < 2**31
            and (
                not on_chip or buffer_bytes(segment._replace(tile=(rows, lanes)), target) <= on_chip
            )
        )

    def is_spread(rows: int, lanes: int) -> bool:
        items = sizes.product(work_axes(segment._replace(tile=(rows, lanes))).values())
        is_small = rows * lanes <= _SMALLEST_WORTHWHILE
        return not cores or is_small or not isinstance(items, int) or items >= cores

    width = max(widths_of(segment), key=sizes.typical)
    whole = max(lanes_for(width, target) for width in widths_of(segment))
    widths = [whole, *(n for n in _counts(width, most, _LANE_GRAIN, target) if n < whole)]
    lanes = next((count for count in widths if fits(1, count)), 1)
    steps = segment.steps
    indices = (steps[n].access for step in steps for n in step.indices)
    is_flat = not target.kernels.gathers_tiles and (
        any(step.function == "lookup" for step in steps)
        or any(index and index.strides[-2] != 0 for index in indices)
    )
    heights = _counts(segment.rows[-1], 1 if is_flat else most // lanes or 1, 1, target)
    rows = next((n for n in heights if is_spread(n, lanes) and fits(n, lanes)), 1)
    if rows == 1 and not loops_over_lanes(segment):
        narrower = (n for n in widths if n <= lanes and is_spread(1, n))
        lanes = next((n for n in narrower if fits(1, n)), lanes)
    return segment._replace(tile=(rows, lanes))


def _reach(segment: Segment, rows: int, lanes: int) -> int:
    """The largest offset within a tile that is computed in 32 bits. Symbolic strides use 64."""
    return max(
        sum(
            (count - 1) * abs(stride)
            for count, stride in zip((rows, lanes), step.access.strides[-2:], strict=True)
            if isinstance(stride, int)
        )
        for step in segment.all_steps()
        if step.access
    )
