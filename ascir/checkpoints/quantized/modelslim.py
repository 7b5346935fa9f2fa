"""msModelSlim's format, AscendV1. A description beside the weights gives each tensor's type."""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.meaning import Elements, Format, Quantized, unless_zero
from ascir.checkpoints.quantized.settings import anything, check_settings
from ascir.checkpoints.quantized.small_floats import FP8, MX_BLOCK
from ascir.checkpoints.quantized.stored import FLOATS, Shards, StoredLayer, by_layer
from ascir.checkpoints.sources import Source, read_settings
from ascir.errors import AscirError

_DESCRIPTION = "quant_model_description.json"
_SETTINGS = {
    **dict.fromkeys(("model_quant_type", "version", "group_size"), anything),
    # Rotations that were folded into the weights. One at run time has tensors, which are refused.
    **dict.fromkeys(("metadata", "optional"), anything),
}
_DYNAMIC: dict[str, tuple[Elements, Activations]] = {
    "W8A16": ("int8", Activations.FLOAT),
    "W8A8_DYNAMIC": ("int8", Activations.INT8),
    # It also has static scales, which Huawei's stacks use only on a node that never sees a prompt.
    "W8A8_MIX": ("int8", Activations.INT8),
    "W4A8_DYNAMIC": ("int4", Activations.INT8),
    "W4A4_DYNAMIC": ("int4", Activations.INT4),
}
_STATIC = ("input_scale", "input_offset", "deq_scale", "quant_bias")
_MICROSCALED: dict[str, tuple[Elements, Activations]] = {
    "W8A8_MXFP8": ("fp8", Activations.MXFP8),
    "W4A8_MXFP": ("fp4", Activations.MXFP8),
    "W4A4_MXFP4": ("fp4", Activations.MXFP4),
}
_TYPES = ("FLOAT", "W8A8", "WFP8AFP8_DYNAMIC", *_DYNAMIC, *_MICROSCALED)
_SMOOTHED = ".linear"
"""What the name of a layer gains when it is wrapped with a `div.mul_scale`."""


def description_of(source: Source) -> Path | None:
    """Return the description, if the model has this format. Older ones have a type in its name."""
    folder = Path(source.name, source.subfolder)
    older = sorted(folder.glob("quant_model_description_*.json"))
    if found := source.file(_DESCRIPTION) or (older[0] if len(older) == 1 else None):
        return found
    if weights := next(folder.glob("quant_model_weight*"), None):
        raise AscirError(
            f"{folder / _DESCRIPTION} is missing, which says what {weights.name} holds"
        )
    return None


class ModelSlim(Format):
    weights = tuple(
        f"quant_model_{stem}.safetensors{index}"
        for stem in ("weights", "weight_w8a8", "weight_w8a8_dynamic", "weight_w8a16")
        for index in (".index.json", "")
    )

    def __init__(self, path: Path) -> None:
        entries = read_settings(path)
        self._path, self._types = path, {k: x for k, x in entries.items() if "." in k}
        check_settings({k: x for k, x in entries.items() if "." not in k}, _SETTINGS, path, "")
        for name, kind in self._types.items():
            if kind not in _TYPES:
                raise AscirError(f"{path} makes '{name}' {kind}, which ascir does not implement")

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        if lacking := self._types.keys() - shards.keys():
            raise AscirError(f"{self._path} lists '{min(lacking)}', which no file of weights has")
        if unlisted := shards.keys() - self._types.keys():
            raise AscirError(
                f"{shards.path_of(name := min(unlisted))} has '{name}', which {self._path} does "
                "not list. If it is a rotation at run time, ascir does not implement that"
            )
        for name, kind in self._types.items():
            if (
                kind == "FLOAT"
                and name.endswith(".weight")
                and shards.type_of(name)[0].itemsize == 1
            ):
                raise AscirError(f"{self._path} makes '{name}' FLOAT, but it is quantised")
        kinds: dict[str, str] = {}
        for name, kind in self._types.items():
            if kind != "FLOAT" and kinds.setdefault(layer := name.rpartition(".")[0], kind) != kind:
                raise AscirError(f"{self._path} makes '{layer}' both {kinds[layer]} and {kind}")
        smoothed = {
            x.removesuffix(".div.mul_scale") for x in shards if x.endswith(".div.mul_scale")
        }
        found = by_layer(shards, kinds.keys() - {x + _SMOOTHED for x in smoothed} | smoothed)
        return {
            layer: {part.removeprefix(f"{_SMOOTHED[1:]}."): name for part, name in parts.items()}
            for layer, parts in found.items()
        }

    def read(self, layer: StoredLayer) -> Quantized:
        layer.type_of("weight")
        stored = layer.name + (_SMOOTHED if "div.mul_scale" in layer else "")
        kind = self._types.get(f"{stored}.weight", "FLOAT")
        if kind == "FLOAT":
            raise layer.error("weight", f"is FLOAT in {self._path}, but has scales beside it")
        smoothing = layer.optional("div.mul_scale", FLOATS, layer.shape[1:])
        of_input = {} if smoothing is None else {"smoothing": smoothing}
        try:
            if kind == "W8A8":
                return _static(layer, of_input)
            return (_integers if kind in _DYNAMIC else _floats)(layer, kind, of_input)
        except AscirError as error:
            raise AscirError(f"{error}; {self._path} makes the layer {kind}") from None


