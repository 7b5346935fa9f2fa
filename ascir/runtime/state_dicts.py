"""Swaps the tensors of a state_dict into a program's weights: all of them, or none."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ascir.checkpoints.files import StoredTensors
from ascir.errors import AscirError, listed, suggestion
from ascir.runtime.memory import Layout, same_values, storage_bytes, without_broadcast
from ascir.runtime.repacking import restored
from ascir.runtime.shared_tensors import scheme_of
from ascir.runtime.weights import Weights, are_one_tensor, has_data, parts_of, storage_groups

_MAX_PROBLEMS = 8


@torch.inference_mode(False)
@torch.no_grad()
def with_state(
    weights: Weights, state: object, strict: bool, device: torch.device, prefix: str
) -> Weights:
    """Return owned weights with copies of the given tensors, whose names lack `prefix`."""
    if not isinstance(state, Mapping):
        raise AscirError(f"expected a state_dict, got {type(state).__name__}")
    own = weights.under(prefix)
    problems = []
    if not isinstance(state, StoredTensors):  # That reads a file for each tensor.
        wrappers = own.values.keys() - parts_of(own.values).keys()
        problems = list(_form_mismatches(own, state, wrappers))
        state = parts_of(state, kept=wrappers)
    groups = storage_groups(own.values)
    problems = problems or [
        *_name_mismatches(own, state, strict, groups),
        *_tensor_mismatches(own, state),
    ]
    if problems:
        raise AscirError("cannot load the state_dict:\n  " + "\n  ".join(problems[:_MAX_PROBLEMS]))
    fresh: dict[str, Any] = {}
    # The largest go first, while there is room for a mapped file's pages beside the copy.
    for names in sorted(groups, key=lambda names: -getattr(own.values[names[0]], "numel", int)()):
        if given := {name: state[name] for name in names if name in state}:
            old = restored({name: own.values[name] for name in names}, device)
            filled = _refilled(old, given, own.device_of(names[0], device))
            fresh |= {prefix + name: tensor for name, tensor in filled.items()}
    values = {name: x for name, x in weights.values.items() if name not in fresh}
    if weights.is_shared:
        shared = {name: x for name, x in values.items() if name.startswith(weights.model_prefix)}
        values |= replace(weights, values=shared).snapshot(device).values
    values |= fresh
    return replace(weights, values={name: values[name] for name in weights.values})


def _refilled(
    old: Mapping[str, torch.Tensor], given: Mapping[str, torch.Tensor], home: torch.device
) -> dict[str, torch.Tensor]:
    """Return tensors of one storage over a new one, since the old one may be a model's."""
    first = next(iter(old.values()))
    if has_data(first):
        base = storage_bytes(first).to(home, copy=True)
    else:
        base = torch.zeros(first.untyped_storage().nbytes(), dtype=torch.uint8, device=home)
    fresh = {name: Layout.of(tensor).over(base) for name, tensor in old.items()}
    for name, value in given.items():
        without_broadcast(fresh[name]).copy_(without_broadcast(value, fresh[name].stride()))
    for name, value in given.items():
        may_differ = len(given) > 1 or 0 in fresh[name].stride()
        if may_differ and not same_values(fresh[name], value.to(fresh[name])):
            raise AscirError(f"the weights {listed(given)} share storage, but got different values")
    return fresh


def _form_mismatches(
    own: Weights, state: Mapping[Any, Any], wrappers: Container[str]
) -> Iterator[str]:
    """Describe the weights that the two sides split into different parts, as torchao does."""
    parts: dict[str, set[str]] = {}
    for name in own.values:
        steps = name.split(".")
        for depth in range(1, len(steps) + 1):
            parts.setdefault(".".join(steps[:depth]), set()).add(name)
    for name, value in state.items():
        given = set(parts_of({name: value}, kept=wrappers))
        if (wanted := parts.get(name, given)) != given:
            yield f"it has {listed(sorted(given))} where the program has {listed(sorted(wanted))}"
        elif name in own.schemes and scheme_of(value) != own.schemes[name]:
            yield f"'{name}' is a {scheme_of(value)}; the program's is a {own.schemes[name]}"


def _name_mismatches(
    own: Weights, state: Mapping[Any, Any], strict: bool, groups: Sequence[Sequence[str]]
) -> Iterator[str]:
    missing, absent = list[str](), set(own.absent)
    for names in groups:
        given = [name for name in names if name in state]
        # A checkpoint commonly holds only one name of a tied weight.
        if given and are_one_tensor(own.values, names):
            continue
        # What has no values yet would be left as zeros in the new storage.
        is_needed = given and names[0] in absent
        lacking = (name for name in names if name not in state)
        missing += (n for n in lacking if is_needed or (strict and n in own.persistent))
    if missing:
        yield f"it lacks {listed(missing)}"
    extra = [str(name) for name in state if name not in own.values]
    if extra and strict:
        yield f"the program has no {listed(extra)}{suggestion(extra[0], missing)}"
    elif extra and len(extra) == len(state):
        ours = listed(list(own.values)[:1]) or "none"
        yield f"no name matches: it has '{extra[0]}', and the program {ours}"


def _tensor_mismatches(own: Weights, state: Mapping[str, Any]) -> Iterator[str]:
    for name, old in own.values.items():
        if name in state and (mismatch := _mismatch(state[name], old)):
            yield f"'{name}' {mismatch}"


def _mismatch(new: Any, old: Any) -> str | None:
    if not isinstance(old, torch.Tensor) or old.layout is not torch.strided:
        return "is no dense tensor in the program, so it cannot be swapped"
    if not isinstance(new, torch.Tensor) or new.layout is not torch.strided or not has_data(new):
        return "must be a dense tensor with data"
    if new.shape != old.shape:
        return f"has shape {list(new.shape)}; expected {list(old.shape)}"
    if new.dtype is not old.dtype and not (new.is_floating_point() and old.is_floating_point()):
        return f"has dtype {new.dtype}; expected {old.dtype}"
    return None
