"""Checks an encoder-decoder's steps against its own `generate`, and exports them."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torch.export import Dim, ExportedProgram

from ascir.checkpoints.origin import Origin
from ascir.errors import AscirError
from ascir.pretrained.comparing import Follower, compare_scores, in_float32, quietly
from ascir.pretrained.encoder_decoders import CrossAttentionStep, EncoderStep, fixed_input_shape
from ascir.pretrained.sizes import Sizes
from ascir.runtime.decoding import Decoding
from ascir.runtime.encoder_decoder import CompiledEncoderDecoder
from ascir.runtime.encoder_decoder_generation import generate, input_name
from ascir.runtime.encoder_decoder_steps import Steps
from ascir.runtime.model_shell import model_shell
from ascir.utils.status import step

_ROWS, _INPUT, _PROMPT, _SLOTS = 2, 12, 3, 16
"""The sizes of the examples."""
_SHORTEST = 8


def check_encoder_decoder(model: Any, sizes: Sizes) -> None:
    """Refuse what the configuration shows cannot be served. The model needs no weights."""
    if getattr(transformers, type(model).__name__, None) is not type(model):
        raise AscirError("an encoder-decoder with code of its own is not supported")
    if not hasattr(decoder := model.get_decoder(), "get_input_embeddings"):
        raise AscirError(
            f"its {type(decoder).__name__} lacks the interface of transformers' models"
        )
    if _limits(model, sizes)[0] is None:
        fixed_input_shape(model)


def export_encoder_decoder(model: Any, sizes: Sizes) -> tuple[dict[str, ExportedProgram], Decoding]:
    (input_limit, limit), batch = _limits(model, sizes), sizes.batch or sizes.default_batch
    vocabulary = model.get_decoder().get_input_embeddings().weight.shape[0]
    settings = CompiledEncoderDecoder.stored_settings(model.generation_config)
    inputs, encoder = _example_inputs(model, input_limit), EncoderStep(model)

    step("checking the steps against the model's own generate")
    twin = in_float32(model)
    wide = [x.float() if x.is_floating_point() else x for x in inputs]
    hidden, own, cross = EncoderStep(twin).with_first_token(*wide)
    shapes = tuple((x.shape[1], x.shape[3]) for x in own)
    with quietly():
        padding = _padding_that_it_masks(twin, inputs[0]) if input_limit else None
        decoding = Decoding(batch, limit, vocabulary, settings, (), input_limit, shapes, padding)
        _check(twin, replace(decoding, max_batch=_ROWS), wide, hidden.shape[-1])

    step("exporting encode")
    width = {1: Dim("input", max=input_limit)} if input_limit else {}
    axes = [{0: Dim("batch", max=max(batch, _ROWS + 1)), **width}] * len(inputs)
    try:
        programs = {"encode": torch.export.export(encoder, tuple(inputs), dynamic_shapes=axes)}
    except Exception as error:  # torch has no public class for it.
        if not str(error).startswith("Constraints violated (input)"):
            raise
        raise AscirError(
            "its encoder's code depends on the input's length, as attention in blocks does"
        ) from error
    decoder = CrossAttentionStep(model, hidden.shape[-1])
    encoded = [x.to(model.dtype).contiguous() for x in cross], inputs[1] if input_limit else None
    return programs | _export_decoder(decoder, decoding, *encoded), decoding


def _limits(model: Any, sizes: Sizes) -> tuple[int | None, int]:
    """Return the most tokens of the encoder, or None if it takes no text, and of the decoder."""

    def positions(half: Any, *names: str) -> int | None:
        config = getattr(half, "config", model.config)
        found = (getattr(config, name, None) for name in (*names, "max_position_embeddings"))
        return next(filter(None, found), None)

    own = [
        positions(model.get_decoder(), "max_target_positions", "max_decoder_position_embeddings")
    ]
    if input_name(model) == "input_ids":
        own.append(positions(model.get_encoder(), "max_encoder_position_embeddings"))
    if (length := sizes.length) and all(x and x < length for x in own):
        most = max(filter(None, own))
        raise AscirError(f"it has {most} positions, fewer than --max-length {length}")
    wanted = length or sizes.default_length
    limit, *input_limit = (min(wanted, x or wanted) for x in own)
    if min([limit, *input_limit]) < _SHORTEST:
        raise AscirError(f"--max-length must be at least {_SHORTEST}")
    return next(iter(input_limit), None), limit


def _example_inputs(model: Any, limit: int | None) -> list[Tensor]:
    if limit is None:
        return [torch.randn(_ROWS, *fixed_input_shape(model), dtype=model.dtype)]
    vocabulary = model.get_encoder().get_input_embeddings().weight.shape[0]
    tokens = torch.randint(vocabulary, (_ROWS, min(_INPUT, limit)))
    mask = torch.ones_like(tokens, dtype=torch.bool)
    mask[1:, -2:] = False
    return [tokens, mask]


def _padding_that_it_masks(model: Any, tokens: Tensor) -> int | None:
    """Return the padding token if, as in T5Gemma, the encoder masks it when it gets no mask."""
    encoder = model.get_encoder()
    if (pad := getattr(getattr(encoder, "config", None), "pad_token_id", None)) is None:
        return None
    padded = F.pad(tokens[:1, :2], (0, 2), value=pad)
    unmasked = encoder(input_ids=padded, attention_mask=torch.ones_like(padded))[0]
    return None if torch.allclose(encoder(input_ids=padded)[0], unmasked, 1e-3, 1e-3) else int(pad)


def _check(model: Any, decoding: Decoding, inputs: list[Tensor], width: int) -> None:
    decoder = CrossAttentionStep(model, width)
    steps = Steps(EncoderStep(model), decoder, decoder)
    # Low tokens, since high ones may be timestamps, which make Whisper decode again.
    text = torch.randint(min(decoding.vocabulary, 1000), (_ROWS, 2 * _SHORTEST))
    given: dict[str, Any] = {"max_new_tokens": 3, "num_beams": 1, "num_return_sequences": 1}
    given |= {"attention_mask": inputs[1].long()} if len(inputs) > 1 else {}
    ours, theirs = Follower(text), Follower(text)
    shell = model_shell(Origin.of(model), torch.device("cpu"))
    generate(shell, decoding, steps, None, inputs[0], logits_processor=[ours], **given)
    model.generate(inputs[0], logits_processor=[theirs], **given)
    compare_scores("its own generate", torch.cat(ours.seen), torch.cat(theirs.seen))


def _export_decoder(
    decoder: CrossAttentionStep, decoding: Decoding, cross: list[Tensor], input_mask: Tensor | None
) -> dict[str, ExportedProgram]:
    # Beams multiply the rows, and a request brings its own cache, so the rows have no limit.
    rows, slots = {0: Dim("rows")}, Dim("slots", max=decoding.max_length)
    encoded: list[Any] = [[rows] * len(cross), None]
    if decoding.max_input_length:
        width = Dim("input", max=decoding.max_input_length)
        encoded = [[{**rows, 2: width}] * len(cross), {**rows, 1: width}]
    state = [[{**rows, 2: slots}] * len(decoding.cache_shapes), *encoded]
    room = min(_SLOTS, decoding.max_length - 1)
    cache = [
        cross[0].new_zeros(_ROWS, heads, room, depth) for heads, depth in decoding.cache_shapes
    ]

    step("exporting prefill")
    tokens = torch.randint(decoding.vocabulary, (_ROWS, _PROMPT))
    positions, mask = torch.arange(_PROMPT).repeat(_ROWS, 1), torch.ones_like(tokens).bool()
    prompt = {**rows, 1: Dim("length", max=decoding.max_length)}
    given = tokens, positions, mask, None, cache, cross, input_mask
    prefill = torch.export.export(decoder, given, dynamic_shapes=[*[prompt] * 3, None, *state])

    step("exporting decode")
    # `verify` runs these examples, and zeros would hide a fault in attention.
    cache = [F.pad(torch.randn_like(x[:, :, :_PROMPT]), (0, 0, 0, room - _PROMPT)) for x in cache]
    token = tokens[:, :1].clone(), positions[:, -1:] + 1, mask.new_ones(_ROWS, room)
    later = *token, torch.tensor(_PROMPT), cache, cross, input_mask
    sizes = [rows, rows, {**rows, 1: slots}, None, *state]
    return {"prefill": prefill, "decode": torch.export.export(decoder, later, dynamic_shapes=sizes)}
