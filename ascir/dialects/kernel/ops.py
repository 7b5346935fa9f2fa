"""The operations inside a kernel.

A kernel starts as segments, which are easy to fuse and to tile. A segment runs its body once for
each point of its `rows`, on a row of `width` lanes. A value is such a row, or a single lane that
stands for all of them. Segments write disjoint elements, so they may run in any order.

Segments are lowered to loops, which is the form that printers take and in which a kernel with a
recurrence is written. There a value is a scalar or a tile, and sizes are scalars too. Arithmetic,
loads and stores are the same operations in both forms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from xdsl.irdl import traits_def
from xdsl.traits import IsTerminator, NoTerminator

from ascir.dialects.kernel.primitives import LANEWISE, REDUCTIONS, Typing
from ascir.dialects.kernel.types import (
    INDEX,
    BufferType,
    KernelType,
    RowType,
    ScalarType,
    TileType,
    buffer_type,
    type_of,
    value_type,
)
from ascir.ir import DType, Polynomial, Shape, Size, Strides, parse_schema, represent, shapes
from ascir.ir.call import CallOp, check, leaves

OPERATIONS: dict[str, type[KernelOp]] = {}
"""The operations that a kernel or a segment may hold, by `function`."""


class Pick(NamedTuple):
    """An axis that a loaded index selects along. A negative index counts from the limit."""

    scale: Size
    lowest: Size
    limit: Size


class Access(NamedTuple):
    """The elements that a segment loads or stores: `offset + sum(index * stride)`."""

    buffer: int
    offset: Size
    strides: Strides
    """A stride for each row axis, then one for the lanes."""
    picks: tuple[Pick, ...] = ()
    """An axis for each loaded index."""


class Table(NamedTuple):
    """The constants that a rolled loop assigns to its variables, one entry an iteration."""

    variables: tuple[str, ...] = ()
    entries: tuple[tuple[int, ...], ...] = ()


def check_sizes(*sizes: Any) -> None:
    literal = all(type(size) in (int, Polynomial) for size in sizes)
    check(literal, "offsets, strides and extents must be sizes")


def check_indices(*indices: Any) -> None:
    check(all(type_of(x) == INDEX for x in indices), "an index is no scalar of i64")


def _check_table(variables: tuple[Any, ...], table: tuple[tuple[Any, ...], ...]) -> None:
    check(all(len(entry) == len(variables) for entry in table), "the table is ragged")
    check(all(type(n) is int for n in leaves(table)), "the table is not constant")
    check(table or not variables, "the table is empty")


class KernelOp(CallOp):
    """An operation inside a kernel. Kernels never change, so what is read from one is cached."""

    function: ClassVar[str]
    """The name without the dialect's."""
    IN_SEGMENTS: ClassVar[bool] = True
    IN_LOOPS: ClassVar[bool] = True
    HAS_EFFECT: ClassVar[bool] = False
    """Whether it stays although nothing uses it."""
    LITERAL: ClassVar[str | None] = None
    """The argument that is neither an operand nor an address, if there is one."""

    def __init_subclass__(cls) -> None:
        if schema := vars(cls).get("SCHEMA"):
            cls.function, cls.name = schema.operator, f"kernel.{schema.operator}"
            OPERATIONS[cls.function] = cls
        super().__init_subclass__()

    @cached_property
    def type(self) -> KernelType:
        """The type of the result, or of the value that is stored."""
        return type_of((self.results or self.operands)[0])

    @cached_property
    def dtype(self) -> DType:
        return self.type.dtype

    @cached_property
    def width(self) -> Size:
        return self.type.shape[-1]

    @cached_property
    def inputs(self) -> tuple[KernelOp, ...]:
        """The operations of a segment that make this one's rows."""
        rows: list[Any] = [x.owner for x in self.operands if type(x.type) is RowType]
        return tuple(rows)

    @cached_property
    def access(self) -> Access | None:
        """The address, for a load, a lookup or a store of a segment."""
        if "buffer" not in self.properties:
            return None
        given = self.arguments()
        picks = [(given["scale"], 0, given["limit"])] if "scale" in given else given.get("picks")
        axes = tuple(Pick(*pick) for pick in picks or ())
        return Access(given["buffer"].index, given["offset"], given["strides"], axes)

    @property
    def address(self) -> Access:
        assert self.access is not None
        return self.access

    @property
    def indices(self) -> tuple[KernelOp, ...]:
        """The loads that say where a lookup reads, or where a store writes."""
        return ()

    @cached_property
    def table(self) -> Table:
        if "table" not in self.properties:
            return Table()
        return Table(self.literal("variables"), self.literal("table"))

    @cached_property
    def ops(self) -> tuple[KernelOp, ...]:
        """The operations of the body, without its yield."""
        body = self.body.ops if self.regions else ()
        return tuple(op for op in body if isinstance(op, KernelOp) and type(op) is not YieldOp)

    @property
    def yielded(self) -> list[Any]:
        last = self.body.last_op
        return leaves(last.arguments()["value"]) if isinstance(last, YieldOp) else []

    @property
    def segment(self) -> SegmentOp | None:
        parent = self.parent_op()
        if isinstance(parent, AccumulateOp):
            return parent.segment
        return parent if isinstance(parent, SegmentOp) else None

    def verify_(self) -> None:
        parent, in_segment = self.parent_op(), self.segment is not None
        check(parent and parent.name.startswith("kernel."), "it is outside a kernel")
        check(self.IN_SEGMENTS or not in_segment, "it is inside a segment")
        check(self.IN_LOOPS or in_segment, "it is outside a segment")
        kinds = {type(x.type) for x in (*self.operands, *self.results)} - {BufferType}
        if in_segment:
            check(kinds <= {RowType}, "expected a value of type !kernel.row")
        else:
            check(kinds <= {ScalarType, TileType}, "outside a segment values are scalars and tiles")
        super().verify_()

    def check_result(self, shape: Shape, dtype: DType) -> None:
        expected = value_type(shape, dtype)
        check(self.results[0].type == expected, f"the result is not a {expected}")


