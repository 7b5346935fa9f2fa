"""How each operator is spelled in the emitted module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xdsl.ir import Attribute

from ascir.codegen.python_values import attribute_path, python_string
from ascir.dialects.torch import collectives
from ascir.dialects.torch.ops import guards_in
from ascir.errors import AscirError
from ascir.ir.call import CallOp, literal_attribute
from ascir.ir.dtypes import DType
from ascir.ir.locations import describe_location
from ascir.ir.schema import is_plain_keyword
from ascir.ir.types import ObjectType, TensorType, is_tensor

# These bindings take their schema's arguments and cost about half the host time of `torch.ops`.
_FUNCTIONS = {
    **{
        f"aten.{overload}": f"torch.{overload.partition('.')[0]}"
        for overload in (
            *("mm", "addmm", "bmm", "matmul", "cat", "stack", "embedding", "softmax.int"),
            *("relu", "sigmoid", "tanh", "layer_norm", "rms_norm", "where.self", "select.int"),
        )
    },
    **{f"aten.{name}": f"F.{name}" for name in ("linear", "gelu", "scaled_dot_product_attention")},
}
_FUNCTIONS["aten.view_as_complex"] = "as_complex"  # It too must survive changed strides.
_METHODS = {
    **{f"aten.{name}": name for name in ("reshape", "permute", "expand", "contiguous")},
    **{f"aten.{name}.Tensor": name for name in ("add", "sub", "mul", "div")},
    # A producer's strides may have changed. Where `view` would have worked, this is the same.
    "aten.view": "reshape",
    "aten._unsafe_view": "reshape",
}


def operator_path(op: CallOp) -> str:
    schema = op.schema
    path = (schema.operator, schema.overload or "default")
    if schema.namespace == "aten":
        return attribute_path("aten", path)
    return attribute_path("torch.ops", (schema.namespace, *path))


def vendor_callee(op: CallOp, text: Callable[[Any], str]) -> str:
    """torch_npu's operator, or its equivalent in ATen for the calls that its contract excludes."""
    conditions = list(map(text, guards_in(op.attributes)))
    if (group := literal_attribute(op.attributes, collectives.GROUP_ATTRIBUTE)) is not None:
        conditions.append(f"collectives.can_fuse({text(group)})")
    if not conditions:
        return f"torch_npu.{op.schema.operator}"
    return f"(torch_npu if {' and '.join(conditions)} else vendor_fallback).{op.schema.operator}"


def _groups_looked_up(op: CallOp, text: Callable[[Any], str]) -> dict[str, str]:
    """The code of each argument that names a process group, which may be missing at run time."""
    if (group := literal_attribute(op.attributes, collectives.GROUP_ATTRIBUTE)) is not None:
        return {"hcom": f"collectives.hcom({text(group)})"}
    if not collectives.is_functional(op.schema):
        return {}
    values = op.arguments()
    if not isinstance(values["group_name"], str):
        return {}
    known = (text(values[name]) for name in ("group_name", "group_size") if name in values)
    return {"group_name": f"collectives.group({', '.join(known)})"}


def default_dtype_of(op: CallOp) -> DType | None:
    """The result's dtype, if torch would take it from the default, which a process can change."""
    if op.schema.is_foreign or "dtype" in op.properties or len(op.results) != 1:
        return None
    if any(isinstance(kind, ObjectType) or _inexact_dtype(kind) for kind in op.operand_types):
        return None
    return _inexact_dtype(op.results[0].type)


def _inexact_dtype(kind: Attribute) -> DType | None:
    if isinstance(kind, TensorType) and not (kind.dtype.is_integer or kind.dtype is DType.bool):
        return kind.dtype
    return None


def spell_call(
    op: CallOp, text: Callable[[Any], str], callee: str | None = None
) -> tuple[str, list[str]]:
    """The callee and the arguments, without those that are at their default."""
    values = op.arguments()
    groups = _groups_looked_up(op, text)

    def code(name: str) -> str:
        return groups.get(name) or text(values[name])

    given = [p for p in op.schema.parameters if p.name in op.properties]
    positional = [p for p in op.schema.parameters if not p.keyword_only]
    # Required arguments go by position, and with them any that stands before one.
    count = max((n + 1 for n, p in enumerate(positional) if p.is_required), default=0)
    arguments = [code(p.name) for p in positional[:count]]
    for parameter in given:
        if parameter not in positional[:count]:
            name, value = parameter.name, code(parameter.name)
            is_awkward = not is_plain_keyword(name)
            arguments.append(
                f"**{{{python_string(name)}: {value}}}" if is_awkward else f"{name}={value}"
            )
    if callee is None and op.SCHEMA is op.schema:
        callee = _FUNCTIONS.get(op.key)
        if op.key in _METHODS and is_tensor(values["self"]):
            callee = f"{arguments.pop(0)}.{_METHODS[op.key]}"
    if op.schema.namespace == "c10d":
        return "collectives.run_to_end", [_blocking_operator(op), *arguments]
    if collectives.is_wait(op.schema):  # A kernel cannot read the lazy tensor that one form gives.
        callee = "torch.ops._c10d_functional.wait_tensor.default"
    return callee or operator_path(op), arguments


def _blocking_operator(op: CallOp) -> str:
    # To wait at once would deadlock an exchange, and never to wait would read too early.
    if op.schema.operator.startswith(("send", "recv")):
        raise AscirError(
            f"{describe_location(op)}: export does not record when c10d.{op.schema.operator} is "
            "waited for; send and receive outside the compiled part"
        )
    return operator_path(op)
