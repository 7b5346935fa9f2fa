"""The Python API."""

from __future__ import annotations

import contextlib
import gc
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram

from ascir.errors import AscirError
from ascir.frontend.loading import ProgramSource, load_program
from ascir.import_fx import Imported, import_with_state
from ascir.lower.host import print_python
from ascir.lower.pipeline import Lower
from ascir.passes import checked_options
from ascir.report import Report
from ascir.rewrite.context import Options, PassContext
from ascir.rewrite.launches import count_launches
from ascir.rewrite.rule import Rule
from ascir.runtime import devices, loader
from ascir.runtime.c_library import NoCCompiler
from ascir.runtime.execution import execute
from ascir.targets.catalog import Target, find_target
from ascir.transforms.canonicalize import Canonicalize
from ascir.transforms.pipeline import fusions


class CompiledProgram:
    """Call it as the model was called. It shares the program's weights and gives no gradients."""

    source: str
    """The emitted Python module."""
    report: Report

    def __init__(
        self, imported: Imported, target: Target, simulate: bool, options: Options
    ) -> None:
        self._device = (
            torch.device("cpu")
            if simulate
            else devices.find_device(target.device, imported.device, target.name)
        )
        self.source, self.report = translate(imported, target, options)
        self._signature = imported.signature
        scope = execute(self.source, loader.simulating_import(target.series) if simulate else None)
        if loader.has_values(imported.weights):
            self._forward = loader.load_forward(
                scope, imported.weights, imported.device, self._device
            )
        else:
            self._forward = _without_weights

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return loader.call(self._forward, self._signature, self._device, args, kwargs)

    def __repr__(self) -> str:
        return f"<ascir.CompiledProgram for {self.report.target}>"


def _without_weights(*inputs: Any) -> Any:
    raise AscirError("the program was exported with meta or fake weights, so it cannot be run")


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Building IR sets off collections, each of which walks the whole of torch and the model."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def translate(imported: Imported, target: Target, options: Options) -> tuple[str, Report]:
    """Optimises and lowers the module in place, and prints it."""
    context, module = PassContext(target, options), imported.module
    Canonicalize().run(context, module)
    before = count_launches(module, target, with_constants=True)
    for step in (*fusions(), Lower()):
        step.run(context, module)
    after = count_launches(module, target, with_constants=False)
    return print_python(module, target), Report(
        target.name,
        before,
        after,
        tuple(context.remarks),
        tuple(context.rewrites),
        context.near_misses,
    )


def target_of(device: torch.device) -> Target:
    if device.type == "npu":
        return find_target(devices.soc_name(device))
    if device.type not in ("cpu", "cuda", "meta"):
        raise AscirError(f"the program is on {device}, for which ascir has no target")
    return find_target("cuda" if device.type == "cuda" else "cpu")


def compile(
    program: ProgramSource,
    target: str | None = None,
    *,
    simulate: bool = False,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    fast_math: bool = False,
) -> CompiledProgram:
    """Compiles an ExportedProgram, or the `.pt2` file at a path.

    `target` defaults to the device that the program was exported on. With `simulate`, the source
    emitted for a device runs on CPU tensors instead. `disable` names rules to switch off, `rules`
    adds patterns, and `fast_math` allows rewrites that change the function a little.
    """
    options = checked_options(disable, rules, fast_math)
    return compile_with(load_program(program), target, simulate, options)


def compile_with(
    program: ExportedProgram, target: str | None, simulate: bool, options: Options
) -> CompiledProgram:
    chosen = None if target is None else find_target(target)
    imported = import_with_state(program)
    chosen = chosen or target_of(imported.device)
    try:
        return CompiledProgram(imported, chosen, simulate, options)
    except NoCCompiler as error:
        warnings.warn(f"{error}; running ATen calls in place of generated kernels", stacklevel=2)
        return CompiledProgram(
            import_with_state(program), replace(chosen, kernels=None), simulate, options
        )
