"""Exports a model that does not generate, with its pooling if it embeds sentences."""

import dataclasses
import inspect
import re
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from ascir.checkpoints.sentence_head import SentenceHead
from ascir.checkpoints.tokenizers import ModelFiles
from ascir.errors import AscirError, failing_as
from ascir.pretrained.encoder_inputs import Examples, encoder_inputs
from ascir.pretrained.sizes import Sizes
from ascir.runtime.encoding import Encoding
from ascir.utils.status import step


def export_encoder(model: Any, files: ModelFiles, sizes: Sizes) -> tuple[ExportedProgram, Encoding]:
    step("exporting the model")
    examples = encoder_inputs(model, files, sizes)
    model.config.use_cache = model.config.get_text_config().use_cache = False
    if sizes.image and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        model.register_forward_pre_hook(_interpolate_positions, with_kwargs=True)
    if hasattr(model, SentenceHead.NAME):
        _pool_outputs(model)
    program = _export(model, examples)
    if examples.other_images:
        # Free sides are no use if the model's code fixes them, as it does by calling int().
        with failing_as("its code fixes the size of an image, so give --image-size"):
            program.module()(**examples.tensors | examples.other_images)
    return program, examples.encoding


def _export(model: Any, examples: Examples) -> ExportedProgram:
    try:
        return torch.export.export(model, (), examples.tensors, dynamic_shapes=examples.dims)
    except Exception as error:  # torch has no public class for it.
        if not str(error).startswith("Constraints violated"):
            raise
        # Only a higher minimum is harmless. BART has one, as it shifts its tokens by one.
        fixes = str(error).partition("Suggested fixes:")[2].strip().partition("\n\n")[0]
        raised = re.fullmatch(r"length = Dim\('length', min=(\d)(?:, max=(\d+))?\)", fixes)
        old: Any = examples.dims.get("input_ids", {}).get(1)
        if not raised or (raised[2] and int(raised[2]) != old.max):
            cause = str(error).splitlines()[1].strip(" -")
            raise AscirError(f"its code holds only for some sizes. {cause}") from error
    new = Dim("length", min=int(raised[1]), max=int(raised[2]) if raised[2] else None)
    dims = {
        k: {n: new if x is old else x for n, x in axes.items()} for k, axes in examples.dims.items()
    }
    return torch.export.export(model, (), examples.tensors, dynamic_shapes=dims)


def _interpolate_positions(model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return args, kwargs | {"interpolate_pos_encoding": True}


def _pool_outputs(model: Any) -> None:
    """Add the embedding to the outputs. A wrapper would change the weights' names."""
    from ascir.runtime.sentence_output import SentenceOutput

    transformer, head = model.forward, getattr(model, SentenceHead.NAME)
    fields = [field.name for field in dataclasses.fields(SentenceOutput)]

    def forward(
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        prompt_length: Tensor | None = None,
    ) -> SentenceOutput:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        outputs = transformer(input_ids=input_ids, attention_mask=attention_mask, **types)
        embedding = head(outputs.last_hidden_state, attention_mask, prompt_length)
        kept = {name: x for name, x in outputs.items() if name in fields}
        return SentenceOutput(**kept, sentence_embedding=embedding)

    model.forward = forward
