"""Runs a causal language model, whose entries `prefill` and `decode` share one cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch

from ascir.checkpoints.deferred import lazy_zeros
from ascir.runtime import generation, image_prompts, ranks
from ascir.runtime.artifact import MODEL_PREFIX, Entries
from ascir.runtime.generating_program import GeneratingProgram
from ascir.runtime.generation_settings import stored_settings
from ascir.runtime.kv_cache import KeyValueCache


def _cache_names(entries: Entries) -> list[str]:
    written = entries.last.compiled.capture.written_weights
    return [name for name in written if not name.startswith(MODEL_PREFIX)]


def _empty_cache(entries: Entries) -> dict[str, torch.Tensor]:
    values = entries.weights.values
    return {x: lazy_zeros(values[x].shape, values[x].dtype) for x in _cache_names(entries)}


class CompiledLanguageModel(GeneratingProgram):
    """A program that continues a prompt."""

    stored_settings = staticmethod(stored_settings)

    def __init__(
        self, entries: Entries, device: torch.device, simulate: bool, most_graphs: int
    ) -> None:
        # An artifact of format 2 may hold the last request before it was saved.
        # A second table would keep each weight alive that the program replaces.
        cast("dict[str, Any]", entries.weights.values).update(_empty_cache(entries))
        super().__init__(entries, device, simulate, most_graphs)
        self._new_cache()

    def _new_cache(self) -> None:
        values = self._artifact.weights.values
        self._cache = KeyValueCache([values[name] for name in _cache_names(self._artifact)])

    @property
    def _to_save(self) -> Entries:
        values = {**self._weights.values, **_empty_cache(self._artifact)}
        return self._artifact.with_weights(replace(self._weights, values=values))

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledLanguageModel:
        copy = super().__deepcopy__(memo)
        assert isinstance(copy, CompiledLanguageModel)
        copy._new_cache()
        return copy

    def _call_entry(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tokens, *_, last = self._modules[name].artifact.signature.flatten(args, kwargs)
        if not isinstance(tokens, torch.Tensor) or tokens.dim() != 2:  # The program refuses it.
            return super()._call_entry(name, args, kwargs)
        (rows, slots), is_prompt = tokens.shape, name != "decode"
        if not is_prompt:
            is_known = isinstance(last, torch.Tensor) and last.is_cpu and not last.dim()
            slots = int(last) + 1 if is_known and last >= 0 else self._decoding.max_length
        with self._cache.step(self._cache.direct, rows, slots, is_prompt):
            return super()._call_entry(name, args, kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        with self._swap_lock:
            (decoding, entries), weights = self._current(), self._weights.values
        steps = generation.Steps(entries["prefill"], entries["decode"], self._cache, self._device)
        if (prefill := entries.get(image_prompts.ENTRY)) is not None:

            def image_prompt(*given: Any) -> image_prompts.ImagePrompt:
                return image_prompts.with_weights(self._shell, weights, *given)

            steps = replace(steps, prefill_images=prefill, image_prompt=image_prompt)
        if self._artifact.sharding is None:
            return generation.generate(decoding, steps, *args, **kwargs)
        with ranks.taking_turn():
            return generation.generate(decoding, replace(steps, is_sharded=True), *args, **kwargs)
