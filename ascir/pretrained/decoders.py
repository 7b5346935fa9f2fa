"""Wraps a causal language model as two steps, `prefill` and `decode`, over one cache."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.cache_utils import Cache, DynamicLayer

from ascir.checkpoints.deferred import lazy_zeros
from ascir.pretrained.cache_layers import CacheLayout
from ascir.pretrained.comparing import quietly
from ascir.pretrained.recurrences import Recurrences
from ascir.pretrained.sketches import sketched
from ascir.runtime.decoding import Decoding
from ascir.runtime.generation_settings import stored_settings
from ascir.runtime.model_shell import cache_argument


def call_model(
    model: Any, cache: Cache, tokens: Tensor, positions: Tensor, mask: Tensor | None
) -> Tensor:
    taken = inspect.signature(model.forward).parameters
    given = {"position_ids": positions, "logits_to_keep": 1}
    given = {name: value for name, value in given.items() if name in taken}
    given[cache_argument(model)] = cache
    logits: Tensor = model(input_ids=tokens, attention_mask=mask, use_cache=True, **given).logits
    return logits[:, -1]


class DecoderStep(torch.nn.Module):
    """A step that returns the last token's logits. Without `start` it prefills an empty cache."""

    def __init__(self, model: Any, batch: int, length: int) -> None:
        super().__init__()
        self.model = model
        ids = torch.zeros(1, 1, dtype=torch.long)
        self._recurrences, probe = Recurrences(model), sketched(model)
        with quietly(), Recurrences(probe).substituted():
            self.layout = CacheLayout(
                model.config, length, lambda cache: call_model(probe, cache, ids, ids, ids == 0)
            )
        # A spare row, since export would take a whole batch for a case of its own.
        rows = batch + 1 if batch > 1 else 1
        for name, (shape, dtype) in self.layout.buffers.items():
            self.register_buffer(name, lazy_zeros((rows, *shape), dtype), persistent=False)

    @property
    def cache(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(recurse=False))

    def forward(
        self, tokens: Tensor, positions: Tensor, mask: Tensor, start: Tensor | None = None
    ) -> Tensor:
        batch, length = tokens.shape
        slots = torch.arange(length, device=tokens.device) if start is None else start[None]
        cache = self.layout.over(self.cache, batch, slots, start)
        # A new token is never padding, so after the prompt a mask only hides keys.
        needs_mask = start is None or self.layout.has_keys
        with self._recurrences.substituted():
            return call_model(self.model, cache, tokens, positions, mask if needs_mask else None)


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
    tokens, name = torch.zeros(1, length, dtype=torch.long), cache_argument(model)
    mask = torch.ones_like(tokens)

    def drops_it(count: int) -> bool:
        given = {name: _FilledCache(count - 1), "attention_mask": mask[:, :count]}
        return prepare(tokens[:, :count], next_sequence_length=1, **given).get(name) is None

    return tuple(filter(drops_it, range(2, length)))


def decoding_of(model: Any, batch: int, length: int) -> Decoding:
    vocabulary = model.get_input_embeddings().weight.shape[0]
    settings = stored_settings(model.generation_config)
    return Decoding(batch, length, vocabulary, settings, _restarts(model, length))
