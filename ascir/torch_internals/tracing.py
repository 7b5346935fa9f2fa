"""Tracing to FX, and the functions that traced graphs call. Read against torch 2.13."""

import copy
from typing import Any

import torch._higher_order_ops  # Registers the operators that a graph may call.
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.vmap import vmap_increment_nesting
from torch._guards import TracingContext, detect_fake_mode
from torch._guards import tracing as use_tracing_context
from torch.amp.autocast_mode import _enter_autocast as enter_autocast
from torch.amp.autocast_mode import _exit_autocast as exit_autocast
from torch.autograd.grad_mode import _enter_inference_mode as enter_inference_mode
from torch.autograd.grad_mode import _exit_inference_mode as exit_inference_mode
from torch.export import ExportedProgram
from torch.fx._lazy_graph_module import _LazyGraphModule as LazyGraphModule
from torch.fx._lazy_graph_module import _use_lazy_graph_module as use_lazy_graph_module
from torch.fx.experimental.proxy_tensor import (
    ProxyTorchDispatchMode,
    disable_proxy_modes_tracing,
    get_proxy_mode,
    make_fx,
    track_tensor_tree,
)
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

VMAP_MODULE = "torch._functorch.predispatch"
"""The module of the functions that stand for `vmap` in an exported graph."""
DESERIALIZER_LOGGER = "torch._export.serde.serialize"


def replace_program(program: ExportedProgram, **properties: Any) -> ExportedProgram:
    """Return a shallow copy that has other values for these read-only properties."""
    result = copy.copy(program)
    vars(result).update({f"_{name}": value for name, value in properties.items()})
    return result
