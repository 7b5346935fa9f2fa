"""Runs a graph of Dynamo's whose parameters are weights, although each call passes them."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from ascir.runtime.program import CompiledProgram
from ascir.torch_internals.storage import storage_address


def _addresses(parameters: list[torch.Tensor]) -> list[object]:
    """Return where the parameters lie. Dynamo guards the rest of their layout."""
    return [*map(storage_address, parameters), *map(torch.Tensor.storage_offset, parameters)]


class FrozenGraph:
    """A graph that is loaded once for each set of parameters, since a class's modules share it."""

    def __init__(self, program: CompiledProgram, weights: Mapping[int, str]) -> None:
        self._program = program
        self._names = weights
        self._loaded: dict[tuple[int, ...], tuple[object, CompiledProgram]] = {}

    def __call__(self, *args: Any) -> Any:
        parameters = [args[index] for index in self._names]
        key = tuple(map(id, parameters))
        known = self._loaded.get(key)
        if known is None:
            for parameter in parameters:
                weakref.finalize(parameter, self._loaded.pop, key, None)
        if known is None or known[0] != _addresses(parameters):
            program = self._program._sharing(
                dict(zip(self._names.values(), parameters, strict=True))
            )
            known = self._loaded[key] = _addresses(parameters), program
        return known[1](*(arg for index, arg in enumerate(args) if index not in self._names))
