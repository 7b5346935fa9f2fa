"""Several programs, compiled as the entries of one: they share their weights by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from ascir.analysis.storage import StorageAnalysis
from ascir.errors import AscirError
from ascir.frontend.loading import load_program
from ascir.frontend.traced import Traced, from_export
from ascir.import_fx import Imported, import_traced
from ascir.ir import arguments_of, main_function
from ascir.ir.function import STATE, mark_arguments
from ascir.runtime.memory import Layout, same_values, storage_key
from ascir.runtime.weights import has_data, storage_groups


def import_entries(programs: Mapping[Any, Any]) -> dict[str, Imported]:
    """Each knows which weights the others write, and all have one table of weights."""
    if not programs or not all(isinstance(name, str) and name for name in programs):
        raise AscirError("entries are a mapping from one or more names to exported programs")
    if any(isinstance(program, torch.Tensor) for program in programs.values()):
        load_program(programs)  # It says that a state_dict is no program.
    weights: dict[str, Any] = {}
    traced = {
        name: _sharing(name, from_export(load_program(x)), weights) for name, x in programs.items()
    }
    if len({entry.device for entry in traced.values()}) > 1:
        raise AscirError("the entries were exported on different devices")
    persistent = frozenset[str]().union(*(entry.persistent for entry in traced.values()))
    imported = {
        name: import_traced(replace(entry, weights=weights, persistent=persistent))
        for name, entry in traced.items()
    }
    written = {name for entry in imported.values() for name in _written_weights(entry)}
    state = {
        name for group in storage_groups(weights) if written.intersection(group) for name in group
    }
    for entry in imported.values():
        function = main_function(entry.module)
        marked = {a.ssa for a in arguments_of(function) if a.is_weight and a.name in state}
        mark_arguments(function, marked, STATE)
    return imported


def _is_same(left: Any, right: Any) -> bool:
    if not (isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)):
        return left is right
    if (left.shape, left.dtype, left.device) != (right.shape, right.dtype, right.device):
        return False
    is_one = (storage_key(left), Layout.of(left)) == (storage_key(right), Layout.of(right))
    return is_one or not has_data(left) or same_values(left, right)


def _sharing(entry: str, traced: Traced, weights: dict[str, Any]) -> Traced:
    """Adds to the weights. A constant, which export names by counting, may get a new name."""
    constants = {
        spec.target for spec in traced.input_specs if spec.kind is InputKind.CONSTANT_TENSOR
    }
    renamed: dict[str | None, str] = {}
    for name, value in traced.weights.items():
        if name in weights and not _is_same(weights[name], value):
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
    arguments = [replace(a, has_own_storage=True) for a in arguments_of(function)]
    storage = StorageAnalysis(function.body.block, arguments)
    return (a.name for a in arguments if a.is_weight and storage.of(a.ssa).is_written)
