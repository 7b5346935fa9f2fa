"""Generates tokens from a language model's `prefill` and `decode` entries, as transformers does."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascir.errors import AscirError
from ascir.runtime import ranks
from ascir.runtime.decoding import Decoding
from ascir.runtime.generation_inputs import check_batch, check_length, mask_matrix, token_matrix
from ascir.runtime.generation_settings import Settings, is_setting
from ascir.runtime.image_prompts import ImagePrompt
from ascir.runtime.kv_cache import KeyValueCache, Request


@dataclass(frozen=True)
class Steps:
    prefill: Callable[..., Tensor]
    decode: Callable[..., Tensor]
    cache: KeyValueCache
    device: torch.device
    prefill_images: Callable[..., Tensor] | None = None
    image_prompt: Callable[[Tensor, Tensor, Mapping[str, Any]], ImagePrompt] | None = None
    """A function of the tokens, their mask and the processor's other outputs."""
    is_sharded: bool = False
    """Whether other ranks generate too. They all take rank 0's tokens."""


def _check_room(decoding: Decoding, length: int, count: int) -> None:
    slots = max(length, decoding.shortest_prompt)
    padding = f", padded to {slots}," if slots > length else ""
    what = f"a prompt of {length}{padding} and {count} new tokens are"
    check_length(slots + count, decoding.max_length, what)


def _mask(given: Any, tokens: Tensor, settings: Settings) -> Tensor:
    if given is None and (pad := settings.pad_token) is not None and pad not in settings.end_tokens:
        return tokens != pad
    return mask_matrix(given, "attention_mask", tokens)


def _take_images(decoding: Decoding, steps: Steps, given: dict[str, Any]) -> dict[str, Any]:
    """Take what an image-text model's processor adds out of `given`. For text, that is nothing."""
    taken = {k: x for k, x in given.items() if isinstance(x, Tensor) and not is_setting(k)}
    if not (steps.image_prompt or decoding.refuses_images):
        if taken:
            raise AscirError(f"the model was compiled for text alone, and takes no {min(taken)}")
        return {}
    for name in taken:
        del given[name]
    if not any(x.any() or not name.endswith("token_type_ids") for name, x in taken.items()):
        return {}
    if decoding.refuses_images:
        raise AscirError(f"generate cannot give this model images: {decoding.refuses_images}")
    return taken


class _Sequences:
    """The sequences of one request so far, in the form that the entries take."""

    def __init__(
        self, decoding: Decoding, steps: Steps, kept: Tensor, images: ImagePrompt | None
    ) -> None:
        self._decoding, self._steps, self.request = decoding, steps, Request()
        self._images = images
        self.padding = 0 if images else max(decoding.shortest_prompt - kept.shape[1], 0)
        kept = F.pad(kept, (self.padding, 0)) if self.padding else kept
        batch, self._prompt_length = kept.shape
        room = decoding.max_length - self._prompt_length
        positions = (kept.cumsum(1) - 1).masked_fill(~kept, 0)
        later = positions[:, -1:] + torch.arange(1, room + 1, device=kept.device)
        self._positions = torch.cat([positions, later], 1)
        # These keep their addresses, so that a captured step copies none of them.
        self._mask = torch.cat([kept, kept.new_ones(batch, room)], 1)
        self._token, self._position = (positions[:, -1:].clone() for _ in range(2))
        if images is not None:
            self._position.copy_(images.last_position)
        self._slot = positions.new_full((), self._prompt_length - 1)

    def scores(self, tokens: Tensor) -> Tensor:
        """Return the scores of the next token. Each call after the first has one token more."""
        batch, length, steps = tokens.shape[0], tokens.shape[1] + self.padding, self._steps
        if length > self._prompt_length:
            self._position.add_(1)
            self._slot.add_(1)
        is_prompt = length == self._prompt_length or tokens.shape[1] in self._decoding.restarts
        with steps.cache.step(self.request, batch, length, is_prompt):
            if not is_prompt:
                token = self._token.copy_(tokens[:, -1:])
                return steps.decode(token, self._position, self._mask, self._slot)
            tokens = F.pad(tokens, (self.padding, 0)) if self.padding else tokens
            tokens, mask = tokens.contiguous(), self._mask[:, :length].contiguous()
            if (images := self._images) is None:
                return steps.prefill(tokens, self._positions[:, :length].contiguous(), mask)
            assert steps.prefill_images is not None
            features = images.embeddings, images.deepstack
            return steps.prefill_images(tokens, images.positions, mask, *features)


