"""Exports a pretrained model for any batch and length within limits."""

import contextlib
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from ascir.checkpoints.deferred import Deferred, fill
from ascir.checkpoints.origin import Origin
from ascir.checkpoints.pretrained import Pretrained
from ascir.checkpoints.tokenizers import ModelFiles, saved_files
from ascir.errors import AscirError, failing_as
from ascir.frontend.traced import TYPICAL_SIZES
from ascir.pretrained.any_size import OnlyLonger, export_for_any_size
from ascir.pretrained.denoisers import denoiser_inputs
from ascir.pretrained.encoder_inputs import encoder_inputs
from ascir.pretrained.encoders import export_encoder
from ascir.pretrained.failures import naming_the_layer
from ascir.pretrained.sizes import Sizes, positions
from ascir.runtime.artifact import MODEL_PREFIX
from ascir.runtime.decoding import Decoding
from ascir.runtime.encoding import Encoding
from ascir.utils.status import step

_EXAMPLE_BATCH, _EXAMPLE_LENGTH = 2, 16
_ROOM_PER_PROMPT = 4
"""A cache is sized for the longest prompt and its answer, so a typical prompt is much shorter."""


@dataclass(frozen=True)
class Exported:
    programs: Mapping[str, ExportedProgram]
    """The programs by name. A model that is called in one way has one, whose name is empty."""
    decoding: Decoding | None = None
    encoding: Encoding | None = None
    origin: Origin | None = None
    files: ModelFiles = field(default_factory=ModelFiles)
    deferred: Deferred = field(default_factory=dict)
    """The weights for which the programs hold zeros."""
    read_eagerly: Collection[str] = ()
    """The weights that the model's own code also reads at run time, to embed a prompt's images."""


def export_pretrained(
    found: Pretrained,
    sizes: Sizes,
    prefilled: bool = False,
    keeps_files: bool = False,
    defers: bool = False,
) -> Exported:
    """Load the model and export it. What its small files rule out is refused before loading.

    `defers` leaves large weights unread where it can, for programs that will not be run.
    """
    skeleton = found.skeleton()
    files = found.files if keeps_files or _is_encoder(skeleton) else ModelFiles()
    with _exporting(skeleton):
        _check(skeleton, sizes, files)
    step("loading the weights")
    # Checkpoints of encoders often leave out what only training reads.
    model, deferred = found.load(may_lack_weights=_is_encoder(skeleton))
    if not defers:
        fill(model, deferred)
    exported = export_model(model, sizes, files, prefilled)
    if keeps_files and not _is_denoiser(model):  # The dtype and the labels may be new.
        files = replace(files, files={**files.files, **saved_files(model.config)})
    assert exported.origin is not None
    unread = {exported.origin.prefix + name: x for name, x in deferred.items()} if defers else {}
    return replace(exported, files=files, deferred=unread)


def export_model(
    model: Any, sizes: Sizes, files: ModelFiles | None = None, prefilled: bool = False
) -> Exported:
    """Export the model. An encoder takes its shapes from the processor in `files`.

    `prefilled` leaves the example's prompt in the cache, for a check of the decoding step.
    """
    with _exporting(model):
        exported = _export(model, sizes, files or ModelFiles(), prefilled)
    return replace(exported, origin=Origin.of(model, MODEL_PREFIX if exported.decoding else ""))


@contextlib.contextmanager
def _exporting(model: Any) -> Iterator[None]:
    # Tracing runs the model's own code, which may raise anything.
    failing = failing_as(f"cannot export {type(model).__name__}")
    with failing, naming_the_layer(), torch.no_grad(), torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        yield


def _is_denoiser(model: Any) -> bool:
    return not hasattr(model.config, "model_type")


def _is_encoder(model: Any) -> bool:
    return not (_is_denoiser(model) or model.can_generate())


