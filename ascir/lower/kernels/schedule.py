"""The loops of a tiled segment, and the loop in which each of its operations has to run."""

from functools import cached_property

from ascir.dialects.kernel import KernelOp, RegroupOp, SegmentOp
from ascir.ir import Size, sizes
from ascir.targets.catalog import Target

EXACT_GRAIN = 8
"""Huawei's compiler takes any width. One that is no multiple of this is padded and masked.
Others keep their exact width, because a mask costs buffer space and a fill before each load."""
_ITEMS_A_CORE = 4
"""The number of tiles of rows from which those alone keep the cores evenly busy."""
_UNTILED = (1, 1024)
"""The tile that an estimate assumes for a segment that came as text."""


def widest(segment: SegmentOp) -> Size:
    """Return the segment's width, or its largest if the table gives it."""
    for column, variable in enumerate(segment.table.variables):
        if segment.width == sizes.symbol(variable):
            return max(entry[column] for entry in segment.table.entries)
    return segment.width


def widths_of(segment: SegmentOp) -> list[Size]:
    """Return the stores' largest width, then those of each reduction and regrouping."""
    regroupings = (
        (op for op in segment.ops if isinstance(op, RegroupOp)) if segment.regroups else ()
    )
    return [widest(segment), *(op.inputs[0].width for op in (*segment.reductions, *regroupings))]


def lanes_for(width: Size, target: Target) -> int:
    """Return the lanes of a tile that holds a whole row."""
    is_exact = target.unified_buffer and isinstance(width, int) and width % EXACT_GRAIN == 0
    return sizes.typical(width) if is_exact and width else sizes.power_of_two_above(width)


def _tiles(extent: Size, tile: int) -> Size:
    return extent if tile == 1 else (extent + tile - 1) // tile


class Schedule:
    """A segment with a tile, by default its own.

    Each program walks the `outer` axes in full, and takes its share of the `inner` ones. A
    `hoisted` operation is the same for all of that share, so a weight or a gate is loaded once.
    """

    def __init__(
        self, segment: SegmentOp, target: Target, tile: tuple[int, int] | None = None
    ) -> None:
        self.segment, self.target = segment, target
        self.tile: tuple[int, int] = tile or segment.literal("tile") or _UNTILED
        self.rows: int = self.tile[0]
        self.lanes: int = self.tile[1]
        widths = widths_of(segment)
        self.holds_whole_rows = all(isinstance(n, int) and n <= self.lanes for n in widths)
        self.walks_rows = len(widths) > 1 or widths[0] != segment.width
        """Whether each work item takes its whole row, rather than one tile of it."""
        self.makes_passes = self.walks_rows and not self.holds_whole_rows
        """Whether a work item walks a long row, once for each reduction and once for the stores."""
        self.axes = {f"index{axis}": extent for axis, extent in enumerate(segment.rows[:-1])}
        """The axes along which the independent work items lie, outermost first."""
        self.axes["row"] = _tiles(segment.rows[-1], self.rows)
        self.axes["entry"] = len(segment.table.entries) or 1
        self.axes["column"] = 1 if self.walks_rows else _tiles(segment.width, self.lanes)

    @property
    def items(self) -> Size:
        return sizes.product(self.axes.values())

    def lanes_of(self, width: Size) -> int:
        """Return the lanes of the tiles that hold values of this width."""
        if width == 1:
            return 1
        is_own = isinstance(width, int) and self.holds_whole_rows
        return min(lanes_for(width, self.target), self.lanes) if is_own else self.lanes

    @cached_property
    def varies_along(self) -> dict[KernelOp, frozenset[str]]:
        """The axes along which each value varies. "tile" is the rows within a tile."""
        varying = frozenset(name for name, extent in self.axes.items() if extent != 1)
        every, is_rolled = varying | {"item", "tile"}, bool(self.segment.table.entries)
        names = [name for name in self.axes if name != "entry"]
        found: dict[KernelOp, frozenset[str]] = {}
        for op in self.segment.ops:
            is_affine = op.function == "load" and not is_rolled
            if op.regions or (op.access and not is_affine) or (self.makes_passes and op.width != 1):
                found[op] = every
            elif op.access:
                walked = {name for name, s in zip(names, op.access.strides, strict=True) if s != 0}
                walked |= {"column"} if op.width != 1 else set()
                found[op] = varying & walked | ({"tile"} if "row" in walked else set())
            else:
                found[op] = frozenset[str]().union(*map(found.__getitem__, op.inputs))
        return found

    @cached_property
    def outer(self) -> dict[str, Size]:
        cores = self.target.vector_cores
        if not cores or sizes.typical(self.axes["row"]) < _ITEMS_A_CORE * cores:
            return {}
        shared = {name: n for name, n in self.axes.items() if n != 1 and name != "row"}
        gains = any(
            op.function == "load" and op.width != 1 and own - {"tile"} and own <= shared.keys()
            for op, own in self.varies_along.items()
        )
        return shared if gains else {}

    @cached_property
    def inner(self) -> dict[str, Size]:
        return {name: n for name, n in self.axes.items() if n != 1 and name not in self.outer}

    @cached_property
    def hoisted(self) -> set[KernelOp]:
        fixed = {"tile", *self.outer}
        return {op for op, own in self.varies_along.items() if own <= fixed and self.inner}
