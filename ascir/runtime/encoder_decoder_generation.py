"""Lets transformers' own `generate` drive the entries of an encoder-decoder.

It runs on a model without weights, whose encoder and `forward` call the entries. So beams, and a
model's own `generate` such as Whisper's, work as they do in transformers.
"""

import contextlib
import copy
import functools
import inspect
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from ascir.errors import AscirError
from ascir.runtime.decoding import Decoding
from ascir.runtime.encoder_decoder_steps import Sequences, Steps, Workspace
from ascir.runtime.generation_inputs import check_batch, check_length, mask_matrix, token_matrix
from ascir.runtime.model_shell import cache_argument, refusals_of_transformers

# These need attention's weights, another kind of cache, or steps that are taken back.
_NOT_IMPLEMENTED = (
    *("return_token_timestamps", "output_attentions", "output_hidden_states", "assistant_model"),
    *("prompt_lookup_num_tokens", "assistant_early_exit", "cache", "past_key_values"),
    *("inputs_embeds", "prefill_chunk_size"),
)
_PLAIN_VALUES = {"cache_implementation": ("dynamic", "static", "hybrid"), "guidance_scale": (1,)}
_CROSS = "cross_attention_"
"""The prefix of cross-attention's keys and values among the encoder's outputs. Beam search repeats
the rows of every tensor there."""


@torch.no_grad()
def generate(
    shell: Any,
    decoding: Decoding,
    steps: Steps,
    workspace: Workspace | None,
    /,
    inputs: Any = None,
    *args: Any,
    **given: Any,
) -> Any:
    if args and isinstance(args[0], Tensor | list):
        raise AscirError("as in transformers, give an encoder-decoder's mask as attention_mask=")
    name, model = input_name(shell), copy.copy(shell)
    model.generation_config = GenerationConfig.from_dict(json.loads(decoding.settings))
    model.generation_config.cache_implementation = None  # A model names one only for speed.
    _check_settings(given, [*args[:1], given.get("generation_config"), model.generation_config])
    given.pop("cache_implementation", None)
    args, given = tuple(map(_without_cache, args)), {k: _without_cache(x) for k, x in given.items()}
    if inputs is None and (inputs := given.pop(name, None)) is None:
        raise AscirError(f"generate needs the encoder's input, {name}")
    home = inputs.device if isinstance(inputs, Tensor) else torch.device("cpu")
    inputs = _checked_input(shell, decoding, inputs)
    if decoding.max_input_length and given.get("attention_mask") is not None:
        given["attention_mask"] = mask_matrix(given["attention_mask"], "attention_mask", inputs)
    elif decoding.masked_padding is not None and decoding.masked_padding in inputs:
        raise AscirError(f"{name} holds padding, so this model needs attention_mask")
    if (prompt := given.get("decoder_input_ids")) is not None:
        given["decoder_input_ids"] = token_matrix(prompt, "decoder_input_ids", decoding.vocabulary)
    given = {k: x.to(shell.device) if isinstance(x, Tensor) else x for k, x in given.items()}

    with contextlib.closing(_Request(shell, decoding, steps, workspace)) as request:
        # transformers reads the signature, to check the arguments.
        model.forward = functools.wraps(shell.forward)(functools.partial(request.run_decoder))
        model.get_encoder = lambda: request.encoder
        with refusals_of_transformers():
            result = model.generate(inputs.to(shell.device), *args, **given)
    return result.to(home) if isinstance(result, Tensor) else result


def input_name(model: Any) -> str:
    return str(getattr(model, "encoder", model).main_input_name)


def _check_settings(given: Mapping[str, Any], configs: list[Any]) -> None:
    """Refuse what is not implemented. A keyword comes first, then each of the configurations."""

    def setting(name: str) -> Any:
        stated = (getattr(config, name, None) for config in configs)
        return given.get(name, next((x for x in stated if x is not None), None))

    _refuse({name: setting(name) for name in _NOT_IMPLEMENTED})
    for name, plain in _PLAIN_VALUES.items():
        if (value := setting(name)) is not None and value not in plain:
            raise AscirError(f"generate does not implement {name}={value!r}; pass None")


def _without_cache(argument: Any) -> Any:
    """Clear a configuration's kind of cache, since the entries have their own."""
    if isinstance(argument, GenerationConfig):
        argument = copy.copy(argument)
        argument.cache_implementation = None
    return argument


