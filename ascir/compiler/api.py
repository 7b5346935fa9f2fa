"""`ascir.compile`."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.driver import Observer, compile_cached, compile_module
from ascir.compiler.entries import are_of_one_model, import_entries
from ascir.compiler.estimate import Example
from ascir.compiler.inputs import assume_caches_apart
from ascir.compiler.registry import checked_options
from ascir.compiler.reproducer import leaving_reproducer
from ascir.dialects.torch.schemas import vendor_operators
from ascir.errors import AscirError, NoKernelCompiler
from ascir.frontend.loading import ProgramSource, load_program
from ascir.frontend.traced import Traced, from_export
from ascir.import_fx import Imported, import_traced
from ascir.rewrite import Options, Rule
from ascir.runtime import devices
from ascir.runtime.artifact import Artifact, CompiledModule, Entries
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.loaded_module import without_kernels_warning
from ascir.runtime.program import CompiledProgram, most_graphs
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.vendor_module import is_too_old
from ascir.runtime.weights import Weights, has_data, stored_bytes
from ascir.targets.catalog import Target, find_target, target_of_soc
from ascir.utils.collector import collecting_only_young_cycles
from ascir.utils.status import step


def compile(
    program: ProgramSource | Mapping[str, ProgramSource],
    target: str | None = None,
    *,
    simulate: bool = False,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    fast_math: bool = False,
    capture: bool | int = False,
    kernels: bool = True,
) -> CompiledProgram:
    """Compiles an `ExportedProgram`, a `.pt2` file, or a mapping from entry names to either.

    `target` names a target or a SoC, and defaults to the device that the program was exported on.
    `simulate` runs the emitted code on CPU tensors. `disable` names rules to switch off, and
    `rules` adds your own patterns. `fast_math` allows rewrites that change results slightly.
    `capture` replays calls from device graphs, and a number says how many graphs to keep.
    `kernels=False` generates no kernels, for a host without Triton or a C compiler.
    """
    options, graphs = checked_options(disable, rules, fast_math, kernels), most_graphs(capture)
    chosen = None if target is None else find_target(target)
    if isinstance(program, Mapping):
        entries = import_entries(program)
        origin = next(iter(entries.values())).device
        machine, device = placed(chosen, origin, simulate, options, graphs)
        built = build_entries(entries, machine, options)
        if not any(isinstance(entry, ExportedProgram) for entry in program.values()):
            built = built.with_weights(built.weights.as_its_own())
        elif not are_of_one_model(program.values()):  # It could follow only one of the models.
            built = built.with_weights(built.weights.snapshot(device))
        return CompiledEntries(built, device, simulate, graphs)
    traced, is_shared = from_export(load_program(program)), isinstance(program, ExportedProgram)
    return compile_traced(traced, chosen, simulate, options, graphs, is_shared=is_shared)


@collecting_only_young_cycles()
def compile_traced(
    traced: Traced,
    target: Target | None,
    simulate: bool,
    options: Options,
    most_graphs: int,
    warn: Callable[[str], None] = warnings.warn,
    is_shared: bool = True,
) -> CompiledProgram:
    target, device = placed(target, traced.device, simulate, options, most_graphs, warn)
    artifact = build(import_traced(traced), target, options)
    if not is_shared:
        artifact = replace(artifact, weights=artifact.weights.as_its_own())
    return CompiledProgram(artifact, device, simulate, most_graphs, warn)


def placed(
    target: Target | None,
    origin: torch.device,
    simulate: bool,
    options: Options,
    most_graphs: int,
    warn: Callable[[str], None] = warnings.warn,
) -> tuple[Target, torch.device]:
    target = replace(target or target_of(origin), for_capture=most_graphs > 0)
    device = devices.find_device(machine_of(target), simulate, origin)
    if device.type != "cpu":
        target = on_this_host(target if options.kernels else replace(target, kernels=None), warn)
    return target, device


def on_this_host(target: Target, warn: Callable[[str], None]) -> Target:
    """Less what the installed torch_npu and Triton cannot do."""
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
    """Needs no device, Triton or C compiler. It uses the module up."""
    bare, machine = replace(target, kernels=None), machine_of(target, imported.module)
    target, spare = target if options.kernels else bare, imported.module.clone()
    example, assumes = example_of(imported), assume_caches_apart(imported.module)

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

    signature = imported.signature
    if options.direction == "backward":  # Its inputs come as one list.
        signature = replace(signature, names=("given",), structures=signature.structures[:1])
    return Artifact(
        compiled,
        machine,
        signature,
        weights_of(imported.traced),
        fallback if compiled.kernel_language or assumes else None,
    )


def build_entries(
    entries: Mapping[str, Imported],
    target: Target,
    options: Options,
    observe: Observer | None = None,
) -> Entries:
    """`observe` hears of the last one."""
    built = {}
    for number, (name, imported) in enumerate(entries.items(), 1):
        step(f"compiling {name} for {target}" if name else f"compiling for {target}")
        built[name] = build(imported, target, options, observe if number == len(entries) else None)
    return Entries(built).with_weights(built[name].weights)


def weights_of(traced: Traced) -> Weights:
    """Shared with the model. One on `meta` has nothing to share, and may be filled later."""
    tensors = {name: x for name, x in traced.weights.items() if isinstance(x, torch.Tensor)}
    on_host = frozenset(name for name, x in tensors.items() if x.device.type != traced.device.type)
    shared = SharedTensors(
        traced.weights, traced.slots if all(map(has_data, tensors.values())) else {}
    )
    return Weights(shared, traced.persistent, on_host, traced.origin, traced.schemes)


def example_of(imported: Imported) -> Example:
    return Example(imported.example_sizes, stored_bytes(imported.weights))


def machine_of(target: Target, module: ModuleOp | None = None) -> devices.Machine:
    """Capture asks for more than the oldest torch_npu has, and so may a model that calls it."""
    calls_it = module is not None and any(op.name.startswith("torch.npu.") for op in module.walk())
    is_newer = target.for_capture or calls_it
    return devices.Machine(target.name, target.device, target.series, target.socs, is_newer)


def target_of(device: torch.device) -> Target:
    if device.type == "npu":
        return target_of_soc(devices.soc_name(device))
    if device.type not in ("cpu", "cuda", "meta"):
        raise AscirError(f"the program is on {device}, for which ascir has no target")
    return find_target("cuda" if device.type == "cuda" else "cpu")
