"""Exports the prefill of an image-text model, which takes embeddings that hold the images."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ascir.errors import AscirError, first_line
from ascir.pretrained.comparing import quietly
from ascir.pretrained.decoders import DecoderStep
from ascir.pretrained.sketches import sketched
from ascir.runtime.decoding import Decoding
from ascir.runtime.image_prompts import DEEPSTACK, ENTRY, PLACES, image_prompt
from ascir.utils.status import step


class _ImageStep(DecoderStep):
    """`prefill` over the same cache, with given embeddings in place of those of the tokens."""

    def __init__(self, text: DecoderStep) -> None:
        vars(self).update(vars(text))

    def forward(  # type: ignore[override]
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor,
        embeddings: Tensor,
        deepstack: list[Tensor],
    ) -> Tensor:
        def embed(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
            return args, kwargs | {"inputs_embeds": embeddings}

        decoder = self.model.get_decoder()
        with (
            decoder.register_forward_pre_hook(embed, with_kwargs=True),
            _adding(decoder, deepstack),
        ):
            return super().forward(tokens, positions, mask)


@contextlib.contextmanager
def _adding(decoder: Any, deepstack: list[Tensor]) -> Iterator[None]:
    """Add features after the first layers. The model selects by a mask, which stops capture."""

    def add(features: Tensor, _: Any, args: Any, hidden: Tensor) -> Tensor:
        return hidden + features

    with contextlib.ExitStack() as hooks:
        for number, features in enumerate(deepstack):
            hook = functools.partial(add, features)
            hooks.enter_context(decoder.layers[number].register_forward_hook(hook))
        yield


def export_image_prefill(
    text: DecoderStep, decoding: Decoding, tokens: Tensor, mask: Tensor, sizes: Mapping[int, Any]
) -> tuple[dict[str, ExportedProgram], Decoding]:
    """Return the entry if the model takes images. If it cannot be served, `Decoding` says why."""
    model = text.model
    if not {"image", "video"}.intersection(getattr(model, "input_modalities", ())):
        return {}, decoding
    try:
        if decoding.restarts:
            raise AscirError("it reads its whole prompt again at some lengths")
        if getattr(model, "hf_quantizer", None) or model.is_remote_code():
            raise AscirError("transformers quantised it, or it has code of its own")
        with quietly():
            prompt = image_prompt(probe := sketched(model), tokens, mask, {})
            deepstack = _example_deepstack(probe, prompt.embeddings)
    except Exception as error:  # The model's own code may raise anything, and text still works.
        return {}, replace(decoding, refuses_images=first_line(error))

    step(f"exporting {ENTRY}")
    lead = prompt.positions.dim() - 2
    places = {lead + axis: size for axis, size in sizes.items()}
    given = tokens, prompt.positions, mask, prompt.embeddings, deepstack
    shapes = [sizes, places, sizes, sizes, [sizes] * len(deepstack)]
    return {ENTRY: torch.export.export(_ImageStep(text), given, dynamic_shapes=shapes)}, decoding


def _example_deepstack(model: Any, embeddings: Tensor) -> list[Tensor]:
    """Return features for each layer that takes some, and check that `_adding` is what it does."""
    decoder = model.get_decoder()
    if DEEPSTACK not in inspect.signature(decoder.forward).parameters:
        return []
    layers = model.config.vision_config.deepstack_visual_indexes
    deepstack = [torch.randn_like(embeddings) * embeddings.std() for _ in layers]
    given = {"inputs_embeds": embeddings[:1, :2], "use_cache": False}
    with _adding(decoder, few := [x[:1, :2] for x in deepstack]):
        ours = decoder(**given)[0]
    given |= {PLACES: torch.ones(1, 2, dtype=torch.bool), DEEPSTACK: [x[0] for x in few]}
    if not torch.equal(ours, decoder(**given)[0]):
        raise AscirError("it does not simply add its features to its first layers")
    return deepstack
