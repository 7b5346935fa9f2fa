"""The kernel dialect: one generated launch.

A launch holds segments. A segment runs its body once for each point of its `rows`, on a row of
`width` lanes. A value is such a row, or a single lane that stands for all of them. A load or a
store addresses `offset + sum(index * stride)`, with one stride for each row axis and a last one
for the lanes. A reduction turns a row of any width into a single lane. Segments write disjoint
elements, so they may run in any order.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from xdsl.ir import Data, Region, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator

from ascir.dialects.kernel.primitives import FUNCTIONS, PRIMITIVES, REDUCTIONS, Typing
from ascir.ir import DType, Polynomial, Size, parse_schema, represent
from ascir.ir.call import CallOp, check, leaves
from ascir.ir.effects import PairedEffects
from ascir.ir.literals import LiteralParser, to_text
from ascir.ir.types import is_tensor, tensor_type


@irdl_attr_definition
class BufferType(Data[DType], TypeAttribute):
    """The memory of one operand or result of a launch, such as `!kernel.buffer<f16>`."""

    name = "kernel.buffer"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        with parser.in_angle_brackets():
            return LiteralParser(parser).dtype()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class RowType(Data[tuple[Size, DType]], TypeAttribute):
    """A vector of lanes inside a kernel, such as `!kernel.row<128, f32>`."""

    name = "kernel.row"

    @property
    def width(self) -> Size:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return self.data[1]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Size, DType]:
        literals = LiteralParser(parser)
        with parser.in_angle_brackets():
            width = literals.size()
            parser.parse_punctuation(",")
            return width, literals.dtype()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{to_text(self.width)}, {self.dtype}>")


def row_type(value: Any) -> RowType:
    result = getattr(value, "type", None)
    check(isinstance(result, RowType), "expected a value of type !kernel.row")
    assert isinstance(result, RowType)
    return result


def _check_sizes(*trees: Any) -> None:
    literal = all(type(leaf) in (int, Polynomial) for leaf in leaves(trees))
    check(literal, "offsets, strides and extents must be sizes")


def _check_table(variables: tuple[Any, ...], table: tuple[tuple[Any, ...], ...]) -> None:
    check(all(len(entry) == len(variables) for entry in table), "the table is ragged")
    check(all(type(n) is int for n in leaves(table)), "the table is not constant")
    check(table or not variables, "the table is empty")


class LaunchOp(CallOp):
    """Runs one generated kernel. The body takes a buffer for each input and each result.

    `strides` has an entry for each of those buffers. A symbol there that the function does not
    define is a stride taken at run time. With `into`, the first results are those tensors, which
    must not overlap each other. What is not stored stays, and inputs are read as they were. With
    `flags`, the last result has an i64 for each program that runs the kernel, which is not 0 if
    that program's lookups met a bad index. `purpose` only names the kernel.
    """

    name = "kernel.launch"
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), PairedEffects())
    SCHEMA = parse_schema(
        "kernel::launch(Tensor[] inputs, *, Tensor(a!)[] into=[], int[][] strides, "
        'bool flags=False, str purpose="") -> Tensor(a!)[]'
    )
    REGIONS = 1
    planned_as: Any = None

    def defer_body(self, plain: Any, build: Callable[[], Region]) -> None:
        """Most launches are tiled and printed from their plain data, and never need the IR."""
        self.planned_as, self._build_body = plain, build
        del self.regions

    @cached_property
    def regions(self) -> tuple[Region, ...]:  # type: ignore[override]
        (region := self._build_body()).parent = self
        return (region,)

    def drop_all_references(self) -> None:
        vars(self).setdefault("regions", ())
        super().drop_all_references()

    def verify_call(self, inputs: Any, into: Any, strides: Any, flags: Any, purpose: Any) -> None:
        tensors = [*inputs, *self.results]
        check(self.results and all(map(is_tensor, tensors)), "inputs and results must be tensors")
        fits = [getattr(x, "type", None) for x in into] == list(self.result_types[: len(into)])
        check(fits, "'into' is not one tensor for each of the first results, of its type")
        types = [tensor_type(x) for x in tensors]
        last = types[-1]
        is_vector = last.dtype is DType.i64 and [type(n) for n in last.shape] == [int]
        has_flags = is_vector and last.shape != (0,) and len(self.results) > len(into)
        check(has_flags or not flags, "the flags are no new vector of i64 with a constant size")
        ranks = [len(t.shape) for t in types]
        check(list(map(len, strides)) == ranks, "there is not one stride for each axis")
        _check_sizes(strides)
        buffers = tuple(BufferType(t.dtype) for t in types)
        check(self.body.arg_types == buffers, "the body does not take one buffer for each tensor")
        check(all(isinstance(op, SegmentOp) for op in self.body.ops), "it may only hold segments")
        check(self.body.first_op, "it has no segment")


class SegmentOp(CallOp):
    """Runs its body for each point of the loop nest `rows`, on vectors of `width` lanes.

    With a `table`, the segment runs once for each entry, which sets its `variables`. Tiling sets
    `tile`: how many points of the last row axis, and how many lanes, go together.
    """

    name = "kernel.segment"
    traits = traits_def(NoTerminator())
    SCHEMA = parse_schema(
        "kernel::segment(*, int[] rows, int width, str[] variables=[], int[][] table=[], "
        "int[] tile=[]) -> ()"
    )
    REGIONS = 1

    def verify_call(self, *arguments: Any) -> None:
        rows, width, variables, table, tile = arguments
        check(isinstance(self.parent_op(), LaunchOp), "it is outside a launch")
        check(rows, "it has no row axis")
        _check_sizes(rows, width)
        _check_table(variables, table)
        valid_tile = len(tile) == 2 and all(type(n) is int and n > 0 for n in tile)
        check(not tile or valid_tile, "the tile is not two positive numbers")
        check(all(isinstance(op, RowOp) for op in self.body.ops), "it may only hold kernel code")
        check(any(isinstance(op, StoreOp) for op in self.body.ops), "it stores nothing")


class RowOp(CallOp):
    """An operation inside a segment."""

    @property
    def segment(self) -> SegmentOp:
        parent = self.parent_op()
        if isinstance(parent, AccumulateOp):
            return parent.segment
        check(isinstance(parent, SegmentOp), "it is outside a segment")
        assert isinstance(parent, SegmentOp)
        return parent

    def check_access(self, row: SSAValue, buffer: Any, offset: Any, strides: Any) -> None:
        _check_sizes(offset, strides)
        element = BufferType(row_type(row).dtype)
        check(getattr(buffer, "type", None) == element, f"the buffer is not a {element}")
        axes = len(self.segment.literal("rows")) + 1
        check(len(strides) == axes, f"it needs {axes} strides")


class LoadOp(RowOp):
    """Loads a row from a buffer, with one stride for each loop and one for the lanes."""

    name = "kernel.load"
    SCHEMA = parse_schema("kernel::load(Buffer buffer, *, int offset=0, int[] strides) -> Row")

    def verify_call(self, *arguments: Any) -> None:
        self.check_access(self.results[0], *arguments)


def _check_index(index: SSAValue) -> None:
    is_index = row_type(index).width == 1 and row_type(index).dtype.is_integer
    check(is_index and isinstance(index.owner, LoadOp), "the index is not one loaded integer")


class LookupOp(RowOp):
    """Loads a row at the extra offset `index * scale`, as an embedding lookup does.

    The index is one lane, loaded as it is. An index outside `0..limit` reads no other memory. A C
    kernel raises. A Triton kernel takes the nearest row and sets its launch's flag, for which the
    host raises.
    """

    name = "kernel.lookup"
    SCHEMA = parse_schema(
        "kernel::lookup(Row index, Buffer buffer, *, int offset=0, int[] strides, int scale, "
        "int limit) -> Row"
    )

    def verify_call(self, *arguments: Any) -> None:
        index, buffer, offset, strides, scale, limit = arguments
        self.check_access(self.results[0], buffer, offset, strides)
        _check_sizes(scale, limit)
        _check_index(index)
        check(row_type(self.results[0]).dtype.is_float, "the table is not floating point")


class ReduceOp(RowOp):
    """Reduces the lanes of a row to one lane."""

    def verify_call(self, *arguments: Any) -> None:
        row = row_type(arguments[0])
        check(row.dtype.is_float and not row.dtype.is_half, "it takes f32 or f64")
        check(row.width != 1, "it takes more than one lane")
        check(self.results[0].type == RowType((1, row.dtype)), "the result is not one lane")


class StoreOp(RowOp):
    """Stores a row. Each of `indices` adds a scaled offset, as in a cache write.

    Each index is one loaded integer, and `picks` has `[scale, lowest, limit]` for it. A negative
    index counts back from the limit. If an index is out of range, nothing is stored: C kernels
    raise, and for Triton the host must check.
    """

    name = "kernel.store"
    SCHEMA = parse_schema(
        "kernel::store(Row value, Buffer buffer, *, int offset=0, int[] strides, "
        "Row[] indices=[], int[][] picks=[]) -> ()"
    )

    def verify_call(self, *arguments: Any) -> None:
        self.check_access(*arguments[:4])
        indices, picks = arguments[4:]
        check(list(map(len, picks)) == [3] * len(indices), "there is not one pick for each index")
        _check_sizes(picks)
        check(all(lowest in (0, -limit) for _, lowest, limit in picks), "a range starts elsewhere")
        for index in indices:
            _check_index(index)
        width = row_type(arguments[0]).width
        check(width in (1, self.segment.literal("width")), "the width is wrong")
        launch = self.segment.parent_op()
        assert isinstance(launch, LaunchOp)
        check(arguments[1].index >= len(launch.literal("inputs")), "it writes to an input")


class SplatOp(RowOp):
    """Gives a constant of one lane. A symbolic value is passed at launch and rounded to f32."""

    name = "kernel.constant"
    SCHEMA = parse_schema("kernel::constant(Scalar value) -> Row")

    def verify_call(self, *arguments: Any) -> None:
        row = row_type(self.results[0])
        check(row.width == 1, "a constant has one lane")
        is_passed = isinstance(arguments[0], Polynomial) and row.dtype is DType.f32
        fits = is_passed or represent(arguments[0], row.dtype) is not None
        check(fits, f"the value is no {row.dtype}")


class ApplyOp(RowOp):
    """Applies a scalar function to each lane."""

    def verify_call(self, *arguments: Any) -> None:
        function = self.name.removeprefix("kernel.")
        typing, result = FUNCTIONS[function].typing, row_type(self.results[0])
        operands = [row_type(x) for x in arguments]
        widths = {x.width for x in operands} - {1}
        check(widths == {result.width} - {1}, "the widths do not agree")
        if typing is Typing.CONVERSION:
            return
        if typing is Typing.SELECTION:
            check(operands.pop(0).dtype is DType.bool, "the condition is not bool")
        dtype = operands[0].dtype
        check(all(x.dtype is dtype for x in operands), "the dtypes differ")
        expected = DType.bool if typing is Typing.COMPARISON else dtype
        check(result.dtype is expected, f"the result is {expected}")
        check(
            typing is Typing.SELECTION or not dtype.is_half, "half precision must be widened first"
        )
        check(
            typing not in (Typing.FLOATS, Typing.F32) or dtype.is_float, "it takes floating point"
        )
        check(typing is not Typing.BOOLS or dtype is DType.bool, "it takes bool")


class RegroupOp(RowOp):
    """It moves lanes about on the chip, so that memory is read and written in whole rows."""

    fits: ClassVar[Callable[..., bool]]
    """From the start, the widths of the operands, and that of the result."""

    def verify_call(self, *arguments: Any) -> None:
        rows = [row_type(x) for x in (*self.operands, *self.results)]
        widths = [row.width for row in rows if isinstance(row.width, int) and row.width > 1]
        check(len(widths) == len(rows), "a width is not a constant above 1")
        check(len({row.dtype for row in rows}) == 1, "the dtypes differ")
        start = arguments[-1] if "start" in self.schema.defaults else 0
        check(type(start) is int and start >= 0, "the start is no constant lane")
        check(type(self).fits(start, *widths), "the widths do not agree")


class SliceOp(RegroupOp):
    """Takes consecutive lanes, beginning at `start`."""

    name = "kernel.slice"
    SCHEMA = parse_schema("kernel::slice(Row value, *, int start) -> Row")
    fits = staticmethod(lambda start, whole, part: start + part <= whole)


class AlternateOp(RegroupOp):
    """Takes every other lane, beginning at lane 0 or 1."""

    name = "kernel.alternate"
    SCHEMA = parse_schema("kernel::alternate(Row value, *, int start) -> Row")
    fits = staticmethod(lambda start, whole, part: start < 2 and whole == 2 * part)


class ConcatOp(RegroupOp):
    """Joins two rows end to end."""

    name = "kernel.concat"
    SCHEMA = parse_schema("kernel::concat(Row a, Row b) -> Row")
    fits = staticmethod(lambda _, a, b, whole: a + b == whole)


class InterleaveOp(RegroupOp):
    """Joins two rows, taking a lane from each in turn."""

    name = "kernel.interleave"
    SCHEMA = parse_schema("kernel::interleave(Row a, Row b) -> Row")
    fits = staticmethod(lambda _, a, b, whole: 2 * a == 2 * b == whole)


class RepeatOp(RegroupOp):
    """Repeats the whole row to fill a wider one."""

    name = "kernel.repeat"
    SCHEMA = parse_schema("kernel::repeat(Row value) -> Row")
    fits = staticmethod(lambda _, part, whole: whole % part == 0)


class AccumulateOp(RowOp):
    """Adds to `start` what the body yields for each entry of the table, in order."""

    name = "kernel.accumulate"
    SCHEMA = parse_schema("kernel::accumulate(Row start, *, str[] variables, int[][] table) -> Row")
    REGIONS = 1

    def verify_call(self, start: Any, variables: Any, table: Any) -> None:
        _check_table(variables, table)
        *body, last = list(self.body.ops) or [self]
        check(isinstance(last, YieldOp), "the body does not end in kernel.yield")
        check(all(isinstance(op, LoadOp | SplatOp | ApplyOp) for op in body), "the body is no term")
        rows = (x for op in self.body.ops for x in op.operands if isinstance(x.type, RowType))
        check(all(x.owner in body for x in rows), "the body uses a value from outside")
        check(row_type(start) == self.results[0].type, "the result is not of the start's type")
        check(
            [x.type for x in last.operands] == [start.type], "the term is not of the start's type"
        )


class YieldOp(RowOp):
    """Returns one term of the sum from the body of `kernel.accumulate`."""

    name = "kernel.yield"
    traits = traits_def(IsTerminator())
    SCHEMA = parse_schema("kernel::yield(Row value) -> ()")


def _function_class(function: str) -> type[CallOp]:
    base, arity = (ReduceOp, 1) if function in REDUCTIONS else (ApplyOp, FUNCTIONS[function].arity)
    parameters = ", ".join(f"Row {name}" for name in "abc"[:arity])
    schema = parse_schema(f"kernel::{function}({parameters}) -> Row")
    return type(function, (base,), {"name": f"kernel.{function}", "SCHEMA": schema})


_STRUCTURE = (LaunchOp, SegmentOp, LoadOp, LookupOp, StoreOp, SplatOp, AccumulateOp, YieldOp)
_REGROUPING = (SliceOp, AlternateOp, ConcatOp, InterleaveOp, RepeatOp)
REGROUPINGS = frozenset(kind.name.removeprefix("kernel.") for kind in _REGROUPING)
_KINDS: list[type[CallOp]] = [*_STRUCTURE, *_REGROUPING, *map(_function_class, PRIMITIVES)]
OPERATIONS = {kind.name: kind for kind in _KINDS}
