"""How each operator is spelled in the emitted module."""

from collections.abc import Callable
from typing import Any

from ascir.codegen.python_values import attribute_path, python_string
from ascir.dialects.torch import Fact, collectives, facts_of, vendor_call, vendor_operator
from ascir.errors import AscirError
from ascir.ir import describe_location, is_tensor
from ascir.ir.call import CallOp, literal_attribute
from ascir.ir.schema import is_plain_keyword
from ascir.targets.catalog import Target


def operator_path(op: CallOp) -> str:
    schema = op.schema
    path = (schema.operator, schema.overload or "default")
    if schema.namespace == "aten":
        return attribute_path("aten", path)
    return attribute_path("torch.ops", (schema.namespace, *path))


def _groups_looked_up(op: CallOp, text: Callable[[Any], str]) -> dict[str, str]:
    """Return the code of each argument that names a process group, which a host may lack."""
    if (group := literal_attribute(op.attributes, collectives.GROUP_ATTRIBUTE)) is not None:
        return {"hcom": f"collectives.hcom({text(group)})"}
    if not collectives.is_functional(op.schema):
        return {}
    values = op.arguments()
    if not isinstance(values["group_name"], str):
        return {}
    known = (text(values[name]) for name in ("group_name", "group_size") if name in values)
    return {"group_name": f"collectives.group({', '.join(known)})"}


def spell_call(op: CallOp, text: Callable[[Any], str], target: Target) -> tuple[str, list[str]]:
    """Return the callee and the arguments, without those that are at their default."""
    values = op.arguments()
    groups = _groups_looked_up(op, text)

    def code(name: str) -> str:
        return groups.get(name) or text(values[name])

    spelled = vendor.changed_defaults if (vendor := vendor_operator(op.schema.name)) else ()
    given = [p for p in op.schema.parameters if p.name in op.properties or p.name in spelled]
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
    if target.has_vendor_library and vendor_call(op):
        return f"torch_npu.{op.schema.operator}", arguments
    callee = _binding(op, arguments) if op.SCHEMA is op.schema else None
    if op.schema.namespace == "c10d":
        return "collectives.run_to_end", [_blocking_operator(op), *arguments]
    if collectives.is_wait(op.schema):  # A kernel cannot read the lazy tensor that one form gives.
        callee = "torch.ops._c10d_functional.wait_tensor.default"
    return callee or operator_path(op), arguments


def _binding(op: CallOp, arguments: list[str]) -> str | None:
    """Return a callee that is quicker than `torch.ops`. A method takes the first argument away."""
    # A producer's strides may have changed. Where a view would have worked, these are the same.
    if op.key == "aten.view_as_complex":
        return "as_complex"
    key = "aten.reshape" if op.key in ("aten.view", "aten._unsafe_view") else op.key
    facts, name = facts_of(key), key.split(".")[1]
    if Fact.METHOD in facts and is_tensor(op.arguments()["self"]):
        return f"{arguments.pop(0)}.{name}"
    if Fact.IN_FUNCTIONAL in facts:
        return f"F.{name}"
    return f"torch.{name}" if Fact.IN_TORCH in facts else None


def _blocking_operator(op: CallOp) -> str:
    # To wait at once would deadlock an exchange, and never to wait would read too early.
    if op.schema.operator.startswith(("send", "recv")):
        raise AscirError(
            f"{describe_location(op)}: export does not record when c10d.{op.schema.operator} is "
            "waited for; send and receive outside the compiled part"
        )
    return operator_path(op)
