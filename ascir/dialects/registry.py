"""The xDSL context that knows ascir's dialects."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Operation

from ascir.dialects.kernel import ops as kernel
from ascir.dialects.npu import fused as npu
from ascir.dialects.npu import norms as npu_layers
from ascir.dialects.torch import binding
from ascir.dialects.torch import ops as torch
from ascir.ir import types
from ascir.ir.call import CallOp
from ascir.ir.literals import LiteralAttr

_DIALECTS = (torch.OPERATIONS, npu.OPERATIONS, npu_layers.OPERATIONS, kernel.OPERATIONS)
FIXED_OPERATIONS: dict[str, type[CallOp]] = {op.name: op for ops in _DIALECTS for op in ops}
FIXED_OPERATIONS[binding.BindOp.name] = binding.BindOp
_ATTRIBUTES = (
    LiteralAttr,
    types.TensorType,
    types.ObjectType,
    *types.NUMBER_TYPES,
    kernel.BufferType,
    kernel.RowType,
)


def find_operation(name: str) -> type[CallOp] | None:
    """The class for an operation's name, or for its key (`aten.cat`)."""
    if name.startswith("aten."):
        name = f"torch.{name}"
    return FIXED_OPERATIONS.get(name) or torch.overload_class(name)


def operation_class(name: str) -> type[CallOp]:
    found = find_operation(name)
    assert found is not None, f"there is no operation {name}"
    return found


class DialectContext(Context):
    def __init__(self) -> None:
        super().__init__()
        self.load_dialect(Builtin)
        self.load_dialect(Func)
        for attribute in _ATTRIBUTES:
            self.load_attr_or_type(attribute)

    def get_optional_op(
        self, name: str, *, dialect_stack: Sequence[str] = ()
    ) -> type[Operation] | None:
        return find_operation(name) or super().get_optional_op(name, dialect_stack=dialect_stack)
