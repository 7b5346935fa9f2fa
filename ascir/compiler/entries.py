"""Imports several programs as the entries of one, which share their weights by name."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from ascir.analysis.storage import with_separate_arguments
from ascir.errors import AscirError
from ascir.frontend.loading import load_program
from ascir.frontend.traced import Traced, from_export
from ascir.import_fx import Imported, import_traced
from ascir.ir import arguments_of, main_function
from ascir.ir.function import STATE, mark_arguments
from ascir.runtime.memory import Layout, are_alike, same_values, storage_key
from ascir.runtime.weights import has_data, storage_groups


def import_entries(programs: Mapping[Any, Any]) -> dict[str, Imported]:
    """Import the programs over one table of weights, and mark the weights that any writes."""
    if not programs or not all(isinstance(name, str) and name for name in programs):
        raise AscirError("entries are a mapping from one or more names to exported programs")
    if any(isinstance(program, torch.Tensor) for program in programs.values()):
        load_program(programs)  # It says that a state_dict is no program.
    weights: dict[str, Any] = {}
    exported = {name: from_export(load_program(x)) for name, x in programs.items()}
    traced = {name: _add_weights(name, entry, weights) for name, entry in exported.items()}
    if len({entry.device for entry in traced.values()}) > 1:
        raise AscirError("the entries were exported on different devices")
    persistent = frozenset[str]().union(*(entry.persistent for entry in traced.values()))
    slots = collections.ChainMap(*(dict(entry.slots) for entry in traced.values()))
    common: dict[str, Any] = {
        "weights": weights,
        "persistent": persistent,
        "slots": {name: x for name, x in slots.items() if x[0].chain()[-1] is weights[name]},
        "origin": next(filter(None, (entry.origin for entry in traced.values())), None),
        "schemes": {k: x for entry in traced.values() for k, x in entry.schemes.items()},
    }
    imported = {name: import_traced(replace(entry, **common)) for name, entry in traced.items()}
    written = {name for entry in imported.values() for name in _written_weights(entry)}
    state = {
        name for group in storage_groups(weights) if written.intersection(group) for name in group
    }
    # Files cannot show whether they came from one model, so for them the name decides.
    live = [exported[name] for name, x in programs.items() if isinstance(x, ExportedProgram)]
    for name in sorted(state):
        held = [entry.weights[name] for entry in live if name in entry.weights]
        if not all(_is_same_tensor(held[0], other) for other in held[1:]):
            raise AscirError(
                f"the entries write '{name}', but each has its own. Entries share weights by name, "
                "so export each from one module that holds the whole model, or give .pt2 paths"
            )
    for entry in imported.values():
        function = main_function(entry.module)
        marked = {a.ssa for a in arguments_of(function) if a.is_weight and a.name in state}
        mark_arguments(function, marked, STATE)
    return imported


def are_of_one_model(programs: Iterable[Any]) -> bool:
    """Return whether each name stands for the very same tensor in all of them."""
    first: dict[str, Any] = {}
    for program in programs:
        if not isinstance(program, ExportedProgram):
            return False
        if not all(
            _is_same_tensor(first.setdefault(k, x), x) for k, x in program.state_dict.items()
        ):
            return False
    return True


def _is_same_tensor(left: Any, right: Any) -> bool:
    if left is right or not (storage_key(left) and storage_key(right)):
        return left is right
    return (storage_key(left), Layout.of(left)) == (storage_key(right), Layout.of(right))


def _has_same_values(left: Any, right: Any) -> bool:
    if not (isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)):
        return left is right
    if not are_alike(left, right):
        return False
    return _is_same_tensor(left, right) or not has_data(left) or same_values(left, right)


def _add_weights(entry: str, traced: Traced, weights: dict[str, Any]) -> Traced:
    """Add the entry's weights. A constant, which export names by counting, may get a new name."""
    constants = {
        spec.target for spec in traced.input_specs if spec.kind is InputKind.CONSTANT_TENSOR
    }
    renamed: dict[str | None, str] = {}
    for name, value in traced.weights.items():
        if name in weights and not _has_same_values(weights[name], value):
            if name not in constants:
                raise AscirError(
                    f"entry '{entry}' has another '{name}' than an earlier entry. Entries share "
                    "weights by name, so export each from a module that holds the whole model"
                )
            renamed[name] = f"{entry}.{name}"
        weights.setdefault(renamed.get(name, name), value)
    specs = [
        replace(spec, target=renamed.get(spec.target, spec.target)) for spec in traced.input_specs
    ]
    return replace(traced, input_specs=specs)


def _written_weights(entry: Imported) -> Iterator[str]:
    function = main_function(entry.module)
    arguments, storage = arguments_of(function), with_separate_arguments(function)
    return (a.name for a in arguments if a.is_weight and storage.of(a.ssa).is_written)