class SegmentOp(KernelOp):
    """Runs its body for each point of the loop nest `rows`, on vectors of `width` lanes.

    With a `table`, the segment runs once for each entry, which sets its `variables`. Tiling sets
    `tile`: how many points of the last row axis, and how many lanes, go together.
    """

    traits = traits_def(NoTerminator())
    SCHEMA = parse_schema(
        "kernel::segment(*, int[] rows, int width, str[] variables=[], int[][] table=[], "
        "int[] tile=[]) -> ()"
    )
    REGIONS = 1
    IN_SEGMENTS = False

    @cached_property
    def rows(self) -> Shape:
        return tuple(self.literal("rows"))

    @cached_property
    def width(self) -> Size:
        width: Size = self.literal("width")
        return width

    @cached_property
    def stores(self) -> list[KernelOp]:
        return [op for op in self.ops if isinstance(op, StoreOp)]

    @cached_property
    def reductions(self) -> list[KernelOp]:
        return [op for op in self.ops if isinstance(op, ReduceOp)]

    @cached_property
    def regroups(self) -> bool:
        return any(isinstance(op, RegroupOp) for op in self.ops)

    @cached_property
    def all_ops(self) -> list[KernelOp]:
        """The operations, with those in the body of each `kernel.accumulate`."""
        return [inner for op in self.ops for inner in (op, *op.ops)]

    @cached_property
    def _positions(self) -> dict[KernelOp, int]:
        return {op: position for position, op in enumerate(self.ops)}

    def cone(self, *roots: KernelOp, wide_only: bool = False) -> list[KernelOp]:
        """Return the roots and what they need, in order, or only what a loop over lanes runs."""
        found, pending = set(roots), list(roots)
        while pending:
            fresh = {x for x in pending.pop().inputs if not wide_only or x.width != 1} - found
            found |= fresh
            pending += fresh
        return sorted(found, key=self._positions.__getitem__)

    def verify_call(self, *arguments: Any) -> None:
        rows, width, variables, table, tile = arguments
        check(not isinstance(self.parent_op(), KernelOp), "it is inside a loop")
        check(rows, "it has no row axis")
        check_sizes(*rows, width)
        _check_table(variables, table)
        valid_tile = len(tile) == 2 and all(type(n) is int and n > 0 for n in tile)
        check(not tile or valid_tile, "the tile is not two positive numbers")
        check(not self.body.args, "its body takes arguments")
        check(len(self.ops) == len(self.body.ops), "it may only hold kernel code")
        check(self.stores, "it stores nothing")


