"""ascir-reduce: shrinks a `.mlir` or a `.pt2` while it keeps failing in the same way."""

import argparse
import functools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ascir.errors import AscirError
from ascir.reduction.failures import Failure, TimedOut, command_failure, time_limit
from ascir.reduction.ir_text import IRText
from ascir.tools import console, flags, programs

PROGRAM = "ascir-reduce"
_EXAMPLES = """\
examples:
  ascir-reduce in.mlir -o small.mlir -- ascir-opt {} --fuse-rms-norm
  ascir-reduce crash.mlir --match KeyError -- ascir-opt {} --run-reproducer
  ascir-reduce model.pt2 --target ascend910b --simulate

The candidate's path replaces {} in the command, or is appended to it. Without a command, the
test is that the compiled program differs from eager, or that a pass crashes."""
_EAGER_FLAGS = ("target", "simulate", "disable", "fast_math")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = console.ArgumentParser(
        PROGRAM,
        usage="%(prog)s INPUT [options] [-- COMMAND ...]",
        description="Shrinks a .mlir or a .pt2 while it keeps failing in the same way.",
        epilog=_EXAMPLES,
    )
    parser.add_version()
    add = parser.add_argument
    add("input", metavar="INPUT", help="a .mlir or a .pt2; it is never changed")
    add("-o", "--output", metavar="FILE", help="default: NAME.reduced.mlir or NAME.reduced.pt2")
    add("--match", metavar="TEXT", help="text that the failure's output must hold")
    add("--timeout", type=console.seconds, metavar="SECONDS",
        help="for each try (default: ten times the first, and at least 30)")  # fmt: skip
    flags.add(parser, "--import")
    group = parser.add_argument_group("without a command")
    group.add_argument("--target", help="default: cpu, or the device that a .pt2 was exported on")
    flags.add(group, "--simulate", "--disable", "--fast-math")
    end = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_strictly(argv[:end])
    options.command = argv[end + 1 :]
    if end < len(argv) and not options.command:
        parser.error("there is no command after --")
    for flag in _EAGER_FLAGS if options.command else ():
        if getattr(options, flag):
            parser.error(
                f"--{flag.replace('_', '-')} is for the built-in test; put it in the command"
            )
    return options


def _output_path(options: argparse.Namespace, suffix: str) -> str:
    stem = "stdin" if options.input == "-" else Path(options.input).stem
    path: str = options.output or f"{stem}.reduced{suffix}"
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise AscirError(f"-o takes a file, which is rewritten at each step, not {path}")
    if console.is_same_file(path, options.input):
        raise AscirError(f"-o {path} would overwrite the input")
    console.check_destination(path)
    if any(console.is_same_file(word, options.input) for word in options.command):
        raise AscirError("the command names the input; write {} where the candidate goes")
    return path


def _say(message: str) -> None:
    print(f"{PROGRAM}: {message}", file=sys.stderr, flush=True)


def _test_of(options: argparse.Namespace, scratch: Path) -> Callable[[Any], Failure | None]:
    """Return the test of a candidate. A command reads the candidate from the scratch file."""
    if options.command:
        return lambda _: command_failure(options.command, options.match, scratch)
    from ascir.reduction.eager import eager_failure

    def test(candidate: Any) -> Failure | None:
        settings = {flag: getattr(options, flag) for flag in _EAGER_FLAGS}
        found = eager_failure(candidate, options.input, **settings)
        return found if (options.match or "") in str(found) else None

    return test


class _Reduction:
    """A run that tries candidates, and keeps the best so far in the output file."""

    def __init__(self, options: argparse.Namespace, scratch: Path, output: str) -> None:
        self._options, self._scratch, self._output = options, scratch, output
        self._test = _test_of(options, scratch)
        self._limit: float | None = options.timeout
        self._started, self._tries = time.monotonic(), 0

    def _save(self, candidate: Any) -> None:
        if isinstance(candidate, str):
            self._scratch.write_bytes(candidate.encode())
        else:
            from ascir.export_fx import save_program

            save_program(candidate, self._scratch)

    def _failure(self, candidate: Any) -> Failure | None:
        self._tries += 1
        try:
            with time_limit(self._limit):
                return self._test(candidate)
        except TimedOut:
            cause = f"it does not end within {self._limit:g} s"
            if self._options.match:
                raise AscirError(f"{cause}, so there is no output to match") from None
            return Failure(cause)

    def _keep(self) -> None:
        console.write_file(self._output, functools.partial(shutil.copyfile, self._scratch))

    def _progress(self) -> str:
        return f"{self._tries} tries, {time.monotonic() - self._started:.0f} s"

    def start(self, original: Any, operations: int) -> None:
        options = self._options
        if isinstance(original, str):
            self._save(original)
        else:
            shutil.copyfile(options.input, self._scratch)
        if (failure := self._failure(original)) is None:
            cause = "the command exits with 0" if options.command else "it agrees with eager"
            cause = f"no failure's output holds '{options.match}'" if options.match else cause
            raise AscirError(
                f"{options.input} does not fail, so there is nothing to reduce: {cause}"
            )
        self._limit = self._limit or max(30, 10 * (time.monotonic() - self._started))
        self._last, self._first_count, self._count = failure, operations, operations
        self._keep()
        _say(f"{operations} operations fail: {failure}")

    def fails(self, candidate: Any, operations: int) -> bool:
        try:
            if self._options.command:
                self._save(candidate)
            failure = self._failure(candidate)
            if failure != self._last or failure is None:
                return False
            if not self._options.command:
                self._save(candidate)
        except AscirError:  # A cut can leave a program that eager rejects, or torch cannot save.
            return False
        self._keep()
        self._last, self._count = failure, operations
        _say(f"{operations} operations ({self._progress()})")
        return True

    def summarise(self) -> None:
        counts = f"{self._count} of {self._first_count} operations"
        _say(f"{self._output} has {counts} ({self._progress()}): {self._last}")
        if self._count == 0:
            _say(
                "warning: it fails with no operation left; if that is another failure, use --match"
            )


def _reduce(options: argparse.Namespace, folder: Path) -> int:
    is_archive = console.is_archive(options.input)
    output = _output_path(options, suffix := ".pt2" if is_archive else ".mlir")
    original: Any
    if is_archive:
        original = programs.open_program(options.input)
        from ascir.reduction.exported import Archive

        subject: Archive | IRText = Archive(original)
    else:
        original, name = console.read_text(options.input)
        subject = IRText(original, name)
    reduction = _Reduction(options, folder / f"candidate{suffix}", output)
    reduction.start(original, subject.operations)
    try:
        subject.reduce(reduction.fails)
    finally:
        reduction.summarise()
    return 0


def _run(argv: Sequence[str]) -> int:
    options = _parse(argv)
    with programs.importing(options.imports), tempfile.TemporaryDirectory() as folder:
        return _reduce(options, Path(folder))


def main(argv: Sequence[str] | None = None) -> int:
    return console.run_command(PROGRAM, lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
