"""Runs the decoder of an encoder-decoder step by step, over a cache that one request owns."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache

from ascir.runtime.decoding import Decoding
from ascir.runtime.generation_inputs import check_length

_FEWEST_SLOTS = 32


class Workspace:
    """Tensors that keep their addresses from one request to the next, as a captured step needs.

    They have the greatest lengths, so one graph serves all requests of a batch size.
    """

    def __init__(self, rows: int) -> None:
        self.rows, self.lock = rows, threading.Lock()
        self._tensors: dict[object, Tensor] = {}

    def zeros(self, key: object, shape: Sequence[int], like: Tensor) -> Tensor:
        if key not in self._tensors:
            with torch.inference_mode(False):
                self._tensors[key] = like.new_empty(self.rows, *shape[1:])
        return self._tensors[key][: shape[0]].zero_()


@dataclass(frozen=True)
class Steps:
    encode: Callable[..., tuple[Tensor, list[Tensor]]]
    prefill: Callable[..., Tensor]
    decode: Callable[..., Tensor]


class FilledLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.is_initialized = keys, values, True
        self.dtype, self.device = keys.dtype, keys.device


def filled_cache(tensors: Sequence[Tensor]) -> Any:
    """Return transformers' cache over the keys and then the values of each layer."""
    return Cache(layers=list(map(FilledLayer, tensors[::2], tensors[1::2])))


class Sequences(EncoderDecoderCache):
    """A batch of sequences that are being decoded. To transformers, it is their cache."""

    def __init__(
        self,
        decoding: Decoding,
        steps: Steps,
        cross: list[Tensor],
        input_mask: Tensor | None,
        workspace: Workspace | None,
    ) -> None:
        super().__init__(Cache(layers=[]), filled_cache(cross))
        self._decoding, self._steps, self._workspace = decoding, steps, workspace
        self._cache: list[Tensor] = []
        self._length = self._slots = 0
        if workspace is not None:
            width = decoding.max_input_length or cross[0].shape[2]
            cross = [self._padded(("cross", n), x, 2, width) for n, x in enumerate(cross)]
            if input_mask is not None:
                input_mask = self._padded("input_mask", input_mask, 1, width)
        self._cross, self._input_mask = cross, input_mask

    def prefill(self, tokens: Tensor, positions: Tensor | None, mask: Tensor) -> Tensor:
        """Return the logits of each token of the prompt."""
        (rows, length), like = tokens.shape, self._cross[0]
        self._cache = [like.new_empty(rows, h, 0, d) for h, d in self._decoding.cache_shapes]
        self._mask = mask[:, :0]
        self._reserve(length)
        self._mask[:, :length] = mask
        if positions is None:
            positions = torch.arange(length, device=tokens.device)
        given = (x.expand(rows, length).contiguous() for x in (tokens, positions, mask))
        return self._run(self._steps.prefill, length, *given, None)

    def decode(self, token: Tensor, position: Tensor | None) -> Tensor:
        """Return the logits of one more token."""
        self._reserve(self._length + 1)
        start = token.new_full((), self._length)
        position = (start if position is None else position).expand_as(token).clone()
        return self._run(self._steps.decode, 1, token, position, self._mask, start)

    def _run(self, entry: Callable[..., Tensor], count: int, *given: Tensor | None) -> Tensor:
        logits = entry(*given, self._cache, self._cross, self._input_mask)
        self._length += count
        self.self_attention_cache = filled_cache([x[:, :, : self._length] for x in self._cache])
        return logits

    def reorder_cache(self, beam_idx: Tensor) -> None:
        # A beam continues another of the same input, so cross-attention's part stays.
        for tensor in self._cache:
            tensor[:, :, : self._length] = tensor[:, :, : self._length].index_select(0, beam_idx)

    def leave_workspace(self) -> None:
        """Copy the keys, which `generate` may return, before another request overwrites them."""
        if self._workspace is not None:
            kept = [x[:, :, : self._length].clone() for x in self._cache]
            self.self_attention_cache, self._workspace = filled_cache(kept), None

    def _reserve(self, length: int) -> None:
        """Make room for `length` tokens. Doubling keeps what attention reads near what it needs."""
        if length <= self._slots:
            return
        limit = self._decoding.max_length
        check_length(length, limit, f"{length} tokens for the decoder are")
        self._slots = limit if self._workspace else min(max(2 * length, _FEWEST_SLOTS), limit)
        self._cache = [self._padded(n, x, 2, self._slots) for n, x in enumerate(self._cache)]
        self._mask = self._padded("mask", self._mask, 1, self._slots)
        self._mask[:, self._length :] = True

    def _padded(self, key: object, tensor: Tensor, axis: int, size: int) -> Tensor:
        """Return a longer copy. It ends in zeros, since a mask does not hide a NaN."""
        shape, space = [*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]], self._workspace
        padded = space.zeros(key, shape, tensor) if space else tensor.new_zeros(shape)
        padded.narrow(axis, 0, tensor.shape[axis]).copy_(tensor)
        return padded
