"""Runs the layers in order."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ascir.compiler.registry import checked_options
from ascir.errors import AscirError, first_line
from ascir.frontend.loading import ProgramSource, load_program
from ascir.rewrite import Rule
from ascir.runtime.devices import missing_device
from ascir.utils.status import step
from ascir.verification.gradients import check_gradients
from ascir.verification.hits import check_hits, checked_expectations
from ascir.verification.ir_program import IRProgram
from ascir.verification.profile import check_profile
from ascir.verification.profile_csv import read_profile
from ascir.verification.result import Layer, Verification
from ascir.verification.subject import Subject
from ascir.verification.trace_check import check_trace
from ascir.verification.whole_model import WholeModel


def verify(
    program: ProgramSource | IRProgram,
    inputs: tuple[Any, ...] | Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    simulate: bool = False,
    expect: Mapping[str, int] | None = None,
    profile: str | os.PathLike[str] | None = None,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    fast_math: bool = False,
    kernels: bool = True,
    gradients: bool = False,
) -> Verification:
    """Compiles as `ascir.compile` does, and checks that the fusions applied, ran and are right.

    `inputs` are positional arguments or arguments by name, and default to the program's examples.
    `expect` maps rules to how often each must apply. `profile` is the path of the Ascend
    profiler's `kernel_details.csv`, which is then read in place of a trace. With `gradients`, a
    training step of the program is compiled as `torch.compile` would, and checked too.
    """
    options = checked_options(disable, rules, fast_math, kernels)
    expected = checked_expectations(expect, options)
    profiled = None if profile is None else read_profile(profile)
    notes: tuple[str, ...] = ()
    if isinstance(program, IRProgram):
        subject = Subject(program.reference, target, simulate, options, inputs, program.module)
        notes = program.notes
    else:
        subject = Subject(load_program(program), target, simulate, options, inputs)
    if profiled is not None and subject.target.device != "npu":
        raise AscirError(
            f"a profile comes from an Ascend device, but the target is {subject.target}; "
            "name the one that was profiled, such as 'ascend910b'"
        )
    step(f"compiling for {subject.target}")
    build = subject.build()
    report = build.compiled.report
    hit = check_hits(report, expected, options)

    ran = None
    if profiled is not None:
        ran = check_profile(subject.original, build.promises, profiled)
        if reason := not simulate and missing_device("npu"):
            why = f"it needs a device or simulation: {reason}"
            model, skipped = (Layer(x, (), (why,), True) for x in ("whole model", "gradients"))
            return Verification(report, hit, ran, model, None, skipped if gradients else None)

    whole = WholeModel(subject, build, subject.state(inputs))
    if ran is None and whole.compiled.error:
        ran = Layer("kernels", (f"the call failed: {first_line(whole.compiled.error)}",))
    elif ran is None:
        eager, trace = whole.references.eager.trace.calls, whole.compiled.trace
        ran = check_trace(subject.original, build.promises, eager, trace)
    trained = check_gradients(subject, subject.state(inputs)) if gradients else None
    model, culprit = whole.check()
    model = replace(model, details=(*notes, *model.details))
    return Verification(report, hit, ran, model, culprit, trained)
