"""This module defines the types of the torch dialect."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from xdsl.ir import Data, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ascir.ir.dtypes import DType
from ascir.ir.literals import LiteralParser, quote, to_text
from ascir.ir.sizes import Shape, symbols_of, terms_of

MAX_RANK = 64
MAX_COUNT_TERMS = 4096

_Tensor = tuple[Shape, DType, str | None]


def _fault_of(shape: Shape) -> str | None:
    if len(shape) > MAX_RANK:
        return f"a tensor has more than {MAX_RANK} axes"
    if any(isinstance(size, int) and size < 0 for size in shape):
        return "a size is negative; give an unknown size a name"
    axes = [terms_of(size) for size in shape if size != 0]
    if math.prod(max(abs(scale) for _, scale in terms) for terms in axes) >= 1 << 63:
        return "the number of elements does not fit in 64 bits"
    if math.prod(map(len, axes)) > MAX_COUNT_TERMS:
        return f"the number of elements has more than {MAX_COUNT_TERMS} terms"
    return None


@irdl_attr_definition
class TensorType(Data[_Tensor], TypeAttribute):
    """A tensor, such as `!torch.tensor<[15*batch, 64], f16>`.

    It names a device only if that is not the program's own.
    """

    name = "torch.tensor"

    shape: Shape
    dtype: DType
    device: str | None
    symbols: frozenset[str]

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[no-untyped-call]
        shape, dtype, device = self.data
        vars(self).update(shape=shape, dtype=dtype, device=device, symbols=symbols_of(*shape))

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(shape: Shape, dtype: DType, device: str | None = None) -> TensorType:
        return TensorType.new((shape, dtype, device))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Tensor:
        literals = LiteralParser(parser)
        with parser.in_angle_brackets():
            start = parser.pos
            shape = tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, literals.size))
            if fault := _fault_of(shape):
                parser.raise_error(fault, start)
            parser.parse_punctuation(",")
            dtype = literals.dtype()
            device = literals.string() if parser.parse_optional_punctuation(",") else None
        return shape, dtype, device

    def print_parameter(self, printer: Printer) -> None:
        device = "" if self.device is None else f", {quote(self.device)}"
        printer.print_string(f"<{to_text(self.shape)}, {self.dtype}{device}>")


@irdl_attr_definition
class IntType(ParametrizedAttribute, TypeAttribute):
    """A Python integer."""

    name = "torch.int"


@irdl_attr_definition
class FloatType(ParametrizedAttribute, TypeAttribute):
    """A Python float."""

    name = "torch.float"


@irdl_attr_definition
class BoolType(ParametrizedAttribute, TypeAttribute):
    """A Python bool."""

    name = "torch.bool"


@irdl_attr_definition
class IntListType(ParametrizedAttribute, TypeAttribute):
    """A list of Python integers."""

    name = "torch.ints"


@irdl_attr_definition
class ObjectType(ParametrizedAttribute, TypeAttribute):
    """Any other Python value, including None. The compiler only passes it along."""

    name = "torch.object"


NUMBER_TYPES = (IntType, FloatType, BoolType)


def is_tensor(value: Any) -> bool:
    """Return whether an argument is an SSA value of tensor type."""
    return type(getattr(value, "type", None)) is TensorType


def tensor_type(value: Any) -> TensorType:
    result = value.type
    assert isinstance(result, TensorType)
    return result