def _static(layer: StoredLayer, of_input: dict[str, Tensor]) -> Quantized:
    rows, columns = layer.shape
    scale = layer.take("deq_scale", (torch.float32, torch.int64), (rows,), (rows, 1)).flatten()
    if scale.dtype is torch.int64:  # It holds the bits of an fp32.
        scale = scale.int().view(torch.float32)
    # This holds the bias and the input's zero point, so `bias` is not to be added again.
    bias = layer.take("quant_bias", (torch.int32,), (rows,)) * scale
    layer.skip("bias", "weight_scale", "weight_offset")
    for ours, theirs in (("input_scale", "input_scale"), ("input_zero", "input_offset")):
        of_input[ours] = layer.take(theirs, (*FLOATS, torch.int8), (1,), ()).float().reshape(1)
    levels, folded = layer.later("weight", (torch.int8,), layer.shape), Activations.STATIC_FOLDED
    return Quantized("int8", levels, (1, columns), scale[:, None], None, bias, folded, of_input)


def _integers(layer: StoredLayer, kind: str, of_input: dict[str, Tensor]) -> Quantized:
    (rows, columns), (elements, activations) = layer.shape, _DYNAMIC[kind]
    groups = math.prod(layer.type_of("weight_scale")[1][1:])
    if not groups or columns % groups:
        raise layer.error("weight_scale", f"does not split {columns} inputs into equal groups")
    shapes = [(rows, groups), *([(rows,)] if groups == 1 else [])]
    scale = layer.take("weight_scale", FLOATS, *shapes).reshape(rows, -1)
    zero = unless_zero(layer.optional("weight_offset", FLOATS, *shapes))
    if kind == "W4A8_DYNAMIC":
        layer.skip("scale_bias")  # Sums of the weight, for one of Huawei's kernels.
        pairs = layer.later("weight", (torch.int8,), (rows // 2, columns))
        levels: Callable[[], Tensor] = functools.partial(_two_outputs_a_byte, pairs)
    else:
        levels = layer.later("weight", (torch.int8,), layer.shape)
    layer.skip(*(_STATIC if kind == "W8A8_MIX" else ()))
    block, zero = (1, columns // groups), None if zero is None else zero.reshape(rows, -1)
    return Quantized(elements, levels, block, scale, zero, layer.bias(), activations, of_input)


def _two_outputs_a_byte(pairs: Callable[[], Tensor]) -> Tensor:
    both = pairs()
    return torch.stack([both << 4 >> 4, both >> 4], 1).flatten(0, 1)


def _floats(layer: StoredLayer, kind: str, of_input: dict[str, Tensor]) -> Quantized:
    rows, columns = layer.shape
    if kind in _MICROSCALED:
        (elements, activations), block = _MICROSCALED[kind], (1, MX_BLOCK)
        scale = layer.take("weight_scale", (torch.uint8,), (rows, -(-columns // MX_BLOCK)))
    else:
        elements, activations, block = "fp8", Activations.FP8, (1, columns)
        scale = layer.take("weight_scale", FLOATS, (rows, 1))
        if unless_zero(layer.optional("weight_offset", FLOATS, (rows, 1))) is not None:
            raise layer.error("weight_offset", "is not zero")
    if elements == "fp8":
        levels = layer.later("weight", (FP8,), layer.shape)
    else:
        levels = layer.later("weight", (torch.uint8,), (rows, columns // 2))
    return Quantized(elements, levels, block, scale, None, layer.bias(), activations, of_input)
