"""Operators, their schemas, and those with private names. Read against torch 2.13."""

from typing import Any

import torch
from torch import _foreach_copy_ as foreach_copy_
from torch import _foreach_zero_ as foreach_zero_
from torch import _int_mm as int_mm
from torch import _neg_view as neg_view
from torch import _weight_int8pack_mm as weight_int8pack_mm
from torch._C import DispatchKey, FunctionSchema
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._ops import _OpNamespace as OpNamespace


def schema_of(operator: Any) -> FunctionSchema:
    schema: FunctionSchema = operator._schema
    return schema


def name_of(operator: OpOverload) -> tuple[str, str]:
    """Return the operator's name and its overload's, as in ("add", "Tensor")."""
    return operator._opname, operator._overloadname


def qualified_name(target: object) -> str | None:
    """Return a name such as "aten::add" for an operator or any of its overloads, and else None."""
    packet = target.overloadpacket if isinstance(target, OpOverload) else target
    return packet._qualified_op_name if isinstance(packet, OpOverloadPacket) else None


def is_composite(operator: OpOverload) -> bool:
    """Return whether the operator is defined by calls of other operators."""
    return bool(operator._can_decompose())


def find_higher_order(name: str) -> HigherOrderOperator | None:
    import torch._higher_order_ops  # Registers them, if torch has not done so yet.

    return torch._ops._higher_order_ops.get(name)


def quantizer_definition(name: str) -> Any:
    """Return the Python function that defines an operator of `quantized_decomposed`."""
    from torch.ao.quantization.fx import _decomposed

    return getattr(_decomposed, name)


def has_fast_int_mm() -> bool:
    """Return whether `_int_mm` has more than a plain loop on this CPU."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported())
