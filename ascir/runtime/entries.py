"""Runs a compiled program that has several entries over one copy of its weights and buffers."""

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
    """One entry of a program. Call it as its exported program was called."""

    def __init__(self, owner: CompiledEntries, name: str) -> None:
        self._owner, self._name = owner, name
        self.source, self.report = owner._programs[name].source, owner._programs[name].report

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._owner._call_entry(self._name, args, kwargs)


class CompiledEntries(CompiledProgram):
    """A program with several entries. Its own `source` and `report` are those of the last."""

    _artifact: Entries

    def __init__(
        self, entries: Entries, device: torch.device, simulate: bool, most_graphs: int
    ) -> None:
        self._device, self._swap_lock = device, threading.RLock()
        weights = entries.weights.to(device)
        weights.join(entries.joined)
        if weights.is_shared:
            relocation.join_in_place(weights.values, entries.joined)
        self._artifact = entries.with_weights(weights)
        self._programs = {
            name: CompiledProgram(artifact, device, simulate, most_graphs)
            for name, artifact in self._artifact.programs.items()
        }
        last = [*self._programs.values()][-1]
        self.source, self.report = last.source, last.report

    def _adopt(self, weights: Weights) -> None:
        weights.join(self._artifact.joined)
        programs = {name: program._shallow_copy() for name, program in self._programs.items()}
        for program in programs.values():
            program._adopt(weights)
        self._programs, self._artifact = programs, self._artifact.with_weights(weights)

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
        hint = "" if self._artifact.decoding is None else "program.generate, "
        raise AscirError(f"the program has several entries; call {hint}{names}")
