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
from ascir.hosts import NEWER_OPERATORS, OLDEST_TORCH_NPU
from ascir.runtime.simulation import contracts

FIRST_NEWER_ARGUMENTS = {
    "npu_fusion_attention": "dropout_mask",
    "npu_grouped_matmul": "x_dtype",
    "npu_mm_all_reduce_base": "group_sizes",
    "npu_rotary_mul": "rotate",
}
"""The oldest release's schema ends before this argument."""

_series: contextvars.ContextVar[str] = contextvars.ContextVar("series", default="A2")


def _kernel(name: str, schema: Any) -> Callable[..., Any]:
    # The dispatcher leaves out arguments that are at their default.
    defaults = {a.name: a.default_value for a in schema.arguments if a.has_default_value()}
    names = [argument.name for argument in schema.arguments]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        call = contracts.Invocation(name, _series.get(), defaults | given, defaults)
        call.require_base_formats()
        return contracts.CONTRACTS[name](call)

    return kernel


@functools.cache
def _register() -> tuple[torch.library.Library, tuple[str, ...]]:
    """Where the real torch_npu is loaded, its schemas are there already and only lack kernels."""
    library = torch.library.Library("npu", "FRAGMENT")
    names = tuple(key.removeprefix("npu::") for key in schemas.table("npu"))
    for name, line in zip(names, schemas.table("npu").values(), strict=True):
        if not hasattr(torch.ops.npu, name):
            library.define(line.removeprefix("npu::").partition("\t")[0])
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


def held_to_the_oldest(torch_npu: types.ModuleType) -> types.ModuleType:
    """Without the operators and arguments that came after the oldest supported release."""

    def holding(name: str, operator: Callable[..., Any]) -> Callable[..., Any]:
        parameters = [
            argument.name for argument in getattr(torch.ops.npu, name).default._schema.arguments
        ]
        known = parameters.index(FIRST_NEWER_ARGUMENTS[name])

        def call(*args: Any, **kwargs: Any) -> Any:
            given = {*parameters[: len(args)], *kwargs}
            if newer := sorted(given.intersection(parameters[known:])):
                raise contracts.ContractError(
                    f"{name}: in {OLDEST_TORCH_NPU} it has no '{newer[0]}'"
                )
            return operator(*args, **kwargs)

        return call

    oldest = types.ModuleType("torch_npu")
    for name, operator in vars(torch_npu).items():
        if name.startswith("npu_") and name not in NEWER_OPERATORS:
            is_same = name not in FIRST_NEWER_ARGUMENTS
            setattr(oldest, name, operator if is_same else holding(name, operator))
    vars(oldest)["__version__"] = OLDEST_TORCH_NPU
    return oldest
