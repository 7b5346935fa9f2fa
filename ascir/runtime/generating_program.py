"""Defines what all programs that generate have in common."""

import abc
import functools
from dataclasses import replace
from typing import Any

import torch

from ascir.runtime.artifact import MODEL_PREFIX, Entries
from ascir.runtime.checkpoints import Checkpoint
from ascir.runtime.decoding import Decoding
from ascir.runtime.entries import CompiledEntries, Entry
from ascir.runtime.model_shell import model_shell, quantize_shell


class GeneratingProgram(CompiledEntries, abc.ABC):
    """A program that can generate. Its weights have the names of transformers' model."""

    def __init__(
        self, entries: Entries, device: torch.device, simulate: bool, most_graphs: int
    ) -> None:
        named = entries.with_weights(replace(entries.weights, model_prefix=MODEL_PREFIX))
        super().__init__(named, device, simulate, most_graphs)

    @staticmethod
    @abc.abstractmethod
    def stored_settings(config: Any) -> str:
        """Return a model's `generation_config` as `Decoding.settings`."""

    @property
    def _decoding(self) -> Decoding:
        assert self._artifact.decoding is not None
        return self._artifact.decoding

    @functools.cached_property
    def _shell(self) -> Any:
        assert self._weights.origin is not None
        shell = model_shell(self._weights.origin, self._device)
        quantize_shell(shell, self._weights.origin, self._weights.values)
        return shell

    def _current(self) -> tuple[Decoding, dict[str, Entry]]:
        """Return the settings and the entries for a request, which a swap of weights leaves."""
        with self._swap_lock:
            return self._decoding, {
                name: Entry(module, functools.partial(module.call, self._forwards[name]))
                for name, module in self._modules.items()
            }

    def _adopt_checkpoint(self, checkpoint: Checkpoint) -> None:
        decoding = self._decoding
        if checkpoint.source is not None:
            settings = self.stored_settings(checkpoint.generation_config)
            decoding = replace(decoding, settings=settings)
        super()._adopt_checkpoint(checkpoint)
        self._artifact = replace(self._artifact, decoding=decoding)
