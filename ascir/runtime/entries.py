"""Runs a compiled program that has several entries over one copy of its weights and buffers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch

from ascir.errors import AscirError, suggestion
from ascir.runtime import ranks
from ascir.runtime.loaded_module import LoadedModule
from ascir.runtime.program import CompiledProgram
from ascir.torch_internals.dispatch import disable_dynamo


class Entry:
    """One entry of a program. Call it as its exported program was called."""

    def __init__(self, module: LoadedModule, call: Callable[[Any, Any], Any]) -> None:
        self.source, self.report, self._call = module.artifact.source, module.artifact.report, call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._call_after_a_graph_break(*args, **kwargs)
        return self._call(args, kwargs)

    _call_after_a_graph_break = disable_dynamo(__call__)


class CompiledEntries(CompiledProgram):
    """A program with several entries. Its own `source` and `report` are those of the last."""

    def _call_entry(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self._artifact.sharding is None:
            return self._modules[name].call(self._forwards[name], args, kwargs)
        with ranks.taking_turn():
            return self._modules[name].call(self._forwards[name], args, kwargs)

    @property
    def entries(self) -> Mapping[str, Callable[..., Any]]:
        return {name: self[name] for name in self._modules}

    def __getitem__(self, name: str) -> Entry:
        if name not in self._modules:
            raise AscirError(
                f"the program has no entry '{name}'{suggestion(str(name), self._modules)}"
            )
        return Entry(self._modules[name], functools.partial(self._call_entry, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        names = " or ".join(f"program[{name!r}]" for name in self._modules)
        hint = "" if self._artifact.decoding is None else "program.generate, "
        raise AscirError(f"the program has several entries; call {hint}{names}")
