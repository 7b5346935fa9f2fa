"""`ascir check`: puts a program's Triton kernels through the device's own compiler."""

import argparse
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from xdsl.dialects.builtin import ModuleOp

from ascir.codegen.module import print_python
from ascir.compiler.pass_manager import PassManager
from ascir.compiler.pipeline import Lower, Optimize
from ascir.compiler.reproducer import leaving_reproducer
from ascir.errors import AscirError
from ascir.rewrite import PassContext
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.text.parser import parse_module
from ascir.toolchain import ascend, cuda
from ascir.toolchain.emitted import TritonKernel, Verdict, kernels_in
from ascir.tools import console
from ascir.tools.output import Output
from ascir.tools.programs import open_program, parsed
from ascir.utils.status import step

_EMITTED = re.compile(r'"""Compiled by ascir for ([\w-]+)\."""')


def check_kernels(kernels: Sequence[TritonKernel], target: Target) -> Iterator[Verdict]:
    if target.device == "cuda":
        yield from map(cuda.check_kernel, kernels)
        return
    family = next(known for known in TARGETS.values() if known.series == target.series)
    soc = ascend.known_soc((*target.socs, *family.socs))
    if soc not in target.socs:
        warnings.warn(
            f"the compiler does not know {target.socs[0]}; checking for {soc}", stacklevel=1
        )
    yield from ascend.check_kernels(kernels, soc)


def _emitted_sources(path: str, target_name: str | None) -> tuple[list[str], Target]:
    target = find_target(target_name or "ascend910b")
    if os.path.isdir(path):
        from ascir.runtime.saving import read_sources

        step(f"reading {path}")
        sources, machine = read_sources(path)
        return sources, find_target(target_name or machine.name)
    if console.is_archive(path):
        from ascir.import_fx import import_program

        program = open_program(path)
        with leaving_reproducer(lambda: import_program(program)):
            return [_compiled(import_program(program), target)], target
    text, name = console.read_text(path)
    if emitted := _EMITTED.match(text):
        return [text], find_target(target_name or emitted[1])
    with leaving_reproducer(lambda: parse_module(text, name)), parsed(text, name) as module:
        return [_compiled(module, target)], target


def _compiled(module: ModuleOp, target: Target) -> str:
    step(f"compiling for {target}")
    PassManager(PassContext(target), module).run(Optimize(), Lower())
    return print_python(module, target)


def run(options: argparse.Namespace, output: Output) -> int:
    sources, target = _emitted_sources(options.program, options.target)
    if target.kernels is None or target.kernels.language != "triton":
        raise AscirError(f"{target} has no Triton kernels to check")
    kernels, entries = [kernel for source in sources for kernel in kernels_in(source)], []
    step(f"checking {len(kernels)} kernels")
    for verdict in check_kernels(kernels, target):
        used = f", {verdict.buffer_bytes} bytes of unified buffer" if verdict.buffer_bytes else ""
        output.say(f"{verdict.kernel}: {'; '.join(verdict.faults) or f'accepted{used}'}")
        if verdict.transfers:
            output.say(f"  {verdict.transfers}")
        for reason in verdict.inefficiencies:
            output.say(f"  likely slow: {reason}")
        entry = asdict(verdict)
        entries.append({"name": entry.pop("kernel"), "ok": not verdict.faults, **entry})
        step(f"checked {len(entries)} of {len(kernels)} kernels")
    passed = sum(not entry["faults"] for entry in entries)
    summary = f"{passed} of {len(kernels)} kernels pass for {target}"
    output.say(summary, target=target.name, kernels=entries)
    return int(passed < len(kernels))
