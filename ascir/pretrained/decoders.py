"""Wraps a causal language model as two steps, `prefill` and `decode`, over one cache."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from ascir.errors import AscirError
from ascir.runtime.decoding import Decoding
from ascir.runtime.generation_settings import stored_settings
from ascir.runtime.memory import lazy_zeros

_WITH_KEYS = {"full_attention", "sliding_attention", "chunked_attention"}


class _CacheLayer(StaticLayer):  # type: ignore[no-untyped-call]
    """A cache layer that writes at given slots. It keeps every key, so a window is only a mask."""

    def __init__(self, keys: Tensor, values: Tensor, slots: Tensor, start: Tensor | None) -> None:
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.is_initialized = keys, values, True
        self.slots, self.start = slots, start

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        assert self.keys is not None and self.values is not None
        self.keys.index_copy_(2, self.slots, key_states)
        self.values.index_copy_(2, self.slots, value_states)
        return (key_states, value_states) if self.start is None else (self.keys, self.values)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return (query_length if self.start is None else self.max_cache_len), 0

    def get_seq_length(self) -> Any:
        return 0 if self.start is None else self.start


def _cache_argument(model: Any) -> str:
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def call_model(model: Any, cache: Cache, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
    taken = inspect.signature(model.forward).parameters
    given = {"position_ids": positions, "logits_to_keep": 1}
    given = {name: value for name, value in given.items() if name in taken}
    given[_cache_argument(model)] = cache
    logits: Tensor = model(input_ids=tokens, attention_mask=mask, use_cache=True, **given).logits
    return logits[:, -1]


class DecoderStep(torch.nn.Module):
    """A step that returns the last token's logits. Without `start` it prefills an empty cache."""

    def __init__(self, model: Any, batch: int, length: int) -> None:
        super().__init__()
        self.model = model
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
        if others := sorted(set(kinds) - _WITH_KEYS):
            raise AscirError(
                f"it has layers of {others[0]}, whose state is no cache of keys and values"
            )
        probe, ids = Cache(layer_class_to_replicate=DynamicLayer), torch.zeros(1, 1).long()
        call_model(model, probe, ids, ids, ids == 0)
        if not probe.layers:
            raise AscirError("it keeps no cache of keys and values")
        # A spare row, since export would take a whole batch for a case of its own.
        rows = batch + 1 if batch > 1 else 1
        for number, layer in enumerate(probe.layers):
            for name in ("keys", "values"):
                seen = getattr(layer, name)
                zeros = lazy_zeros((rows, seen.shape[1], length, seen.shape[3]), seen.dtype)
                self.register_buffer(f"{name}{number}", zeros, persistent=False)

    @property
    def cache(self) -> list[Tensor]:
        """The keys and then the values of each layer."""
        return list(self.buffers(recurse=False))

    def forward(
        self, tokens: Tensor, positions: Tensor, mask: Tensor, start: Tensor | None = None
    ) -> Tensor:
        batch, length = tokens.shape
        slots = torch.arange(length, device=tokens.device) if start is None else start[None]
        pairs = zip(self.cache[::2], self.cache[1::2], strict=True)
        layers: list[Any] = [_CacheLayer(k[:batch], v[:batch], slots, start) for k, v in pairs]
        return call_model(self.model, Cache(layers=layers), tokens, positions, mask)


class _FilledCache(Cache):
    """A cache that knows only how many tokens it holds."""

    def __init__(self, length: int) -> None:
        super().__init__(layers=[DynamicLayer()])  # type: ignore[no-untyped-call]
        self.length = length

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length


def _restarts(model: Any, length: int) -> tuple[int, ...]:
    """Return the lengths at which the model drops its cache, as Phi-3 does for a new RoPE."""
    prepare = model.prepare_inputs_for_generation
    if prepare.__func__ is GenerationMixin.prepare_inputs_for_generation:
        return ()
    tokens, name = torch.zeros(1, length, dtype=torch.long), _cache_argument(model)
    mask = torch.ones_like(tokens)

    def drops_it(count: int) -> bool:
        given = {name: _FilledCache(count - 1), "attention_mask": mask[:, :count]}
        return prepare(tokens[:, :count], next_sequence_length=1, **given).get(name) is None

    return tuple(filter(drops_it, range(2, length)))


def decoding_of(model: Any, batch: int, length: int) -> Decoding:
    vocabulary = model.get_input_embeddings().weight.shape[0]
    settings = stored_settings(model.generation_config)
    return Decoding(batch, length, vocabulary, settings, _restarts(model, length))