class MemoryOp(KernelOp):
    def check_access(self, buffer: Any, offset: Any, strides: Any, bounds: Any = ()) -> None:
        element = buffer_type(self.dtype)
        check(getattr(buffer, "type", None) == element, f"the buffer is not a {element}")
        if segment := self.segment:
            check_sizes(offset, *strides)
            check(not bounds, "a segment has no bounds")
        else:
            check_indices(offset, *strides)
            check(len(bounds) in (0, len(self.type.shape)), "there is not one bound for each axis")
            given = (getattr(x, "type", None) for x in bounds if x is not None)
            check(set(given) <= {value_type((), DType.i32)}, "a bound is no scalar of i32")
        axes = len(segment.rows) + 1 if segment else len(self.type.shape)
        check(len(strides) == axes, f"it needs {axes} strides")


class LoadOp(MemoryOp):
    """Loads a scalar, a row or a tile from `offset + sum(index * stride)`.

    A row has a stride for each loop of its segment, and one for the lanes. A tile has two. Where
    `bounds` has a count for an axis, only so many of its rows or lanes are read. The rest are
    undefined, and so is what is computed from them, unless `select` replaces them by a condition
    that varies along that axis.
    """

    SCHEMA = parse_schema(
        "kernel::load(Buffer buffer, *, Index offset=0, Index[] strides=[], Index?[] bounds=[]) "
        "-> Value"
    )

    def verify_call(self, *arguments: Any) -> None:
        self.check_access(*arguments)


def _check_loaded(index: Any) -> None:
    is_index = type_of(index).shape == (1,) and type_of(index).dtype.is_integer
    check(is_index and isinstance(index.owner, LoadOp), "the index is not one loaded integer")


class LookupOp(MemoryOp):
    """Loads a row at the extra offset `index * scale`, as an embedding lookup does.

    The index is one lane, loaded as it is. It is checked against `limit` as by `kernel.checked`.
    """

    SCHEMA = parse_schema(
        "kernel::lookup(Value index, Buffer buffer, *, int offset=0, int[] strides, int scale, "
        "int limit) -> Value"
    )
    IN_LOOPS = False

    @property
    def indices(self) -> tuple[KernelOp, ...]:
        return self.inputs

    def verify_call(self, *arguments: Any) -> None:
        index, buffer, offset, strides, scale, limit = arguments
        self.check_access(buffer, offset, strides)
        check_sizes(scale, limit)
        _check_loaded(index)
        check(self.dtype.is_float, "the table is not floating point")


class StoreOp(MemoryOp):
    """Stores a scalar, a row or a tile, at the addresses that `kernel.load` would read.

    In a segment each of `indices` adds a scaled offset, as in a cache write. It is one loaded
    integer, and `picks` has `[scale, lowest, limit]` for it. A negative index counts back from the
    limit. If an index is out of range, nothing is stored: C kernels raise, and for Triton the host
    must check.
    """

    SCHEMA = parse_schema(
        "kernel::store(Value value, Buffer buffer, *, Index offset=0, Index[] strides=[], "
        "Index?[] bounds=[], Value[] indices=[], int[][] picks=[]) -> ()"
    )
    HAS_EFFECT = True

    @property
    def indices(self) -> tuple[KernelOp, ...]:
        return self.inputs[1:]

    def verify_call(self, *arguments: Any) -> None:
        value, *address, indices, picks = arguments
        check(hasattr(value, "type"), "it stores a literal")
        self.check_access(*address)
        check(list(map(len, picks)) == [3] * len(indices), "there is not one pick for each index")
        check_sizes(*leaves(picks))
        check(all(lowest in (0, -limit) for _, lowest, limit in picks), "a range starts elsewhere")
        for index in indices:
            _check_loaded(index)
        if segment := self.segment:
            check(self.width in (1, segment.width), "the width is wrong")


