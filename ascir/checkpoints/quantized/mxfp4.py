"""MXFP4 as gpt-oss has it: the weights of all experts in one tensor, with inputs in floats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints.quantized.meaning import Format, Quantized
from ascir.checkpoints.quantized.settings import anything, check_settings
from ascir.checkpoints.quantized.small_floats import MX_BLOCK
from ascir.checkpoints.quantized.stored import Shards, StoredLayer

_SETTINGS = dict.fromkeys(("quant_method", "modules_to_not_convert", "dequantize"), anything)


class Mxfp4(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        names = (name.removesuffix("_blocks") for name in shards if name.endswith("_blocks"))
        parts = ("blocks", "scales")
        return {x: {y: f"{x}_{y}" for y in parts if f"{x}_{y}" in shards} for x in names}

    def read(self, layer: StoredLayer) -> Quantized:
        blocks = (*layer.shape[:-1], layer.shape[-1] // MX_BLOCK)
        pairs = layer.later("blocks", (torch.uint8,), (*blocks, MX_BLOCK // 2))
        scale = layer.take("scales", (torch.uint8,), blocks).flatten(0, -2)
        return Quantized("fp4", lambda: pairs().view(len(scale), -1), (1, MX_BLOCK), scale)
