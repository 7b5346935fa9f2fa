"""A compiled program with several entries, over one copy of its weights and buffers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch

from ascir.errors import AscirError, suggestion
from ascir.runtime import relocation
from ascir.runtime.artifact import Entries
from ascir.runtime.program import CompiledProgram
from ascir.runtime.weights import Weights


class Entry:
    """Call it as its exported program was called."""

    def __init__(self, owner: CompiledEntries, name: str) -> None:
        self._owner, self._name = owner, name
        self.source, self.report = owner._programs[name].source, owner._programs[name].report

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._owner._call_entry(self._name, args, kwargs)


class CompiledEntries(CompiledProgram):
    """Its own `source` and `report` are those of the last entry."""

    def __init__(
        self, entries: Entries, device: torch.device, simulate: bool, most_graphs: int
    ) -> None:
        self._device, self._swapping = device, threading.RLock()
        weights = entries.weights.to(device)
        weights.join(entries.joined)
        if weights.is_shared:
            relocation.join_in_place(weights.values, entries.joined)
        self._entries = entries.with_weights(weights)
        self._programs = {
            name: CompiledProgram(artifact, device, simulate, most_graphs)
            for name, artifact in self._entries.programs.items()
        }
        last = [*self._programs.values()][-1]
        self.source, self.report = last.source, last.report

    @property
    def _weights(self) -> Weights:
        return self._entries.weights

    @property
    def _to_save(self) -> Entries:
        return self._entries

    @property
    def _state(self) -> frozenset[str]:
        return frozenset(name for entry in self._programs.values() for name in entry._state)

    def _adopt(self, weights: Weights) -> None:
        weights.join(self._entries.joined)
        programs = {name: program._twin() for name, program in self._programs.items()}
        for program in programs.values():
            program._adopt(weights)
        self._programs, self._entries = programs, self._entries.with_weights(weights)

    def _call_entry(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self._programs[name](*args, **kwargs)

    @property
    def entries(self) -> Mapping[str, Callable[..., Any]]:
        return {name: Entry(self, name) for name in self._programs}

    def __getitem__(self, name: str) -> Entry:
        if name not in self._programs:
            raise AscirError(
                f"the program has no entry '{name}'{suggestion(str(name), self._programs)}"
            )
        return Entry(self, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        names = " or ".join(f"program[{name!r}]" for name in self._programs)
        hint = "" if self._entries.decoding is None else "program.generate, "
        raise AscirError(f"the program has several entries; call {hint}{names}")
