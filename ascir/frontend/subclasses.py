"""Parameters that wrap plain tensors, as DTensor's do: the program takes what they wrap."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.weak import WeakIdKeyDictionary

from ascir.torch_internals.dispatch import get_plain_tensors, is_traceable_wrapper_subclass
from ascir.torch_internals.pytree import tree_leaves
from ascir.torch_internals.tracing import (
    ProxyTorchDispatchMode,
    disable_proxy_modes_tracing,
    get_proxy_mode,
)


def is_wrapped_parameter(value: Any) -> bool:
    return is_traceable_wrapper_subclass(value) and isinstance(value, torch.nn.Parameter)


def is_plain_parameter(value: Any) -> bool:
    """Return whether its class at most overrides `__torch_function__`, which Dynamo inlines."""
    dispatch = getattr(type(value), "__torch_dispatch__", None)
    return isinstance(value, torch.nn.Parameter) and dispatch is torch.Tensor.__torch_dispatch__


def holds_wrappers(tree: Any) -> bool:
    return any(map(is_traceable_wrapper_subclass, tree_leaves(tree)))


def plain_parts(value: Any) -> list[Any]:
    """Return a wrapper's tensors. A mesh has none: Dynamo guards it, and the graph names it."""
    if is_traceable_wrapper_subclass(value):
        return [x for x in get_plain_tensors(value, out=[]) if isinstance(x, torch.Tensor)]
    return [] if isinstance(value, DeviceMesh) else [value]


@contextlib.contextmanager
def tracing_inside_wrappers() -> Iterator[None]:
    """Record what a subclass does to its plain tensors, in the graph that is being traced."""
    outer: Any = get_proxy_mode()
    with disable_proxy_modes_tracing(), ProxyTorchDispatchMode(outer.tracer, outer.tracing_mode):
        yield


def taking_wrappers(run: Callable[..., Any], examples: Sequence[Any]) -> Callable[..., Any]:
    """Adapt `run`, which takes the plain parts of the inputs, to take the inputs themselves."""
    places = [n for n, x in enumerate(examples) if holds_wrappers(x) or not plain_parts(x)]
    versions = WeakIdKeyDictionary()

    def unwrapping(*inputs: Any) -> Any:
        plain = list(inputs)
        for place in reversed(places):
            plain[place : place + 1] = parts = plain_parts(wrapper := inputs[place])
            # A write through a wrapper is counted only there, and `freeze` must see it.
            if parts and not wrapper.is_inference() and versions.get(wrapper) != wrapper._version:
                versions[wrapper] = wrapper._version
                torch.autograd.graph.increment_version(parts)
        return run(*plain)

    return unwrapping if places else run
