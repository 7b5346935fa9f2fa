"""The format of compressed-tensors, which llm-compressor writes.

Its package takes seconds to import and no longer reads reordered columns, so only tests use it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.meaning import Format, Quantized, unless_zero, unpacked
from ascir.checkpoints.quantized.settings import (
    Allowed,
    anything,
    check_settings,
    group_size,
    is_block,
    is_group_size,
)
from ascir.checkpoints.quantized.small_floats import FP8, FP8_BLOCK, MX_BLOCK
from ascir.checkpoints.quantized.stored import FLOATS, Names, Shards, StoredLayer, layers_with
from ascir.errors import AscirError, failing_as


def _are_targets(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(x, str) for x in value)


_FORMATS = (
    *("int-quantized", "pack-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("mxfp8-quantized", "mxfp4-pack-quantized"),
)
_SETTINGS: dict[str, Allowed] = {
    **dict.fromkeys(("quant_method", "version", "global_compression_ratio"), anything),
    **dict.fromkeys(("config_groups", "quantization_status"), anything),
    "format": _FORMATS,
    "ignore": _are_targets,
    # Weights that were pruned, and are stored with their zeros.
    "sparsity_config": lambda x: isinstance(x, dict) and x.get("format", "dense") == "dense",
}
_GROUP: dict[str, Allowed] = {
    **dict.fromkeys(("weights", "input_activations"), anything),
    "targets": _are_targets,
    "format": _FORMATS,
}
_ARGUMENTS: dict[str, Allowed] = {
    **dict.fromkeys(("observer", "observer_kwargs", "actorder", "zp_dtype"), anything),
    **dict.fromkeys(("symmetric", "dynamic"), (True, False)),
    "scale_dtype": anything,
    "num_bits": (4, 8),
    "type": ("int", "float"),
    "strategy": ("tensor", "channel", "group", "block", "token"),
    "group_size": is_group_size,
    "block_structure": is_block,
}
_DEFAULTS = {"num_bits": 8, "type": "int", "symmetric": True, "dynamic": False}
_KEY = ("type", "num_bits", "strategy", "group_size", "dynamic", "symmetric")
_ACTIVATIONS = {
    ("int", 8, "token", None, True, True): Activations.INT8_FULL_RANGE,
    ("int", 8, "token", None, True, False): Activations.INT8_ASYMMETRIC,
    ("int", 8, "tensor", None, False, True): Activations.STATIC,
    ("int", 8, "tensor", None, False, False): Activations.STATIC,
    ("float", 8, "token", None, True, True): Activations.FP8,
    ("float", 8, "tensor", None, False, True): Activations.STATIC_FP8,
    ("float", 8, "group", FP8_BLOCK, True, True): Activations.FP8_BLOCKS,
    ("float", 8, "group", MX_BLOCK, True, True): Activations.MXFP8,
    ("float", 4, "group", MX_BLOCK, True, True): Activations.MXFP4,
}


def _rank(names: Names, targets: Iterable[str]) -> int:
    """Return how closely the targets match a linear layer: by name, pattern, class or not."""

    def rank(target: str) -> int:
        if target.startswith("re:"):
            with failing_as(f"config.json has the target {target!r}, which is no pattern"):
                return 2 if any(re.match(target.removeprefix("re:"), x) for x in names) else 0
        return 3 if target in names else int(target == "Linear")

    return max(map(rank, targets), default=0)


class CompressedTensors(Format):
    def __init__(self, settings: Mapping[str, Any], path: Path) -> None:
        check_settings(settings, _SETTINGS, path, "quantization_config")
        self._path, self._ignored = path, settings.get("ignore") or ()
        if not isinstance(groups := settings.get("config_groups"), dict):
            raise AscirError(f"{path} is damaged: config_groups is no JSON object")
        self._groups = [self._group(x, f"config_groups.{name}") for name, x in groups.items()]

    def _arguments(self, given: Any, known: Mapping[str, Allowed], at: str) -> dict[str, Any]:
        check_settings(given, known, self._path, at)
        size = given.get("group_size")
        strategy = "tensor" if size is None else "channel" if size == -1 else "group"
        stated = {name: value for name, value in given.items() if value is not None}
        return {**_DEFAULTS, "strategy": strategy, **stated}

    def _group(self, group: Any, at: str) -> tuple[list[str], dict[str, Any], Activations]:
        check_settings(group, _GROUP, self._path, at)
        static = {**_ARGUMENTS, "dynamic": (False,)}
        weights = self._arguments(group.get("weights"), static, f"{at}.weights")
        if (given := group.get("input_activations")) is None:
            return group.get("targets") or [], weights, Activations.FLOAT
        inputs = self._arguments(given, _ARGUMENTS, f"{at}.input_activations")
        key: Any = tuple(map(inputs.get, _KEY))
        if key not in _ACTIVATIONS or inputs["type"] != weights["type"]:
            stated = ", ".join(f"{name}={x}" for name, x in zip(_KEY, key, strict=True))
            raise AscirError(
                f"{self._path} has {at}.input_activations with {stated} beside weights of type "
                f"{weights['type']}, which ascir does not implement"
            )
        return group.get("targets") or [], weights, _ACTIVATIONS[key]

    def _scheme(self, names: Names) -> tuple[dict[str, Any], Activations] | None:
        best = max(self._groups, key=lambda group: _rank(names, group[0]), default=None)
        is_listed = best is not None and _rank(names, best[0]) and not _rank(names, self._ignored)
        return best[1:] if best and is_listed else None

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        return layers_with(shards, "weight_scale", "weight_packed")

    def check_float(self, names: Names) -> None:
        if self._scheme(names):
            raise AscirError(
                f"{self._path} says that '{names[0]}' is quantised, but it has no scale"
            )

    def read(self, layer: StoredLayer) -> Quantized:
        if (scheme := self._scheme(layer.names)) is None:
            raise layer.error("weight_scale", f"is of a layer that {self._path} leaves in floats")
        (weights, activations), (rows, columns) = scheme, layer.shape
        block = {
            "tensor": (rows, columns),
            "block": tuple(weights.get("block_structure", layer.shape)),
        }.get(weights["strategy"], (1, group_size(weights.get("group_size"), columns)))
        blocks = -(-rows // block[0]), -(-columns // block[1])
        shapes = [blocks, *([(1,), ()] if blocks == (1, 1) else [])]
        layer.skip("weight_shape")
        read = _floats if weights["type"] == "float" else _integers
        found = read(layer, weights, block, shapes)
        of_input = {}
        if activations in (Activations.STATIC, Activations.STATIC_FP8):
            of_input["input_scale"] = layer.take("input_scale", FLOATS, (1,), ()).float().reshape(1)
            zero = unless_zero(layer.optional("input_zero_point", (torch.int8, FP8), (1,), ()))
            of_input |= {} if zero is None else {"input_zero": zero.int().reshape(1)}
        found = replace(found, bias=layer.bias(), activations=activations, of_input=of_input)
        order = layer.optional("weight_g_idx", (torch.int32, torch.int64), (columns,))
        if order is None or bool((order == -1).all()):
            return found
        return found.in_groups(order, layer, "weight_g_idx")


def _integers(
    layer: StoredLayer, weights: Mapping[str, Any], block: Any, shapes: list[Any]
) -> Quantized:
    (rows, columns), bits, zero = layer.shape, weights["num_bits"], None
    each, (heights, groups) = 32 // bits, shapes[0]
    if "weight_packed" in layer:
        words = layer.later("weight_packed", (torch.int32,), (rows, -(-columns // each)))
    else:
        words = layer.later("weight", (torch.int8,), layer.shape)

    def levels() -> Tensor:
        return unpacked(words(), bits)[:, :columns] if "weight_packed" in layer else words()

    if "weight_zero_point" in layer or not weights["symmetric"]:
        if layer.type_of("weight_zero_point")[0] is torch.int32:  # Packed along the outputs.
            zeros = layer.take("weight_zero_point", (torch.int32,), (-(-heights // each), groups))
            zero = unpacked(zeros.T, bits).T[:heights]
        else:
            zero = layer.take("weight_zero_point", (torch.int8,), *shapes).reshape(shapes[0])
    scale = layer.take("weight_scale", FLOATS, *shapes).reshape(shapes[0])
    return Quantized("int4" if bits == 4 else "int8", levels, block, scale, unless_zero(zero))


def _floats(
    layer: StoredLayer, weights: Mapping[str, Any], block: Any, shapes: list[Any]
) -> Quantized:
    (rows, columns), is_fp4 = layer.shape, weights["num_bits"] == 4
    scale = layer.take("weight_scale", (*FLOATS, torch.uint8), *shapes).reshape(shapes[0])
    if is_fp4:
        pairs = layer.later("weight_packed", (torch.uint8,), (rows, columns // 2))
        return Quantized("fp4", pairs, block, scale)
    return Quantized("fp8", layer.later("weight", (FP8,), layer.shape), block, scale)
