"""`ascir bench`: checks that each way to run a program gives eager's results, then times them."""

import argparse
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from ascir.compiler import graph_compiler
from ascir.errors import AscirError, failing_as
from ascir.runtime.devices import missing_device
from ascir.tools.output import Output
from ascir.tools.programs import compiler_options, open_programs
from ascir.tools.terminal import table
from ascir.tools.timing import cold_caches, sample_interleaved, timed
from ascir.torch_internals.pytree import tree_map_only
from ascir.utils.status import step
from ascir.verification.reference import under_autocast_of
from ascir.verification.subject import Subject
from ascir.verification.whole_model import LiveCheck

_NO_SIMULATION = "a simulation runs kernels in an interpreter, so its time says nothing of a device"


def _subject(program: ExportedProgram, options: argparse.Namespace) -> Subject:
    """Return the subject with the program on the target's device, where eager must run too."""
    chosen = compiler_options(options)
    subject = Subject(program, options.target, False, chosen)
    if reason := missing_device(subject.target.device):
        raise AscirError(f"target '{subject.target}' needs a device: {reason}; {_NO_SIMULATION}")
    subject.state(None)  # Raises if there are no weights or no inputs to run it with.
    if subject.origin == (device := subject.device()):
        return subject
    step(f"moving the program to {device}")
    program = move_to_device_pass(subject.program, {str(subject.origin): str(device)})
    # Not every release of that pass moves the examples.
    program.example_inputs = tree_map_only(
        torch.Tensor,
        lambda x: x.to(device) if x.device == subject.origin else x,
        program.example_inputs,
    )
    return Subject(program, subject.target.name, False, chosen)


def _eager(program: ExportedProgram) -> Callable[..., Any]:
    """Return the graph without export's input checks, which the model does not pay for."""
    return under_autocast_of(program.graph_module, program.module(check_guards=False).forward)


def _spread(values: Sequence[float]) -> dict[str, float]:
    return dict(zip(("q1", "median", "q3"), statistics.quantiles(values, n=4), strict=True))


def summarise(
    samples: Mapping[str, Sequence[float]], starts: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return quartiles. A ratio is taken within each round, where both sides saw one load."""
    return {
        name: {
            "seconds": _spread(times),
            "ascir_speedup": _spread([t / s for t, s in zip(times, samples["ascir"], strict=True)]),
            "compile_seconds": starts.get(name),
        }
        for name, times in samples.items()
    }


def describe(timings: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    rows = [("", "one call, us", "middle half", "compile, s")]
    for name, timing in timings.items():
        low, median, high = (f"{seconds * 1e6:,.1f}" for seconds in timing["seconds"].values())
        start = "-" if timing["compile_seconds"] is None else f"{timing['compile_seconds']:.2f}"
        rows.append((name, median, f"{low} to {high}", start))
    yield table(rows, numeric=True)
    for name, timing in timings.items():
        if name != "ascir":
            low, median, high = timing["ascir_speedup"].values()
            doubt = ", which is within the noise" if low <= 1 <= high else ""
            yield f"ascir is {median:.2f}x as fast as {name} ({low:.2f} to {high:.2f}){doubt}"


def run(options: argparse.Namespace, output: Output) -> int:
    if options.simulate:
        raise AscirError(f"{_NO_SIMULATION}; `ascir compile` counts launches without a device")
    programs = open_programs(options, prefilled=True).programs
    return output.for_each(programs, lambda x: _time(_subject(x, options), options, output))


def _time(subject: Subject, options: argparse.Namespace, output: Output) -> int:
    program, device = subject.program, subject.device()
    args, kwargs = program.example_inputs
    check = LiveCheck(subject)
    threads = torch.get_num_threads()
    output.say(
        f"target: {subject.target}, on {device}; host threads: {threads}",
        target=subject.target.name,
        device=str(device),
        threads=threads,
        capture=options.capture,
        mismatches=[],
        rounds=0,
        timings=None,
    )
    builders: dict[str, Callable[[], Callable[..., Any]]] = {
        "ascir": lambda: graph_compiler.compile(
            program,
            subject.target.name,
            disable=options.disable,
            fast_math=options.fast_math,
            kernels=options.kernels,
            capture=options.capture,
        )
    }
    if options.inductor:
        builders["inductor"] = lambda: torch.compile(_eager(program))
    calls = {"eager": functools.partial(_eager(program), *args, **(kwargs or {}))}
    starts = {}
    with torch.no_grad(), cold_caches(inductor=options.inductor):
        for name, build in builders.items():
            step(f"compiling with {name}")
            check.restore()
            start = time.perf_counter()
            calls[name] = functools.partial(build(), *args, **(kwargs or {}))
            with failing_as(f"{name} fails"):
                starts[name] = time.perf_counter() - start + timed(calls[name], device.type)
                # This is a later call than the first, as the timed ones are: a replay, if captured.
                mismatches = check.mismatches(calls[name])
            if mismatches and name == "ascir":
                output.say(
                    *(f"  error: {mismatch}" for mismatch in mismatches),
                    "FAILED: the results differ from eager's, so nothing was timed; "
                    "`ascir verify` finds the rewrite",
                    mismatches=mismatches,
                )
                return 1
            if mismatches:
                warnings.warn(f"{name} differs from eager: {mismatches[0]}", stacklevel=1)
        output.say("ascir's results agree with eager's")
        step(f"timing for {options.seconds:g} s or more")
        check.restore()
        with failing_as("a repeated call, for which inputs and buffers are not reset, fails"):
            samples = sample_interleaved(calls, device.type, options.seconds)
    timings, rounds = summarise(samples, starts), len(samples["ascir"])
    output.say(
        f"medians of {rounds} rounds; eager is the exported graph:",
        *describe(timings),
        rounds=rounds,
        timings=timings,
    )
    return 0
