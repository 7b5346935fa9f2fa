"""AWQ, in the layout that AutoAWQ calls GEMM."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ascir.checkpoints.quantized.meaning import Format, Quantized, unless_zero, unpacked
from ascir.checkpoints.quantized.settings import (
    OF_AWQ_AND_GPTQ,
    check_settings,
    group_size,
)
from ascir.checkpoints.quantized.stored import FLOATS, Shards, StoredLayer, layers_with

_SETTINGS = {
    **OF_AWQ_AND_GPTQ,
    **dict.fromkeys(("version", "format", "checkpoint_format"), ("gemm", "GEMM")),
    "bits": (4,),
}


def _spread(half: Tensor) -> Tensor:
    """Move the four lowest nibbles to the even places of their word."""
    pairs = (half & 0xFF) | (half & 0xFF00) << 8
    return (pairs | pairs << 4) & 0x0F0F0F0F


def _by_output(words: Tensor) -> Tensor:
    """The low half of a word holds its even outputs, and the high half its odd ones."""
    return unpacked(_spread(words) | _spread(words >> 16) << 4, 4).T


class Awq(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")
        self._group_size = settings.get("group_size", 128)

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        return layers_with(shards, "qweight", "qzeros")

    def read(self, layer: StoredLayer) -> Quantized:
        (rows, columns), size = layer.shape, group_size(self._group_size, layer.shape[1])
        groups = -(-columns // size)
        words = layer.later("qweight", (torch.int32,), (columns, rows // 8))
        zero = unless_zero(_by_output(layer.take("qzeros", (torch.int32,), (groups, rows // 8))))
        scale = layer.take("scales", FLOATS, (groups, rows)).T
        return Quantized("int4", lambda: _by_output(words()), (1, size), scale, zero, layer.bias())
