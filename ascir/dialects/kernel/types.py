"""The types of the kernel dialect."""

from functools import lru_cache
from typing import Any, ClassVar

from xdsl.ir import Data, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ascir.ir import DType, Shape, check
from ascir.ir.literals import LiteralParser, to_text


class KernelType(Data[tuple[Shape, DType]], TypeAttribute):
    RANK: ClassVar[int] = 0

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return self.data[1]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Shape, DType]:
        literals, shape = LiteralParser(parser), []
        with parser.in_angle_brackets():
            for _ in range(cls.RANK):
                shape.append(size := literals.size())
                if cls is TileType and not (isinstance(size, int) and size > 0):
                    parser.raise_error("a tile's sizes must be positive constants")
                parser.parse_punctuation(",")
            return tuple(shape), literals.dtype()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(to_text, (*self.shape, self.dtype)))}>")


@irdl_attr_definition
class BufferType(KernelType):
    """The memory of an operand, a result or a local array, such as `!kernel.buffer<f16>`."""

    name = "kernel.buffer"


@irdl_attr_definition
class ScalarType(KernelType):
    """One number in a kernel of loops, such as `!kernel.scalar<i64>`."""

    name = "kernel.scalar"


@irdl_attr_definition
class RowType(KernelType):
    """A vector of lanes in a segment, such as `!kernel.row<128, f32>`."""

    name = "kernel.row"
    RANK = 1


@irdl_attr_definition
class TileType(KernelType):
    """A matrix of rows by lanes in a kernel of loops, such as `!kernel.tile<16, 64, f32>`."""

    name = "kernel.tile"
    RANK = 2


def buffer_type(dtype: DType) -> BufferType:
    return BufferType(((), dtype))


@lru_cache(maxsize=4096)
def value_type(shape: Shape, dtype: DType) -> KernelType:
    return (ScalarType, RowType, TileType)[len(shape)]((shape, dtype))


INDEX = value_type((), DType.i64)
"""The type of offsets and of loop counters. An integer literal may stand for such a value."""


def type_of(operand: Any) -> KernelType:
    """Return the type of a scalar, a row or a tile. An integer literal is an index."""
    if type(operand) is int and -(2**63) <= operand < 2**63:
        return INDEX
    kind: Any = getattr(operand, "type", None)
    check(type(kind) in (ScalarType, RowType, TileType), "expected a scalar, a row or a tile")
    found: KernelType = kind
    return found
