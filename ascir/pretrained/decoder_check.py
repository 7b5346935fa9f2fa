"""Checks a decoder's two steps against the model's own `generate`, before they are compiled.

Some models take the query for the last key of the cache, or prepare their inputs in their own way.
Nothing else shows that, since the compiled steps agree with the exported ones.
"""

from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor

from ascir.errors import AscirError
from ascir.pretrained.comparing import Follower, compare_scores, in_float32, quietly
from ascir.pretrained.decoders import DecoderStep, call_model
from ascir.runtime.decoding import Decoding
from ascir.runtime.generation import Steps, generate
from ascir.runtime.kv_cache import KeyValueCache

_PROMPT, _NEW_TOKENS = 5, 3
_LATEST_SLOT = 8200
"""Past the widest sliding windows and chunks. A later one would only take more memory."""


def _twin_step(model: Any, decoding: Decoding) -> DecoderStep:
    twin = in_float32(model)
    twin.generation_config = transformers.GenerationConfig()  # type: ignore[no-untyped-call]
    return DecoderStep(twin, 2, decoding.max_length)


def check_padding(model: Any, decoding: Decoding) -> None:
    """Check that padding a prompt to the shortest that `prefill` takes changes nothing."""
    text = torch.randint(decoding.vocabulary, (2, 1 + _NEW_TOKENS))
    with quietly():
        scores = _early_scores(_twin_step(model, decoding), decoding, text, text[:, :1] >= 0)
    try:
        compare_scores("its own generate", *scores)
    except AscirError as error:
        raise AscirError(
            f"its code takes another path for prompts of under {decoding.shortest_prompt} tokens, "
            "and padding them changes its scores"
        ) from error


def check_decoder(model: Any, decoding: Decoding) -> None:
    module = _twin_step(model, decoding)
    length = min(_PROMPT, decoding.max_length - _NEW_TOKENS)
    text = torch.randint(decoding.vocabulary, (2, length + _NEW_TOKENS))
    mask = torch.ones(2, length, dtype=torch.long)
    mask[1, : length // 2] = 0
    with quietly():
        compare_scores("its own generate", *_early_scores(module, decoding, text, mask))
        compare_scores("its own cache", *_late_scores(module, decoding.max_length, text[:1]))


def _early_scores(
    module: DecoderStep, decoding: Decoding, text: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    follow = Follower(text)
    prompt = text[:, : mask.shape[1]]
    processors = transformers.LogitsProcessorList([follow])
    given: dict[str, Any] = {"max_new_tokens": _NEW_TOKENS, "logits_processor": processors}
    plain = replace(decoding, max_batch=2, settings="{}")
    steps = Steps(module, module, KeyValueCache([*module.cache.values()]), torch.device("cpu"))
    generate(plain, steps, prompt, mask, **given)
    module.model.generate(prompt, attention_mask=mask, **given)
    return torch.cat(follow.seen[:_NEW_TOKENS]), torch.cat(follow.seen[_NEW_TOKENS:])


def _late_scores(module: DecoderStep, length: int, text: Tensor) -> tuple[Tensor, Tensor]:
    """Return both sides' scores near the cache's end, filled by repeating a short prompt's keys."""
    count = text.shape[1]
    start, positions = max(min(length - 1, _LATEST_SLOT) - _NEW_TOKENS, 1), torch.arange(count)
    module(text, positions[None], torch.ones_like(text, dtype=torch.bool))
    picks = torch.randint(count, (start,)).sort().values
    for tensor in module.cache.values():
        # A key for a group of tokens has fewer slots, and a recurrent state only one.
        group = -(-length // tensor.shape[2])
        tensor[:1, :, : -(-start // group)] = tensor[:1, :, picks[::group] // group]
    own = module.layout.copied(module.cache, start)
    mask, ours, theirs = torch.ones(1, length, dtype=torch.bool), [], []
    for slot, token in enumerate(text[:, :_NEW_TOKENS, None].unbind(1), start):
        position = torch.tensor([[slot]])
        ours.append(module(token, position, mask, position[0, 0]))
        so_far = mask[:, : slot + 1].long() if module.layout.has_keys else None
        theirs.append(call_model(module.model, own, token, position, so_far))
    return torch.cat(ours), torch.cat(theirs)