class ConstantOp(KernelOp):
    """Gives a constant. In a segment it has one lane, and may be a size, rounded to f32."""

    SCHEMA = parse_schema("kernel::constant(Scalar value) -> Value")
    LITERAL = "value"

    def verify_call(self, value: Any) -> None:
        check(not self.segment or self.width == 1, "a constant has one lane")
        is_passed = isinstance(value, Polynomial) and self.dtype is DType.f32 and self.segment
        check(
            is_passed or represent(value, self.dtype) is not None, f"the value is no {self.dtype}"
        )


class ApplyOp(KernelOp):
    """Applies a scalar function to each element. Scalars and axes of size 1 are broadcast."""

    def verify_call(self, *arguments: Any) -> None:
        typing, operands = LANEWISE[self.function].typing, list(map(type_of, arguments))
        is_row = self.segment is not None
        check(len(self.operands) == len(operands) or not is_row, "a segment takes no literal")
        values = arguments[1:] if typing is Typing.SELECTION else arguments
        check(any(hasattr(x, "type") for x in values), "its values are all literals")
        shape = self.type.shape
        fits = all(shapes.broadcasts_to(x.shape, shape) for x in operands)
        check(
            fits and shapes.broadcast(*(x.shape for x in operands)) == shape,
            f"the {'widths' if is_row else 'shapes'} do not agree",
        )
        if typing is Typing.CONVERSION:
            return
        if typing is Typing.SELECTION:
            check(operands.pop(0).dtype is DType.bool, "the condition is not bool")
        dtype = operands[0].dtype
        check(all(x.dtype is dtype for x in operands), "the dtypes differ")
        expected = DType.bool if typing is Typing.COMPARISON else dtype
        check(self.dtype is expected, f"the result is {expected}")
        if typing is not Typing.SELECTION:
            check(not dtype.is_half, "half precision must be widened first")
        if typing in (Typing.FLOATS, Typing.F32):
            check(dtype.is_float, "it takes floating point")
        check(typing is not Typing.BOOLS or not dtype.is_float, "it takes bool or integers")
        check(typing is not Typing.INDICES or self.type == INDEX, "it takes scalars of i64")


def check_reducible(value: Any, axis: Any) -> KernelType:
    kind = type_of(value)
    check(kind.dtype.is_float and not kind.dtype.is_half, "it takes f32 or f64")
    check(type(axis) is int and axis in (0, 1) and kind.shape, "there is no such axis")
    return kind


class ReduceOp(KernelOp):
    """Reduces the lanes to one lane or, with `axis=0`, a tile's rows to one row."""

    def verify_call(self, value: Any, axis: Any) -> None:
        kind = check_reducible(value, axis)
        if self.segment:
            check(axis == 1 and kind.shape != (1,), "it takes more than one lane")
            check(self.type == value_type((1,), kind.dtype), "the result is not one lane")
        else:
            self.check_result(shapes.with_size(kind.shape, axis, 1), kind.dtype)


