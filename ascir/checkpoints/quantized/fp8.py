"""Block FP8, as DeepSeek and Qwen publish it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.meaning import Format, Quantized
from ascir.checkpoints.quantized.settings import Allowed, anything, check_settings, is_block
from ascir.checkpoints.quantized.small_floats import FP8
from ascir.checkpoints.quantized.stored import FLOATS, Shards, StoredLayer, layers_with

_SETTINGS: dict[str, Allowed] = {
    **dict.fromkeys(("quant_method", "dequantize", "ignored_layers"), anything),
    **dict.fromkeys(("modules_to_not_convert", "modules_to_convert"), anything),
    "activation_scheme": ("dynamic",),
    "fmt": ("e4m3",),
    "scale_fmt": ("float", "ue8m0"),
    "expert_dtype": ("fp8",),
    "weight_block_size": is_block,
}


class BlockFp8(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")
        self._block: Any = tuple(settings.get("weight_block_size") or (128, 128))
        has_powers = settings.get("scale_fmt") == "ue8m0"
        self._activations = Activations.FP8_POWERS if has_powers else Activations.FP8_BLOCKS

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        return layers_with(shards, "weight_scale_inv")

    def read(self, layer: StoredLayer) -> Quantized:
        blocks = tuple(-(-n // size) for n, size in zip(layer.shape, self._block, strict=True))
        # The weight is multiplied by it, despite its name.
        scale = layer.take("weight_scale_inv", (*FLOATS, torch.float8_e8m0fnu), blocks).float()
        levels = layer.later("weight", (FP8,), layer.shape)
        return Quantized("fp8", levels, self._block, scale, None, layer.bias(), self._activations)
