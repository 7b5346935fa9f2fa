"""Live torch operators as the IR names them."""

from functools import cache
from typing import Any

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