class RegroupOp(KernelOp):
    """Moves lanes about on the chip, so that memory is read and written in whole rows."""

    fits: ClassVar[Callable[..., bool]]
    """A test of the start, the widths of the operands, and that of the result."""

    def verify_call(self, *arguments: Any) -> None:
        start = arguments[-1] if self.LITERAL else 0
        values = [
            type_of(x) for x in (*(arguments[:-1] if self.LITERAL else arguments), *self.results)
        ]
        widths = [n for x in values for n in x.shape[-1:] if isinstance(n, int) and n > 1]
        check(len(widths) == len(values), "a width is not a constant above 1")
        check(len({x.dtype for x in values}) == 1, "the dtypes differ")
        check(len({x.shape[:-1] for x in values}) == 1, "the heights differ")
        check(type(start) is int and start >= 0, "the start is no constant lane")
        check(type(self).fits(start, *widths), "the widths do not agree")


class SliceOp(RegroupOp):
    """Takes consecutive lanes, beginning at `start`."""

    SCHEMA = parse_schema("kernel::slice(Value value, *, int start) -> Value")
    LITERAL = "start"
    fits = staticmethod(lambda start, whole, part: start + part <= whole)


class AlternateOp(RegroupOp):
    """Takes every other lane, beginning at lane 0 or 1."""

    SCHEMA = parse_schema("kernel::alternate(Value value, *, int start) -> Value")
    LITERAL = "start"
    fits = staticmethod(lambda start, whole, part: start < 2 and whole == 2 * part)


class ConcatOp(RegroupOp):
    """Joins two rows end to end."""

    SCHEMA = parse_schema("kernel::concat(Value a, Value b) -> Value")
    fits = staticmethod(lambda _, a, b, whole: a + b == whole)


class InterleaveOp(RegroupOp):
    """Joins two rows, taking a lane from each in turn."""

    SCHEMA = parse_schema("kernel::interleave(Value a, Value b) -> Value")
    fits = staticmethod(lambda _, a, b, whole: 2 * a == 2 * b == whole)


class RepeatOp(RegroupOp):
    """Repeats the whole row to fill a wider one."""

    SCHEMA = parse_schema("kernel::repeat(Value value) -> Value")
    fits = staticmethod(lambda _, part, whole: whole % part == 0)


class AccumulateOp(KernelOp):
    """Adds to `start` what the body yields for each entry of the table, in order."""

    SCHEMA = parse_schema(
        "kernel::accumulate(Value start, *, str[] variables, int[][] table) -> Value"
    )
    REGIONS = 1
    IN_LOOPS = False

    def verify_call(self, start: Any, variables: Any, table: Any) -> None:
        _check_table(variables, table)
        *body, last = list(self.body.ops) or [self]
        check(isinstance(last, YieldOp), "the body does not end in kernel.yield")
        is_term = all(isinstance(op, LoadOp | LookupOp | ConstantOp | ApplyOp) for op in body)
        check(is_term, "the body is no term")
        rows = (x for op in self.body.ops for x in op.operands if isinstance(x.type, RowType))
        check(all(x.owner in body for x in rows), "the body uses a value from outside")
        check(type_of(start) == self.type, "the result is not of the start's type")
        check(
            list(map(type_of, self.yielded)) == [self.type], "the term is not of the start's type"
        )


class YieldOp(KernelOp):
    """Gives the values that a loop or a conditional carries on, or a term of `accumulate`."""

    traits = traits_def(IsTerminator())
    SCHEMA = parse_schema("kernel::yield(Any value) -> ()")
    HAS_EFFECT = True

    def verify_call(self, value: Any) -> None:
        check(isinstance(self.parent_op(), KernelOp), "it is outside a loop")


def _define(base: type[KernelOp], function: str, parameters: Sequence[str], **fields: Any) -> None:
    schema = parse_schema(f"kernel::{function}({', '.join(parameters)}) -> Value")
    type(function, (base,), {"SCHEMA": schema, **fields})


for _name, _function in LANEWISE.items():
    _define(ApplyOp, _name, [f"Value {name}" for name in "abc"[: _function.arity]])
for _name, _reduction in REDUCTIONS.items():
    _define(ReduceOp, _name, ["Value a", "*", "int axis=1"], IN_LOOPS=not _reduction.averages)
