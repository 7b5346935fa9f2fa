"""Fits each kernel to its target: loops in place of repeated code, and a tile for each segment."""

from collections.abc import Sequence
from dataclasses import replace

from ascir.dialects.kernel import REDUCTIONS, Segment, Step
from ascir.ir import DType, Size, Term, required, sizes
from ascir.lower.rolling import roll_segments, roll_sums
from ascir.rewrite import Node, Rule, RulePass, exact_rule
from ascir.targets.catalog import Target

_SMALLEST_WORTHWHILE = 2048
"""Elements. A tile is not cut below this to keep more cores busy."""
_TEMPORARIES = 4
"""Whole fp32 tiles that the Ascend compiler may need inside one function or broadcast."""


class TileKernels(RulePass):
    """Roll repeated segments and sums into table loops, and choose tiles for the target."""

    name = "tile-kernels"

    def rules(self) -> Sequence[Rule]:
        return [tile]


@exact_rule("kernel.launch", is_mandatory=True)
def tile(node: Node) -> Sequence[Term] | None:
    kernel, target, name = node.kernel(), node.target, node.bounds.unused_name
    support = required(target.kernels, f"{target} has no kernel compiler")
    segments = roll_segments(kernel.segments, name)
    if support.language == "triton":  # A C compiler vectorises the unrolled sum better.
        segments = [roll_sums(segment, name) for segment in segments]
    tiled = tuple(segment._replace(tile=choose_tile(segment, target)) for segment in segments)
    return None if tiled == kernel.segments else replace(kernel, segments=tiled).call().results


def widest(segment: Segment) -> Size:
    """The segment's width, or its largest if the table gives it."""
    for column, variable in enumerate(segment.table.variables):
        if segment.width == sizes.symbol(variable):
            return max(entry[column] for entry in segment.table.entries)
    return segment.width


def widths_of(segment: Segment) -> list[Size]:
    """The most lanes that the stores may have, then those that each reduction takes."""
    steps = segment.steps
    return [
        widest(segment),
        *(steps[s.operands[0]].width for s in steps if s.function in REDUCTIONS),
    ]


def _power_of_two_above(size: Size) -> int:
    # Upstream Triton, whose interpreter simulates these kernels, takes no other tile sizes.
    return 1 << (max(sizes.typical(size), 1) - 1).bit_length()


def choose_tile(segment: Segment, target: Target) -> tuple[int, int]:
    """As wide as fits, since long rows make the best transfers, and then as tall."""
    assert target.kernels is not None
    most = target.kernels.max_tile

    def fits(rows: int, lanes: int) -> bool:
        on_chip = target.unified_buffer and target.unified_buffer - target.reserved_buffer
        return (
            rows * lanes <= most
            and _reach(segment, rows, lanes) < 2**31
            and (on_chip is None or buffer_bytes(segment, rows, lanes, target) <= on_chip)
        )

    lanes = max(map(_power_of_two_above, widths_of(segment)))
    while lanes > 1 and not fits(1, lanes):
        lanes //= 2
    rows = _power_of_two_above(segment.rows[-1])
    if target.kernels.language == "triton" and any(s.function == "lookup" for s in segment.steps):
        rows = 1  # Ascend reads through a vector of indices element by element, and unmasked.
    while rows > 1 and not fits(rows, lanes):
        rows //= 2
    while target.vector_cores and rows * lanes > _SMALLEST_WORTHWHILE:
        items = sizes.product(work_axes(segment._replace(tile=(rows, lanes))).values())
        is_indivisible = rows == 1 and loops_over_lanes(segment)
        if is_indivisible or not isinstance(items, int) or items >= target.vector_cores:
            break
        rows, lanes = (rows // 2, lanes) if rows > 1 else (rows, lanes // 2)
    return rows, lanes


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


def buffer_bytes(segment: Segment, rows: int, lanes: int, target: Target) -> int:
    """An upper estimate of the unified buffer that a tile needs with double buffering."""

    def tile_bytes(element: int, width: int = lanes) -> int:
        return rows * -(-width * element // target.alignment) * target.alignment

    def transfer_bytes(step: Step) -> int:
        assert step.access is not None
        stride = step.access.strides[-1]
        if stride in (0, 1):
            return 2 * tile_bytes(step.dtype.size, lanes if stride else 1)
        # Each element of a strided transfer lands in a block of its own.
        return 2 * tile_bytes(target.alignment) + tile_bytes(step.dtype.size)

    transfers = sum(transfer_bytes(step) for step in segment.all_steps() if step.access)
    live = _most_live(segment.steps) + max(_most_live(step.body) for step in segment.steps)
    live += 2 * segment.reduces
    return transfers + (live + _TEMPORARIES) * tile_bytes(DType.f32.size)


def _most_live(steps: Sequence[Step]) -> int:
    """How many computed values are needed at once."""
    last_use = {operand: number for number, step in enumerate(steps) for operand in step.operands}
    live: set[int] = set()
    most = 0
    for number, step in enumerate(steps):
        if step.access is None and step.function != "constant":
            live.add(number)
        most = max(most, len(live))
        live = {value for value in live if last_use.get(value, 0) > number}
    return most


def _tiles(extent: Size, tile: int) -> Size:
    return extent if tile == 1 else (extent + tile - 1) // tile


def loops_over_lanes(segment: Segment) -> bool:
    """Whether each work item walks its whole row, rather than one tile of it."""
    return segment.reduces or widest(segment) != segment.width


def work_axes(segment: Segment) -> dict[str, Size]:
    """The axes along which a tiled segment's independent work items lie, outermost first."""
    axes = {f"index{axis}": extent for axis, extent in enumerate(segment.rows[:-1])}
    axes["row"] = _tiles(segment.rows[-1], segment.tile[0])
    axes["entry"] = len(segment.table.entries) or 1
    axes["column"] = 1 if loops_over_lanes(segment) else _tiles(segment.width, segment.tile[1])
    return axes
