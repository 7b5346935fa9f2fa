"""Live torch operators as the IR names them, and what they may assume of their operands."""

from functools import cache
from typing import Any

import torch
from torch.fx import Node

from ascir.dialects import collectives
from ascir.dialects.call import leaves
from ascir.dialects.schema import find_schema, parse_schema

_TAGS = ("maybe_aliasing_or_mutating", "nondeterministic_seeded", "pointwise")


def schema_line(overload: Any) -> str:
    tags = sorted(tag.name for tag in overload.tags if tag.name in _TAGS)
    return f"{overload._schema}\t{' '.join(tags)}".rstrip("\t")


@cache
def describe(overload: Any) -> tuple[str, str | None]:
    """The operator's name in IR, and its schema unless the tables already have that."""
    line = schema_line(overload)
    live = parse_schema(line)
    known = find_schema(live.name)
    matches = known and (known.parameters, known.returns) == (live.parameters, live.returns)
    return f"torch.{live.name}", None if matches else line


def read_as_they_lie(node: Node) -> list[Node]:
    """The inputs of a foreign operator that it only reads. It may count on eager's strides."""
    target = node.target
    if getattr(target, "__name__", "").startswith(("with_effects", "auto_functionalized")):
        return node.all_input_nodes
    if not isinstance(target, torch._ops.OpOverload) or target.namespace == "aten":
        return []
    schema = parse_schema(schema_line(target))
    if not schema.is_foreign or f"torch.{schema.name}" == collectives.ALL_REDUCE:
        return []  # An all-reduce starts with a contiguous copy of its own.
    if collectives.is_wait(schema) or collectives.receives_in_place(schema):
        return []
    given = dict(zip(schema.defaults, node.args, strict=False)) | node.kwargs
    originals = list(leaves([given.get(p.name) for p in schema.parameters if p.alias]))
    return [x for x in node.all_input_nodes if x not in originals]
