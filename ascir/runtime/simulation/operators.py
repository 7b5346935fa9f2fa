"""`torch_npu` for simulation: CPU kernels under the vendor's schemas, in the `npu` namespace."""

from __future__ import annotations

import contextvars
import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from ascir import schemas
from ascir.errors import AscirError
from ascir.runtime.simulation import contracts

_series: contextvars.ContextVar[str] = contextvars.ContextVar("series", default="A2")


def _kernel(name: str, schema: Any) -> Callable[..., Any]:
    # The dispatcher leaves out arguments that are at their default.
    defaults = {a.name: a.default_value for a in schema.arguments if a.has_default_value()}
    names = [argument.name for argument in schema.arguments]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        call = contracts.Call(name, _series.get(), defaults | given, defaults)
        return contracts.CONTRACTS[name](call)

    return kernel


@functools.cache
def _register() -> tuple[torch.library.Library, tuple[str, ...]]:
    """Where the real torch_npu is loaded, its schemas are there already and only lack kernels."""
    library = torch.library.Library("npu", "FRAGMENT")
    names = tuple(key.removeprefix("npu::") for key in schemas.table("npu"))
    for name, line in zip(names, schemas.table("npu").values(), strict=True):
        if not hasattr(torch.ops.npu, name):
            library.define(line.removeprefix("npu::"))
        library.impl(name, _kernel(name, getattr(torch.ops.npu, name).default._schema), "CPU")
    return library, names


def simulated_torch_npu(series: str) -> types.ModuleType:
    """Stands for `torch_npu` in an emitted module, with the contracts of one product line."""

    def bind(name: str) -> Callable[..., Any]:
        operator = getattr(torch.ops.npu, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            token = _series.set(series)
            try:
                return operator(*args, **kwargs)
            finally:
                _series.reset(token)

        return call

    def missing(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise AscirError(f"torch_npu.{name} is not simulated")

    stand_in = types.ModuleType("torch_npu")
    vars(stand_in).update({name: bind(name) for name in _register()[1]}, __getattr__=missing)
    return stand_in
