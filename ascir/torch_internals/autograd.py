"""The grad mode, and the state of a running backward pass. Read against torch 2.13."""

from collections.abc import Callable

import torch
from torch._C import _any_requires_grad as any_requires_grad
from torch._C import _current_graph_task_id as current_graph_task_id
from torch._C import _set_grad_enabled as set_grad_enabled
from torch._C import _will_engine_execute_node as will_engine_execute_node
from torch._C._autograd import _get_current_graph_task_keep_graph as is_graph_retained
from torch.autograd import _is_checkpoint_valid as is_checkpoint_valid
from torch.autograd import forward_ad


def is_forward_ad_active() -> bool:
    return forward_ad._current_level >= 0


def call_after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def version_of(tensor: torch.Tensor) -> int | None:
    """Return the number of writes to the tensor, or None if torch does not count them."""
    return None if tensor.is_inference() else tensor._version
