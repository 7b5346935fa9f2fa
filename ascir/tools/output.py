"""What a subcommand says: text for a person, or one JSON document for a script."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from ascir.tools.terminal import live_status

T = TypeVar("T")
FORMAT = 1
"""Goes up when a key is removed or changes its meaning, and not when one is added."""


class Output:
    """A subcommand gives each finding in both forms, and only one of them is printed."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json = as_json
        self._fields: dict[str, Any] = {}
        self._warnings: list[str] = []

    def say(self, *lines: str, **fields: Any) -> None:
        self._fields |= fields
        if lines and not self._as_json:
            print(*lines, sep="\n", flush=True)

    def write(self, text: str) -> None:
        """A part of a line, at once."""
        if not self._as_json:
            print(text, end="", flush=True)

    @property
    def findings(self) -> dict[str, Any]:
        return {"format": FORMAT, **self._fields}

    def for_each(self, entries: Mapping[str, T], run: Callable[[T], int]) -> int:
        """The worst status. Each one's findings stand under `entries`, and the worst's on top."""
        outcomes: dict[str, tuple[int, dict[str, Any]]] = {}
        shared = self._fields
        for name, entry in entries.items():
            self._fields = dict(shared)
            self.say(*[f"{name}:"] * bool(name))
            outcomes[name] = run(entry), dict(self._fields)
        status, self._fields = max(reversed(outcomes.values()), key=lambda outcome: outcome[0])
        if "" not in entries:
            self._fields = self._fields | {
                "entries": {name: x for name, (_, x) in outcomes.items()}
            }
        return status

    def fail(self, kind: str, message: str) -> None:
        self.say(error={"kind": kind, "message": message})

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        show = warnings.showwarning

        def show_and_keep(message: Warning | str, *details: Any, **more: Any) -> None:
            self._warnings.append(str(message))
            show(message, *details, **more)

        guard = _stdout_to_stderr() if self._as_json else contextlib.nullcontext()
        warnings.showwarning = show_and_keep
        try:
            with guard, live_status():
                yield
        finally:
            warnings.showwarning = show

    def finish(self, command: str | None, status: int) -> int:
        if self._as_json:
            head = {"format": FORMAT, "command": command, "ok": status == 0, "error": None}
            document = head | self._fields | {"warnings": self._warnings}
            print(json.dumps(document, indent=2, allow_nan=False), flush=True)
        return status


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """The user's modules and the vendors' compilers print too, some of them from C."""
    stdout = sys.stdout
    stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
