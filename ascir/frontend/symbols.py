"""Converts torch's symbolic sizes and their ranges, under the names that the user gave them."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ascir.frontend.example_inputs import symbolic_sizes
from ascir.frontend.traced import Traced
from ascir.ir import Size, sizes

_SYMPY: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": functools.partial(sizes.apply, "min"),
    "Max": functools.partial(sizes.apply, "max"),
}
MOST_FACTORS = 16
"""The highest power of a size that is multiplied out."""


class Symbols:
    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        self._names: dict[Any, str] = {}
        self._taken: set[str] = set()
        self._sizes: dict[Any, Size] = {}
        symbolic = [
            (given.node.name + ("_value" if axis is None else f"_size{axis}"), size.node)
            for given in traced.user_inputs
            for axis, size in symbolic_sizes(given.example).items()
        ]
        for _, node in symbolic:
            self._adopt_user_names(node)
        for fallback, node in symbolic:
            for symbol in sorted(node.expr.free_symbols, key=str):
                self._name(symbol, fallback)
        self.input_symbols = frozenset(self._names.values())
        known = (node for _, node in symbolic if node.expr.is_Symbol and node.hint is not None)
        self.examples = {self._names[node.expr]: int(node.hint) for node in known}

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
        if kind == "Pow" and expression.exp.is_Integer and 0 < expression.exp <= MOST_FACTORS:
            return sizes.product([self._convert(expression.base)] * int(expression.exp))
        # Any other size, such as a rounded float, is read from a tensor as if it depended on data.
        return sizes.symbol(self._name(expression, f"{sizes.OPAQUE_STEM}{len(self._names)}"))

    def ranges(self) -> tuple[tuple[str, int | float, int | float], ...]:
        found = []
        for symbol, limits in self.traced.ranges.items():
            if self._names.get(symbol) in self.input_symbols:
                low, high = (_limit(x) for x in (limits.lower, limits.upper))
                found.append((self._names[symbol], low, high))
        return tuple(sorted(found))


def _limit(bound: Any) -> int | float:
    return int(bound) if bound.is_Integer else math.inf if bound > 0 else -math.inf
