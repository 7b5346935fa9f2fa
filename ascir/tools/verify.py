"""`ascir verify`: the layers of `ascir.verify`, with an exit status."""

import argparse
import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ascir.compiler.reproducer import leaving_reproducer
from ascir.errors import AscirError, suggestion
from ascir.import_fx import import_program
from ascir.ir import describe_location
from ascir.text.parts import functions_in
from ascir.tools import console
from ascir.tools.output import Output
from ascir.tools.programs import open_programs, refuse_pretrained_flags
from ascir.verification import Layer, verify
from ascir.verification.ir_program import IRProgram, ir_program
from ascir.verification.result import listed


def _expectations(items: Iterable[str]) -> dict[str, int]:
    expected: dict[str, int] = {}
    for item in items:
        if not (parts := re.fullmatch(r"(.+?)\s*=\s*(\d+)", item)):
            raise AscirError(f"--expect takes RULE=N, such as attention=2, not '{item}'")
        if expected.setdefault(parts[1], int(parts[2])) != int(parts[2]):
            raise AscirError(f"--expect gives two counts for {parts[1]}")
    return expected


def _layer(layer: Layer) -> dict[str, Any]:
    status = "not checked" if layer.skipped else "ok" if layer.ok else "failed"
    return {"status": status, "failures": layer.failures, "details": layer.details}


def run(options: argparse.Namespace, output: Output) -> int:
    expected = _expectations(itertools.chain.from_iterable(options.expect))
    path = options.program
    is_text = path is not None and not (console.is_archive(path) or os.path.isdir(path))
    if is_text and options.from_pretrained is None:
        refuse_pretrained_flags(options)
        return _verify_text(path, expected, options, output)
    if options.functions:
        raise AscirError("--function goes with a .mlir")
    programs = open_programs(options, prefilled=True).programs
    return output.for_each(programs, lambda program: _verify(program, expected, options, output))


def _functions(path: str, wanted: list[str]) -> dict[str, FuncOp]:
    """Return the functions by `@name`, and by place too where two parts of a file use one name."""
    text, name = console.read_text(path)
    found = functions_in(text, name)
    names, wanted = [f.sym_name.data for f in found], [x.removeprefix("@") for x in wanted]
    if not found:
        raise AscirError(f"{name} has no function")
    if unknown := next((x for x in wanted if x not in names), None):
        raise AscirError(f"{name} has no function '{unknown}'{suggestion(unknown, set(names))}")
    return {
        f"@{own}" if names.count(own) == 1 else f"@{own} at {describe_location(function)}": function
        for own, function in zip(names, found, strict=True)
        if not wanted or own in wanted
    }


def _verify_text(
    path: str, expected: dict[str, int], options: argparse.Namespace, output: Output
) -> int:
    functions, passed = _functions(path, options.functions), set()

    def verify_function(function: FuncOp) -> int:
        try:
            program = ir_program(function)
        except AscirError as error:  # The other functions may still have a reference.
            output.say(f"error: {error}")
            output.fail("user", str(error))
            return 1
        if (status := _verify(program, expected, options, output)) == 0:
            passed.add(function)
        return status

    status = output.for_each(functions, verify_function)
    if len(functions) > 1:
        failed = [name for name, function in functions.items() if function not in passed]
        output.say(
            f"{len(passed)} of {len(functions)} functions verified", *listed("not verified", failed)
        )
    return status


def _verify(
    program: ExportedProgram | IRProgram,
    expected: dict[str, int],
    options: argparse.Namespace,
    output: Output,
) -> int:
    def as_given() -> ModuleOp:
        return program.module if isinstance(program, IRProgram) else import_program(program)

    with leaving_reproducer(as_given):
        result = verify(
            program,
            target=options.target,
            simulate=options.simulate,
            expect=expected,
            profile=options.profile,
            disable=options.disable,
            fast_math=options.fast_math,
            kernels=options.kernels,
            gradients=options.gradients,
        )
    layers = zip(("hit", "kernels", "model", "gradients"), result.layers, strict=False)
    output.say(
        str(result),
        target=result.report.target,
        complete=not any(layer.skipped for layer in result.layers),
        first_failure=result.first_failure,
        layers={name: _layer(layer) for name, layer in layers},
        culprit=result.culprit and str(result.culprit),
        report=result.report.to_json(),
    )
    return int(not result.ok)
