"""Applies each setting of transformers' `generation_config`, or refuses it by name."""

import json
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascir.checkpoints.sources import library
from ascir.errors import AscirError, failing_as, suggestion, whole_cause

Processor = Callable[[Tensor, Tensor], Tensor]
Criterion = Callable[[Tensor, Tensor], Tensor | bool]
_DEFAULT_NEW_TOKENS = 20

_APPLIED_HERE = {
    *("max_new_tokens", "max_length", "eos_token_id", "pad_token_id", "do_sample"),
    "repetition_penalty",
}
_OF_THE_SEARCH = {"num_return_sequences", "stop_strings"}
_FOR_SAMPLING = {
    *("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff"),
    "eta_cutoff",
}
_BY_PROCESSORS = {
    *("min_length", "min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"),
    *("bad_words_ids", "encoder_repetition_penalty", "sequence_bias", "suppress_tokens"),
    *("begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id"),
    *("exponential_decay_length_penalty", "remove_invalid_values", "renormalize_logits"),
    "watermarking_config",
}
# These are about speed, or belong to beams, assistants and outputs that are refused in turn.
_WITHOUT_EFFECT = {
    *("bos_token_id", "decoder_start_token_id", "use_cache", "cache_config", "max_cache_len"),
    *("compile_config", "disable_compile", "prefill_chunk_size", "low_memory", "early_stopping"),
    *("length_penalty", "diversity_penalty", "num_beam_groups", "output_attentions"),
    *("output_hidden_states", "output_scores", "output_logits", "num_assistant_tokens"),
    *("num_assistant_tokens_schedule", "assistant_lookbehind", "target_lookbehind"),
    *("assistant_confidence_threshold", "max_matching_ngram_size"),
}
_KNOWN = _APPLIED_HERE | _OF_THE_SEARCH | _FOR_SAMPLING | _BY_PROCESSORS | _WITHOUT_EFFECT
_OFF = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "guidance_scale"), 1),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("penalty_alpha", "return_dict_in_generate", "token_healing", "use_mtp"), 0),
    **dict.fromkeys(("remove_invalid_values", "renormalize_logits", "is_assistant"), 0),
}
"""The value, besides None, at which a setting does nothing."""


def stored_settings(config: Any) -> str:
    """Return a `GenerationConfig` as JSON, less the entries that transformers does not know."""
    known = vars(library("transformers").GenerationConfig()).keys() - {"transformers_version"}
    given = json.loads(config.to_json_string(use_diff=False))
    kept = {k: x for k, x in given.items() if k in known and x is not None and k[0] != "_"}
    return json.dumps(kept)


def is_setting(name: str) -> bool:
    return name in _KNOWN


def _is_on(name: str, value: Any) -> bool:
    if name == "cache_implementation":
        return bool(value == "quantized")
    return value is not None and not (name in _OFF and value == _OFF[name])


