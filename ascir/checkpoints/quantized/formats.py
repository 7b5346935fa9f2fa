"""Tells which format a checkpoint has, from its small files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ascir.checkpoints.quantized.awq import Awq
from ascir.checkpoints.quantized.compressed_tensors import CompressedTensors
from ascir.checkpoints.quantized.fp8 import BlockFp8
from ascir.checkpoints.quantized.gptq import Gptq
from ascir.checkpoints.quantized.meaning import Format
from ascir.checkpoints.quantized.modelslim import ModelSlim, description_of
from ascir.checkpoints.quantized.mxfp4 import Mxfp4
from ascir.checkpoints.sources import Source, read_settings
from ascir.errors import AscirError

_BY_METHOD: dict[str, Callable[[Any, Path], Format]] = {
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
    "fp8": BlockFp8,
    "gptq": Gptq,
    "mxfp4": Mxfp4,
}


def format_of(source: Source) -> Format | None:
    """Return the format, or None for floats and for what transformers reads by itself."""
    if (path := source.file("config.json")) is None:
        return None
    if "model_type" not in (configuration := read_settings(path)):
        return None
    holders = (configuration, configuration.get("text_config"))
    stated = (x.get("quantization_config") for x in holders if isinstance(x, dict))
    settings: Any = next(filter(None, stated), {})
    method = str(settings.get("quant_method")) if isinstance(settings, dict) else ""
    if description := description_of(source):
        if method in _BY_METHOD:
            raise AscirError(
                f"{path} says that the weights are {method}, and {description} does not"
            )
        return ModelSlim(description)
    return _BY_METHOD[method](settings, path) if method in _BY_METHOD else None
