"""Where built kernels are kept between processes."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

from ascir.errors import first_line


def cache_folder() -> Path:
    """`ASCIR_CACHE_DIR`, or else `ascir` in the user's cache folder."""
    if chosen := os.environ.get("ASCIR_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ascir")


@cache
def scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="ascir-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def store(name: str, content: bytes) -> Path:
    """Writes an entry atomically. If the cache cannot take it, warns and keeps it for this run."""
    try:
        return _write(cache_folder() / name, content)
    except OSError as error:
        message = f"cannot write to the cache in {cache_folder()} ({first_line(error)})"
        warnings.warn(f"{message}; kernels will be built again next time", stacklevel=2)
        return _write(scratch_folder() / name, content)


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    return path
