"""`ascir.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace

import torch

from ascir.errors import AscirError
from ascir.frontend.loading import ProgramSource, load_program
from ascir.frontend.traced import Traced, from_export
from ascir.import_fx import Imported, import_traced
from ascir.passes import checked_options
from ascir.rewrite.context import Options
from ascir.rewrite.rule import Rule
from ascir.runtime import devices
from ascir.runtime.artifact import Artifact
from ascir.runtime.c_library import NoCCompiler
from ascir.runtime.program import CompiledProgram, most_graphs
from ascir.runtime.weights import Weights
from ascir.targets.catalog import Target, find_target
from ascir.translation import Observer, cached_translation, translate


def compile(
    program: ProgramSource,
    target: str | None = None,
    *,
    simulate: bool = False,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    fast_math: bool = False,
    capture: bool | int = False,
) -> CompiledProgram:
    """Compiles an ExportedProgram, or the `.pt2` file at a path.

    `target` defaults to the device that the program was exported on. With `simulate`, the source
    emitted for a device runs on CPU tensors instead. `disable` names rules to switch off, `rules`
    adds patterns, and `fast_math` allows rewrites that change the function a little. `capture`
    replays calls from device graphs; a number says how many graphs to keep.
    """
    options, graphs = checked_options(disable, rules, fast_math), most_graphs(capture)
    traced = from_export(load_program(program))
    chosen = None if target is None else find_target(target)
    return compile_traced(traced, chosen, simulate, options, graphs)


def compile_traced(
    traced: Traced, target: Target | None, simulate: bool, options: Options, most_graphs: int
) -> CompiledProgram:
    target = replace(target or target_of(traced.device), for_capture=most_graphs > 0)
    device = devices.find_device(machine_of(target), simulate, traced.device)

    def compile_for(target: Target) -> CompiledProgram:
        artifact = build(import_traced(traced), target, options)
        return CompiledProgram(artifact, device, simulate, most_graphs)

    try:
        return compile_for(target)
    except NoCCompiler as error:
        warnings.warn(f"{error}; running ATen calls in place of generated kernels", stacklevel=2)
        return compile_for(replace(target, kernels=None))


def build(
    imported: Imported, target: Target, options: Options, observe: Observer | None = None
) -> Artifact:
    """Needs no device, Triton or C compiler. It uses the module up."""
    if observe is None:
        translation = cached_translation(imported.module, target, options)
    else:
        translation = translate(imported.module, target, options, observe)
    weights = Weights.of(imported.weights, imported.traced.persistent, imported.device)
    return Artifact(translation, machine_of(target), imported.signature, weights)


def machine_of(target: Target) -> devices.Machine:
    return devices.Machine(target.name, target.device, target.series, target.socs)


def target_of(device: torch.device) -> Target:
    if device.type == "npu":
        return find_target(devices.soc_name(device))
    if device.type not in ("cpu", "cuda", "meta"):
        raise AscirError(f"the program is on {device}, for which ascir has no target")
    return find_target("cuda" if device.type == "cuda" else "cpu")
