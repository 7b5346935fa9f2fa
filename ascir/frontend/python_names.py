"""Finds what a name in a model's source files may stand for, without running or importing any."""

from __future__ import annotations

import ast
import collections
import functools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]([^/\\]+)")
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_LIBRARIES = ("torch", "torchao", "torch_npu", "transformers", "kernels", "diffusers", "ascir")


def is_library(path: str) -> bool:
    """Return whether the file is a library's, where sizes and strides decide only speed."""
    homes = (getattr(sys.modules.get(name), "__file__", None) for name in _LIBRARIES)
    is_loaded = any(path.startswith(os.path.dirname(home) + os.sep) for home in homes if home)
    return (
        is_loaded
        or package_of(path) in _LIBRARIES
        or path.startswith(("<eval_with_key>", "torch/"))
    )


def package_of(path: str) -> str | None:
    """Return the installed package that holds the file, or None for a file of the user's."""
    if found := INSTALLED.search(path):
        return found[1]
    return "python" if path.startswith(_STANDARD) else None


class SourceFile:
    """A parsed file, with the values that each scope and each class bind to a name."""

    def __init__(self, text: str) -> None:
        self.tree, self.lines = ast.parse(text), text.split("\n")
        self.parents = {x: up for up in ast.walk(self.tree) for x in ast.iter_child_nodes(up)}
        self.bindings: dict[tuple[ast.AST, str], list[tuple[int, ast.AST]]]
        self.bindings = collections.defaultdict(list)
        self.members: dict[str, list[ast.AST]] = collections.defaultdict(list)
        for node in list(self.parents):
            for target, value in _bound_by(node):
                self.parents.setdefault(value, self.parents[node])
                self._bind(node, target, value)

    def _bind(self, node: ast.AST, target: str | ast.AST, value: ast.AST) -> None:
        scope = next(
            x for x in ancestors(node, self.parents) if isinstance(x, (*_SCOPES, ast.Module))
        )
        if isinstance(target, ast.Attribute):
            self.members[target.attr].append(value)
        elif isinstance(name := getattr(target, "id", target), str):
            if isinstance(scope, ast.ClassDef):
                self.members[name].append(value)
            else:  # An assignment counts from its end.
                is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
                line = (getattr(node, "end_lineno", None) or 0) if is_assignment else 0
                self.bindings[scope, name].append((line, value))


def ancestors(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Iterator[ast.AST]:
    while node in parents:
        yield (node := parents[node])


def _bound_by(node: ast.AST) -> Iterator[tuple[str | ast.AST, ast.AST]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _unpacked(target, value)
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            yield target, value
        case ast.For(target, items) | ast.comprehension(target, items):
            yield from _unpacked(target, ast.Subscript(items, ast.Constant(...), ast.Load()))
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
            yield name, node
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0], node


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.AST, ast.AST]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    count, shift = len(target.elts), 0
    for index, part in enumerate(target.elts):
        if isinstance(part, ast.Starred):
            shift = count
            ends = ast.Slice(ast.Constant(index), ast.Constant(index + 1 - count or None))
            yield part.value, ast.Subscript(value, ends, ast.Load())
        elif isinstance(value, ast.Tuple | ast.List) and len(value.elts) == count:
            yield from _unpacked(part, value.elts[index])
        else:
            yield from _unpacked(
                part, ast.Subscript(value, ast.Constant(index - shift), ast.Load())
            )


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> SourceFile | None:
    try:
        return SourceFile(text) if text else None
    except (SyntaxError, ValueError, RecursionError):
        return None


