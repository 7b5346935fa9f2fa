"""Checks a decoder's two steps against the model's own `generate`, before they are compiled.

Some models take the query for the last key of the cache, or prepare their inputs in their own way.
Nothing else shows that, since the compiled steps agree with the exported ones.
"""

import contextlib
import copy
import logging
import re
import warnings
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor

from ascir.errors import AscirError
from ascir.pretrained.decoders import DecoderStep, call_model
from ascir.runtime.decoding import Decoding
from ascir.runtime.generation import Steps, generate
from ascir.runtime.kv_cache import KeyValueCache
from ascir.torch_internals.dispatch import is_traceable_wrapper_subclass

_PROMPT, _NEW_TOKENS = 5, 3
_TOLERANCE = 1e-3
_LATEST_SLOT = 8200
"""Past the widest sliding windows and chunks. A later one would only take more memory."""


def check_decoder(model: Any, decoding: Decoding) -> None:
    module = DecoderStep(_in_float32(model), 2, decoding.max_length)
    length = min(_PROMPT, decoding.max_length - _NEW_TOKENS)
    text = torch.randint(decoding.vocabulary, (2, length + _NEW_TOKENS))
    mask = torch.ones(2, length, dtype=torch.long)
    mask[1, : length // 2] = 0
    # The user chose neither these tokens nor these settings, so warnings about them are silenced.
    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        log = logging.getLogger("transformers")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        _compare("its own generate", *_early_scores(module, decoding, text, mask))
        _compare("its own cache", *_late_scores(module, decoding.max_length, text[:1]))


def _in_float32(model: Any) -> Any:
    """Return a copy whose rounding hides no fault. Its layers share weights, so it stays small."""
    shared: dict[object, Tensor] = {}
    twins: dict[int, Any] = {}
    for name, weight in model.named_parameters():
        if (role := (re.sub(r"\d+", "", name), weight.shape, weight.dtype)) not in shared:
            is_quantised = bool(is_traceable_wrapper_subclass(weight))
            plain = weight.dequantize() if is_quantised else weight.detach()
            wide = plain.float() if plain.is_floating_point() else plain
            shared[role] = torch.nn.Parameter(wide, requires_grad=False)
        twins[id(weight)] = shared[role]
    twin = copy.deepcopy(model, twins)
    torch.nn.Module.float(twin)  # For its buffers. Its own `float` refuses a quantised model.
    twin.config.dtype = torch.float32
    twin.generation_config = transformers.GenerationConfig()  # type: ignore[no-untyped-call]
    return twin


def _early_scores(
    module: DecoderStep, decoding: Decoding, text: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    seen: list[Tensor] = []

    def follow(tokens: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores.clone())
        chosen = text[:, tokens.shape[1], None] % scores.shape[1]
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)

    prompt = text[:, : mask.shape[1]]
    processors = transformers.LogitsProcessorList([follow])
    given: dict[str, Any] = {"max_new_tokens": _NEW_TOKENS, "logits_processor": processors}
    plain = replace(decoding, max_batch=2, settings="{}")
    steps = Steps(module, module, KeyValueCache(module.cache), torch.device("cpu"))
    generate(plain, steps, prompt, mask, **given)
    module.model.generate(prompt, attention_mask=mask, **given)
    return torch.cat(seen[:_NEW_TOKENS]), torch.cat(seen[_NEW_TOKENS:])


def _late_scores(module: DecoderStep, length: int, text: Tensor) -> tuple[Tensor, Tensor]:
    """Return both sides' scores near the cache's end, filled by repeating a short prompt's keys."""
    count = text.shape[1]
    start, positions = max(min(length - 1, _LATEST_SLOT) - _NEW_TOKENS, 1), torch.arange(count)
    module(text, positions[None], torch.ones_like(text, dtype=torch.bool))
    picks = torch.randint(count, (start,)).sort().values
    for tensor in module.cache:
        tensor[:1, :, :start] = tensor[:1, :, picks]
    own = transformers.DynamicCache(config=module.model.config)
    for layer, (keys, values) in enumerate(zip(module.cache[::2], module.cache[1::2], strict=True)):
        own.update(keys[:1, :, :start], values[:1, :, :start], layer)
    mask, ours, theirs = torch.ones(1, length, dtype=torch.bool), [], []
    for slot, token in enumerate(text[:, :_NEW_TOKENS, None].unbind(1), start):
        position = torch.tensor([[slot]])
        ours.append(module(token, position, mask, position[0, 0]))
        theirs.append(call_model(module.model, own, token, position, mask[:, : slot + 1].long()))
    return torch.cat(ours), torch.cat(theirs)


def _compare(reference: str, ours: Tensor, theirs: Tensor) -> None:
    """Raise if the scores differ. One row may, since rounding can send it to another expert."""
    ours, theirs = (x.float().nan_to_num(0, 0, 0) for x in (ours, theirs))
    errors = (ours - theirs).norm(dim=-1) / theirs.norm(dim=-1).clamp(min=1e-20)
    if int((errors > _TOLERANCE).sum()) > 1:
        raise AscirError(
            f"over a cache of fixed length its scores are {float(errors.max()):.1%} off those of "
            f"{reference}, so its attention or its inputs depend on the cache's length"
        )
