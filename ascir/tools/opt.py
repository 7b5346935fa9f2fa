"""ascir-opt: reads IR or an exported program, runs passes on it, and prints the result."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ascir.codegen.module import print_python
from ascir.compiler.pass_manager import Instrument, PassManager
from ascir.compiler.pipeline import Lower
from ascir.compiler.registry import checked_options
from ascir.compiler.reproducer import leaving_reproducer, read_reproducer
from ascir.errors import AscirError, suggestion
from ascir.ir.function import bounds_of, functions_of
from ascir.lower.host.release import ReleaseMemory
from ascir.report import summarise
from ascir.rewrite import Options, Pass, PassContext
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.text.parser import parse_module
from ascir.text.parts import SEPARATOR, split_parts
from ascir.text.printer import print_module
from ascir.tools import console, instruments, opt_flags, programs
from ascir.tools.diagnostics import Diagnostic, mismatches, read_expectations
from ascir.tools.explain import Explanation
from ascir.tools.instruments import places_of
from ascir.tools.opt_flags import PROGRAM
from ascir.utils.paths import shorten_place


class _Driver:
    """The passes and the flags of one run, which may take several modules."""

    def __init__(
        self, flags: argparse.Namespace, passes: Sequence[Pass], target: Target, options: Options
    ) -> None:
        self.flags, self.target, self.options = flags, target, options
        is_lowered = passes and isinstance(passes[-1].steps()[-1], ReleaseMemory)
        self.passes = passes if is_lowered or flags.emit != "python" else (*passes, Lower())
        self.before: Collection[int] = places_of(flags.print_ir_before, self.passes, 0)
        self.after: Collection[int] = places_of(flags.print_ir_after, self.passes, -1)
        every = range(sum(len(given.steps()) for given in self.passes))
        if flags.print_ir_before_all:
            self.before = every
        if flags.print_ir_after_all or (flags.print_ir_after_change and not self.after):
            self.after = every

    def transform(self, context: PassContext, module: ModuleOp) -> None:
        flags = self.flags
        for name, _ in flags.size_hint:
            known = {size for x in functions_of(module) for size in bounds_of(x).ranges}
            if name not in known:
                message = f"--size-hint: no input has the size '{name}'{suggestion(name, known)}"
                warnings.warn(message, stacklevel=1)
        explanation = Explanation(context, module) if flags.explain_selection else ""
        statistics, timing = instruments.Statistics(context), instruments.Timing()
        printing = instruments.Printing(
            self.before, self.after, flags.print_ir_after_change, flags.print_debuginfo
        )
        wanted: list[tuple[bool, Instrument]] = [  # The outermost first.
            (True, printing),
            (flags.verify_unchanged, instruments.forbidding_changes),
            (flags.pass_statistics, statistics),
            (True, instruments.verifying),
            (flags.time_passes, timing),
        ]
        try:
            PassManager(context, module, *(x for is_on, x in wanted if is_on)).run(*self.passes)
        finally:
            if flags.remarks and not flags.verify_diagnostics:
                lines = summarise(context.remarks, by_location=True)
                sys.stderr.writelines(f"{line}\n" for line in lines)
        sys.stderr.writelines(f"{_nearest_miss(rule, context)}\n" for rule in flags.nearest_miss)
        sys.stderr.write(str(explanation))
        sys.stderr.write(str(statistics) if flags.pass_statistics else "")
        sys.stderr.write(str(timing) if flags.time_passes else "")

    def text_of(self, module: ModuleOp) -> str:
        if self.flags.emit == "python":
            return print_python(module, self.target)
        if self.flags.emit == "fx":
            from ascir.export_fx import print_fx

            return print_fx(module)
        is_generic = self.flags.emit == "generic"
        return print_module(module, generic=is_generic, locations=self.flags.print_debuginfo)

    def run_on_archive(self, path: str) -> None:
        program, output = programs.open_program(path), self.flags.output
        from ascir.import_fx import import_program, import_with_state

        imported = import_with_state(program)
        with leaving_reproducer(lambda: import_program(program), self.flags.crash_reproducer):
            self.transform(PassContext(self.target, self.options), imported.module)
        if _saves_program(self.flags):
            _save(imported.module, imported.traced.weights, output)
        else:
            console.write_text(output, self.text_of(imported.module))

    def run_on_text(self, text: str, name: str) -> int:
        flags = self.flags
        if _saves_program(flags):
            return self._run_part(text, name, 0, lambda module: _save(module, None, flags.output))
        outputs: list[str] = []
        status = 0
        for part, line in split_parts(text) if flags.split_input_file else [(text, 0)]:
            status |= self._run_part(part, name, line, lambda x: outputs.append(self.text_of(x)))
        if flags.output == "-" or (outputs and not status):
            separator = "# -----" if flags.emit in ("python", "fx") else SEPARATOR
            console.write_text(flags.output, f"{separator}\n".join(outputs))
        return status

    @contextlib.contextmanager
    def _parsed(self, text: str, name: str, line: int) -> Iterator[ModuleOp]:
        if self.flags.run_reproducer and not self.flags.crash_reproducer:
            yield parse_module(text, name, line)  # The crash is known, and has its file.
            return
        with (
            leaving_reproducer(lambda: parse_module(text, name, line), self.flags.crash_reproducer),
            programs.parsed(text, name, line) as module,
        ):
            yield module

    def _run_part(self, text: str, name: str, line: int, emit: Callable[[ModuleOp], None]) -> int:
        flags, context = self.flags, PassContext(self.target, self.options)
        expected = read_expectations(text, name, line) if flags.verify_diagnostics else []
        errors = []
        try:
            with self._parsed(text, name, line) as module:
                self.transform(context, module)
                emit(module)
        except instruments.UnwantedChange as error:
            console.report_error(PROGRAM, error)
            return 1
        except AscirError as error:
            errors.append(str(error))
        if flags.verify_diagnostics:
            found = [Diagnostic("error", error) for error in errors]
            if flags.remarks or any(x.kind == "remark" for x in expected):
                found += (Diagnostic("remark", f"{x.location}: {x.text}") for x in context.remarks)
            is_lenient = flags.verify_diagnostics == "only-expected"
            errors = list(mismatches(expected, found, name, is_lenient))
        for message in errors:
            console.report_error(PROGRAM, message)
        return int(bool(errors))


def _nearest_miss(rule: str, context: PassContext) -> str:
    """A whole match that was refused is nearer than any that stopped on the way."""
    if refused := next((x for x in context.remarks if x.rule == rule and not x.applied), None):
        return shorten_place(f"{refused.location}: {rule} matched, but refused: {refused.message}")
    if rule in context.near_misses:
        return shorten_place(context.near_misses[rule][1])
    if rule not in context.tried:
        return f"{rule} was never tried: no pass ran it, or no operation can end its pattern"
    return f"{rule} has no near miss"


def _saves_program(flags: argparse.Namespace) -> bool:
    return bool(flags.emit == "fx" and flags.output.endswith(".pt2"))


def _save(module: ModuleOp, weights: Mapping[str, Any] | None, path: str) -> None:
    from ascir.export_fx import export_program, save_program

    program = export_program(module, weights)
    console.write_file(path, lambda file: save_program(program, file))


def _check_files(flags: argparse.Namespace, is_archive: bool) -> None:
    def is_the_input(path: str | None) -> bool:
        return path is not None and Path(path).resolve() == Path(flags.input).resolve()

    if _saves_program(flags) and flags.split_input_file:
        raise AscirError("a .pt2 holds one program, so it cannot take --split-input-file")
    if is_the_input(flags.crash_reproducer):
        raise AscirError(f"a reproducer at {flags.crash_reproducer} would overwrite the input")
    if is_archive and not _saves_program(flags) and is_the_input(flags.output):
        raise AscirError(f"-o {flags.output} would overwrite the program with text")
    if is_archive and (flags.verify_diagnostics or flags.run_reproducer):
        raise AscirError("--verify-diagnostics and --run-reproducer read comments; a .pt2 has none")


def _with_flags(
    flags: argparse.Namespace, target: Target, options: Options
) -> tuple[Target, Options]:
    """The flags go on top of the defaults, or of what a reproducer recorded."""
    target = target if flags.target is None else find_target(flags.target)
    disabled = (*options.disabled, *flags.disable)
    chosen = checked_options(disabled, (), options.fast_math or flags.fast_math)
    hints = (*options.size_hints, *flags.size_hint)
    return (
        replace(target, kernels=None) if flags.no_kernels else target,
        replace(chosen, direction=options.direction, size_hints=hints),
    )


def _run(argv: Sequence[str]) -> int:
    with programs.importing(opt_flags.imports_in(argv)):
        passes, flags = opt_flags.parse(argv)
        settings = _with_flags(flags, TARGETS[opt_flags.DEFAULT_TARGET], Options())
        checked_options(flags.nearest_miss, (), False)
        _check_files(flags, is_archive := console.is_archive(flags.input))
        if is_archive:
            _Driver(flags, passes, *settings).run_on_archive(flags.input)
            return 0
        text, name = console.read_text(flags.input)
        if flags.run_reproducer:
            recorded, target, options = read_reproducer(text, name)
            passes, settings = recorded + passes, _with_flags(flags, target, options)
        return _Driver(flags, passes, *settings).run_on_text(text, name)


def main(argv: Sequence[str] | None = None) -> int:
    return console.run_command(PROGRAM, lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
