"""The loops of a tiled segment, and the loop in which each of its steps has to run."""

from ascir.dialects.kernel import REDUCTIONS, Segment
from ascir.dialects.kernel.ops import REGROUPINGS
from ascir.ir import Size, sizes
from ascir.targets.catalog import Target

EXACT_GRAIN = 8
"""Huawei's compiler takes any width. One that is no multiple of this is padded and masked.
Others keep their exact width, because a mask costs buffer space and a fill before each load."""
_ITEMS_A_CORE = 4
"""From so many tiles of rows on, those alone keep the cores evenly busy."""


def widest(segment: Segment) -> Size:
    """The segment's width, or its largest if the table gives it."""
    for column, variable in enumerate(segment.table.variables):
        if segment.width == sizes.symbol(variable):
            return max(entry[column] for entry in segment.table.entries)
    return segment.width


def widths_of(segment: Segment) -> list[Size]:
    """The most lanes that the stores may have, then those of each reduction and regrouping."""
    steps = segment.steps
    whole = (s for s in steps if s.function in REDUCTIONS or s.function in REGROUPINGS)
    return [widest(segment), *(steps[step.operands[0]].width for step in whole)]


def power_of_two_above(size: Size) -> int:
    return 1 << (max(sizes.typical(size), 1) - 1).bit_length()


def lanes_for(width: Size, target: Target) -> int:
    """Of a tile that holds a whole row."""
    is_exact = target.unified_buffer and isinstance(width, int) and width % EXACT_GRAIN == 0
    return sizes.typical(width) if is_exact and width else power_of_two_above(width)


def holds_whole_rows(segment: Segment) -> bool:
    return all(isinstance(width, int) and width <= segment.tile[1] for width in widths_of(segment))


def lanes_of(width: Size, segment: Segment, target: Target) -> int:
    """Of the values of this width in a tiled segment."""
    if width == 1:
        return 1
    is_own = isinstance(width, int) and holds_whole_rows(segment)
    return min(lanes_for(width, target), segment.tile[1]) if is_own else segment.tile[1]


def tiles(extent: Size, tile: int) -> Size:
    return extent if tile == 1 else (extent + tile - 1) // tile


def loops_over_lanes(segment: Segment) -> bool:
    """Whether each work item walks its whole row, rather than one tile of it."""
    return segment.reduces or segment.regroups or widest(segment) != segment.width


def work_axes(segment: Segment) -> dict[str, Size]:
    """The axes along which a tiled segment's independent work items lie, outermost first."""
    axes = {f"index{axis}": extent for axis, extent in enumerate(segment.rows[:-1])}
    axes["row"] = tiles(segment.rows[-1], segment.tile[0])
    axes["entry"] = len(segment.table.entries) or 1
    axes["column"] = 1 if loops_over_lanes(segment) else tiles(segment.width, segment.tile[1])
    return axes


def axes_read(segment: Segment) -> list[frozenset[str]]:
    """For each step, the axes along which its value varies. "tile" is the rows within a tile."""
    axes = work_axes(segment)
    varying = frozenset(name for name, extent in axes.items() if extent != 1)
    every = varying | {"item", "tile"}
    in_passes = loops_over_lanes(segment) and not holds_whole_rows(segment)
    found: list[frozenset[str]] = []
    for step in segment.steps:
        own = frozenset[str]().union(*(found[operand] for operand in step.operands))
        is_walked = step.function == "load" and not segment.table.entries
        if step.body or (step.access and not is_walked) or (in_passes and step.width != 1):
            own = every
        elif step.access:
            names = (*(name for name in axes if "index" in name), "row", "column")
            walked = {name for name, s in zip(names, step.access.strides, strict=True) if s != 0}
            walked |= {"column"} if step.width != 1 else set()
            own = varying & walked | ({"tile"} if "row" in walked else set())
        found.append(own)
    return found


class Schedule:
    """Each program walks the `outer` axes in full, and takes its share of the `inner` ones.

    A `hoisted` step is the same for all of that share, so a weight or a gate is loaded once.
    """

    def __init__(self, segment: Segment, target: Target) -> None:
        axes = {name: extent for name, extent in work_axes(segment).items() if extent != 1}
        self.reads = axes_read(segment)
        cores, shared = target.vector_cores, axes.keys() - {"row"}
        gains = any(
            step.function == "load" and step.width != 1 and own - {"tile"} and own <= shared
            for step, own in zip(segment.steps, self.reads, strict=True)
        )
        is_long = cores and sizes.typical(axes.get("row", 1)) >= _ITEMS_A_CORE * cores
        self.outer = {name: axes[name] for name in axes if name in shared and gains and is_long}
        self.inner = {name: axes[name] for name in axes if name not in self.outer}
        fixed = {"tile", *self.outer}
        self.hoisted = [n for n, own in enumerate(self.reads) if own <= fixed and self.inner]


def items_of(segment: Segment) -> Size:
    return sizes.product(work_axes(segment).values())
