"""`torch.bind` names a number that is known only at run time, such as the count of a mask."""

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


def bind_symbol(op: Operation, bounds: Bounds) -> str | None:
    """Add and return the symbol that the operation defines, if any. A copy each is quadratic."""
    if not isinstance(op, BindOp):
        return None
    name, lowest = sizes.name_of(op.literal("size")), op.literal("lowest")
    if name is None or name in bounds.ranges:
        return None
    assert isinstance(bounds.ranges, dict)
    bounds.ranges[name] = (-math.inf if lowest is None else lowest, math.inf)
    return name
