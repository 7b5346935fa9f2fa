"""A reproducer repeats a crash. It is the IR, below a comment with the passes and settings."""

import contextlib
import json
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.pass_manager import PassCrash
from ascir.compiler.registry import checked_options, make_pass, spell_pass
from ascir.errors import AscirError, Crash, describe_os_error, first_line, listed
from ascir.rewrite import Options, Pass
from ascir.targets.catalog import Target, find_target
from ascir.text.printer import print_module
from ascir.transforms.fuse_patterns import foreign_patterns, installed_patterns

_MARK = "// reproducer: "


@contextlib.contextmanager
def leaving_reproducer(original: Callable[[], ModuleOp], path: str | None = None) -> Iterator[None]:
    """Write a reproducer if a pass crashes, to `path` or else to a temporary file.

    `original` gives the IR from before the first pass.
    """
    try:
        yield
    except PassCrash as crash:
        text = _header(crash) + print_module(original(), locations=True)
        try:
            command = ["ascir-opt", _write(text, path), "--run-reproducer", *_imports(crash)]
            advice = f"to run it again: {shlex.join(command)}"
        except OSError as error:
            advice = f"cannot write a reproducer: {describe_os_error(error)}"
        raise Crash(f"{crash}\n  {advice}") from crash.__cause__


def _imports(crash: PassCrash) -> Iterator[str]:
    for home in dict.fromkeys(x.home for x in foreign_patterns(crash.context.options.rules)):
        yield from ("--import", home)


def _header(crash: PassCrash) -> str:
    target, options = crash.context.target, crash.context.options
    settings = {
        "passes": list(map(spell_pass, crash.steps)),
        "patterns": [rule.name for rule in foreign_patterns(options.rules)],
        "target": target.name,
        "kernels": target.kernels is not None,
        "for_capture": target.for_capture,
        "lacks": sorted(target.lacks),
        "disable": sorted(options.disabled),
        "fast_math": options.fast_math,
        "direction": options.direction,
        "size_hints": dict(options.size_hints),
    }
    return f"// {first_line(crash)}\n{_MARK}{json.dumps(settings)}\n"


def _write(text: str, path: str | None) -> str:
    if path is not None:
        Path(path).write_bytes(text.encode())
        return path
    with tempfile.NamedTemporaryFile(prefix="ascir-crash-", suffix=".mlir", delete=False) as file:
        file.write(text.encode())
    return file.name


def read_reproducer(text: str, name: str) -> tuple[list[Pass], Target, Options]:
    """Return the recorded settings. A user's pattern needs its `--import` again."""
    if (line := re.search(rf"(?m)^{_MARK}(.*)", text)) is None:
        raise AscirError(f"{name} is no reproducer: no line starts with '{_MARK.strip()}'")
    try:
        settings = json.loads(line[1])
        if absent := set(settings["patterns"]) - {rule.name for rule in installed_patterns()}:
            raise AscirError(f"{name} needs the pattern {listed(sorted(absent))}; add its --import")
        passes = [make_pass(*spelled.split("=", 1)) for spelled in settings["passes"]]
        target = find_target(settings["target"])
        target = replace(
            target,
            kernels=target.kernels if settings["kernels"] else None,
            for_capture=settings["for_capture"],
            lacks=frozenset(settings["lacks"]),
        )
        options = checked_options(settings["disable"], (), settings["fast_math"])
        hints = tuple((size, int(x)) for size, x in settings.get("size_hints", {}).items())
        return passes, target, replace(options, direction=settings["direction"], size_hints=hints)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise AscirError(f"{name}: the reproducer's settings are damaged ({cause})") from None
