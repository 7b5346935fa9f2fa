"""How a candidate fails. It is kept only if that equals how the input failed."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ascir.errors import AscirError


@dataclass(frozen=True)
class Failure:
    kind: str
    evidence: str = field(default="", compare=False)
    """A line for the user, which may change as the program shrinks."""

    def __str__(self) -> str:
        return f"{self.kind}\n  {self.evidence}" if self.evidence else self.kind


class TimedOut(BaseException):
    """A timeout. It is no Exception, so the code under test cannot take it for its own fault."""


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimedOut

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def command_failure(command: Sequence[str], match: str | None, path: Path) -> Failure | None:
    """Run the command. With `match`, it fails if its output holds that text, at any status."""
    has_slot = any("{}" in word for word in command)
    words = [x.replace("{}", str(path)) for x in command] if has_slot else [*command, str(path)]
    status, output = _run(words)
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    if (status == 0) if match is None else (match not in output):
        return None
    errors = [x for x in lines if "error" in x.lower()]
    wanted = [x for x in lines if match and match in x] or errors
    evidence = (wanted or lines[-1:] or [""])[0].replace(str(path), path.name)[:300]
    return Failure(f"exit status {status}" if status >= 0 else f"signal {-status}", evidence)


def _run(words: Sequence[str]) -> tuple[int, str]:
    """Run the command, and remove what it leaves, such as reproducers or child processes."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "TMPDIR": folder},
                start_new_session=True,
            )
        except OSError as error:
            raise AscirError(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            status = process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read().decode(errors="replace")
