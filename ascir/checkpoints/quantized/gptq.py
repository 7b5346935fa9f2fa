"""GPTQ, as AutoGPTQ and GPTQModel write it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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
    "dynamic": anything,
}
_ONES = {4: 0x11111111, 8: 0x01010101}


class Gptq(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")
        self._bits, self._group_size = settings.get("bits") or 4, settings.get("group_size", 128)
        self._is_v2 = next(filter(None, map(settings.get, _FORMATS)), None) == "gptq_v2"
        self._varies_by_layer = bool(settings.get("dynamic"))
        self._borrows = "autoround_version" in settings or "gptqmodel" in str(settings.get("meta"))

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        return layers_with(shards, "qweight", "qzeros")

    def read(self, layer: StoredLayer) -> Quantized:
        (rows, columns), bits = layer.shape, self._bits
        groups = -(-columns // (size := group_size(self._group_size, layer.shape[1])))
        if self._varies_by_layer:  # The shapes say it, and `g_idx` which inputs share a scale.
            layer.type_of("g_idx")
            bits = 8 if layer.type_of("qweight")[1][:1] == (columns // 4,) else 4
            groups = math.prod(layer.type_of("scales")[1][:1])
        words = layer.later("qweight", (torch.int32,), (columns * bits // 32, rows))
        zeros = layer.take("qzeros", (torch.int32,), (groups, rows * bits // 32))
        found = Quantized(
            "int4" if bits == 4 else "int8",
            lambda: unpacked(words().T, bits),
            (1, size),
            layer.take("scales", FLOATS, (groups, rows)).T,
            unless_zero(
                unpacked(zeros if self._is_v2 else self._plus_one(zeros, bits, layer), bits).T
            ),
            unless_zero(layer.bias()),
        )
        order = layer.optional("g_idx", (torch.int32, torch.int64), (columns,))
        return found if order is None else found.in_groups(order, layer, "g_idx")

    def _plus_one(self, zeros: Tensor, bits: int, layer: StoredLayer) -> Tensor:
        """Undo the first format's subtraction. For a zero point of 0, some writers borrow."""
        if not self._borrows and unpacked(zeros, bits).max() == (1 << bits - 1) - 1:
            problem = "has a zero point that wrapped around, and writers differ on what that means"
            raise layer.error("qzeros", f"{problem}; save the model as gptq_v2")
        return zeros + _ONES[bits]
