"""The four dialects as xDSL knows them, and the class of an operation by its name."""

import re
from collections.abc import Sequence
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Dialect, Operation

from ascir.dialects import host
from ascir.dialects.kernel import KernelFuncOp, LaunchOp
from ascir.dialects.kernel.ops import OPERATIONS
from ascir.dialects.kernel.types import BufferType, RowType, ScalarType, TileType
from ascir.dialects.npu.embedding import DenseTablesOp, EmbeddingBagsOp, NumbersOnOp
from ascir.dialects.npu.experts import ColumnSumsOp
from ascir.dialects.npu.few_rows import QuantizedLinearOp
from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.host import HOST_REQUESTS, CheckedIndexOp, ReadOnHostOp
from ascir.dialects.npu.matmul import LibraryLinearOp
from ascir.dialects.npu.quantized import AtEachCallOp, CorrectedOp, Int8LinearOp, UnlessAllOp
from ascir.dialects.torch import BindOp
from ascir.dialects.torch.autograd import BoundaryOp
from ascir.dialects.torch.ops import ConstantOp, ScalarOp, YieldOp, overload_class
from ascir.ir import CallOp, LiteralAttr
from ascir.ir.types import NUMBER_TYPES, IntListType, ObjectType, TensorType
from ascir.utils.discovery import members_of

_OVERLOAD_NAME = re.compile(r"torch(\.[A-Za-z_]\w*){2,3}", re.ASCII)
_FUSED = (x for x in members_of("ascir.dialects.npu") if isinstance(x, type))
NPU_OPERATIONS = [x for x in dict.fromkeys(_FUSED) if issubclass(x, FusedOp) and x.SCHEMA]
TORCH = Dialect(
    "torch",
    [ConstantOp, ScalarOp, YieldOp, BindOp, BoundaryOp],
    [LiteralAttr, TensorType, ObjectType, IntListType, *NUMBER_TYPES],
)
"""The torch dialect without its overloads, whose classes are made on first use."""
RUNTIME_CALLS = (
    CheckedIndexOp,
    ReadOnHostOp,
    Int8LinearOp,
    QuantizedLinearOp,
    ColumnSumsOp,
    LibraryLinearOp,
    CorrectedOp,
    UnlessAllOp,
    NumbersOnOp,
    DenseTablesOp,
)
"""The operations that are printed as the function of their name in `runtime.support`."""
NPU = Dialect(
    "npu", [*NPU_OPERATIONS, *RUNTIME_CALLS, *HOST_REQUESTS, AtEachCallOp, EmbeddingBagsOp]
)
KERNEL = Dialect(
    "kernel",
    [KernelFuncOp, LaunchOp, *OPERATIONS.values()],
    [BufferType, ScalarType, RowType, TileType],
)
HOST = Dialect("host", [*host.OPERATIONS])
FIXED_OPERATIONS = {
    kind.name: kind
    for dialect in (TORCH, NPU, KERNEL, HOST)
    for kind in dialect.operations
    if issubclass(kind, CallOp)
}


def find_operation(name: str) -> type[CallOp] | None:
    """Return the class for an operation's name, or for its key (`aten.cat`)."""
    if name.startswith("aten."):
        name = f"torch.{name}"
    return overload_class(name) if _OVERLOAD_NAME.fullmatch(name) else FIXED_OPERATIONS.get(name)


@cache
def operation_class(name: str) -> type[CallOp]:
    found = find_operation(name)
    assert found is not None, f"there is no operation {name}"
    return found


class DialectContext(Context):
    def __init__(self) -> None:
        super().__init__()
        for dialect in (Builtin, Func, TORCH, NPU, KERNEL, HOST):
            self.load_dialect(dialect)

    def get_optional_op(
        self, name: str, *, dialect_stack: Sequence[str] = ()
    ) -> type[Operation] | None:
        return find_operation(name) or super().get_optional_op(name, dialect_stack=dialect_stack)