class Settings:
    """The settings that are in effect. The caller's override the model's."""

    def __init__(self, stored: str, given: Mapping[str, Any]) -> None:
        own = json.loads(stored)
        chosen = dict(given)
        if (config := chosen.pop("generation_config", None)) is not None:
            chosen = json.loads(stored_settings(config)) | chosen
        values = {name: x for name, x in (own | chosen).items() if _is_on(name, x)}
        for name in sorted(values.keys() - _KNOWN):
            if name not in chosen:
                raise AscirError(
                    f"the model's generation_config has {name}={values[name]!r:.60}, which "
                    f"generate does not implement; pass {name}=None to do without"
                )
            hint = "" if name in _OFF else suggestion(name, _KNOWN)
            if name == "seed":
                hint = "; as with transformers, call torch.manual_seed first"
            raise AscirError(f"generate does not implement {name}={values[name]!r:.60}{hint}")
        # Where transformers has a default for one of these, None switches it off.
        self.values = values | {k: x for k, x in chosen.items() if k in _FOR_SAMPLING}
        self.samples = bool(self.values.get("do_sample"))
        self.end_tokens = self._tokens("eos_token_id")
        self.pad_token = int(pads[0]) if len(pads := self._tokens("pad_token_id")) else None

    def _tokens(self, name: str) -> Tensor:
        try:
            return torch.as_tensor(self.values.get(name, ())).long().view(-1)
        except (TypeError, ValueError, RuntimeError):
            raise AscirError(f"{name} must hold integers, not {self.values[name]!r:.60}") from None

    def new_tokens(self, length: int) -> int:
        """Return the most tokens that may follow a prompt of this length."""
        count = self.values.get("max_new_tokens")
        if count is None and (total := self.values.get("max_length")) is not None:
            if type(total) is not int or total <= length:
                raise AscirError(
                    f"max_length is {total!r}, and the prompt has {length} tokens; "
                    "pass max_new_tokens"
                )
            return total - length
        if count is not None and (type(count) is not int or count < 1):
            raise AscirError(f"max_new_tokens must be a positive int, not {count!r}")
        return count or _DEFAULT_NEW_TOKENS

    def sequences_per_prompt(self) -> int:
        count = self.values.get("num_return_sequences", 1)
        if type(count) is not int or count < 1:
            raise AscirError(f"num_return_sequences must be a positive int, not {count!r}")
        if count > 1 and not self.samples:
            raise AscirError(f"num_return_sequences={count} needs do_sample=True")
        return count

    def criteria(self, own: Any, tokenizer: Any) -> list[Criterion]:
        """Return what ends a sequence, besides its end token and its length."""
        found, strings = _listed(own), self.values.get("stop_strings")
        if not found and strings is None:
            return []
        transformers = library("transformers")
        # In transformers, one of the caller's takes the place of a criterion of its type.
        kinds = set(map(type, found))
        if kinds & {transformers.MaxLengthCriteria, transformers.EosTokenCriteria}:
            raise AscirError("give max_length and eos_token_id as settings, and not as criteria")
        if strings is None or transformers.StopStringCriteria in kinds:
            return found
        if tokenizer is None:
            raise AscirError(
                f"stop_strings={strings!r:.60} needs the tokenizer; pass it as tokenizer=, or "
                "pass stop_strings=None to do without"
            )
        with failing_as("transformers refuses stop_strings"):
            return [transformers.StopStringCriteria(tokenizer, strings), *found]

    def processors(
        self, prompt: Tensor, mask: Tensor, vocabulary: int, own: Any
    ) -> list[Processor]:
        """Return the logits processors in transformers' order. Greedy search seldom imports it."""
        custom = _listed(own)
        penalty = self.values.get("repetition_penalty")
        # One of the caller's takes the place of a processor of its type.
        may_replace = penalty is not None and isinstance(own, list)
        if self.samples or may_replace or self.values.keys() & _BY_PROCESSORS:
            return self._by_transformers(prompt, mask, vocabulary, custom)
        return custom if penalty is None else [_repetition_penalty(penalty, mask), *custom]

    def _by_transformers(
        self, prompt: Tensor, mask: Tensor, vocabulary: int, custom: list[Processor]
    ) -> list[Processor]:
        transformers, length = library("transformers"), prompt.shape[1]
        used = self.values.keys() & (_APPLIED_HERE | _BY_PROCESSORS)
        used |= self.values.keys() & _FOR_SAMPLING if self.samples else set()
        values = transformers.GenerationConfig._get_default_generation_params()
        values |= {name: self.values[name] for name in used - {"eos_token_id", "pad_token_id"}}
        values["max_length"] = length + self.new_tokens(length)
        if "min_new_tokens" in values:
            values["min_length"] = length + values["min_new_tokens"]
        model, text = transformers.GenerationMixin(), SimpleNamespace(vocab_size=vocabulary)
        model.config = SimpleNamespace(is_encoder_decoder=False, get_text_config=lambda: text)
        try:
            config, ends = transformers.GenerationConfig(**values), self.end_tokens
            config._eos_token_tensor = ends.to(prompt.device) if len(ends) else None
            found = model._get_logits_processor(
                config,
                length,
                prompt,
                logits_processor=transformers.LogitsProcessorList(custom),
                device=prompt.device,
                model_kwargs={"attention_mask": mask},
            )
        except (ValueError, TypeError) as error:
            raise AscirError(f"transformers refuses the settings: {whole_cause(error)}") from error
        return list(found)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _repetition_penalty(penalty: Any, mask: Tensor) -> Processor:
    if not isinstance(penalty, int | float) or not penalty > 0:
        raise AscirError(f"repetition_penalty must be a positive number, not {penalty!r}")
    first = mask.int().argmax(1, keepdim=True)

    def penalised(tokens: Tensor, scores: Tensor) -> Tensor:
        # Padding counts as the first real token, and one that cannot be scored as a spare.
        places = torch.arange(tokens.shape[1], device=tokens.device).maximum(first)
        seen, wide = tokens.gather(1, places).clamp(max=scores.shape[1]), F.pad(scores, (0, 1))
        old = wide.gather(1, seen)
        return wide.scatter(1, seen, torch.where(old < 0, old * penalty, old / penalty))[:, :-1]

    return penalised
