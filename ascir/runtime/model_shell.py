"""Builds transformers' model of a program without weights, for the code around its `forward`."""

import contextlib
import inspect
import json
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ascir.checkpoints.origin import Origin
from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.layers import PARTS, QuantizedLinear, install
from ascir.checkpoints.sources import library
from ascir.errors import AscirError, whole_cause


def model_shell(origin: Origin, device: torch.device) -> Any:
    """Return the model on the meta device. Its `device` and `dtype` are the program's."""
    transformers = library("transformers")
    assert origin.kind is not None and origin.config is not None
    if (kind := getattr(transformers, origin.kind, None)) is None:
        raise AscirError(f"transformers {transformers.__version__} has no model {origin.kind}")
    config = kind.config_class.from_dict(json.loads(origin.config))
    with torch.device("meta"), torch.random.fork_rng(devices=()):
        shell = kind(config).eval()
    # transformers takes both from the first parameter.
    first = torch.empty(0, dtype=config.dtype, device=device)
    shell._parameters = {"first": torch.nn.Parameter(first), **shell._parameters}
    return shell


def quantize_shell(shell: Any, origin: Origin, weights: Mapping[str, Any]) -> None:
    """Give the shell the program's quantised layers, on the meta device too."""
    for name, activations in origin.schemes.items():
        names = {part: f"{origin.prefix}{name}.{part}" for part in PARTS}
        blanks = {part: weights[x].to("meta") for part, x in names.items() if x in weights}
        install(shell, name, QuantizedLinear(Activations(activations), blanks, shell.dtype, name))


def cache_argument(model: Any) -> str:
    """Return the name under which this release of transformers passes the cache."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


@contextlib.contextmanager
def refusals_of_transformers() -> Iterator[None]:
    """Raise transformers' complaints about arguments as AscirError. A callback's pass as is."""
    try:
        yield
    except (ValueError, TypeError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("transformers."):
            raise
        raise AscirError(f"transformers refuses the arguments: {whole_cause(error)}") from error