def _check(skeleton: Any, sizes: Sizes, files: ModelFiles) -> None:
    """Refuse what the configuration shows cannot be exported. The model is on `meta`."""
    if sizes.image and not _is_encoder(skeleton):
        raise AscirError("--image-size is for an encoder of images")
    if _is_denoiser(skeleton):
        denoiser_inputs(skeleton, 1)
    elif _is_encoder(skeleton):
        encoder_inputs(skeleton, files, sizes)
    elif skeleton.config.is_encoder_decoder:
        from ascir.pretrained.encoder_decoder_export import check_encoder_decoder

        check_encoder_decoder(skeleton, sizes)
    else:
        from ascir.pretrained.cache_layers import check_layer_types

        sizes.check(skeleton)
        check_layer_types(skeleton.config)


def _export(model: Any, sizes: Sizes, files: ModelFiles, prefilled: bool) -> Exported:
    batch = sizes.batch or sizes.default_batch
    if _is_denoiser(model):
        return _denoiser(model, batch)
    _choose_experts(model)
    if _is_encoder(model):
        _fix_dynamic_rope(model, sizes.length or positions(model) or sys.maxsize)
        program, encoding = export_encoder(model, files, sizes)
        return Exported({"": program}, encoding=encoding)
    if model.config.is_encoder_decoder:
        from ascir.pretrained.encoder_decoder_export import export_encoder_decoder

        return Exported(*export_encoder_decoder(model, sizes))
    _fix_dynamic_rope(model, length := sizes.cache_length(model))
    return _decoder(model, batch, length, prefilled)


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


def _dim(name: str, most: int) -> Any:
    return Dim(name, max=most) if most > 2 else Dim.DYNAMIC if most == 2 else None


def _tokens(model: Any, batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    shape = min(batch, _EXAMPLE_BATCH), max(min(length - 1, _EXAMPLE_LENGTH), 2)
    tokens = torch.randint(model.get_input_embeddings().weight.shape[0], shape)
    return tokens, torch.ones(shape, dtype=torch.bool)


def _decoder(model: Any, batch: int, length: int, prefilled: bool) -> Exported:
    from ascir.pretrained.decoder_check import check_decoder, check_padding
    from ascir.pretrained.decoders import DecoderStep, decoding_of
    from ascir.pretrained.image_prompts import export_image_prefill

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
    # A prompt is never empty, and fusions need to know that where eager would raise for none.
    axes = {**rows, 1: Dim("length", min=1, max=length - 1)}
    try:
        prefill = export_for_any_size(module, prompt, [axes] * 3)
    except OnlyLonger as error:
        check_padding(model, decoding := replace(decoding, shortest_prompt=error.shortest))
        axes = {**rows, 1: Dim("length", min=error.shortest, max=length - 1)}
        prefill = export_for_any_size(module, prompt, [axes] * 3)
    images, decoding = export_image_prefill(module, decoding, tokens, mask, axes)
    step("exporting decode")
    decode = export_for_any_size(module, token, [rows, rows, rows, None])
    decode.graph_module.meta[TYPICAL_SIZES] = {len(tokens): batch}
    typical = dict(zip(tokens.shape, (1, length // _ROOM_PER_PROMPT), strict=True))
    for program in (prefill, *images.values()):
        program.graph_module.meta[TYPICAL_SIZES] = typical
    table = model.get_input_embeddings().weight
    tables = [name for name, x in module.named_parameters() if images and x is table]
    return Exported({"prefill": prefill, **images, "decode": decode}, decoding, read_eagerly=tables)


def _denoiser(model: Any, batch: int) -> Exported:
    step("exporting the model")
    inputs = denoiser_inputs(model, min(batch, _EXAMPLE_BATCH))
    sizes = {name: dict.fromkeys(free, Dim.AUTO) for name, (_, free) in inputs.items()}
    examples = {name: example for name, (example, _) in inputs.items()}
    return Exported({"": torch.export.export(model, (), examples, dynamic_shapes=sizes)})
