"""Shortens source paths for messages."""

import os
import re

_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_PLACE = re.compile(r"(.*?)(:\d+(?::.*)?)?", re.DOTALL)


def shorten_path(path: str) -> str:
    """Return the path from its package on if it is installed, or else its shortest spelling."""
    if not os.path.isabs(path):
        return path
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    return min(os.path.relpath(path), path, key=len)


def shorten_place(text: str) -> str:
    """Shorten the path in `path:line`, or in a message that starts with one."""
    parts = _PLACE.fullmatch(text)
    assert parts is not None
    return shorten_path(parts[1]) + (parts[2] or "")
