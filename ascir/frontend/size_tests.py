"""Finds the tests in a model's source whose answer changes when a dynamic size is 0 or 1."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import torch

from ascir.frontend.model_code import (
    ModelCode,
    Scope,
    alternatives,
    callee_name,
    results_of,
    syntax_of,
)
from ascir.frontend.python_names import Function
from ascir.frontend.traced import Traced
from ascir.ir import leaves

Shape = tuple[Any, ...]
"""A shape of integers and sympy's expressions."""
Hazard = tuple[Any, int, str]
"""A symbol, a value at which the program may be wrong, and the cause."""

_LARGE = 1009
_TRACED = (2, 3, 4, _LARGE)
"""A test with one answer for all of these left no guard."""
_BUILTINS: dict[str, Any] = {
    x.__name__: x for x in (min, max, int, float, bool, abs, len, sum, math.prod)
}
_BUILTINS |= {"sym_min": min, "sym_max": max, "tuple": tuple, "list": tuple, "Size": tuple}
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Slice, ast.Tuple, ast.List)
_MOST_SPELLINGS = 16


def shape_of(example: Any) -> Shape:
    return tuple(map(expression_of, example.shape)) if isinstance(example, torch.Tensor) else ()


def expression_of(value: Any) -> Any:
    return value.node.expr if isinstance(value, torch.SymInt) else value


def symbols_in(sizes: Sequence[Any]) -> list[Any]:
    return sorted({x for size in sizes for x in getattr(size, "free_symbols", ())}, key=str)


def evaluated(sizes: Sequence[Any], values: Mapping[Any, int]) -> tuple[int, ...]:
    return tuple(n if isinstance(n, int) else int(n.xreplace(values)) for n in sizes)


