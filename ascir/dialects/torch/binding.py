"""Names for numbers that are known only once the program runs, such as the count of a mask."""

import math
from typing import Any

from xdsl.ir import Operation

from ascir.ir import Bounds, CallOp, check, parse_schema, sizes
from ascir.ir.types import FloatType, IntType


class BindOp(CallOp):
    """Declares that a run-time number equals `size`, which may be a new symbol.

    The rest of the block may use a new symbol. Only kernel fusion binds a float, and only for use
    as a scalar argument.
    """

    name = "torch.bind"
    SCHEMA = parse_schema("torch::bind(Any number, SymInt size, *, int? lowest=None) -> ()")

    def verify_call(self, number: Any, size: Any, lowest: Any) -> None:
        check(isinstance(getattr(number, "type", None), IntType | FloatType), "it takes a number")
        check(isinstance(size, sizes.Polynomial), "the size is not symbolic")
        check(lowest is None or type(lowest) is int, "'lowest' is not a constant")


def new_symbol(op: Operation, bounds: Bounds) -> str | None:
    """The symbol that the operation defines, if any."""
    name = sizes.name_of(op.literal("size")) if isinstance(op, BindOp) else None
    return None if name in bounds.ranges else name


def bounds_after(op: Operation, bounds: Bounds) -> Bounds:
    if (name := new_symbol(op, bounds)) is None:
        return bounds
    assert isinstance(op, BindOp)
    lowest = op.literal("lowest")
    return Bounds({**bounds.ranges, name: (-math.inf if lowest is None else lowest, math.inf)})
