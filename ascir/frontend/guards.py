"""What export assumed of the sizes beyond their ranges. It hands these over as Python source."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Attribute

from ascir.dialects.torch.ops import SCALAR_FUNCTIONS, scalar_function_named
from ascir.errors import AscirError
from ascir.frontend.symbols import MOST_FACTORS, Symbols
from ascir.ir import Polynomial, Size, sizes
from ascir.ir.types import BoolType, FloatType, IntType

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.And: "min", ast.Or: "max",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not",
}  # fmt: skip
_ON_SIZES: dict[str, Callable[..., Size]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    **{name: functools.partial(sizes.apply, name) for name in ("min", "max", "eq", "lt")},
    "ne": lambda a, b: 1 - sizes.apply("eq", a, b),
    "gt": lambda a, b: sizes.apply("lt", b, a),
    "le": lambda a, b: 1 - sizes.apply("lt", b, a),
    "ge": lambda a, b: 1 - sizes.apply("lt", a, b),
    "not": lambda a: sizes.apply("eq", a, 0),
}
_LAYOUT = re.compile(r"\._base\b|\.stride\(\)\[\d+\]$|\.storage_offset\(\)$")


@dataclass(frozen=True)
class Arithmetic:
    """A `torch.scalar` function, for what no size can express, such as `n / 3`."""

    function: str
    operands: tuple[Expression, ...]

    @property
    def type(self) -> Attribute:
        if self.function in ("eq", "ne", "lt", "le", "gt", "ge", "not"):
            return BoolType()
        if self.function in ("int", "trunc", "floor", "ceil", "round"):
            return IntType()
        kinds = (x.type if isinstance(x, Arithmetic) else x for x in self.operands)
        is_exact = not any(isinstance(kind, float | FloatType) for kind in kinds)
        is_real = (
            self.function in ("truediv", "float") or "math." in SCALAR_FUNCTIONS[self.function]
        )
        return IntType() if is_exact and not is_real else FloatType()

    def __str__(self) -> str:
        shown = (f"({x})" if isinstance(x, Arithmetic | Polynomial) else x for x in self.operands)
        return SCALAR_FUNCTIONS[self.function].format(*shown)


Expression = Size | float | Arithmetic


class _AboutLayout(Exception):
    """A guard on the example's strides, which a compiled program does not depend on."""


def read_guards(symbols: Symbols) -> Iterator[Polynomial | Arithmetic]:
    """Yield export's guards, each of which must be other than zero."""
    inputs = {source: x.example for x in symbols.traced.user_inputs for source in x.sources}
    for code in symbols.traced.guards:
        try:
            guard = _read(ast.parse(code, mode="eval").body, inputs, symbols)
        except _AboutLayout:
            continue
        except (KeyError, SyntaxError):
            raise AscirError(
                f"export assumed {code}, which ascir cannot check; export those sizes as static"
            ) from None
        if isinstance(guard, Polynomial | Arithmetic):
            yield guard


def _read(node: ast.expr, inputs: Mapping[str, Any], symbols: Symbols) -> Expression:
    def apply(function: str, *nodes: ast.expr) -> Expression:
        operands = [_read(node, inputs, symbols) for node in nodes]
        if function in ("min", "max"):
            return functools.reduce(functools.partial(_applied, function), operands)
        return _applied("round_to" if function == "round" and nodes[1:] else function, *operands)

    match node:
        case ast.Constant(int(value) | float(value)):
            return int(value) if isinstance(value, bool) else value
        case ast.UnaryOp(sign, operand):
            return apply(_OPERATORS[type(sign)], operand)
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return apply(_OPERATORS[type(sign)], left, right)
        case ast.BoolOp(sign, operands):
            return apply(_OPERATORS[type(sign)], *operands)
        case ast.IfExp(test, chosen, otherwise):
            return apply("ite", test, chosen, otherwise)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(), name), operands, []):
            return apply(scalar_function_named(name), *operands)
    source = ast.unparse(node)
    if size := re.fullmatch(r"(.*)\.size\(\)\[(\d+)\]", source):
        source = size[1]
    if source not in inputs and _LAYOUT.search(source):
        raise _AboutLayout
    return symbols.size(inputs[source].shape[int(size[2])] if size else inputs[source])


def _applied(function: str, *operands: Any) -> Expression:
    if len(operands) != SCALAR_FUNCTIONS[function].count("{"):
        raise KeyError(function)
    if all(isinstance(x, int | Polynomial) for x in operands):
        if function in _ON_SIZES:
            return _ON_SIZES[function](*operands)
        if function == "pow" and operands[1] in range(MOST_FACTORS + 1):
            return sizes.product([operands[0]] * operands[1])
    return Arithmetic(function, operands)
