"""The model's source around a location.

A `.pt2` can name any path, and a page gets passed on. So only a few lines are taken, and only from
inside a function of a `.py` file that parses.
"""

import ast
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascir.utils.paths import shorten_path, shorten_place

_PLACE = re.compile(r"(.+?):(\d{1,9})(?::\d+)?", re.S | re.ASCII)
_CONTEXT_LINES = 3
_MOST_COLUMNS = 200
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class _Source:
    lines: list[str]
    functions: list[tuple[str, int, int]]
    """The name, first line and last line of each definition, outer ones first."""


class Excerpts:
    def __init__(self) -> None:
        self._sources: dict[str, _Source | str] = {}
        self._names: dict[str, str] = {}
        self.added: dict[str, dict[str, Any]] = {}

    def add(self, place: str) -> str:
        """Return the short name by which the page knows the place, and keep its excerpt."""
        if place not in self._names:
            self._names[place] = shorten_place(place)
            self.added[self._names[place]] = self.at(place)
        return self._names[place]

    def at(self, place: str) -> dict[str, Any]:
        """Return the `lines` from line `first` on, or why they are `missing`."""
        if (match := _PLACE.fullmatch(place)) is None:
            return {"missing": "the program records no source line"}
        file, line = match[1], int(match[2])
        where = {"file": shorten_path(file), "line": line}
        if file not in self._sources:
            self._sources[file] = _read(Path(file))
        if isinstance(source := self._sources[file], str):
            return {**where, "missing": source}
        around = [function for function in source.functions if function[1] <= line <= function[2]]
        if not around or source.lines[line - 1].strip()[:1] in ("", "#"):
            return {
                **where,
                "missing": "that line is not code in a function; has the file changed?",
            }
        name, first, last = around[-1]
        first, last = max(first, line - _CONTEXT_LINES), min(last, line + _CONTEXT_LINES)
        lines = textwrap.dedent("\n".join(source.lines[first - 1 : last])).split("\n")
        lines = [f"{x[:_MOST_COLUMNS]}…" if len(x) > _MOST_COLUMNS else x for x in lines]
        return {**where, "function": name, "first": first, "lines": lines}


def _read(path: Path) -> _Source | str:
    """Return the file, or why it is not shown."""
    try:
        if path.suffix != ".py" or path.resolve().suffix != ".py":
            return "it is not in a .py file"
        if not path.is_file():
            return "the file was not found"
        if path.stat().st_size > _MOST_BYTES:
            return "the file is too large"
        with tokenize.open(path) as stream:
            text = stream.read()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Its escape sequences are not this command's concern.
            return _Source(text.split("\n"), list(_functions(ast.parse(text), "")))
    except OSError as error:
        return f"the file cannot be read ({error.strerror})"
    except (SyntaxError, ValueError, RuntimeError, MemoryError):
        return "the file cannot be read as Python"


def _functions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, int, int]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            name = prefix + getattr(node, "name", "<lambda>")
            yield name, node.lineno, node.end_lineno or node.lineno
            yield from _functions(node, f"{name}.")
        else:
            inner = f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
            yield from _functions(node, inner)
