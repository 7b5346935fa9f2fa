"""One live line on a terminal that says what a command is doing. A log gets nothing."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator

from ascir.utils.status import STEPS

_TICK_SECONDS = 1.0


class Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._stream, self._start = sys.stderr, time.monotonic()
        self._doing = self._shown = ""
        self._drawing = threading.RLock()

    def emit(self, record: logging.LogRecord) -> None:
        self._doing = "".join(c if c.isprintable() else "?" for c in record.getMessage())
        self._draw()

    def _draw(self) -> None:
        with self._drawing:
            if self._doing:
                self._show(f"[{time.monotonic() - self._start:3.0f} s] {self._doing}")

    def _show(self, line: str) -> None:
        """A carriage return and spaces work on every terminal, as long as the line never wraps."""
        line = line[: self._columns() - 1]
        if line or self._shown:
            self._stream.write(f"\r{' ' * len(self._shown)}\r{line}")
            self._stream.flush()
        self._shown = line

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except OSError:
            return 80

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """While something else is printed."""
        with self._drawing:
            self._show("")
            yield

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if not self._stream.isatty():
            yield
            return
        done = threading.Event()

        def tick() -> None:
            while not done.wait(_TICK_SECONDS):
                self._draw()

        level, propagate = STEPS.level, STEPS.propagate
        STEPS.addHandler(self)
        STEPS.setLevel(logging.INFO)
        STEPS.propagate = False
        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
            STEPS.removeHandler(self)
            STEPS.setLevel(level)
            STEPS.propagate = propagate
            self._show("")
