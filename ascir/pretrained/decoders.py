"""A causal language model as two modules, `prefill` and `decode`, over one cache."""

from __future__ import annotations

import inspect
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from ascir.errors import AscirError
from ascir.runtime.artifact import Decoding
from ascir.runtime.memory import untouched_zeros

_WITH_KEYS = {"full_attention", "sliding_attention", "chunked_attention"}
_UNAPPLIED = (
    *("no_repeat_ngram_size", "min_length", "min_new_tokens", "bad_words_ids", "sequence_bias"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id"),
)


class _Layer(StaticLayer):  # type: ignore[no-untyped-call]
    """It keeps every key, so a sliding window is only a mask, and it is told where to write."""

    def __init__(self, keys: Tensor, values: Tensor, places: Tensor, start: Tensor | None) -> None:
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.is_initialized = keys, values, True
        self.places, self.start = places, start

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        assert self.keys is not None and self.values is not None
        self.keys.index_copy_(2, self.places, key_states)
        self.values.index_copy_(2, self.places, value_states)
        return (key_states, value_states) if self.start is None else (self.keys, self.values)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return (query_length if self.start is None else self.max_cache_len), 0

    def get_seq_length(self) -> Any:
        return 0 if self.start is None else self.start


def _call(model: Any, cache: Cache, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
    taken = inspect.signature(model.forward).parameters
    given = {"position_ids": positions, "logits_to_keep": 1}
    given = {name: value for name, value in given.items() if name in taken}
    given["cache" if "cache" in taken else "past_key_values"] = cache
    logits: Tensor = model(input_ids=tokens, attention_mask=mask, use_cache=True, **given).logits
    return logits[:, -1]


class Step(torch.nn.Module):
    """The logits after the last token. Without `start` it reads a prompt into an empty cache."""

    def __init__(self, model: Any, batch: int, length: int) -> None:
        super().__init__()
        self.model = model
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
        if others := sorted(set(kinds) - _WITH_KEYS):
            raise AscirError(
                f"it has layers of {others[0]}, whose state is no cache of keys and values"
            )
        with FakeTensorMode(allow_non_fake_inputs=True):
            probe, ids = (
                Cache(layer_class_to_replicate=DynamicLayer),
                torch.zeros(1, 2, dtype=torch.long),
            )
            _call(model, probe, ids, ids, ids == 0)
        if not probe.layers:
            raise AscirError("it keeps no cache of keys and values")
        self.layers = len(probe.layers)
        for number, layer in enumerate(probe.layers):
            for name in ("keys", "values"):
                seen = getattr(layer, name)
                # A spare row, since export would take a whole batch for a case of its own.
                shape = (batch + (batch > 1), seen.shape[1], length, seen.shape[3])
                zeros = untouched_zeros(math.prod(shape) * seen.itemsize).view(seen.dtype)
                self.register_buffer(f"{name}{number}", zeros.view(shape), persistent=False)

    def forward(
        self, tokens: Tensor, positions: Tensor, mask: Tensor, start: Tensor | None = None
    ) -> Tensor:
        batch, length = tokens.shape
        places = torch.arange(length, device=tokens.device) if start is None else start[None]

        def layer(number: int) -> _Layer:
            keys, values = (getattr(self, f"{name}{number}")[:batch] for name in ("keys", "values"))
            return _Layer(keys, values, places, start)

        cache = Cache(layers=list(map(layer, range(self.layers))))
        return _call(self.model, cache, tokens, positions, mask)


def decoding_of(model: Any, batch: int, length: int) -> Decoding:
    settings = model.generation_config
    if unapplied := [name for name in _UNAPPLIED if getattr(settings, name, None)]:
        warnings.warn(
            f"generate does not apply the model's {' and '.join(unapplied)}; "
            "pass transformers' logits processor for it",
            stacklevel=1,
        )
    ends = settings.eos_token_id
    return Decoding(
        batch,
        length,
        model.get_input_embeddings().weight.shape[0],
        tuple(ends) if isinstance(ends, list | tuple) else () if ends is None else (ends,),
        settings.pad_token_id,
        settings.repetition_penalty or 1.0,
    )
