"""Records what one call really runs."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ascir.lower.host.fallbacks import FALLBACK
from ascir.torch_internals.dispatch import TorchDispatchMode, disable_current_modes
from ascir.torch_internals.operators import OpOverload, schema_of

# The entry's checks and copies, corrections that seldom launch, and the blocks of a quantised
# matmul are no calls of the IR.
_ENTRY_HELPERS = (
    *("check_tensor", "check_value", "fit", "integer_of", "size_of"),
    *("corrected", "with_dtype", "int8_linear", "quantized_linear"),
)


class Trace(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: collections.Counter[str] = collections.Counter()
        """The calls of each operator, as `aten.cat` without the overload, and of each kernel."""
        self.fallbacks: collections.Counter[str] = collections.Counter()
        """The calls of torch_npu whose guard sent them to ATen."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, OpOverload):
            self.calls[schema_of(op).name.replace("::", ".")] += 1
        return op(*args, **(kwargs or {}))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Record in inference mode, where a composite like `linear` arrives whole, as in the IR."""
        self.calls.clear()  # `load` may have launched kernels too.
        self.fallbacks.clear()
        with torch.inference_mode(), self:
            yield

    def watch(self, scope: dict[str, Any], kernels: Iterable[str]) -> None:
        """Hook the globals of an emitted module, for what bypasses the dispatcher."""
        scope.update({name: _Kernel(name, scope[name], self) for name in kernels if name in scope})
        scope.update({name: _untraced(scope[name]) for name in _ENTRY_HELPERS if name in scope})
        for name in [name for name in scope if name.startswith("npu_") and FALLBACK in name]:
            scope[name] = self._counted(f"npu.{name.partition(FALLBACK)[0]}", scope[name])

    def _counted(self, operator: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            self.fallbacks[operator] += 1
            return fallback(*args)

        return call


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with disable_current_modes():
            return function(*args, **kwargs)

    return call


class _Kernel:
    """A counted kernel, called as a C function is, or indexed by a grid first as Triton's is."""

    def __init__(self, name: str, kernel: Any, trace: Trace) -> None:
        self._name, self._kernel, self._trace = name, kernel, trace

    def __getitem__(self, grid: tuple[int, ...]) -> _Kernel:
        return _Kernel(self._name, self._kernel[grid], self._trace)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        _untraced(self._kernel)(*args, **kwargs)
        self._trace.calls[self._name] += 1
