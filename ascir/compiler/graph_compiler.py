"""`ascir.compile`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch.export import ExportedProgram

from ascir.compiler.building import build, build_entries, machine_of, on_this_host, target_of
from ascir.compiler.entries import are_of_one_model, import_entries
from ascir.compiler.registry import checked_options
from ascir.frontend.loading import ProgramSource, load_program
from ascir.frontend.traced import Traced, from_export
from ascir.import_fx import import_traced
from ascir.rewrite import Options, Rule
from ascir.runtime import devices
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.program import CompiledProgram, most_graphs
from ascir.targets.catalog import Target, find_target
from ascir.utils.collector import collecting_only_young_cycles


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
