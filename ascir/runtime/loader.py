"""Runs an emitted module and its `load`, on a device or with the simulators."""

import builtins
import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from ascir.errors import AscirError, unregistered
from ascir.runtime.agreement import with_agreement_check
from ascir.runtime.artifact import CompiledModule
from ascir.runtime.calling import Forward
from ascir.runtime.devices import Machine, require_triton
from ascir.runtime.execution import Importer, execute
from ascir.runtime.memory import has_memory
from ascir.runtime.simulation.interpreter import simulated_triton
from ascir.runtime.simulation.operators import held_to_the_oldest, simulated_torch_npu
from ascir.runtime.vendor_module import checked_torch_npu
from ascir.torch_internals.dispatch import (
    DisableAutocast,
    are_functorch_transforms_active,
    count_dispatch_modes,
    has_fake_or_proxy_mode,
    is_jit_tracing,
)
from ascir.torch_internals.operators import OpNamespace


def simulating_import(series: str | None, is_oldest: bool = False) -> Importer:
    """Return an `__import__` that gives one module the simulators, without using `sys.modules`."""

    def load(name: str, *args: Any, **kwargs: Any) -> Any:
        if name == "torch_npu" and series is not None:
            simulated = simulated_torch_npu(series)
            return held_to_the_oldest(simulated) if is_oldest else simulated
        if name.partition(".")[0] == "triton":
            return simulated_triton(series is not None)
        return builtins.__import__(name, *args, **kwargs)

    return load


def load_module(
    compiled: CompiledModule, machine: Machine, simulate: bool, is_captured: bool = False
) -> dict[str, Any]:
    """Return the module's globals. Raise NoKernelCompiler if its kernels cannot be built."""
    if compiled.kernel_language == "triton" and not simulate:
        require_triton(machine.device)
    importer = simulating_import(machine.series, not machine.needs_newer_torch_npu)
    scope = execute(compiled.source, importer if simulate else None)
    if calls := compiled.vendor_calls:
        is_captured = is_captured and not simulate and not compiled.capture.refusals
        scope["torch_npu"] = checked_torch_npu(scope["torch_npu"], calls, is_captured)
    if plans := compiled.fused_all_reduces:
        scope["load"] = with_agreement_check(scope["load"], plans)
    return scope


def load_forward(
    scope: Mapping[str, Any], weights: Mapping[str, Any], device: torch.device
) -> Forward:
    """Run the module's `load`, on weights that are already on their devices."""
    with torch.inference_mode(False), torch.no_grad(), DisableAutocast(), current_device(device):
        try:
            forward: Forward = scope["load"](weights, device)
        except AttributeError as error:
            name_missing_operator(error)
            raise
    return forward


def name_missing_operator(error: AttributeError) -> None:
    if isinstance(error.obj, OpNamespace):
        raise AscirError(unregistered(f"{error.obj.name}.{error.name}")) from None


def current_device(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Make the device current, since Triton launches there wherever its operands are."""
    if device.index is None:
        return contextlib.nullcontext()
    manager: contextlib.AbstractContextManager[Any] = getattr(torch, device.type).device(
        device.index
    )
    return manager


def check_modes() -> None:
    """Raise under a tracer or a transform, which would not see what a kernel does to memory."""
    has_modes = count_dispatch_modes()
    if is_jit_tracing() or (has_modes and has_fake_or_proxy_mode()):
        raise AscirError(
            "a compiled program cannot be traced or run on fake tensors, since torch does not "
            "see its kernels; trace the model itself"
        )
    is_transformed = has_modes or are_functorch_transforms_active()
    if is_transformed and not has_memory(torch.empty(1, device="cpu")):
        raise AscirError(
            "a compiled program cannot run under a transform whose tensors have no memory of "
            "their own, such as torch.func.functionalize or grad; transform the model itself"
        )
