"""Keeps translations and built kernels between processes.

An entry is named after all that it depends on, is written in one step, and ends in its own digest.
So processes need no locks, and a damaged entry is merely absent.
"""

import atexit
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

from ascir.errors import first_line

_DIGEST_SIZE = 32
_MOST_BYTES = 1 << 30
_ABANDONED_AFTER = 24 * 60 * 60
_ENTRY = re.compile(r"[0-9a-f]{32}\.(so|translation)(?P<partial>\.\w+\.partial)?")


def cache_folder() -> Path:
    """`ASCIR_CACHE_DIR`, or else `ascir` in the user's cache folder."""
    if chosen := os.environ.get("ASCIR_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ascir")


def entry_name(key: str, suffix: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32] + suffix


def fetch(name: str) -> bytes | None:
    path = cache_folder() / name
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[:-_DIGEST_SIZE]
    if _digest(name, content) != entry[-_DIGEST_SIZE:]:
        return None
    with contextlib.suppress(OSError):  # A read-only cache is never pruned, so needs no ages.
        os.utime(path)
    return content


def store(name: str, content: bytes) -> Path | None:
    """If the cache cannot take the entry, warns and returns None."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        _prune_once(folder)
        descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content + _digest(name, content))
            os.chmod(partial, 0o644)  # The folder's mode says who may read.
            os.replace(partial, folder / name)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot write to the cache in {folder} ({error.strerror or first_line(error)})"
        warnings.warn(f"{message}; the next process will compile again", stacklevel=1)
        return None
    return folder / name


@cache
def scratch_folder() -> Path:
    """For a file that this process needs and the cache cannot take."""
    folder = tempfile.mkdtemp(prefix="ascir-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@cache
def _prune_once(folder: Path) -> None:
    """Drops the entries that were used longest ago, and what killed writers left."""
    found = []
    for path in folder.iterdir():
        if parts := _ENTRY.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # Another process prunes too.
                status = path.stat()
                found.append((status.st_mtime, status.st_size, bool(parts["partial"]), path))
    total = 0
    for used, size, is_partial, path in sorted(found, reverse=True):
        total += size
        if used < time.time() - _ABANDONED_AFTER if is_partial else total > _MOST_BYTES:
            path.unlink(missing_ok=True)
