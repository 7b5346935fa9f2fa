"""Wraps an encoder-decoder as three steps without state: `encode`, `prefill` and `decode`.

`encode` also computes cross-attention's keys and values. The other two take those as inputs, and
write the cache that they are given. Each of these is a list: a layer's keys, then its values.
"""

import inspect
import math
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ascir.errors import AscirError
from ascir.pretrained.cache_layers import attention_cache
from ascir.runtime.encoder_decoder_generation import input_name
from ascir.runtime.encoder_decoder_steps import filled_cache
from ascir.runtime.model_shell import cache_argument


class _RecordingLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """A layer that is written once. Unlike transformers' own, it concatenates nothing."""

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        self.keys, self.values = key_states, value_states
        return key_states, value_states


def _call_decoder(model: Any, cache: Cache, hidden: Tensor, **given: Any) -> Tensor:
    if "decoder_position_ids" not in inspect.signature(model.forward).parameters:
        given.pop("decoder_position_ids", None)
    given = {name: value for name, value in given.items() if value is not None}
    given[cache_argument(model)] = cache
    encoded = BaseModelOutput(last_hidden_state=hidden)
    encoded.router_logits = None  # A model with experts copies them to its outputs.
    logits: Tensor = model(encoder_outputs=encoded, use_cache=True, **given).logits
    return logits


class EncoderStep(torch.nn.Module):
    """A step that returns the encoder's hidden states, and cross-attention's keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
        hidden, _, cross = self.with_first_token(inputs, mask)
        return hidden, [x.contiguous() for x in cross]

    def with_first_token(
        self, inputs: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Return the hidden states, and what one token leaves in both of the decoder's caches.

        Of the decoder's work, a compiled `forward` keeps only the projections that it returns.
        """
        given = {} if mask is None else {"attention_mask": mask}
        hidden = self.model.get_encoder()(**{input_name(self.model): inputs}, **given)[0]
        caches = [Cache(layer_class_to_replicate=_RecordingLayer) for _ in range(2)]
        token = inputs.new_zeros(inputs.shape[0], 1, dtype=torch.long)
        _call_decoder(self.model, EncoderDecoderCache(*caches), hidden, decoder_input_ids=token)
        own, cross = ([x for y in c.layers for x in (y.keys, y.values)] for c in caches)  # type: ignore[union-attr]
        if not cross or any(x is None or x.dim() != 4 for x in own + cross):
            raise AscirError("its decoder keeps no keys and values in transformers' cache")
        return hidden, own, cross  # type: ignore[return-value]


class CrossAttentionStep(torch.nn.Module):
    """A step of the decoder that returns logits. Without `start` it prefills an empty cache."""

    def __init__(self, model: Any, width: int) -> None:
        super().__init__()
        self.model, self.width = model, width

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor,
        start: Tensor | None,
        cache: list[Tensor],
        cross: list[Tensor],
        input_mask: Tensor | None,
    ) -> Tensor:
        batch, length = tokens.shape
        slots = torch.arange(length, device=tokens.device) if start is None else start[None]
        # With the keys at hand, the decoder reads only the shape of the hidden states.
        hidden = cross[0].new_zeros(()).expand(batch, cross[0].shape[2], self.width)
        return _call_decoder(
            self.model,
            EncoderDecoderCache(attention_cache(cache, slots, start), filled_cache(cross)),
            hidden,
            decoder_input_ids=tokens,
            decoder_position_ids=positions,
            decoder_attention_mask=mask,
            attention_mask=input_mask,
        )


def fixed_input_shape(model: Any) -> tuple[int, ...]:
    """Return the shape of one sound or image, which the encoder's positions decide."""
    name, encoder = input_name(model), model.get_encoder()
    config = encoder.config
    if name == "pixel_values" and (size := getattr(config, "image_size", None)):
        return config.num_channels, *((size, size) if isinstance(size, int) else size)
    bins, places = (getattr(config, x, None) for x in ("num_mel_bins", "max_source_positions"))
    if name == "input_features" and bins and places:
        strides = (x.stride[0] for x in encoder.children() if isinstance(x, torch.nn.Conv1d))
        return bins, places * math.prod(strides)
    raise AscirError(
        f"its {name} is neither text nor of a fixed size; export its encoder and its decoder "
        "yourself, and compile them as entries"
    )
