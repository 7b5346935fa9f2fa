"""How each operator is spelled in the emitted module."""

from __future__ import annotations

import keyword
from collections.abc import Callable
from typing import Any

from ascir.dialects.call import CallOp
from ascir.dialects.schema import Required
from ascir.dialects.types import is_tensor
from ascir.lower.python_values import attribute_path, python_string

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


def spell_call(
    op: CallOp, text: Callable[[Any], str], callee: str | None = None
) -> tuple[str, list[str]]:
    """The callee and the arguments, without those that are at their default."""
    values = op.arguments()
    given = [p for p in op.schema.parameters if p.name in op.properties]
    positional = [p for p in op.schema.parameters if not p.keyword_only]
    # Required arguments go by position, and with them any that stands before one.
    count = max((n + 1 for n, p in enumerate(positional) if p.default is Required), default=0)
    arguments = [text(values[p.name]) for p in positional[:count]]
    for parameter in given:
        if parameter not in positional[:count]:
            name, value = parameter.name, text(values[parameter.name])
            is_awkward = keyword.iskeyword(name) or not name.isascii()
            arguments.append(
                f"**{{{python_string(name)}: {value}}}" if is_awkward else f"{name}={value}"
            )
    if callee is None and op.SCHEMA is op.schema:
        callee = _FUNCTIONS.get(op.key)
        if op.key in _METHODS and is_tensor(values["self"]):
            callee = f"{arguments.pop(0)}.{_METHODS[op.key]}"
    return callee or operator_path(op), arguments
