"""Executes emitted source. Imports no torch."""

import builtins
import hashlib
import linecache
from collections.abc import Callable
from typing import Any

from ascir.errors import AscirError, first_line

Importer = Callable[..., Any]


def execute(source: str, importer: Importer | None = None) -> dict[str, Any]:
    """Run the source and return its globals. `importer` replaces `__import__` there."""
    name = f"ascir_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    file = f"{name}.py"
    # Triton reads a kernel's source through `inspect`, and tracebacks show these lines too.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    scope: dict[str, Any] = {"__name__": name}
    if importer is not None:
        scope["__builtins__"] = vars(builtins) | {"__import__": importer}
    try:
        exec(compile(source, file, "exec"), scope)
    except ImportError as error:
        raise AscirError(f"{first_line(error)}; `ascir doctor` says what to install") from error
    return scope
