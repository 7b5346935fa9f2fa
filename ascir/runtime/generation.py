"""Tokens from a language model's `prefill` and `decode` entries, as transformers gives them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError
from ascir.runtime.artifact import Decoding


def _integers(value: Any, name: str) -> Tensor:
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise AscirError(f"{name} must be a tensor of [batch, length], not {value!r:.60}") from None
    if tensor.dim() != 2 or not tensor.numel():
        raise AscirError(
            f"{name} has shape {list(tensor.shape)}; expected [batch, length], not empty"
        )
    if tensor.is_floating_point() and name == "input_ids":
        raise AscirError(f"input_ids has dtype {tensor.dtype}; expected integers")
    return tensor.long()


def _check_limits(decoding: Decoding, tokens: Tensor, count: int) -> None:
    (batch, length), again = tokens.shape, "compile the model again with a larger"
    if type(count) is not int or count < 1:
        raise AscirError(f"max_new_tokens must be a positive int, not {count!r}")
    if batch > decoding.max_batch:
        raise AscirError(
            f"a batch of {batch} is above the limit, {decoding.max_batch}; {again} --max-batch"
        )
    if length + count > decoding.max_length:
        raise AscirError(
            f"a prompt of {length} and {count} new tokens are above the limit, "
            f"{decoding.max_length} in all; {again} --max-length"
        )
    if not 0 <= (low := int(tokens.min())) <= (high := int(tokens.max())) < decoding.vocabulary:
        raise AscirError(
            f"token {low if low < 0 else high} is not among the model's {decoding.vocabulary}"
        )


def _penalised(scores: Tensor, tokens: Tensor, penalty: float) -> Tensor:
    seen = scores.gather(1, tokens)
    return scores.scatter(1, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))


@torch.no_grad()
def generate(
    decoding: Decoding,
    prefill: Callable[..., Tensor],
    decode: Callable[..., Tensor],
    device: torch.device,
    input_ids: Any,
    attention_mask: Any = None,
    *,
    max_new_tokens: int = 20,
    eos_token_id: int | list[int] | None = None,
    pad_token_id: int | None = None,
    logits_processor: Callable[[Tensor, Tensor], Tensor] | None = None,
    do_sample: bool = False,
    streamer: Any = None,
) -> Tensor:
    """The prompts with their new tokens. A sequence that has ended is padded."""
    tokens = _integers(input_ids, "input_ids")
    _check_limits(decoding, tokens, max_new_tokens)
    ends = (
        torch.tensor(decoding.end_tokens if eos_token_id is None else eos_token_id).long().view(-1)
    )
    pad = decoding.pad_token if pad_token_id is None else pad_token_id
    if attention_mask is None:
        attention_mask = torch.ones_like(tokens) if pad is None or pad in ends else tokens != pad
    if (given := _integers(attention_mask, "attention_mask")).shape != tokens.shape:
        raise AscirError(
            f"attention_mask has shape {list(given.shape)}; expected {list(tokens.shape)}"
        )
    pad = int(ends[0]) if pad is None and len(ends) else pad or 0

    (batch, length), home = tokens.shape, tokens.device
    tokens, kept, ends = tokens.to(device), given.to(device) != 0, ends.to(device)
    positions = (kept.cumsum(1) - 1).masked_fill(~kept, 0)
    if streamer:
        streamer.put(tokens.cpu())
    scores = prefill(tokens, positions, kept)

    # These keep their addresses, so that a captured step copies none of them.
    mask = torch.cat([kept, kept.new_ones(batch, decoding.max_length - length)], 1)
    token, position = tokens[:, -1:].clone(), positions[:, -1:].clone()
    place, has_ended = tokens.new_full((), length - 1), kept.new_zeros(batch)
    for count in range(1, max_new_tokens + 1):
        scores = scores.float()
        if decoding.repetition_penalty != 1:
            scores = _penalised(scores, tokens, decoding.repetition_penalty)
        scores = scores if logits_processor is None else logits_processor(tokens, scores)
        chosen = scores.softmax(-1).multinomial(1)[:, 0] if do_sample else scores.argmax(-1)
        chosen = chosen.masked_fill(has_ended, pad)
        tokens = torch.cat([tokens, chosen[:, None]], 1)
        if streamer:
            streamer.put(chosen.cpu())
        has_ended |= (chosen[:, None] == ends).any(1)
        if count == max_new_tokens or has_ended.all():
            break
        scores = decode(token.copy_(chosen[:, None]), position.add_(1), mask, place.add_(1))
    if streamer:
        streamer.end()
    return tokens.to(home)
