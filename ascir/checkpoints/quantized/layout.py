"""Turns what a format says of a layer into the tensors of a `QuantizedLinear`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.meaning import Quantized
from ascir.checkpoints.quantized.small_floats import FP8, FP8_BLOCK, MX_BLOCK
from ascir.checkpoints.quantized.stored import StoredLayer

_PER_WORD = 8


def has_a_matmul(layer: Quantized, inputs: int) -> bool:
    """Return whether `scaled_linear` takes this layer of small floats, as an Ascend 950 does."""
    is_mx = layer.scale.dtype is torch.uint8
    if is_mx and inputs % (2 * MX_BLOCK):
        return False
    return (layer.activations, layer.elements, layer.block, is_mx) in (
        (Activations.FP8, "fp8", (1, inputs), False),
        (Activations.FP8_BLOCKS, "fp8", (FP8_BLOCK, FP8_BLOCK), False),
        (Activations.MXFP8, "fp8", (1, MX_BLOCK), True),
        (Activations.MXFP4, "fp4", (1, MX_BLOCK), True),
    )


def _by_output(layer: Quantized, outputs: int, inputs: int) -> Quantized:
    """Return a layer of integers with a scale for each output, and groups that are all equal."""
    (height, width), size = layer.block, math.gcd(layer.block[1], inputs)
    if layer.is_float or (height, width) == (1, size):
        return layer

    def spread(x: Tensor) -> Tensor:
        return x[torch.arange(outputs) // height][:, torch.arange(0, inputs, size) // width]

    zero = None if layer.zero is None else spread(layer.zero)
    return replace(layer, block=(1, size), scale=spread(layer.scale), zero=zero)


def joined(parts: Sequence[Quantized], stored: Sequence[StoredLayer]) -> Quantized:
    """Return one layer with the outputs of all, which have one scheme and one shape."""
    layers = [_by_output(part, *stored[0].shape) for part in parts]
    if len(layers) == 1:
        return layers[0]

    def whole(parts: list[Tensor | None]) -> Tensor | None:
        like = next((x for x in parts if x is not None), None)
        return None if like is None else torch.cat([0 * like if x is None else x for x in parts])

    return replace(
        layers[0],
        levels=lambda: torch.cat([x.levels() for x in layers]),
        scale=torch.cat([x.scale for x in layers]),
        zero=whole([x.zero for x in layers]),
        bias=whole([x.bias for x in layers]),
    )


def _is_packed(layer: Quantized) -> bool:
    return layer.elements == "int4" and len(layer.scale) % _PER_WORD == 0


def blank_levels(layer: Quantized, stored: Sequence[StoredLayer]) -> Tensor:
    """Return a meta tensor like the result of `levels_of`."""
    outputs, inputs = len(stored) * stored[0].shape[0], stored[0].shape[1]
    if _is_packed(layer):
        return torch.empty(inputs, outputs // _PER_WORD, dtype=torch.int32, device="meta")
    dtype, each = {"fp8": (FP8, 1), "fp4": (torch.uint8, 2)}.get(layer.elements, (torch.int8, 1))
    return torch.empty(outputs, inputs // each, dtype=dtype, device="meta")


def levels_of(layer: Quantized, stored: StoredLayer) -> Tensor:
    levels = layer.levels()
    if not _is_packed(layer):
        return levels
    by_input = levels.T.contiguous()
    lowest, highest = by_input.aminmax()
    if lowest < -8 or highest > 7:
        raise stored.error("weight", "has values that do not fit the four bits of its scheme")
    pairs = by_input.view(torch.int16) & 0x0F0F
    return pairs.bitwise_or_(pairs >> 4).to(torch.uint8).view(torch.int32)


def factors_of(layer: Quantized, dtype: torch.dtype) -> dict[str, Tensor]:
    """Return the scale, and the offset if there is one."""
    if layer.is_float:
        return {"scale": layer.scale if layer.scale.dtype is torch.uint8 else layer.scale.float()}
    factors = {"scale": layer.scale} | (
        {} if layer.zero is None else {"offset": -layer.zero.float()}
    )
    # Matmuls take groups in the model's dtype. If that may lack the range, they are cast at load.
    is_safe = dtype is not torch.float16 or layer.scale.dtype is dtype
    is_whole = layer.zero is None or not layer.zero.is_floating_point()
    dtypes = {"scale": is_safe and layer.scale.shape[1] > 1, "offset": is_whole}
    cast = {name: x.to(dtype if dtypes[name] else torch.float32) for name, x in factors.items()}
    return {name: x.T if _is_packed(layer) else x for name, x in cast.items()}