class SizeTests:
    """An evaluator of each test in the source, on the shapes that its function may have held."""

    def __init__(self, traced: Traced, code: ModelCode) -> None:
        self._traced, self._code, self._names = traced, code, code.names
        # Without Dynamo, `len` of a tensor would have made its size static.
        self._is_strict = any("source_fn_stack" in x.meta for x in traced.graph_module.graph.nodes)
        self._subjects: list[ast.expr] = []
        """The tensors whose sizes the current test reads."""
        self._spelled: dict[ast.AST, list[Any]] = {}

    def hazards(self) -> Iterator[Hazard]:
        for scope in self._code.scopes.values():
            for node in syntax_of(scope.functions):
                for test, outcome in _tests_of(node):
                    yield from self._hazards_of(node, test, outcome, scope)

    def _hazards_of(
        self, node: ast.AST, test: ast.expr, outcome: bool | None, scope: Scope
    ) -> Iterator[Hazard]:
        self._subjects, self._spelled = [], {}
        if not (spellings := self._spellings(test, scope)) or not self._subjects:
            return
        examples = (x for subject in self._subjects for x in self._examples_of(subject, scope))
        shapes = list(filter(symbols_in, set(map(shape_of, examples))))
        cause = f"{self._names.location(node if hasattr(node, 'lineno') else test)} tests the size"
        for spelling in spellings:
            program = compile(ast.unparse(spelling), "<size>", "eval")
            settings = (1, 2) if "setting" in program.co_names else (None,)
            if settings[0] and self._only_raises(node):
                continue
            for shape, setting in itertools.product(shapes, settings):
                answer = functools.partial(_answer, program, setting)
                for symbol, value in _changes(answer, shape, outcome):
                    if setting is None or self._is_unbounded(symbol):
                        yield symbol, value, cause

    def _is_unbounded(self, symbol: Any) -> bool:
        """Return whether it has no bound or guard, which a test of a setting above 2 leaves."""
        upper = getattr(self._traced.ranges.get(symbol), "upper", None)
        return not getattr(upper, "is_Integer", False) and not self._traced.guards

    def _only_raises(self, node: ast.AST) -> bool:
        statement = node if isinstance(node, ast.stmt) else self._names.statement_around(node)
        return isinstance(statement, ast.Assert) or (
            isinstance(statement, ast.If) and isinstance(statement.body[-1], ast.Raise)
        )

    def _examples_of(self, tensor: ast.expr, scope: Scope) -> list[Any]:
        """Return the examples of the values that the expression may stand for."""
        function, last = self._names.function_around(tensor), math.inf
        if function is not None and function in self._code.scopes:
            scope, last = self._code.scopes[function], tensor.lineno
            match self._names.definitions(tensor):
                case [ast.arg(name) as given] if self._names.function_around(given) is function:
                    inputs = self._traced.user_inputs if function is self._code.root else ()
                    if named := [x.example for x in inputs if x.name == name]:
                        return named
                    last = 0
        return leaves([node.meta.get("val") for line, node in scope.values if line <= last])

    def _spellings(self, node: ast.AST, scope: Scope) -> list[Any]:
        """Return the ways to write it with nothing but numbers, a `shape` and a `setting`."""
        if node not in self._spelled:
            self._spelled[node] = []  # A definition may refer to itself.
            self._spelled[node] = self._spell(node, scope)
        return self._spelled[node]

    def _spell(self, node: ast.AST, scope: Scope) -> list[Any]:
        def of(*nodes: ast.AST) -> list[Any]:
            found = [x for n in nodes for x in self._spellings(n, scope)]
            return list({ast.dump(x): x for x in found}.values())[:_MOST_SPELLINGS]

        def call(name: str, *operands: list[Any]) -> list[Any]:
            return [ast.Call(ast.Name(name), list(x), []) for x in itertools.product(*operands)]

        def item(shapes: list[Any], indices: list[Any]) -> list[Any]:
            return [ast.Subscript(*pair) for pair in itertools.product(shapes, indices)]

        match node:
            case ast.Constant(int() | float() | None):
                return [node]
            case ast.Attribute(tensor, "shape") | ast.Call(ast.Attribute(tensor, "size"), [], []):
                return self._read_shape(tensor)
            case ast.Call(ast.Attribute(tensor, "size"), axes, keywords):
                return item(self._read_shape(tensor), of(*axes, *(x.value for x in keywords)))
            case ast.Call(ast.Attribute(tensor, "numel" | "nelement"), operands):
                return call("prod", of(tensor) or self._read_shape((*operands, tensor)[0]))
            case ast.Call(ast.Name("len"), [tensor]) if self._is_strict and not of(tensor):
                return item(self._read_shape(tensor), [ast.Constant(0)])
            case ast.Call(_, operands, []) if callee_name(node) in _BUILTINS:
                return call(callee_name(node), *map(of, operands))
            case ast.Call(callee):
                functions = (x for x in self._names.definitions(callee) if isinstance(x, Function))
                return of(*(x for function in functions for x in results_of(function)))
            case ast.Subscript(shape, ast.Constant(index)) if index is ...:  # A loop's variable.
                return item(of(shape), [ast.Constant(axis) for axis in range(4)])
            case ast.Subscript(table, ast.Constant(str(key))):
                dicts = (
                    x for x in (table, *self._names.definitions(table)) if isinstance(x, ast.Dict)
                )
                pairs = (pair for x in dicts for pair in zip(x.keys, x.values, strict=True))
                return of(*(value for name, value in pairs if getattr(name, "value", key) == key))
            case ast.IfExp() | ast.BoolOp():
                return of(*alternatives(node))
            case ast.arg():
                return of(*self._arguments(node, scope)) or self._setting(node, scope)
            case ast.Name() | ast.Attribute():
                values = self._names.definitions(node)
                is_setting = not values and _root_name(node) == "self"
                return [ast.Name("setting")] if is_setting else of(*values)
        if isinstance(node, _ARITHMETIC) and not isinstance(
            getattr(node, "op", None), ast.Pow | ast.LShift
        ):
            return _rebuilt(node, of)
        return []

    def _read_shape(self, tensor: ast.expr) -> list[Any]:
        if isinstance(tensor, ast.Attribute) and _root_name(tensor) == "self":
            return []  # A weight's sizes are static.
        self._subjects.append(tensor)
        return [ast.Name("shape")]

    def _setting(self, parameter: ast.arg, scope: Scope) -> list[Any]:
        """Return a `setting` for a parameter of code that ran before export, as `__init__` did."""
        owner = self._names.function_around(parameter)
        return (
            [] if owner in scope.functions or owner in self._code.scopes else [ast.Name("setting")]
        )

    def _arguments(self, parameter: ast.arg, scope: Scope) -> Iterator[ast.expr]:
        """Yield what the model's code passes for it, and its default."""
        function = self._names.function_around(parameter)
        if function is None or not (function in scope.functions or function in self._code.scopes):
            return
        is_method = isinstance(self._names.parent(function), ast.ClassDef)
        is_static = "staticmethod" in map(ast.unparse, getattr(function, "decorator_list", ()))
        positional = function.args.args[1:] if is_method and not is_static else function.args.args
        defaults = zip(positional[::-1], function.args.defaults[::-1], strict=False)
        yield from (value for x, value in defaults if x is parameter)
        for call in self._code.calls(getattr(function, "name", "")):
            yield from (v for x, v in zip(positional, call.args, strict=False) if x is parameter)
            yield from (x.value for x in call.keywords if x.arg == parameter.arg)


