"""Fits each kernel to its target: loops in place of repeated code, and a tile for each segment."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from ascir.dialects.kernel import KernelFuncOp, KernelOp, SegmentBuilder, SegmentOp, kernel_of
from ascir.ir import Bounds, Shape, Size, Strides, leaves, sizes
from ascir.lower.kernels.buffers import buffer_bytes
from ascir.lower.kernels.coalescing import coalesced
from ascir.lower.kernels.cost import load_of
from ascir.lower.kernels.rolling import roll_segments, roll_sums
from ascir.lower.kernels.schedule import Schedule, lanes_for, widths_of
from ascir.rewrite import Node, PassContext
from ascir.rewrite.kernels import KernelPass
from ascir.targets.catalog import KernelSupport, Target

_SMALLEST_WORTHWHILE = 2048
"""The elements below which a tile is not cut to keep more cores busy."""
_LANE_GRAIN = 256
"""A tile of a long row starts at a multiple of this, so at one of 512 bytes."""


class TileKernels(KernelPass):
    """Roll repeated code in kernels into loops, and choose tile sizes for the target."""

    name = "tile-kernels"

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        return bool(kernel.segments)

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> KernelFuncOp:
        each = (last_addresses(shapes_of(node), node.arg("strides")) for node in launches)
        lasts = tuple(x[0] if len(set(x)) == 1 else None for x in zip(*each, strict=True))
        return tiled(kernel, lasts, context.target)


def shapes_of(launch: Node) -> list[Shape]:
    """Return the shape of the tensor behind each of a launch's buffers."""
    return [x.shape for x in (*launch.arg("inputs"), *launch.results)]


def last_addresses(shapes: Sequence[Shape], strides: Sequence[Strides]) -> tuple[Size, ...]:
    return tuple(
        sizes.total((size - 1) * stride for size, stride in zip(*pair, strict=True))
        for pair in zip(shapes, strides, strict=True)
    )


def tiled(kernel: KernelFuncOp, lasts: tuple[Size | None, ...], target: Target) -> KernelFuncOp:
    """Return the kernel as it runs best. Fusion asks first, for the cost, so the answer is kept."""
    if (key := (tiled, lasts, target)) not in kernel.memo:
        schedules = _schedules(kernel, lasts, target)
        dtypes = [buffer.type.dtype for buffer in kernel.buffers]
        segments, tiles = [x.segment for x in schedules], [x.tile for x in schedules]
        kernel.memo[key] = kernel_of(kernel.symbol, dtypes, segments, tiles)
    found: KernelFuncOp = kernel.memo[key]
    return found


def _symbols_in(kernel: KernelFuncOp) -> Iterator[str]:
    for segment in kernel.segments:
        yield from sizes.symbols_of(*segment.rows, segment.width)
        for op in segment.all_ops:
            value = op.LITERAL and op.literal(op.LITERAL)
            yield from sizes.symbols_of(op.width, *leaves((value, op.access)))


def _schedules(
    kernel: KernelFuncOp, lasts: Sequence[Size | None], target: Target
) -> list[Schedule]:
    assert target.kernels is not None
    taken = cache(lambda: Bounds(dict.fromkeys(_symbols_in(kernel), (0, 0))))

    def name(stem: str) -> str:
        return taken().unused_name(stem)

    segments = roll_segments(kernel.segments, name)
    if not target.kernels.prefers_unrolled_sums:
        segments = [roll_sums(segment, name) for segment in segments]
    if target.unified_buffer:
        whole = [_best_schedule(segment, target) for segment in coalesced(segments, lasts)]
        if all(x.holds_whole_rows for x in whole if x.segment.regroups):
            return whole
    return [_best_schedule(segment, target) for segment in segments]


def _best_schedule(segment: SegmentOp, target: Target) -> Schedule:
    """Tile the row axis for which the transfers are longest, and least is loaded again."""
    best = _largest_tile(segment, target)
    for axis in range(len(segment.rows) - 1) if target.unified_buffer else ():
        other = _largest_tile(_with_last_axis(segment, axis), target)
        if load_of(other).busy_us < 0.9 * load_of(best).busy_us:
            best = other
    return best


def _with_last_axis(segment: SegmentOp, axis: int) -> SegmentOp:
    def moved(sizes: Sequence[Size]) -> tuple[Size, ...]:
        count = len(segment.rows)
        return (*sizes[:axis], *sizes[axis + 1 : count], sizes[axis], *sizes[count:])

    def changes(op: KernelOp) -> dict[str, Any]:
        return {"access": op.access and op.access._replace(strides=moved(op.access.strides))}

    new = SegmentBuilder().copy_all(segment.ops, changes)
    return new.finish(moved(segment.rows), segment.width, segment.table)


def _counts(extent: Size, most: int, grain: int, target: Target) -> Iterator[int]:
    """Yield sizes for a tile, the largest first. One that divides the extent needs no mask."""
    power = min(sizes.power_of_two_above(extent), 1 << most.bit_length() - 1)
    is_exact = target.unified_buffer and isinstance(extent, int) and extent > 0
    while power:
        nearby = range(power - power % grain, power // 2, -grain) if is_exact else ()
        yield next((count for count in nearby if extent % count == 0), power)
        power //= 2


def _largest_tile(segment: SegmentOp, target: Target) -> Schedule:
    """Choose a tile as wide as fits, since long rows make the best transfers, and then as tall."""
    assert target.kernels is not None
    most, cores = target.kernels.max_tile, target.vector_cores
    on_chip = target.unified_buffer and target.unified_buffer - target.reserved_buffer
    schedule = cache(lambda rows, lanes: Schedule(segment, target, (rows, lanes)))

    def fits(rows: int, lanes: int) -> bool:
        return (
            rows * lanes <= most
            and _reach(segment, rows, lanes) < 2**31
            and (not on_chip or buffer_bytes(schedule(rows, lanes)) <= on_chip)
        )

    def is_spread(rows: int, lanes: int) -> bool:
        if not cores or rows * lanes <= _SMALLEST_WORTHWHILE:
            return True
        return not isinstance(items := schedule(rows, lanes).items, int) or items >= cores

    needed = widths_of(segment)
    whole, width = max(lanes_for(n, target) for n in needed), max(needed, key=sizes.typical)
    widths = [whole, *(n for n in _counts(width, most, _LANE_GRAIN, target) if n < whole)]
    lanes = next((count for count in widths if fits(1, count)), 1)
    is_flat = not target.kernels.gathers_tiles and any(
        op.function == "lookup" or any(index.address.strides[-2] != 0 for index in op.indices)
        for op in segment.all_ops
    )
    heights = _counts(segment.rows[-1], 1 if is_flat else most // lanes or 1, 1, target)
    rows = next((n for n in heights if is_spread(n, lanes) and fits(n, lanes)), 1)
    if rows == 1 and not schedule(1, lanes).walks_rows:
        narrower = (n for n in widths if n <= lanes and is_spread(1, n))
        lanes = next((n for n in narrower if fits(1, n)), lanes)
    return schedule(rows, lanes)


def _reach(segment: SegmentOp, rows: int, lanes: int) -> int:
    """Return a tile's largest offset that is computed in 32 bits. Symbolic strides use 64."""
    return max(
        sum(
            (count - 1) * abs(stride)
            for count, stride in zip((rows, lanes), op.access.strides[-2:], strict=True)
            if isinstance(stride, int)
        )
        for op in segment.all_ops
        if op.access
    )
