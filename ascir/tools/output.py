"""What a subcommand says: text for a person, or one JSON document for a script."""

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
"""The version of the JSON. It rises when a key is removed or changes meaning, not when added."""


class Output:
    """A subcommand's findings, each given in both forms, of which only one is printed."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json = as_json
        self._fields: dict[str, Any] = {}
        self._warnings: list[str] = []

    def say(self, *lines: str, **fields: Any) -> None:
        self._fields |= fields
        if lines and not self._as_json:
            print(*lines, sep="\n", flush=True)

    def mute(self) -> None:
        """Print no document, since another process answers."""
        self._as_json = False

    def write(self, text: str) -> None:
        """Print a part of a line at once."""
        if not self._as_json:
            print(text, end="", flush=True)

    @property
    def findings(self) -> dict[str, Any]:
        return {"format": FORMAT, **self._fields}

    def for_each(self, entries: Mapping[str, T], run: Callable[[T], int]) -> int:
        """Return the worst status. Each one's findings go under `entries`, the worst's on top."""
        outcomes: dict[str, tuple[int, dict[str, Any]]] = {}
        shared = self._fields
        for name, entry in entries.items():
            self._fields = dict(shared)
            self.write(f"{name}:\n" if name else "")
            outcomes[name] = run(entry), dict(self._fields)
        status, self._fields = max(reversed(outcomes.values()), key=lambda outcome: outcome[0])
        if "" not in entries:
            self.say(entries={name: dict(fields) for name, (_, fields) in outcomes.items()})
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
        with warnings.catch_warnings(), guard, live_status():
            warnings.showwarning = show_and_keep
            yield

    def finish(self, command: str | None, status: int) -> int:
        if self._as_json:
            head = {"format": FORMAT, "command": command, "ok": status == 0, "error": None}
            document = head | self._fields | {"warnings": self._warnings}
            print(json.dumps(document, indent=2, allow_nan=False), flush=True)
        return status


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect the descriptor too, since users' modules and vendors' compilers print from C."""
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
