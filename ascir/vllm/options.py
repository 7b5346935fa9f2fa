"""Reads `model_loader_extra_config`, which holds ascir's options and those of vLLM's loader."""

import difflib
from collections.abc import Mapping
from typing import Any

from ascir.backend import DEFAULTS
from ascir.errors import AscirError, suggestion

_PARALLEL = "vLLM splits the model itself, with --tensor-parallel-size and its relatives"
_REFUSED = {
    "capture": "vLLM captures graphs itself",
    "freeze": "vLLM may reload the weights, or put them to sleep",
    "tensor_parallel": _PARALLEL,
    "expert_parallel": _PARALLEL,
    "sequence_parallel": _PARALLEL,
}


def split_options(given: object) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return ascir's options, the format of the weights, and the options of their loader."""
    if not isinstance(given, Mapping):
        raise AscirError(f"--model-loader-extra-config takes a JSON object, not {given!r}")
    for name in given:
        if name in _REFUSED:
            raise AscirError(f"option '{name}' does not apply inside vLLM: {_REFUSED[name]}")
        if name not in DEFAULTS and (
            near := difflib.get_close_matches(str(name), DEFAULTS, 1, 0.8)
        ):
            raise AscirError(f"unknown option '{name}'{suggestion(str(name), near)}")
    others = {name: value for name, value in given.items() if name not in DEFAULTS}
    load_format = str(others.pop("load_format", "auto"))
    if load_format == "ascir":
        raise AscirError("option 'load_format' takes one of vLLM's formats, such as 'safetensors'")
    return {name: given[name] for name in given if name in DEFAULTS}, load_format, others
