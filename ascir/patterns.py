"""What a pattern is written with, in ascir and outside it. See docs/patterns.md."""

import enum
from typing import Any

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.torch import build
from ascir.dialects.torch.schemas import schema_in_effect
from ascir.errors import AscirError, first_line
from ascir.ir import Call, DType, Refusal, Schema, Term, require, required
from ascir.rewrite import Node, Plan, Value, rule
from ascir.rewrite.matching.expressions import before_widening
from ascir.rewrite.matching.pattern_rule import bindings_of, pattern
from ascir.rewrite.matching.syntax import Pattern, either, named_operation, numbers, op, variables
from ascir.targets.inventory import Quality

__all__ = [
    "Call",
    "DType",
    "Node",
    "Plan",
    "Refusal",
    "Stage",
    "Term",
    "Value",
    "before_widening",
    "bindings_of",
    "build",
    "call",
    "either",
    "fused",
    "numbers",
    "op",
    "pattern",
    "require",
    "required",
    "rule",
    "variables",
]


class Stage(enum.IntEnum):
    """The order in which patterns run. A pattern that names no stage runs first."""

    RECOGNISE = 10
    COMBINE = 20
    GATE = 30
    LEFTOVERS = 40
    GROUP = 50


def call(operator: Any, /, *args: Any, like: Term, **kwargs: Any) -> Term:
    """Return a call of `operator`, whose one result has the shape and dtype of `like`.

    The operator is the name of an ATen overload or an npu operation (`"aten.mish"`), the schema of
    a custom operator (`"audio::snake(Tensor x) -> Tensor"`), or the operator itself. With a name or
    a schema, the pattern's file need not import torch.
    """
    kind = None
    if not isinstance(operator, str):
        schema = schema_in_effect(line := _schema_line(operator))
    elif "::" in operator:
        schema = _parsed_schema(line := operator)
    elif (known := (kind := named_operation(line := operator)).SCHEMA) is not None:
        schema = known
    else:
        raise AscirError(f"give the custom operator '{line}' by its schema, or as the operator")
    if unmatched := [x for x in (*args, *kwargs.values(), like) if isinstance(x, Pattern)]:
        raise AscirError(
            f"'{unmatched[0]}' is a part of the formula, not what it matched; "
            "give the function a parameter with the variable's name"
        )
    arguments = dict(zip(schema.defaults, args, strict=False)) | kwargs
    missing = [p.name for p in schema.parameters if p.is_required and p.name not in arguments]
    if missing or len(args) > len(schema.defaults) or arguments.keys() - schema.defaults.keys():
        wanted = line if kind is None else f"{line}({', '.join(schema.defaults)})"
        raise AscirError(f"a pattern's replacement does not fit {wanted}")
    if len(schema.returns) != 1 or any(p.alias for p in (*schema.parameters, *schema.returns)):
        raise AscirError(f"a pattern's replacement must give one new tensor and write none: {line}")
    if kind is None:
        return build.custom(line, like.type, **arguments)
    if issubclass(kind, FusedOp):
        return kind.plan(**arguments).result
    return Call(kind, arguments, [like.type]).result


def _schema_line(operator: Any) -> str:
    overload = getattr(operator, "_opoverload", None) or getattr(operator, "default", operator)
    if not hasattr(overload, "_schema"):
        raise AscirError(f"{operator!r} is no torch operator; register it with torch.library")
    return str(overload._schema)


def _parsed_schema(line: str) -> Schema:
    try:
        return schema_in_effect(line)
    except ValueError as error:
        raise AscirError(f"a pattern calls '{line}', a bad schema: {first_line(error)}") from None


def fused(root: Node, call: Call, note: str = "") -> Plan:
    """Return a plan that replaces `root` with a planned npu operation.

    It refuses if the target would only decompose the operation again. The remark names the target's
    implementation, and ends with `note`.
    """
    chosen = root.implementations(call).require(Quality.KERNEL)
    result = build.reshape(call.results[0], root.result.shape)
    return Plan({root.result: result}, [f"{chosen.name}{note}"])
