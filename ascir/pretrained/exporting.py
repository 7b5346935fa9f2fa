"""Exports a pretrained model for any batch and length within limits."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from ascir.checkpoints.origin import Origin
from ascir.errors import AscirError, first_line
from ascir.pretrained.denoisers import denoiser_inputs
from ascir.runtime.artifact import MODEL_PREFIX
from ascir.runtime.decoding import Decoding
from ascir.utils.status import step

_EXAMPLE_BATCH, _EXAMPLE_LENGTH = 2, 16


@dataclass(frozen=True)
class Exported:
    programs: Mapping[str, ExportedProgram]
    """The programs by name. A model that is called in one way has one, whose name is empty."""
    decoding: Decoding | None = None
    defaults: Mapping[str, int] = field(default_factory=dict)
    """The inputs that a call may leave out, and what fills them."""
    origin: Origin | None = None


def export_model(
    model: Any, batch: int, length: int | None, longest: int, prefilled: bool = False
) -> Exported:
    """Export the model. Without `length`, the model's own limit holds up to `longest`.

    `prefilled` leaves the example's prompt in the cache, for a check of the decoding step.
    """
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=()):
            torch.manual_seed(0)
            exported = _export(model, batch, length, longest, prefilled)
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        raise AscirError(f"cannot export {type(model).__name__}: {first_line(error)}") from error
    return replace(exported, origin=Origin.of(model, MODEL_PREFIX if exported.decoding else ""))


def _export(model: Any, batch: int, length: int | None, longest: int, prefilled: bool) -> Exported:
    if not hasattr(model.config, "model_type"):
        return _denoiser(model, batch)
    if model.config.is_encoder_decoder:
        if not model.can_generate():
            raise AscirError("it is an encoder-decoder without generate; export it yourself")
        from ascir.pretrained.encoder_decoder_export import export_encoder_decoder

        return Exported(*export_encoder_decoder(model, batch, length, longest))
    length = _length(model, length, longest)
    _choose_experts(model)
    _fix_dynamic_rope(model, length)
    if model.can_generate():
        return _decoder(model, batch, length, prefilled)
    return _encoder(model, batch, length)


def _fix_dynamic_rope(model: Any, length: int) -> None:
    """Make dynamic RoPE static if `length` is within the model's limit, where it never changes."""
    for module in model.modules():
        if length <= getattr(module, "original_max_seq_len", 0):
            kinds = getattr(module, "rope_type", "")
            if isinstance(kinds, dict):
                module.rope_type = {k: "default" if "dynamic" in x else x for k, x in kinds.items()}
            elif "dynamic" in kinds:
                module.rope_type = "default"


def _choose_experts(model: Any) -> None:
    """Choose exportable experts: a loop is not, and torch traces `grouped_mm` only in bf16."""
    if model._can_set_experts_implementation():
        is_grouped = model.dtype is torch.bfloat16
        model.set_experts_implementation("grouped_mm" if is_grouped else "batched_mm")


def _length(model: Any, length: int | None, longest: int) -> int:
    own: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if length and own and length > own:
        raise AscirError(f"it has {own} positions, fewer than --max-length {length}")
    return length or min(own or longest, longest)


def _dim(name: str, most: int) -> Any:
    return Dim(name, max=most) if most > 2 else Dim.DYNAMIC if most == 2 else None


def _tokens(model: Any, batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    shape = min(batch, _EXAMPLE_BATCH), max(min(length - 1, _EXAMPLE_LENGTH), 2)
    tokens = torch.randint(model.get_input_embeddings().weight.shape[0], shape)
    return tokens, torch.ones(shape, dtype=torch.bool)


def _decoder(model: Any, batch: int, length: int, prefilled: bool) -> Exported:
    from ascir.pretrained.decoder_check import check_decoder
    from ascir.pretrained.decoders import DecoderStep, decoding_of

    if length < 4:
        raise AscirError("--max-length must be at least 4")
    module, (tokens, mask) = DecoderStep(model, batch, length), _tokens(model, batch, length)
    step("checking the steps against the model's own generate")
    check_decoder(model, decoding := decoding_of(model, batch, length))
    mask[1:, 0] = False
    prompt = tokens, (mask.cumsum(1) - 1).clamp(min=0), mask
    whole = torch.nn.functional.pad(mask, (0, length - mask.shape[1]), value=True)
    token = tokens[:, :1].clone(), prompt[1][:, -1:] + 1, whole, torch.tensor(mask.shape[1])
    if prefilled:
        module(*prompt)
    rows = {0: _dim("batch", batch)}
    step("exporting prefill")
    prefill = torch.export.export(
        module, prompt, dynamic_shapes=[{**rows, 1: _dim("length", length - 1)}] * 3
    )
    step("exporting decode")
    decode = torch.export.export(module, token, dynamic_shapes=[rows, rows, rows, None])
    return Exported({"prefill": prefill, "decode": decode}, decoding)


def _encoder(model: Any, batch: int, length: int) -> Exported:
    step("exporting the model")
    config, rows = model.config, {0: _dim("batch", batch)}
    side = getattr(config, "image_size", None)
    if model.main_input_name == "pixel_values" and isinstance(side, int):
        shape = min(batch, _EXAMPLE_BATCH), config.num_channels, side, side
        pixels = torch.randn(shape, dtype=model.dtype)
        return Exported({"": torch.export.export(model, (pixels,), dynamic_shapes=[rows])})
    if model.main_input_name != "input_ids":
        raise AscirError(
            f"the shape of its {model.main_input_name} is not known; export it yourself"
        )
    tokens, mask = _tokens(model, batch, length)
    mask[1:, -1] = False
    optional = {"attention_mask": mask.long()}
    if "token_type_ids" in inspect.signature(model.forward).parameters:
        optional["token_type_ids"] = torch.zeros_like(tokens)
    config.use_cache, width = False, _dim("length", length)
    sizes = {name: {**rows, 1: width} for name in ("input_ids", *optional)}
    program = torch.export.export(model, (tokens,), optional, dynamic_shapes=sizes)
    fills = {name: 1 if name == "attention_mask" else 0 for name in optional}
    return Exported({"": program}, defaults=fills)


def _denoiser(model: Any, batch: int) -> Exported:
    step("exporting the model")
    inputs = denoiser_inputs(model, min(batch, _EXAMPLE_BATCH))
    sizes = {name: dict.fromkeys(free, Dim.AUTO) for name, (_, free) in inputs.items()}
    examples = {name: example for name, (example, _) in inputs.items()}
    return Exported({"": torch.export.export(model, (), examples, dynamic_shapes=sizes)})
