"""`ascir compile`: the report, an artifact and a page. Nothing runs, so it needs no device."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

from ascir.compiler.api import build, target_of
from ascir.compiler.registry import checked_options
from ascir.errors import AscirError
from ascir.import_fx import import_with_state
from ascir.runtime.saving import save
from ascir.targets.catalog import find_target
from ascir.tools import console
from ascir.tools.output import Output
from ascir.tools.programs import open_program
from ascir.utils.status import step


def _check_destinations(program: str, folder: str | None, html: str | None) -> None:
    if "-" in (folder, html) or "" in (folder, html):
        raise AscirError("-o takes the name of a folder, and --report the name of a file")
    if html is None:
        return
    path = Path(html).resolve()
    if path == Path(program).resolve():
        raise AscirError(f"--report {html} would overwrite the program")
    if folder is not None and path.is_relative_to(Path(folder).resolve()):
        raise AscirError(f"--report {html} must be outside {folder}, which is the artifact")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise AscirError(f"cannot write {html}: {cause}")


def run(options: argparse.Namespace, output: Output) -> int:
    _check_destinations(options.program, options.output, options.report)
    chosen = checked_options(options.disable, (), options.fast_math, options.kernels)
    named = None if options.target is None else find_target(options.target)
    program = open_program(options.program)
    step("importing the graph")
    imported = import_with_state(program)
    target = replace(named or target_of(imported.device), for_capture=options.capture)

    step(f"compiling for {target}")
    recorder = None
    if options.report:
        from ascir.tools.page import Recorder

        recorder = Recorder(target)
    artifact = build(imported, target, chosen, recorder.observe if recorder else None)
    if options.capture:
        artifact.translation.capture.check()
    report = artifact.report
    output.say(str(report), target=report.target, report=report.to_json(), page=None, artifact=None)

    if recorder:
        step(f"writing {options.report}")
        html = recorder.render(Path(options.program).name, artifact.source, report)
        console.write_text(options.report, html)
        output.say(f"page: {options.report}", page=options.report)
    if options.output:
        step(f"saving to {options.output}")
        save(artifact, options.output)
        output.say(f"artifact: {options.output}", artifact=options.output)
        if absent := artifact.weights.absent:
            message = f"{len(absent)} weights are meta tensors, so only their shapes were saved"
            warnings.warn(f"{message}; call load_state_dict after ascir.load", stacklevel=1)
    return 0
