"""Lists what one call dispatches at production size, from outside, in seconds and with no device.

Tensors are real, but their memory is never touched. An operator on small tensors runs. One on large
tensors, and every Triton kernel, only gives results of the right shape, so values mean nothing.
"""

import contextlib
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.launches import copied_operands, is_launch

_LARGE = 1 << 20
_PRODUCTS = ("mm", "matmul", "linear", "convolution")
_LOOKUPS = ("embedding", "index", "index_select", "gather")


@dataclass(frozen=True)
class Call:
    name: str
    is_launch: bool
    moved: int = 0
    """Bytes of operands and results, each once. Products and attention count as 0."""
    made: int = 0
    """Bytes of its largest new tensor."""


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _bytes(*tensors: torch.Tensor) -> int:
    return sum(
        x.element_size() * math.prod(n for n, step in zip(x.shape, x.stride(), strict=True) if step)
        for x in tensors
    )


def _blank(like: torch.Tensor, device: str) -> torch.Tensor:
    tensor = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)
    if device == "cpu" and tensor.numel() <= _LARGE:
        tensor.untyped_storage().fill_(0)
    return tensor


def _dropping_all(x: torch.Tensor) -> torch.Tensor:
    """Replace an attention mask, which no kernel has written, by one that any band allows."""
    return torch.ones_like(x) if x.dtype is torch.bool and x.dim() == 4 else x


class _Hollow(TorchDispatchMode):
    def __init__(self, calls: list[Call] | None = None) -> None:
        super().__init__()
        self.calls = calls

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = self._run(op, args, kwargs or {})
        if self.calls is not None and op.namespace not in ("prim", "profiler"):
            self.calls += [Call("copy", True, 2 * _bytes(x)) for x in copied_operands(op, args)]
            self.calls.append(_describe(op, _tensors((args, kwargs)), _tensors(result)))
        return result

    def _run(self, op, args, kwargs):
        if op is torch.ops.aten.zeros.default and math.prod(args[0]) > _LARGE:  # Such as a cache.
            return torch.ops.aten.empty.memory_format(*args, **kwargs)
        if op.namespace == "npu":  # The simulator's own kernel, so its contract is still checked.
            with _Hollow():
                args, kwargs = tree_map_only(torch.Tensor, _dropping_all, (args, kwargs))
                on_cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return op.redispatch(on_cpu, *args, **kwargs)
        name = op._schema.name.partition("::")[2]
        is_small = all(x.numel() <= _LARGE for x in _tensors((args, kwargs)))
        if name == "matmul":  # The simulator multiplies by a quantised weight in thin slices.
            is_small &= len(args[0]) * args[1].shape[-1] <= _LARGE
        if name == "to" and not is_small:  # Its schema says that it is a view, but it may copy.
            with _Hollow():
                return op.decompose(*args, **kwargs)
        if op.is_view or name == "_unsafe_view" or is_small:
            # An index means nothing if a kernel should have made it.
            with contextlib.suppress(*[IndexError] if name in _LOOKUPS else []):
                result = op(*args, **kwargs)
                return _blank(result, "cpu") if "empty" in name and result.is_cpu else result
        if op._schema.is_mutable:
            return kwargs.get("out", args[0]) if op._schema.returns else None
        args, kwargs = tree_map_only(torch.Tensor, lambda x: _blank(x, "meta"), (args, kwargs))
        result = op(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        return tree_map_only(torch.Tensor, lambda x: _blank(x, "cpu"), result)


def _describe(op, operands: list[torch.Tensor], results: list[torch.Tensor]) -> Call:
    name = op._schema.name.partition("::")[2]
    known = {x.untyped_storage()._cdata for x in operands}
    made = max((_bytes(x) for x in results if x.untyped_storage()._cdata not in known), default=0)
    if not is_launch(op) or name.removesuffix("_").endswith(_PRODUCTS) or "attention" in name:
        return Call(name, is_launch(op), 0, made)
    moved = 2 * _bytes(*results) if name in _LOOKUPS else _bytes(*operands, *results)
    return Call(name, True, moved, made)


def hollow(build: Callable[[], Any]) -> Any:
    """What `build` returns, with large tensors left untouched."""
    with _Hollow():
        return build()


def dry_run(call: Callable[[], object]) -> list[Call]:
    """Everything that the host dispatches, views and allocations included."""
    calls: list[Call] = []

    def kernel(self, *args, **kwargs):
        with _disable_current_modes():
            calls.append(Call(self.fn.__name__, True, _bytes(*_tensors((args, kwargs)))))

    with contextlib.ExitStack() as stack:
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            stack.enter_context(mock.patch.object(interpreter.GridExecutor, "__call__", kernel))
        with torch.no_grad(), _Hollow(calls):
            call()
    return calls
