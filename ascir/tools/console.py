"""What the commands share: reading input, writing output, and errors without a traceback."""

import argparse
import contextlib
import io
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from ascir.errors import AscirError, Crash, describe_os_error, first_line, suggestion
from ascir.text.limits import HEAD, MAX_TEXT, check_text


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, prog: str, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, formatter_class=formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise AscirError(f"{message} (see {self.prog} --help)")

    def add_version(self) -> None:
        # A bare checkout has no version, and `doctor` must still run in one.
        version = installed_version("ascir") or "(not installed)"
        self.add_argument("--version", action="version", version=f"ascir {version}")

    def parse_strictly(
        self, argv: Sequence[str], also_known: Sequence[str] = ()
    ) -> argparse.Namespace:
        options, unknown = self.parse_known_args(argv)
        for word in unknown:
            if word.startswith("-"):
                flag = word.partition("=")[0]
                known = [*self._option_string_actions, *also_known]
                self.error(f"unknown flag '{flag}'{suggestion(flag, known)}")
        if unknown:
            self.error(f"unexpected argument '{unknown[0]}'")
        return options


def installed_version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def items(word: str) -> list[str]:
    """Split the value of a flag that takes a list, such as `a,b`."""
    return [item.strip() for item in word.split(",") if item.strip()]


def seconds(word: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(word) < math.inf:
            return float(word)
    raise argparse.ArgumentTypeError(f"takes a number of seconds, not '{word}'")


def is_archive(path: str) -> bool:
    """Return whether the file is a .pt2 by its name or, if it was renamed, its first bytes."""
    if path == "-" or path.endswith(".pt2") or not os.path.isfile(path):
        return path.endswith(".pt2")
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PK\x03\x04"
    except OSError:
        return False  # Reading it as text reports the cause.


def read_text(path: str) -> tuple[str, str]:
    """Return the UTF-8 text of a file or of standard input, and its name for messages."""
    name = "<stdin>" if path == "-" else path
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            content = file.read(MAX_TEXT + 1)
    except OSError as error:
        raise AscirError(f"{name}: {error.strerror}") from None
    if len(content) > MAX_TEXT:
        check_text(name, len(content), content[:HEAD].decode(errors="replace"))
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AscirError(f"{name}:{line}: not UTF-8 text; give IR, or the path of a .pt2") from None
    return text.replace("\r\n", "\n").replace("\r", "\n"), name


def is_same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def check_destination(path: str) -> None:
    """Refuse a file that cannot be written, before the work that would go into it."""
    if (target := Path(path)).is_dir() or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"there is no folder {target.parent}"
        raise AscirError(f"cannot write {path}: {cause}")


def write_text(path: str, text: str) -> None:
    if path == "-":
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    else:
        write_file(path, lambda file: file.write_bytes(text.encode()))


def write_file(path: str, write: Callable[[Path], object]) -> None:
    """Replace a file in one step, so that a failure leaves what was there."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            write(target)  # A device or a pipe, which must not be replaced.
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ascir-") as folder:
            write(partial := Path(folder, target.name))
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
    except OSError as error:
        raise AscirError(f"cannot write {path}: {error.strerror}") from None


def report_error(program: str, error: object) -> None:
    print(f"{program}: error: {error}", file=sys.stderr)


def _drop_unwritten_output() -> None:
    """Drop what a gone reader or a full disk cannot take, or Python would complain at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_command(
    program: str, command: Callable[[], int], on_error: Callable[[str, str], None] | None = None
) -> int:
    """Return the command's exit status. `ASCIR_TRACEBACK=1` lets errors through, for debugging.

    `on_error` gets the kind of an error and its message.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may be more than the terminal can encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("ASCIR_TRACEBACK"):
        return command()
    warnings.formatwarning = lambda message, *args, **kwargs: f"{program}: warning: {message}\n"
    try:
        return command()
    except AscirError as error:
        status, kind, message = 1, "user", str(error).replace("simulate=True", "--simulate")
    except BrokenPipeError:
        _drop_unwritten_output()
        return 1
    except OSError as error:
        status, kind, message = 1, "user", describe_os_error(error)
        _drop_unwritten_output()
    except KeyboardInterrupt:
        status, kind, message = 130, "interrupted", "interrupted"
    except Crash as error:
        status, kind, message = 70, "internal", str(error)
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        status, kind = 70, "internal"
        message = f"internal error ({cause}); ASCIR_TRACEBACK=1 shows where"
    if kind != "interrupted":
        report_error(program, message)
    if on_error is not None:
        on_error(kind, message)
    return status
