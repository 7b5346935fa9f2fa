"""Makes example inputs for a diffusers model, from the names in its signature and configuration."""

import inspect
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError

_TEXT_WIDTHS = ("joint_attention_dim", "text_dim", "caption_channels", "cross_attention_dim")
_TEXT_TOKENS, _SIDE, _FRAMES = 12, 8, 3


def denoiser_inputs(model: Any, batch: int) -> dict[str, tuple[Tensor, tuple[int, ...]]]:
    """Return an example of each input, with the axes that may vary."""
    taken, config = inspect.signature(model.forward).parameters, model.config

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=model.dtype)

    patch, channels = config.get("patch_size") or 1, config["in_channels"]
    latents: tuple[Tensor, tuple[int, ...]]
    if "img_ids" in taken:  # Its patches come as tokens, with their places beside them.
        latents = normal(batch, _SIDE**2, channels), (0, 1)
    elif isinstance(patch, int):
        side = config.get("sample_size") or _SIDE * patch
        latents = normal(batch, channels, side, side), (0, 2, 3)
    else:
        extents = (n * size for n, size in zip((_FRAMES, _SIDE, _SIDE + 2), patch, strict=True))
        latents = normal(batch, channels, *extents), (0, 2, 3, 4)

    known: dict[str, tuple[Tensor, tuple[int, ...]]] = {
        "hidden_states": latents,
        "sample": latents,
        "timestep": (torch.rand(batch), (0,)),
    }
    if width := next(filter(None, map(config.get, _TEXT_WIDTHS)), None):
        known["encoder_hidden_states"] = normal(batch, _TEXT_TOKENS, width), (0, 1)
    if width := config.get("pooled_projection_dim"):
        known["pooled_projections"] = normal(batch, width), (0,)
    if axes := config.get("axes_dims_rope"):
        for name, count in (("img_ids", _SIDE**2), ("txt_ids", _TEXT_TOKENS)):
            known[name] = torch.randint(_SIDE, (count, len(axes))).to(model.dtype), (0,)
    if config.get("guidance_embeds"):
        known["guidance"] = torch.rand(batch), (0,)
    if classes := "encoder_hidden_states" not in known and config.get("num_embeds_ada_norm"):
        known["class_labels"] = torch.randint(classes, (batch,)), (0,)
    for name, parameter in taken.items():
        is_named = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if is_named and parameter.default is parameter.empty and name not in known:
            raise AscirError(f"the shape of its {name} is not known; export it yourself")
    return {name: known[name] for name in taken if name in known}