def _answer(test: CodeType, setting: int | None, shape: tuple[int, ...]) -> bool | None:
    """Evaluate the test. It holds only arithmetic, since `_spellings` lets nothing else in."""
    try:
        return bool(eval(test, {"__builtins__": _BUILTINS, "shape": shape, "setting": setting}))
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None  # It is not about a tensor of this shape.


def _root_name(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)


def _rebuilt(node: ast.AST, spellings: Callable[[ast.AST], list[Any]]) -> list[Any]:
    """Return a copy of the node for each choice of its operands' spellings."""

    def choices(value: Any) -> list[Any]:
        if isinstance(value, list):
            every = itertools.product(*map(choices, value))
            return list(map(list, itertools.islice(every, _MOST_SPELLINGS)))
        return spellings(value) if isinstance(value, ast.expr) else [value]

    fields, copies = dict(ast.iter_fields(node)), []
    for values in itertools.islice(
        itertools.product(*map(choices, fields.values())), _MOST_SPELLINGS
    ):
        copies.append(copy.copy(node))
        vars(copies[-1]).update(zip(fields, values, strict=True))
    return copies


def _tests_of(node: ast.AST) -> Iterator[tuple[ast.expr, bool | None]]:
    """Yield what Python must decide there, with the only answer that export relies on, if any."""
    match node:
        case ast.Compare(
            left, [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.List(items) | ast.Set(items)]
        ):
            yield from ((ast.Compare(left, [ast.Eq()], [x]), None) for x in items)
        case ast.Compare(left, signs, others):
            for sign, pair in zip(signs, itertools.pairwise((left, *others)), strict=True):
                if not isinstance(sign, ast.Is | ast.IsNot):
                    yield ast.Compare(pair[0], [sign], [pair[1]]), None
        case (
            ast.If(test)
            | ast.IfExp(test)
            | ast.While(test)
            | ast.Assert(test)
            | ast.UnaryOp(ast.Not(), test)
        ):
            parts = test.values if isinstance(test, ast.BoolOp) else [test]
            yield from ((x, None) for x in parts if not isinstance(x, ast.Compare))
        case ast.BoolOp(_, operands):
            yield from ((x, None) for x in operands[:-1] if not isinstance(x, ast.Compare))
        case ast.Match(subject, cases):
            patterns = (x for case in cases for x in ast.walk(case.pattern))
            values = (x.value for x in patterns if isinstance(x, ast.MatchValue))
            yield from ((ast.Compare(subject, [ast.Eq()], [x]), None) for x in values)
        case ast.Call(_, [_, _, *_] as operands) if callee_name(node).endswith(("min", "max")):
            yield from ((ast.Compare(node, [ast.Eq()], [x]), True) for x in operands)


def _changes(
    answer: Callable[[tuple[int, ...]], bool | None], shape: Shape, outcome: bool | None
) -> list[tuple[Any, int]]:
    """Return each symbol and value at which a test's answer is not the one that export took."""
    symbols = symbols_in(shape)
    others = {symbol: _LARGE + 2 * (n + 1) for n, symbol in enumerate(symbols)}

    def is_changed(varied: Sequence[Any], value: int) -> bool:
        answers = [
            answer(evaluated(shape, others | dict.fromkeys(varied, n))) for n in (value, *_TRACED)
        ]
        return (
            len(set(answers[1:])) == 1
            and answers[1] not in (None, answers[0])
            and outcome in (None, answers[1])
        )

    found = []
    for value in (1, 0):
        alone = [symbol for symbol in symbols if is_changed([symbol], value)]
        found += [(x, value) for x in alone or (symbols if is_changed(symbols, value) else ())]
    return found