@torch.no_grad()
def generate(
    decoding: Decoding,
    steps: Steps,
    /,
    input_ids: Any = None,
    attention_mask: Any = None,
    *,
    logits_processor: Any = None,
    stopping_criteria: Any = None,
    streamer: Any = None,
    tokenizer: Any = None,
    **given: Any,
) -> Tensor:
    """Return the prompts with their new tokens. A sequence that has ended is padded."""
    if input_ids is None and (input_ids := given.pop("inputs", None)) is None:
        raise AscirError("generate needs a prompt, input_ids")
    image_inputs = _take_images(decoding, steps, given)
    settings = Settings(decoding.settings, given)
    tokens = token_matrix(input_ids, "input_ids", decoding.vocabulary)
    kept = _mask(attention_mask, tokens, settings)
    if (copies := settings.sequences_per_prompt()) > 1 and image_inputs:
        raise AscirError("generate does not implement num_return_sequences with images")
    batch, length, home = len(tokens) * copies, tokens.shape[1], tokens.device
    check_batch(batch, decoding.max_batch)
    count = settings.new_tokens(length)
    # The model's own count is often far more than a text takes, so it is no error in itself.
    is_asked = any(given.get(name) is not None for name in ("max_new_tokens", "max_length"))
    _check_room(decoding, length, count if is_asked else 1)
    tokens, kept = (x.to(steps.device).repeat_interleave(copies, 0) for x in (tokens, kept))
    ends = settings.end_tokens.to(steps.device)
    pad = int(ends[0]) if settings.pad_token is None and len(ends) else settings.pad_token or 0
    processors = settings.processors(tokens, kept, decoding.vocabulary, logits_processor)
    criteria = settings.criteria(stopping_criteria, tokenizer)
    if steps.is_sharded:
        request = tokens, kept, count, ends, pad, bool(criteria), *image_inputs.values()
        ranks.check_alike(request, "different inputs", steps.device)
    embed = steps.image_prompt if image_inputs else None
    images = embed(tokens, kept, image_inputs) if embed else None
    sequences, has_ended = _Sequences(decoding, steps, kept, images), kept.new_zeros(batch)

    with contextlib.ExitStack() as stack:
        # The caller's code may generate too, or wait for a thread that does.
        if logits_processor is None and stopping_criteria is None and streamer is None:
            stack.enter_context(steps.cache.lock)
        stack.callback(steps.cache.release, sequences.request)
        if streamer is not None:
            streamer.put(tokens.cpu())
        for done in range(count):
            if sequences.padding + length + done == decoding.max_length:
                _check_room(decoding, length, count)
            scores = sequences.scores(tokens).float()
            for processor in processors:
                scores = processor(tokens, scores)
            samples = settings.samples
            chosen = scores.softmax(-1).multinomial(1)[:, 0] if samples else scores.argmax(-1)
            if steps.is_sharded:
                chosen = ranks.of_first_rank(chosen.contiguous())
            if len(ends):  # Without an end token, transformers pads nothing.
                chosen = chosen.masked_fill(has_ended, pad)
            tokens = torch.cat([tokens, chosen[:, None]], 1)
            if streamer is not None:
                streamer.put(chosen.cpu())
            has_ended |= (chosen[:, None] == ends).any(1)
            for criterion in criteria:
                has_ended |= criterion(tokens, scores)
            if criteria and steps.is_sharded:  # One may read the clock.
                has_ended = ranks.of_first_rank(has_ended.int()).bool()
            if has_ended.all():
                break
    if streamer is not None:
        streamer.end()
    return tokens.to(home)
