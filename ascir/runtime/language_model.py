"""A causal language model: the entries `prefill` and `decode` over one cache, and `generate`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from ascir.runtime import generation
from ascir.runtime.artifact import MODEL_PREFIX, Decoding, Entries
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.generation_settings import stored_settings
from ascir.runtime.kv_cache import KeyValueCache
from ascir.runtime.memory import untouched_zeros
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.state_dicts import with_state
from ascir.runtime.weights import Weights

if TYPE_CHECKING:
    from ascir.runtime.checkpoints import Checkpoint


def _cache_names(entries: Entries) -> list[str]:
    written = entries.last.compiled.capture.written_weights
    return [name for name in written if not name.startswith(MODEL_PREFIX)]


def _with_an_empty_cache(entries: Entries) -> Entries:
    values = dict(entries.weights.values)
    for name in _cache_names(entries):
        shape, dtype = values[name].shape, values[name].dtype
        with torch.inference_mode(False):
            values[name] = (
                untouched_zeros(math.prod(shape) * dtype.itemsize).view(dtype).view(shape)
            )
    return entries.with_weights(replace(entries.weights, values=values))


class CompiledLanguageModel(CompiledEntries):
    """Its weights go by the names of transformers' model."""

    _prefix = MODEL_PREFIX

    def __init__(
        self, entries: Entries, device: torch.device, simulate: bool, most_graphs: int
    ) -> None:
        # An artifact of format 2 may hold the last request before it was saved.
        super().__init__(_with_an_empty_cache(entries), device, simulate, most_graphs)
        self._new_cache()

    def _new_cache(self) -> None:
        values = self._entries.weights.values
        self._cache = KeyValueCache([values[name] for name in _cache_names(self._entries)])

    @property
    def _decoding(self) -> Decoding:
        assert self._entries.decoding is not None
        return self._entries.decoding

    @property
    def _to_save(self) -> Entries:
        return _with_an_empty_cache(self._entries)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledLanguageModel:
        twin = super().__deepcopy__(memo)
        assert isinstance(twin, CompiledLanguageModel)
        twin._new_cache()
        return twin

    def _swap_in(self, state: object, strict: bool, prefix: str) -> Weights:
        """The cache is no weight of the model, and requests that are under way go on using it."""
        weights = self._weights
        cache = {name: weights.values[name] for name in _cache_names(self._entries)}
        rest = {name: x for name, x in weights.values.items() if name not in cache}
        model = replace(weights, values=SharedTensors(rest) if weights.is_shared else rest)
        swapped = with_state(model, state, strict, self._device, prefix)
        return replace(swapped, values={**swapped.values, **cache})

    def _adopt_checkpoint(self, checkpoint: Checkpoint) -> None:
        from ascir.checkpoints.tokenizers import tokenizer_files

        entries = self._entries
        if checkpoint.source is not None:
            settings = stored_settings(checkpoint.generation_config)
            tokenizer = entries.tokenizer.replaced_by(tokenizer_files(checkpoint.source))
            decoding = replace(self._decoding, settings=settings)
            entries = replace(entries, decoding=decoding, tokenizer=tokenizer)
        super()._adopt_checkpoint(checkpoint)
        self._entries = entries.with_weights(self._entries.weights)

    def _call_entry(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        program, is_prompt = self._programs[name], name == "prefill"
        tokens, *_, last = program._signature.flatten(args, kwargs)
        step: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if isinstance(tokens, torch.Tensor) and tokens.dim() == 2:  # Else the program refuses it.
            rows, slots = tokens.shape
            if not is_prompt:
                is_known = isinstance(last, torch.Tensor) and last.is_cpu and not last.dim()
                slots = int(last) + 1 if is_known and last >= 0 else self._decoding.max_length
            step = self._cache.step(self._cache.direct, rows, slots, is_prompt)
        with step:
            return program(*args, **kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        with self._swapping:
            programs, decoding = self._programs, self._decoding
        steps = generation.Steps(programs["prefill"], programs["decode"], self._cache, self._device)
        return generation.generate(decoding, steps, *args, **kwargs)
