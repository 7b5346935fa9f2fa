"""GPTQ, as AutoGPTQ and GPTQModel write it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints.quantized.meaning import Format, Quantized, unless_zero, unpacked
from ascir.checkpoints.quantized.settings import (
    OF_AWQ_AND_GPTQ,
    anything,
    check_settings,
    group_size,
)
from ascir.checkpoints.quantized.stored import FLOATS, Shards, StoredLayer, layers_with

_FORMATS = ("checkpoint_format", "format")
_SETTINGS = {
    **OF_AWQ_AND_GPTQ,
    **dict.fromkeys(_FORMATS, ("gptq", "gptq_v2")),
    "bits": (4, 8),
    "dynamic": anything,  # A layer to which it gives other bits has other shapes, and is refused.
}
_ONES = {4: 0x11111111, 8: 0x01010101}


class Gptq(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")
        self._bits, self._group_size = settings.get("bits") or 4, settings.get("group_size", 128)
        self._is_v2 = next(filter(None, map(settings.get, _FORMATS)), None) == "gptq_v2"

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        return layers_with(shards, "qweight", "qzeros")

    def read(self, layer: StoredLayer) -> Quantized:
        (rows, columns), size = layer.shape, group_size(self._group_size, layer.shape[1])
        groups, bits, each = -(-columns // size), self._bits, 32 // self._bits
        words = layer.later("qweight", (torch.int32,), (columns // each, rows))
        zeros = layer.take("qzeros", (torch.int32,), (groups, rows // each))
        found = Quantized(
            "int4" if bits == 4 else "int8",
            lambda: unpacked(words().T, bits),
            (1, size),
            layer.take("scales", FLOATS, (groups, rows)).T,
            # The first format takes one off each zero point, by one subtraction from the word.
            unless_zero(unpacked(zeros if self._is_v2 else zeros + _ONES[bits], bits).T),
            unless_zero(layer.bias()),
        )
        order = layer.optional("g_idx", (torch.int32, torch.int64), (columns,))
        return found if order is None else found.in_groups(order, layer, "g_idx")
