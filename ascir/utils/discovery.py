"""Finds what the files of a package define, so that a new file needs no registration."""

import importlib
import pkgutil
from typing import Any


def members_of(*names: str) -> list[Any]:
    """Return the globals of each named module, or of each module in a named package."""
    found: list[Any] = []
    for name in names:
        module = importlib.import_module(name)
        inner = pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}.")
        found += (*vars(module).values(), *members_of(*(info.name for info in inner)))
    return found