class Names:
    """A resolver of names across the files that are open, and those that they import."""

    def __init__(self) -> None:
        self.opened: dict[str, SourceFile] = {}
        self._parents: dict[ast.AST, ast.AST] = {}
        self._homes: dict[ast.AST, tuple[str, SourceFile]] = {}
        self._file = functools.cache(self._read)
        self._module = functools.cache(self._find_module)
        self._imports = functools.cache(self._find_imports)

    def open(self, path: str) -> SourceFile | None:
        if file := self._file(path):
            self.opened[path] = file
        return file

    def _read(self, path: str) -> SourceFile | None:
        linecache.checkcache(path)
        # A notebook's cells are only in the cache. A path from a .pt2 may be a device or a pipe.
        is_text = path in linecache.cache or os.path.isfile(path)
        if file := _parsed("".join(linecache.getlines(path) if is_text else ())):
            self._parents |= file.parents
            self._homes[file.tree] = path, file
        return file

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        return ancestors(node, self._parents)

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def function_around(self, node: ast.AST) -> Function | None:
        return next((x for x in self.ancestors(node) if isinstance(x, Function)), None)

    def statement_around(self, node: ast.AST) -> ast.stmt:
        return next(x for x in self.ancestors(node) if isinstance(x, ast.stmt))

    def location(self, node: ast.AST) -> str:
        return f"{os.path.basename(self._home(node)[0])}:{getattr(node, 'lineno', 1)}"

    def definitions(self, node: ast.AST) -> list[ast.AST]:
        """Return the expressions, parameters, functions, classes or modules that it may name."""
        match node:
            case ast.Name(name):
                scopes = (x for x in self.ancestors(node) if not isinstance(x, ast.ClassDef))
                file, own = self._home(node)[1], self.function_around(node)
                scope = next((x for x in scopes if (x, name) in file.bindings), file.tree)
                bound = file.bindings.get((scope, name), [])
                earlier = [value for line, value in bound if scope is own and line < node.lineno]
                return self._imported(earlier or [value for _, value in bound])
            case ast.Attribute(owner, name):
                modules = [x for x in self.definitions(owner) if isinstance(x, ast.Module)]
                if modules:
                    return [value for module in modules for value in self._global(module, name)]
                return self._members(node)
        return []

    def _home(self, node: ast.AST) -> tuple[str, SourceFile]:
        return self._homes[[node, *self.ancestors(node)][-1]]

    def _class_around(self, node: ast.AST) -> ast.ClassDef | None:
        return next((x for x in self.ancestors(node) if isinstance(x, ast.ClassDef)), None)

    def _members(self, node: ast.Attribute) -> list[ast.AST]:
        """Return the attribute's values in any nearby class, or for `self` in its own family."""
        home = self._home(node)[1]
        files = dict.fromkeys((home, *self._imports(home), *self.opened.values()))
        found = [value for file in files for value in file.members.get(node.attr, ())]
        if getattr(node.value, "id", None) != "self":
            return [x for x in found if isinstance(x, Function) or x in home.parents]
        own, owners = self._class_around(node), {x: self._class_around(x) for x in found}
        if own is None or own not in owners.values():
            return found
        return [
            value
            for value, owner in owners.items()
            if owner and (owner is own or own.name in (getattr(x, "id", "") for x in owner.bases))
        ]

    def _find_imports(self, file: SourceFile) -> list[SourceFile]:
        aliases: list[ast.AST] = [node for node in file.parents if isinstance(node, ast.alias)]
        return list(dict.fromkeys(self._home(value)[1] for value in self._imported(aliases)))

    def _global(self, module: ast.AST, name: str, depth: int = 0) -> list[ast.AST]:
        bound = self._homes[module][1].bindings.get((module, name), [])
        return self._imported([value for _, value in bound], depth + 1) if depth < 8 else []

    def _imported(self, values: list[ast.AST], depth: int = 0) -> list[ast.AST]:
        found: list[ast.AST] = []
        for value in values:
            if not isinstance(value, ast.alias):
                found.append(value)
                continue
            statement, path = self.parent(value), self._home(value)[0]
            outer, level = getattr(statement, "module", None), getattr(statement, "level", 0)
            if module := self._module(".".join(filter(None, (outer, value.name))), level, path):
                found.append(module)
            elif isinstance(statement, ast.ImportFrom):
                module = self._module(outer or "", level, path)
                found += self._global(module, value.name, depth) if module else ()
        return found

    def _find_module(self, name: str, level: int, importer: str) -> ast.Module | None:
        """Find a module of the user's, or of the importer's package. Libraries are not read."""
        folders = list(Path(importer).parents)
        paths = [
            f"{folder.joinpath(*name.split('.'))}{ending}"
            for folder in (folders[level - 1 : level] if level else folders)
            for ending in (".py", f"{os.sep}__init__.py")
        ]
        if not level and name.partition(".")[0] in sys.modules:
            loaded = getattr(sys.modules.get(name), "__file__", None)
            paths = [loaded] if loaded else paths
        for path in paths:
            if os.path.isfile(path) and package_of(path) in (None, package_of(importer)):
                return None if is_library(path) or not (file := self._file(path)) else file.tree
        return None
