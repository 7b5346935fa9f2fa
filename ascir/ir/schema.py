"""This module parses operator signatures in PyTorch's schema syntax."""

import ast
import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from ascir import own_operators

MAX_SCHEMA_LENGTH = 8192
_MAX_ENTRY_LENGTH = 512
"""The limit on a type and a name, whose pattern takes quadratic time."""

_HEAD = re.compile(r"([A-Za-z_]\w*)::([A-Za-z_]\w*)(?:\.(\w+))?\((.*)\) -> (.*)", re.ASCII | re.S)
_ENTRY = re.compile(r"([\w.]+(?:\(.*?\))?[\w\[\]?()!*> |-]*?)(?: ([A-Za-z_]\w*))?", re.S)
_ALIAS = re.compile(r"\(([\w|*]+)(!?)(?: -> [\w|*]+)?\)")
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.S)


class Required:
    """The default of an argument that has none."""


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: Any = Required
    keyword_only: bool = False
    alias: str | None = None
    is_written: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is Required

    @property
    def is_list(self) -> bool:
        return "[" in self.type


@dataclass(frozen=True)
class Schema:
    namespace: str
    operator: str
    overload: str
    parameters: tuple[Parameter, ...]
    returns: tuple[Parameter, ...]
    tags: frozenset[str]

    @cached_property
    def name(self) -> str:
        """The full name, such as `aten.slice.Tensor`. The default overload has no suffix."""
        return ".".join(filter(None, (self.namespace, self.operator, self.overload)))

    @property
    def is_foreign(self) -> bool:
        """Whether it is neither torch's nor ascir's, so that nothing is known of what it does."""
        return self.namespace not in ("aten", "prims", own_operators.NAMESPACE)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {parameter.name: parameter.default for parameter in self.parameters}

    @cached_property
    def written(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.is_written]

    @cached_property
    def aliased(self) -> list[str]:
        """The arguments whose storage a result may share."""
        returns_one = any(result.alias for result in self.returns)
        return [parameter.name for parameter in self.parameters if parameter.alias and returns_one]

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **dict(zip(self.defaults, args, strict=False)), **kwargs}


def is_plain_keyword(name: str) -> bool:
    """Return whether Python takes `name=value` in a call, and passes that very name."""
    return name.isascii() and name.isidentifier() and name not in (*keyword.kwlist, "__debug__")


def _split(text: str) -> list[str]:
    """Split the text at the commas that are outside brackets and strings."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([") - (token in ")]")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _default(text: str | None, type_name: str) -> Any:
    if text is None:
        return Required
    try:
        value = ast.literal_eval(text)
        if type_name.rstrip("?") == "float" and value is not None:
            return float(value)
    except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
        return float(text) if text in ("inf", "-inf", "nan") else _Spelled(text)
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float | complex | str | None) for item in items):
        return _Spelled(text)
    return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class _Spelled:
    """A default such as `Mean` that only torch can evaluate. No literal equals it."""

    text: str


def _parameters(text: str) -> tuple[Parameter, ...]:
    parameters, keyword_only = [], False
    for entry in _split(text):
        if entry in ("*", "..."):
            keyword_only = True
            continue
        head, has_default, default = entry.partition("=")
        if alias := _ALIAS.search(head):
            head = head.replace(alias[0], "", 1)
        match = _ENTRY.fullmatch(head) if len(head) <= _MAX_ENTRY_LENGTH else None
        if match is None or (has_default and not match[2]):
            raise ValueError(f"cannot read {entry[:60]!r}")
        type_name, name = match.groups()
        parameters.append(
            Parameter(
                name or "",
                type_name,
                _default(default if has_default else None, type_name),
                keyword_only,
                alias[1] if alias else None,
                bool(alias and alias[2]),
            )
        )
    return tuple(parameters)


def _check_arguments(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    """Check that a call can give each by name, and all up to the last required by position."""
    names = {parameter.name for parameter in parameters}
    if "" in names or len(names) < len(parameters):
        raise ValueError("each argument needs a name of its own")
    unknown = None
    for parameter in (p for p in parameters if not p.keyword_only):
        if parameter.is_required and unknown:
            raise ValueError(f"'{parameter.name}' is required, but '{unknown}' before it is not")
        unknown = parameter.name if isinstance(parameter.default, _Spelled) else unknown
    return parameters


@lru_cache(maxsize=8192)
def parse_schema(line: str) -> Schema:
    """Parse a schema, with its tags after a tab. Raise ValueError if it is malformed."""
    if len(line) > MAX_SCHEMA_LENGTH:
        raise ValueError(f"it has more than {MAX_SCHEMA_LENGTH} characters")
    text, _, tags = line.partition("\t")
    if (match := _HEAD.fullmatch(text)) is None:
        raise ValueError("expected 'namespace::name(arguments) -> results'")
    namespace, operator, overload, parameters, returns = match.groups()
    if returns.startswith("("):
        returns = returns[1:-1]
    return Schema(
        namespace,
        operator,
        overload or "",
        _check_arguments(_parameters(parameters)),
        _parameters(returns),
        frozenset(tags.split()),
    )
