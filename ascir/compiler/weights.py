"""The weights of a traced program: whose they are, and which library's model they belong to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from ascir.checkpoints.origin import Origin
from ascir.frontend.traced import Traced
from ascir.runtime.reloading import aliases_of
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.weights import Weights, has_data

_LIBRARIES = ("transformers.models.", "diffusers.models.")


def weights_of(traced: Traced) -> Weights:
    """Shared with the model. One on `meta` has nothing to share, and may be filled later."""
    values = traced.weights
    tensors = {name: x for name, x in values.items() if isinstance(x, torch.Tensor)}
    on_host = frozenset(name for name, x in tensors.items() if x.device.type != traced.device.type)
    shared = SharedTensors(values, traced.model if all(map(has_data, tensors.values())) else None)
    return Weights(shared, traced.persistent, on_host, _origin(traced))


def as_its_own(weights: Weights) -> Weights:
    """For tensors that nobody else holds, such as those just read from a file."""
    return replace(weights, values=aliases_of(weights.values))


def _modules(traced: Traced) -> Iterator[tuple[str, str]]:
    """The path and the class of each module that was called, the outermost first."""
    for node in traced.graph_module.graph.nodes:
        for path, kind in (node.meta.get("nn_module_stack") or {}).values():
            yield path, str(kind)


def _origin(traced: Traced) -> Origin | None:
    if not traced.persistent:
        return None
    found = (module for module in _modules(traced) if module[1].startswith(_LIBRARIES))
    path, kind = next(found, ("", ""))
    prefix = path and f"{path}."
    if not kind or not all(name.startswith(prefix) for name in traced.persistent):
        return None
    if traced.model is not None and hasattr(
        part := traced.model.get_submodule(path), "from_pretrained"
    ):
        return Origin.of(part, prefix)
    return Origin(kind.rpartition(".")[2], prefix)
