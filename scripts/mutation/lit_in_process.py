"""Runs a lit test's RUN lines in this process, since starting Python is most of what they cost."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from filecheck.main import main as filecheck
from lit.ShCommands import Command
from lit.ShUtil import ShParser

from ascir.tools.opt import main as ascir_opt


def _diff(*paths: str) -> int:
    first, second = (sys.stdin.read() if path == "-" else Path(path).read_text() for path in paths)
    return int(first != second)


def _status(program: str, *args: str) -> int:
    if program == "not":
        return int(not _status(*args))
    if program == "diff":
        return _diff(*args)
    try:
        return int({"ascir-opt": ascir_opt, "filecheck": _filecheck}[program](list(args)) or 0)
    except SystemExit as stop:
        return int(bool(stop.code))


def _filecheck(args: list[str]) -> None:
    filecheck(["filecheck", *args])


def _run(command: Command, given: bytes) -> tuple[int, bytes]:
    stdout = io.TextIOWrapper(output := io.BytesIO(), "utf-8", write_through=True)
    stderr = sys.stderr
    for operator, target in command.redirects:
        if operator == ("<",):
            given = Path(target).read_bytes()
        elif (operator, target) == ((">&", 2), "1"):
            stderr = stdout
        else:
            raise NotImplementedError(f"the redirection {operator} {target}")
    with (
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(given), "utf-8")),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        return _status(*command.args), output.getvalue()


def passes(test: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        text = test.read_text(encoding="utf-8").replace("\\\n// RUN:", "")
        for line in re.findall(r"// RUN: (.*)", text):
            line = line.replace("%s", str(test)).replace("%S", str(test.parent))
            line = line.replace("%t", f"{folder}/t")
            piped = b""
            for command in ShParser(line).parse().commands:
                status, piped = _run(command, piped)
                if status:
                    return False
    return True
