"""`torch_npu` for simulation: CPU kernels under the vendor's schemas, in the `npu` namespace."""

import contextvars
import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.hosts import OLDEST_TORCH_NPU
from ascir.runtime.simulation.contracts import CONTRACTS, ContractError, Invocation
from ascir.torch_internals.operators import schema_of

_series: contextvars.ContextVar[str] = contextvars.ContextVar("series", default="A2")


def _arguments_of(name: str) -> list[Any]:
    return list(schema_of(getattr(torch.ops.npu, name).default).arguments)


def _kernel(name: str) -> Callable[..., Any]:
    # The dispatcher leaves out arguments that are at their default.
    defaults = {a.name: a.default_value for a in _arguments_of(name) if a.has_default_value()}
    names = [argument.name for argument in _arguments_of(name)]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        return CONTRACTS[name](Invocation(name, _series.get(), defaults | given, defaults))

    return kernel


@functools.cache
def _register() -> torch.library.Library:
    """Register the CPU kernels, and the schemas too unless the real torch_npu has done so."""
    library = torch.library.Library("npu", "FRAGMENT")
    for name, contract in CONTRACTS.items():
        if not hasattr(torch.ops.npu, name):
            library.define(name + contract.signature)
        library.impl(name, _kernel(name), "CPU")
    return library


def simulated_torch_npu(series: str) -> types.ModuleType:
    """Return a `torch_npu` for an emitted module, with the contracts of one product line."""

    def call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        token = _series.set(series)
        try:
            return operator(*args, **kwargs)
        finally:
            _series.reset(token)

    def missing(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise AscirError(f"torch_npu.{name} is not simulated")

    _register()
    stand_in = types.ModuleType("torch_npu")
    functions = {name: functools.partial(call, getattr(torch.ops.npu, name)) for name in CONTRACTS}
    vars(stand_in).update(functions, __getattr__=missing)
    return stand_in


def held_to_the_oldest(torch_npu: types.ModuleType) -> types.ModuleType:
    """Return the module without the operators and arguments that the oldest release lacks."""

    def restricted(name: str, operator: Callable[..., Any]) -> Callable[..., Any]:
        parameters = [argument.name for argument in _arguments_of(name)]
        known = parameters.index(CONTRACTS[name].first_newer)

        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(parameters, args, strict=False)) | kwargs
            if newer := sorted(given.keys() & parameters[known:]):
                raise ContractError(f"{name}: in {OLDEST_TORCH_NPU} it has no '{newer[0]}'")
            results, as_of_old = operator(*args, **kwargs), CONTRACTS[name].oldest_results
            return as_of_old(given, results) if as_of_old else results

        return call

    oldest = types.ModuleType("torch_npu")
    for name, contract in CONTRACTS.items():
        if contract.since == OLDEST_TORCH_NPU and (operator := vars(torch_npu).get(name)):
            setattr(oldest, name, restricted(name, operator) if contract.first_newer else operator)
    vars(oldest)["__version__"] = OLDEST_TORCH_NPU
    return oldest
