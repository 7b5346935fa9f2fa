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
from ascir.tools import console, programs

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
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_version()
    add = parser.add_argument
    add("input", metavar="INPUT", help="a .mlir or a .pt2; it is never changed")
    add("-o", "--output", metavar="FILE", help="default: NAME.reduced.mlir or NAME.reduced.pt2")
    add("--match", metavar="TEXT", help="text that the failure's output must hold")
    add("--timeout", type=console.seconds, metavar="SECONDS",
        help="for each try (default: ten times the first, and at least 30)")  # fmt: skip
    programs.add_import_flag(parser)
    add = parser.add_argument_group("without a command").add_argument
    add("--target", help="default: cpu, or the device that a .pt2 was exported on")
    add("--simulate", action="store_true", help="run a device's source on the CPU")
    add("--disable", action="extend", type=console.items, default=[], metavar="RULES",
        help="switch these rules off")  # fmt: skip
    add("--fast-math", action="store_true", help="allow lossy rewrites")
    end = argv.index("--") if "--" in argv else len(argv)
    flags = parser.parse_strictly(argv[:end])
    flags.command = argv[end + 1 :]
    if end < len(argv) and not flags.command:
        parser.error("there is no command after --")
    for flag in _EAGER_FLAGS if flags.command else ():
        if getattr(flags, flag):
            parser.error(
                f"--{flag.replace('_', '-')} is for the built-in test; put it in the command"
            )
    return flags


def _is_same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _output_path(flags: argparse.Namespace, suffix: str) -> str:
    stem = "stdin" if flags.input == "-" else Path(flags.input).stem
    path: str = flags.output or f"{stem}.reduced{suffix}"
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise AscirError(f"-o takes a file, which is rewritten at each step, not {path}")
    if _is_same_file(path, flags.input):
        raise AscirError(f"-o {path} would overwrite the input")
    if not Path(path).parent.is_dir():
        raise AscirError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if any(_is_same_file(word, flags.input) for word in flags.command):
        raise AscirError("the command names the input; write {} where the candidate goes")
    return path


def _say(message: str) -> None:
    print(f"{PROGRAM}: {message}", file=sys.stderr, flush=True)


def _test_of(flags: argparse.Namespace, scratch: Path) -> Callable[[Any], Failure | None]:
    """A command reads the candidate from the scratch file."""
    if flags.command:
        return lambda _: command_failure(flags.command, flags.match, scratch)
    from ascir.reduction.eager import eager_failure

    def test(candidate: Any) -> Failure | None:
        options = {flag: getattr(flags, flag) for flag in _EAGER_FLAGS}
        found = eager_failure(candidate, flags.input, **options)
        return found if (flags.match or "") in str(found) else None

    return test


class _Reduction:
    """Tries candidates, and keeps the best so far in the output file."""

    def __init__(self, flags: argparse.Namespace, scratch: Path, output: str) -> None:
        self._flags, self._scratch, self._output = flags, scratch, output
        self._test = _test_of(flags, scratch)
        self._limit: float | None = flags.timeout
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
            if self._flags.match:
                raise AscirError(f"{cause}, so there is no output to match") from None
            return Failure(cause)

    def _keep(self) -> None:
        console.write_file(self._output, functools.partial(shutil.copyfile, self._scratch))

    def _progress(self) -> str:
        return f"{self._tries} tries, {time.monotonic() - self._started:.0f} s"

    def start(self, original: Any, operations: int) -> None:
        flags = self._flags
        if isinstance(original, str):
            self._save(original)
        else:
            shutil.copyfile(flags.input, self._scratch)
        if (failure := self._failure(original)) is None:
            cause = "the command exits with 0" if flags.command else "it agrees with eager"
            cause = f"no failure's output holds '{flags.match}'" if flags.match else cause
            raise AscirError(f"{flags.input} does not fail, so there is nothing to reduce: {cause}")
        self._limit = self._limit or max(30, 10 * (time.monotonic() - self._started))
        self._last, self._first_count, self._count = failure, operations, operations
        self._keep()
        _say(f"{operations} operations fail: {failure}")

    def fails(self, candidate: Any, operations: int) -> bool:
        try:
            if self._flags.command:
                self._save(candidate)
            failure = self._failure(candidate)
            if failure != self._last or failure is None:
                return False
            if not self._flags.command:
                self._save(candidate)
        except AscirError:  # A cut can leave a program that eager rejects, or torch cannot save.
            return False
        self._keep()
        self._last, self._count = failure, operations
        _say(f"{operations} operations ({self._progress()})")
        return True

    def summary(self) -> str:
        counts = f"{self._count} of {self._first_count} operations"
        return f"{self._output} has {counts} ({self._progress()}): {self._last}"

    @property
    def is_empty(self) -> bool:
        return self._count == 0


def _reduce(flags: argparse.Namespace, folder: Path) -> int:
    is_archive = console.is_archive(flags.input)
    output = _output_path(flags, suffix := ".pt2" if is_archive else ".mlir")
    original: Any
    if is_archive:
        original = programs.open_program(flags.input)
        from ascir.reduction.exported import Archive

        subject: Archive | IRText = Archive(original)
    else:
        original, name = console.read_text(flags.input)
        subject = IRText(original, name)
    reduction = _Reduction(flags, folder / f"candidate{suffix}", output)
    reduction.start(original, subject.operations)
    try:
        subject.reduce(reduction.fails)
    finally:
        _say(reduction.summary())
    if reduction.is_empty:
        _say("warning: it fails with no operation left; if that is another failure, use --match")
    return 0


def _run(argv: Sequence[str]) -> int:
    flags = _parse(argv)
    programs.spare_torch_npu()
    with programs.importing(flags.imports), tempfile.TemporaryDirectory() as folder:
        try:
            return _reduce(flags, Path(folder))
        except AscirError as error:
            raise AscirError(str(error).replace("simulate=True", "--simulate")) from error


def main(argv: Sequence[str] | None = None) -> int:
    return console.run_command(PROGRAM, lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
