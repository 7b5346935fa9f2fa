"""Export's symbolic sizes, ranges and guards, under the names that the user gave them."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ascir.dialects import sizes
from ascir.dialects.sizes import Size
from ascir.frontend.traced import Traced


def _applying(function: str) -> Callable[[Size, Size], Size]:
    return functools.partial(sizes.apply, function)


_SYMPY: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": _applying("min"),
    "Max": _applying("max"),
}
_PYTHON: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.And: _applying("min"),
    ast.Or: _applying("max"),
    ast.Eq: _applying("eq"),
    ast.NotEq: lambda a, b: 1 - sizes.apply("eq", a, b),
    ast.Lt: _applying("lt"),
    ast.Gt: lambda a, b: sizes.apply("lt", b, a),
    ast.LtE: lambda a, b: 1 - sizes.apply("lt", b, a),
    ast.GtE: lambda a, b: 1 - sizes.apply("lt", a, b),
}


class Symbols:
    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        self.inputs = traced.user_inputs
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._sizes: dict[Any, Size] = {}
        symbolic = [
            (f"{given.node.name}_{suffix}", size.node)
            for given in self.inputs
            for suffix, size in _symbolic_parts(given.example)
        ]
        for _, node in symbolic:
            self._adopt_user_names(node)
        for fallback, node in symbolic:
            for symbol in sorted(node.expr.free_symbols, key=str):
                self._name(symbol, fallback)
        self.input_symbols = frozenset(self._names.values())

    def _adopt_user_names(self, node: Any) -> None:
        debug_names = node.shape_env.source_name_to_debug_name
        for symbol in sorted(node.expr.free_symbols, key=str):
            for source in node.shape_env.var_to_sources.get(symbol, ()):
                spelled = source.name() if callable(source.name) else source.name
                if (name := debug_names.get(spelled, spelled)).isidentifier():
                    self._name(symbol, name)

    def _name(self, key: Any, wanted: str) -> str:
        if key not in self._names:
            while wanted in self._taken:
                wanted += "_"
            self._names[key] = wanted
            self._taken.add(wanted)
        return self._names[key]

    def size(self, value: int | torch.SymInt) -> Size:
        return self._convert(value.node.expr) if isinstance(value, torch.SymInt) else value

    def _convert(self, expression: Any) -> Size:
        if expression not in self._sizes:
            self._sizes[expression] = self._convert_anew(expression)
        return self._sizes[expression]

    def _convert_anew(self, expression: Any) -> Size:
        kind = type(expression).__name__
        if expression.is_Integer:
            return int(expression)
        if expression.is_Symbol:
            return sizes.symbol(self._name(expression, expression.name))
        if kind in _SYMPY and all(part.is_integer for part in expression.args):
            return functools.reduce(_SYMPY[kind], map(self._convert, expression.args))
        if kind == "Pow" and expression.exp.is_Integer and 0 < expression.exp <= 16:
            return sizes.product([self._convert(expression.base)] * int(expression.exp))
        # Such as a rounded float. Like a size that depends on data, it is read from a tensor.
        return sizes.symbol(self._name(expression, f"{sizes.OPAQUE_STEM}{len(self._names)}"))

    def ranges(self) -> tuple[tuple[str, int | float, int | float], ...]:
        found = []
        for symbol, limits in self.traced.ranges.items():
            if self._names.get(symbol) in self.input_symbols:
                low, high = (_limit(x) for x in (limits.lower, limits.upper))
                found.append((self._names[symbol], low, high))
        return tuple(sorted(found))

    def guards(self) -> tuple[Size, ...]:
        """What export assumed of the sizes beyond their ranges."""
        found: dict[Size, None] = {}
        for code in self.traced.guards:
            if re.search(r"\.(stride|storage_offset)\(|\._base\b", code):
                continue  # Compiled programs take any strides.
            try:
                guard = self._read_guard(ast.parse(code, mode="eval").body)
            except (KeyError, SyntaxError):
                warnings.warn(f"ascir cannot check export's assumption {code}", stacklevel=1)
                continue
            if not isinstance(guard, int):
                found[guard] = None
        return tuple(found)

    def _read_guard(self, node: ast.expr) -> Size:
        read = self._read_guard
        match node:
            case ast.Constant(int(value)):
                return int(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -read(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return sizes.apply("eq", read(operand), 0)
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(exponent))):
                return sizes.product([read(left)] * exponent)
            case ast.BinOp(left, function, right) | ast.Compare(left, [function], [right]):
                return _PYTHON[type(function)](read(left), read(right))
            case ast.BoolOp(function, operands):
                return functools.reduce(_PYTHON[type(function)], map(read, operands))
            case ast.Call(ast.Name("min" | "max" as name), operands):
                return functools.reduce(_applying(name), map(read, operands))
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return self.size(self._by_source[ast.unparse(tensor)].shape[axis])
        return self.size(self._by_source[ast.unparse(node)])

    @functools.cached_property
    def _by_source(self) -> dict[str, Any]:
        return {source: given.example for given in self.inputs for source in given.sources}


def _symbolic_parts(example: Any) -> list[tuple[str, torch.SymInt]]:
    parts: list[tuple[str, Any]] = [("value", example)]
    if isinstance(example, torch.Tensor):
        parts = [(f"size{axis}", size) for axis, size in enumerate(example.shape)]
    return [(suffix, size) for suffix, size in parts if isinstance(size, torch.SymInt)]


def _limit(bound: Any) -> int | float:
    return int(bound) if bound.is_Integer else math.inf if bound > 0 else -math.inf
