"""`ascir verify`: the layers of `ascir.verify`, with an exit status."""

import argparse
import itertools
import re
from collections.abc import Iterable
from typing import Any

from torch.export import ExportedProgram

from ascir.errors import AscirError
from ascir.tools.output import Output
from ascir.tools.programs import open_programs
from ascir.verification import Layer, verify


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
    programs = open_programs(options, prefilled=True).programs
    return output.for_each(programs, lambda program: _verify(program, expected, options, output))


def _verify(
    program: ExportedProgram, expected: dict[str, int], options: argparse.Namespace, output: Output
) -> int:
    try:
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
    except AscirError as error:
        raise AscirError(str(error).replace("simulate=True", "--simulate")) from error
    names = ("hit", "kernels", "model", *["gradients"] * options.gradients)
    output.say(
        str(result),
        target=result.report.target,
        complete=not any(layer.skipped for layer in result.layers),
        first_failure=result.first_failure,
        layers={name: _layer(getattr(result, name)) for name in names},
        culprit=result.culprit and str(result.culprit),
        report=result.report.to_json(),
    )
    return int(not result.ok)