def _refuse(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise AscirError(f"generate does not implement {name} for an encoder-decoder")


def _checked_input(shell: Any, decoding: Decoding, value: Any) -> Tensor:
    name = input_name(shell)
    if limit := decoding.max_input_length:
        vocabulary = shell.get_encoder().get_input_embeddings().weight.shape[0]
        inputs = token_matrix(value, name, vocabulary)
        check_length(inputs.shape[1], limit, f"an input of {inputs.shape[1]} tokens is")
    elif isinstance(value, Tensor) and value.is_floating_point() and value.dim() > 2 and len(value):
        inputs = value.to(shell.dtype)
    else:
        raise AscirError(
            f"{name} must be a batch of floats, as the processor gives with return_tensors='pt'"
        )
    check_batch(len(inputs), decoding.max_batch)
    return inputs


class _Encoder:
    """Calls `encode`. Whisper encodes its audio again after detecting the language, and again for
    each temperature, so the last result is kept."""

    def __init__(self, name: str, takes_mask: bool, steps: Steps) -> None:
        self._name, self._takes_mask, self._encode = name, takes_mask, steps.encode
        self._inputs: list[Tensor] = []

    def forward(self, attention_mask: Any = None, return_dict: bool = True, **given: Any) -> Any:
        inputs = [given.pop(self._name).contiguous()]
        _refuse(given)
        if self._takes_mask:
            inputs.append(mask_matrix(attention_mask, "attention_mask", inputs[0]))
        if not (self._inputs and all(map(torch.equal, inputs, self._inputs))):
            self._result, self._inputs = self._encode(*inputs), inputs
        hidden, cross = self._result
        outputs = BaseModelOutput(last_hidden_state=hidden)
        for number, tensor in enumerate(cross):
            outputs[f"{_CROSS}{number}"] = tensor
        return outputs

    __call__ = forward


class _Request:
    """The model's `forward` during one call of `generate`, which may decode several batches."""

    def __init__(
        self, shell: Any, decoding: Decoding, steps: Steps, workspace: Workspace | None
    ) -> None:
        self._decoding, self._steps = decoding, steps
        self._input, self._cache = input_name(shell), cache_argument(shell)
        self._takes_positions = (
            "decoder_position_ids" in inspect.signature(shell.forward).parameters
        )
        self.encoder = _Encoder(self._input, bool(decoding.max_input_length), steps)
        # Waiting for it could deadlock, since the request that has it runs its caller's code.
        self._workspace = workspace if workspace and workspace.lock.acquire(False) else None
        self._sequences: Sequences | None = None

    def close(self) -> None:
        try:
            if self._sequences is not None:
                self._sequences.leave_workspace()
        finally:
            if self._workspace is not None:
                self._workspace.lock.release()

    def run_decoder(
        self,
        *,
        decoder_input_ids: Tensor,
        decoder_attention_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        use_cache: bool | None = None,
        return_dict: bool = True,
        logits_to_keep: int = 0,
        **given: Any,
    ) -> Any:
        cache, inputs = given.pop(self._cache, None), given.pop(self._input, None)
        positions = given.pop("decoder_position_ids", None) if self._takes_positions else None
        given.pop("tokenizer", None)  # transformers passes on the one for `stop_strings`.
        _refuse(given)
        if isinstance(cache, Sequences):
            logits = cache.decode(decoder_input_ids, positions)
        else:
            if encoder_outputs is None:
                encoder_outputs = self.encoder(attention_mask, **{self._input: inputs})
            sequences = self._start(encoder_outputs, attention_mask, is_kept=cache is not None)
            mask = mask_matrix(decoder_attention_mask, "decoder_attention_mask", decoder_input_ids)
            logits = sequences.prefill(decoder_input_ids, positions, mask)
            cache = None if cache is None else sequences
        return Seq2SeqLMOutput(logits=logits, **{self._cache: cache})

    def _start(self, encoded: Any, mask: Tensor | None, is_kept: bool) -> Sequences:
        """Return new sequences. Those that are kept for more steps take the place of the last."""
        named = encoded.items() if isinstance(encoded, Mapping) else ()
        if not (cross := [x for name, x in named if name.startswith(_CROSS)]):
            raise AscirError(f"generate does not implement encoder_outputs; pass {self._input}")
        if self._decoding.max_input_length:
            mask = mask_matrix(mask, "attention_mask", cross[0][:, 0, :, 0]).contiguous()
        else:
            mask = None
        space = self._workspace
        if not is_kept or space is None or len(cross[0]) > space.rows:
            return Sequences(self._decoding, self._steps, cross, mask, None)
        if self._sequences is not None:
            self._sequences.leave_workspace()
        self._sequences = Sequences(self._decoding, self._steps, cross, mask, space)
        return self._sequences
