"""Keeps compiled modules and built kernels between processes.

An entry is named after all that it depends on, is written in one step, and ends in its own digest.
So processes need no locks, and a damaged entry is merely absent. Entries are code, so a cache that
another user could write is not used.
"""

import atexit
import contextlib
import grp
import hashlib
import os
import pwd
import re
import shutil
import stat
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

from ascir.errors import first_line

_DIGEST_SIZE = 32
_MAX_BYTES = 1 << 30
_ABANDONED_AFTER = 24 * 60 * 60
_ENTRY = re.compile(r"[0-9a-f]{32}\.(so|translation)(?P<partial>\.\w+\.partial)?")


def cache_folder() -> Path:
    """Return `ASCIR_CACHE_DIR`, or else `ascir` in the user's cache folder."""
    if chosen := os.environ.get("ASCIR_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ascir")


def _is_own_group(group: int) -> bool:
    """Return whether the group holds only this user, as on many systems. Root's is shared."""
    try:
        user, found = pwd.getpwuid(os.geteuid()).pw_name, grp.getgrgid(group)
    except KeyError:
        return False
    return group != 0 and found.gr_name == user and set(found.gr_mem) <= {user}


def _others_may_write(status: os.stat_result) -> bool:
    by_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
    return bool(status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH or by_group)


def open_to_others(folder: Path) -> Path | None:
    """Return the folder or ancestor through which another user could put files in it, if any."""
    folder = Path(os.path.realpath(folder))
    for path in filter(os.path.exists, (folder, *folder.parents)):
        status = path.stat()
        # In a folder such as /tmp, nobody can replace what is another's.
        is_sticky = status.st_mode & stat.S_ISVTX and status.st_uid in (0, os.geteuid())
        if _others_may_write(status) and (path == folder or not is_sticky):
            return path
    return None


def entry_path(name: str) -> Path:
    """Return an entry's path with links resolved, since others might point them elsewhere."""
    return Path(os.path.realpath(cache_folder()), name)


def entry_name(key: str, suffix: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32] + suffix


def _content(path: Path) -> bytes | None:
    entry = path.read_bytes()
    content = entry[:-_DIGEST_SIZE]
    return content if _digest(path.name, content) == entry[-_DIGEST_SIZE:] else None


def fetch(name: str) -> bytes | None:
    path = entry_path(name)
    try:
        is_unsafe = open_to_others(path.parent) or _others_may_write(path.lstat())
        if is_unsafe or (content := _content(path)) is None:
            return None
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A read-only cache is never pruned, so needs no ages.
        os.utime(path)
    return content


def store(name: str, content: bytes) -> Path | None:
    """Write an entry and return its path. If the cache cannot take it, warn and return None."""
    folder = entry_path(name).parent
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if place := open_to_others(folder):
            warnings.warn(
                f"the cache in {folder} is not used, since other users may write {place}; "
                "change its owner or mode, or set ASCIR_CACHE_DIR",
                stacklevel=1,
            )
            return None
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
    """Return a folder for the files that this process needs and the cache cannot take."""
    folder = tempfile.mkdtemp(prefix="ascir-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@cache
def _prune_once(folder: Path) -> None:
    """Delete the least recently used entries, and what killed writers left."""
    found = []
    for path in folder.iterdir():
        if (parts := _ENTRY.fullmatch(path.name)) and path.is_file():
            with contextlib.suppress(FileNotFoundError):  # Another process prunes too.
                status = path.stat()
                found.append((status.st_mtime, status.st_size, bool(parts["partial"]), path))
    total = 0
    for used, size, is_partial, path in sorted(found, reverse=True):
        total += size
        with contextlib.suppress(FileNotFoundError):
            if is_partial:
                is_due = used < time.time() - _ABANDONED_AFTER
            else:  # Another program's file may have such a name, but not the digest.
                is_due = total > _MAX_BYTES and _content(path) is not None
            if is_due:
                path.unlink()
