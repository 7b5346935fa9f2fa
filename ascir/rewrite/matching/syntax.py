"""A pattern reads as the formula that it matches.

Arithmetic is held as a polynomial, so `0.5 * x * (1 + t)` also matches `x * (t / 2 + 0.5)`.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ascir.dialects.registry import FIXED_OPERATIONS, find_operation
from ascir.dialects.torch.schemas import aten_table
from ascir.errors import AscirError, listed, suggestion
from ascir.ir import CallOp
from ascir.rewrite.matching import polynomials
from ascir.rewrite.matching.polynomials import Terms

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Pattern:
    serial: int = field(default_factory=lambda: next(_serials), init=False)

    @property
    def terms(self) -> Terms:
        return {(self,): 1.0}

    def __add__(self, other: Pattern | float) -> Pattern:
        return Arithmetic(polynomials.add(self.terms, _terms(other)))

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Arithmetic(polynomials.multiply(self.terms, _terms(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Pattern:
        return self * -1

    def __sub__(self, other: Pattern | float) -> Pattern:
        return self + -other

    def __rsub__(self, other: float) -> Pattern:
        return -self + other

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return self * other**-1

    def __rtruediv__(self, other: float) -> Pattern:
        return self**-1 * other

    def __pow__(self, exponent: float) -> Pattern:
        if exponent in (1, 2, 3, 4):
            return self if exponent == 1 else self * self ** (exponent - 1)
        if isinstance(self, Power) and exponent == -1:
            return Power(self.base, -self.exponent)
        return Power(self, exponent)


def _terms(operand: Pattern | float) -> Terms:
    return operand.terms if isinstance(operand, Pattern) else {(): float(operand)}


@dataclass(frozen=True, eq=False)
class Variable(Pattern):
    """A pattern that binds a tensor or an operation's argument. Each use must bind the same."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Number(Variable):
    """A variable that binds a constant. In arithmetic, that is what the constants there come to."""

    def __pow__(self, exponent: float) -> Pattern:
        return Reciprocal(self.name) if exponent == -1 else super().__pow__(exponent)


@dataclass(frozen=True, eq=False)
class Reciprocal(Number):
    """A number that divides. It is a constant factor too, as the program's divisor is."""

    def __str__(self) -> str:
        return f"(1/{self.name})"


@dataclass(frozen=True, eq=False)
class Op(Pattern):
    keys: tuple[str, ...]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    name: str | None

    def __str__(self) -> str:
        return " or ".join(self.keys)


@dataclass(frozen=True, eq=False)
class Power(Pattern):
    """A power, whether it is spelled with pow, sqrt, rsqrt, reciprocal or a division."""

    base: Pattern
    exponent: float

    def __str__(self) -> str:
        return f"({self.base})^{self.exponent:g}"


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    choices: tuple[Pattern, ...]

    def __str__(self) -> str:
        return " or ".join(map(str, self.choices))


@dataclass(frozen=True, eq=False)
class Arithmetic(Pattern):
    polynomial: Terms

    @property
    def terms(self) -> Terms:
        return self.polynomial

    @cached_property
    def tensors(self) -> list[Pattern]:
        return [atom for atom in polynomials.atoms(self.terms) if not isinstance(atom, Number)]

    def __str__(self) -> str:
        return polynomials.describe(self.terms, str)


def names_in(pattern: Any) -> set[str]:
    """Return every name that a match of the pattern can bind."""
    match pattern:
        case Variable():
            return {pattern.name}
        case Op():
            own = {pattern.name} if pattern.name else set()
            return own | names_in((*pattern.arguments, *pattern.keywords.values()))
        case Power():
            return names_in(pattern.base)
        case Either():
            return names_in(pattern.choices)
        case Arithmetic():
            return names_in(polynomials.atoms(pattern.terms))
        case tuple() | list():
            return {name for part in pattern for name in names_in(part)}
    return set()


def named_operation(name: str) -> type[CallOp]:
    """Look up an operation by its name in the IR. ATen's may leave out `torch.`."""
    kind = find_operation(name) or find_operation(f"torch.{name}")
    if kind is None or (kind.SCHEMA is None and kind.key.startswith("aten.")):
        key, known = name.removeprefix("torch."), (*aten_table(), *FIXED_OPERATIONS)
        overloads = [other for other in known if other.rpartition(".")[0] == key]
        hint = f"; give its overload too: {listed(overloads)}" if overloads else ""
        raise AscirError(f"'{name}' is no operation{hint or suggestion(key, known)}")
    return kind


def variables(names: str) -> tuple[Pattern, ...]:
    """Return a variable for each name in `"x y"`. Each binds a tensor, or an argument of `op`."""
    return tuple(map(Variable, names.split()))


def numbers(names: str) -> tuple[Pattern, ...]:
    """Return a variable for each name in `"eps scale"`. Each binds a constant number."""
    return tuple(map(Number, names.split()))


def either(*choices: Pattern) -> Pattern:
    """Match the first choice that is not refused. Variables that it leaves unbound are None."""
    return Either(choices)


def op(
    keys: str | Sequence[str], /, *arguments: Any, bind: str | None = None, **keywords: Any
) -> Pattern:
    """Match a call, such as `op("aten.softmax.int", x, dim)`.

    Arguments that are left out must be at their default. `bind` names a parameter of the rule's
    function, which then receives the matched node.
    """
    kinds = [named_operation(key) for key in ((keys,) if isinstance(keys, str) else keys)]
    for kind in kinds:
        known = kind.SCHEMA.defaults if kind.SCHEMA else None
        if known is not None and (len(arguments) > len(known) or keywords.keys() - known.keys()):
            raise AscirError(f"a pattern's arguments do not fit {kind.key}({', '.join(known)})")
    return Op(tuple(kind.key for kind in kinds), arguments, keywords, bind)
