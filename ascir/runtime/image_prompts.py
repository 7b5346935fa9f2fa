"""Turns a processor's outputs into the inputs of the entry `prefill_images`.

A vision encoder's sizes depend on each image, so transformers' own code runs it, on the program's
weights. That code also places the features and numbers the positions. It is stopped where it would
call the text decoder, and what it would have passed is kept.
"""

import contextlib
import inspect
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError, failing_as
from ascir.runtime.model_shell import cache_argument

ENTRY = "prefill_images"
DEEPSTACK, PLACES = "deepstack_visual_embeds", "visual_pos_masks"
"""A text decoder's arguments for features that are added after its first layers, and where."""
_ONE_STEP: dict[str, Any] = {"max_new_tokens": 1, "num_beams": 1, "num_return_sequences": 1}
_ONE_STEP |= {"cache_implementation": None, "stop_strings": None}
_BORROWING = threading.Lock()
"""A model has one request's weights and hooks at a time."""


@dataclass(frozen=True)
class ImagePrompt:
    positions: Tensor
    """`[batch, length]`, or with an axis in front for multimodal RoPE."""
    embeddings: Tensor
    deepstack: list[Tensor]
    """Each has the embeddings' shape, and zeros at the text."""

    @property
    def last_position(self) -> Tensor:
        """The position that new tokens count on from, as `[batch, 1]`."""
        # Multimodal RoPE has axes for time, height and width, which agree in text.
        axes = self.positions.view(-1, *self.positions.shape[-2:])[-3:, :, -1:]
        if (axes != axes[0]).any():
            raise AscirError("the prompt ends inside an image")
        return axes[0]


class _Stopped(Exception):
    pass


def image_prompt(
    model: Any, tokens: Tensor, mask: Tensor, inputs: Mapping[str, Any]
) -> ImagePrompt:
    """Return what the model's `generate` gives its text decoder for this prompt."""
    outer: dict[str, Any] = {}
    inner: dict[str, Any] = {}

    def stop(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        inner.update(zip(inspect.signature(decoder.forward).parameters, args, strict=False))
        inner.update(kwargs)
        raise _Stopped

    decoder = model.get_decoder()
    with (
        model.register_forward_pre_hook(lambda _, __, x: outer.update(x), with_kwargs=True),
        decoder.register_forward_pre_hook(stop, with_kwargs=True),
        contextlib.suppress(_Stopped),
    ):
        model.generate(tokens, attention_mask=mask.long(), **_ONE_STEP, **inputs)

    embeddings, positions = inner.pop("inputs_embeds", None), outer.get("position_ids")
    if embeddings is None or positions is None or embeddings.shape[:2] != tokens.shape:
        raise AscirError("its text decoder does not get one embedding and position for each token")
    places, features = inner.pop(PLACES, None), inner.pop(DEEPSTACK, None) or ()
    deepstack = [
        torch.zeros_like(embeddings).masked_scatter(places[..., None], x.to(embeddings.dtype))
        for x in features
    ]
    if isinstance(own := inner.get("attention_mask"), Tensor) and torch.equal(own != 0, mask):
        del inner["attention_mask"]
    for name in inner.keys() - {"position_ids", cache_argument(model)}:
        if isinstance(inner[name], Tensor | list | tuple | Mapping):
            raise AscirError(f"its text decoder takes its own {name}")
    positions = positions.expand(*positions.shape[:-2], *tokens.shape).contiguous()
    return ImagePrompt(positions, embeddings.contiguous(), deepstack)


class _Prompter(torch.nn.Module):
    """A module whose weights have the names of the program's."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *args: Any) -> ImagePrompt:
        return image_prompt(self.model, *args)


def with_weights(
    shell: Any, weights: Mapping[str, Any], tokens: Tensor, mask: Tensor, inputs: Mapping[str, Any]
) -> ImagePrompt:
    """Return `image_prompt` of a model without weights, which borrows these for the call."""
    module = _Prompter(shell)
    given = {k: x.to(tokens.device) if isinstance(x, Tensor) else x for k, x in inputs.items()}
    with _BORROWING, failing_as("cannot take these images"):
        names = (
            module.named_parameters(remove_duplicate=False),
            module.named_buffers("", True, False),
        )
        own = {name: weights[name] for group in names for name, x in group if x.is_meta}
        found: ImagePrompt = torch.func.functional_call(
            module, own, (tokens, mask, given), tie_weights=False
        )
    return found
