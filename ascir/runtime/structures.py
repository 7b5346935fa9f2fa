"""Converts the structure of a program's arguments and results to and from JSON.

torch's own serialiser refuses plain named tuples, and turns a tuple key into a list.
"""

import ast
import collections
import functools
import importlib
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ascir.errors import AscirError, first_line
from ascir.runtime.artifact import tuples
from ascir.runtime.assumptions import Assumptions
from ascir.runtime.calling import Signature, children_of
from ascir.torch_internals import pytree

_PLAIN_FIELDS = ("by_position", "conflated", "is_functionalized")
"""The fields of a signature that are plain data. Older formats lack some of them."""


def signature_to_json(signature: Signature) -> dict[str, Any]:
    inputs = zip(signature.names, signature.structures, strict=True)
    return {
        "inputs": [[name, _to_json(structure)] for name, structure in inputs],
        "output": _to_json(signature.output),
        **{name: getattr(signature, name) for name in _PLAIN_FIELDS},
        "assumptions": signature.assumptions and asdict(signature.assumptions),
    }


def signature_from_json(data: Mapping[str, Any]) -> Signature:
    recorded = tuples(data.get("assumptions"))
    return Signature(
        tuple(name for name, _ in data["inputs"]),
        tuple(_from_json(structure) for _, structure in data["inputs"]),
        _from_json(data["output"]),
        assumptions=Assumptions.from_json(recorded) if recorded else Assumptions(),
        **{name: tuples(data[name]) for name in _PLAIN_FIELDS if name in data},
    )


def _to_json(structure: pytree.TreeSpec) -> dict[str, Any] | None:
    if structure.is_leaf():
        return None
    kind, context = structure.type, structure.context
    details: dict[str, Any]
    if kind is collections.namedtuple:
        kind, details = context, {"fields": list(context._fields)}
    elif _is_literal(context):
        details = {"context": repr(context)}
    elif (codec := pytree.SUPPORTED_SERIALIZED_TYPES.get(kind)) and codec.to_dumpable_context:
        details = {"dumped": codec.to_dumpable_context(context)}
    else:
        raise AscirError(
            f"cannot save the structure of a {kind.__name__}: {context!r} is no plain literal"
        )
    children = [_to_json(child) for child in children_of(structure)]
    return {"type": f"{kind.__module__}:{kind.__qualname__}", **details, "children": children}


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _from_json(data: Mapping[str, Any] | None) -> pytree.TreeSpec:
    if data is None:
        return pytree.tree_structure(0)
    children = [_from_json(child) for child in data["children"]]
    module, _, name = data["type"].partition(":")
    if "fields" in data:
        return pytree.TreeSpec(
            collections.namedtuple, _named_tuple(module, name, data["fields"]), children
        )
    kind = _registered_type(module, name)
    if "context" in data:
        return pytree.TreeSpec(kind, ast.literal_eval(data["context"]), children)
    restore: Any = pytree.SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context
    return pytree.TreeSpec(kind, restore(data["dumped"]), children)


def _named_tuple(module: str, name: str, fields: list[str]) -> Any:
    """Return the original class if it is imported, and otherwise one like it."""
    home: Any = sys.modules.get(module)
    found = functools.reduce(lambda scope, part: getattr(scope, part, None), name.split("."), home)
    if getattr(found, "_fields", None) == tuple(fields):
        return found
    return collections.namedtuple(name.rpartition(".")[2], fields, rename=True)


def _registered_type(module: str, name: str) -> Any:
    def find() -> Any:
        kinds = reversed(pytree.SUPPORTED_NODES)
        return next((k for k in kinds if (k.__module__, k.__qualname__) == (module, name)), None)

    need = f"the program takes or returns a {module}.{name}"
    if find() is None:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise AscirError(f"{need}, which cannot be imported: {first_line(error)}") from None
    if (kind := find()) is None:
        raise AscirError(f"{need}; register it with torch's pytree first, as it was for export")
    return kind
