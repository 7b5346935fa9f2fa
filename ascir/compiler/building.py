"""Builds the artifact of an imported program, for a target."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.driver import Observer, compile_cached, compile_module
from ascir.compiler.estimate import Example
from ascir.compiler.inputs import assume_caches_apart
from ascir.compiler.reproducer import leaving_reproducer
from ascir.dialects.torch.schemas import vendor_operators
from ascir.errors import AscirError, NoKernelCompiler
from ascir.frontend.traced import Traced
from ascir.import_fx import Imported
from ascir.rewrite import Options
from ascir.runtime import devices
from ascir.runtime.artifact import Artifact, CompiledModule, Entries
from ascir.runtime.loaded_module import without_kernels_warning
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.vendor_module import is_too_old
from ascir.runtime.weights import Weights, has_data, stored_bytes
from ascir.targets.catalog import Target, find_target, target_of_soc
from ascir.utils.status import step


def on_this_host(target: Target, warn: Callable[[str], None]) -> Target:
    """Return the target without what the installed torch_npu and Triton cannot do."""
    if target.device == "npu":
        torch_npu = sys.modules["torch_npu"]
        names = (operator.name for operator in vendor_operators().values())
        lacking = (name for name in names if not hasattr(torch_npu, name) or is_too_old(name))
        target = replace(target, lacks=frozenset(lacking))
    try:
        if target.kernels is not None:
            devices.require_triton(target.device)
    except NoKernelCompiler as error:
        warn(without_kernels_warning(error))
        return replace(target, kernels=None)
    return target


def build(
    imported: Imported, target: Target, options: Options, observe: Observer | None = None
) -> Artifact:
    """Compile the module, which is consumed. This needs no device, Triton or C compiler."""
    options = with_own_hints(imported, options)
    bare, machine = replace(target, kernels=None), machine_of(target, imported.module)
    target, spare = target if options.kernels else bare, imported.module.clone()
    example, assumes = example_of(imported, options), assume_caches_apart(imported.module)

    def as_given() -> ModuleOp:
        assume_caches_apart(module := spare.clone())
        return module

    with leaving_reproducer(as_given):
        if observe is None:
            compiled = compile_cached(imported.module, target, options, example)
        else:
            compiled = compile_module(imported.module, target, options, observe, example)

    @functools.cache
    def fallback() -> CompiledModule:
        with leaving_reproducer(spare.clone):
            return compile_cached(spare.clone(), bare, options, example)

    return Artifact(
        compiled,
        machine,
        imported.traced.signature,
        weights_of(imported.traced),
        fallback if compiled.kernel_language or assumes else None,
    )


def build_entries(
    entries: Mapping[str, Imported],
    target: Target,
    options: Options,
    observe: Observer | None = None,
) -> Entries:
    """Build each entry. `observe` is called only for the last one."""
    built = {}
    for number, (name, imported) in enumerate(entries.items(), 1):
        step(f"compiling {name} for {target}" if name else f"compiling for {target}")
        built[name] = build(imported, target, options, observe if number == len(entries) else None)
    return Entries(built).with_weights(built[name].weights)


def weights_of(traced: Traced) -> Weights:
    """Return the weights, shared with the model. One on `meta` is not, and may be filled later."""
    tensors = {name: x for name, x in traced.weights.items() if isinstance(x, torch.Tensor)}
    on_host = frozenset(name for name, x in tensors.items() if x.device.type != traced.device.type)
    shared = SharedTensors(
        traced.weights, traced.slots if all(map(has_data, tensors.values())) else {}
    )
    return Weights(shared, traced.persistent, on_host, traced.origin, traced.schemes)


def with_own_hints(imported: Imported, options: Options) -> Options:
    """Add the program's size hints to those of the options, which take precedence."""
    return replace(
        options, size_hints=tuple({**imported.size_hints, **dict(options.size_hints)}.items())
    )


def example_of(imported: Imported, options: Options) -> Example:
    sizes = {**imported.example_sizes, **dict(options.size_hints)}
    return Example(sizes, stored_bytes(imported.traced.weights))


def machine_of(target: Target, module: ModuleOp | None = None) -> devices.Machine:
    """Describe the machine. Capture, FP8 and a model's own calls need a newer torch_npu."""
    newer = ("torch.npu.", "torch.ascir.scaled_linear", "npu.scaled_matmul")
    calls_it = module is not None and any(op.name.startswith(newer) for op in module.walk())
    is_newer = target.for_capture or calls_it
    return devices.Machine(target.name, target.device, target.series, target.socs, is_newer)


def target_of(device: torch.device) -> Target:
    if device.type == "npu":
        return target_of_soc(devices.soc_name(device))
    if device.type not in ("cpu", "cuda", "meta"):
        raise AscirError(f"the program is on {device}, for which ascir has no target")
    return find_target("cuda" if device.type == "cuda" else "cpu")
