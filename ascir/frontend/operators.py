"""Live torch operators as the IR names them, and what they may assume of their operands."""

import operator
from functools import cache
from typing import Any

import torch
from torch.fx import Node

from ascir.dialects.torch import collectives
from ascir.dialects.torch.schemas import find_schema, schema_in_effect
from ascir.dialects.torch.traits import depends_on_strides
from ascir.errors import AscirError
from ascir.ir import Schema, leaves
from ascir.torch_internals.operators import OpOverload, schema_of

_TAGS = ("maybe_aliasing_or_mutating", "nondeterministic_seeded", "pointwise")


def fused_call(name: str, *arguments: Any) -> list[torch.Tensor]:
    """Stand for an npu operation as a node's target, with its arguments in schema order."""
    raise AscirError(f"{name} runs only once it is compiled")


def schema_line(overload: Any) -> str:
    tags = sorted(tag.name for tag in overload.tags if tag.name in _TAGS)
    return f"{schema_of(overload)}\t{' '.join(tags)}".rstrip("\t")


@cache
def live_schema(overload: Any) -> Schema:
    return schema_in_effect(schema_line(overload))


@cache
def describe(overload: Any) -> tuple[str, str | None]:
    """Return the operator's name in IR, and its schema unless the tables already have that."""
    live = live_schema(overload)
    known = find_schema(live.name)
    matches = known and (known.parameters, known.returns) == (live.parameters, live.returns)
    return f"torch.{live.name}", None if matches else schema_line(overload)


def bound_arguments(node: Node) -> dict[str, Any]:
    """Return the arguments of an operator's node by name."""
    return live_schema(node.target).bind(node.args, node.kwargs)


def stride_sensitive_inputs(node: Node) -> list[Node]:
    """Return the inputs whose strides may decide the result, but not those that it aliases."""
    target = node.target
    if getattr(target, "__name__", "").startswith(("with_effects", "auto_functionalized")):
        return node.all_input_nodes
    if not isinstance(target, OpOverload):
        return []
    schema, given = live_schema(target), bound_arguments(node)
    if not depends_on_strides(schema, given) or collectives.receives_in_place(schema):
        return []
    if f"torch.{schema.name}" == collectives.ALL_REDUCE:
        return []  # It starts with a contiguous copy of its own.
    originals = leaves([given[p.name] for p in schema.parameters if p.alias])
    bases = {_base_of(x) for x in originals if isinstance(x, Node)}
    return [x for x in node.all_input_nodes if _base_of(x) not in bases]


def _base_of(node: Node) -> Node:
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node
