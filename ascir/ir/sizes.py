"""Sizes are integer polynomials in normal form, so that a proof of equality is `==`.

Inexact division, `min`, `max` and comparisons are opaque atoms. That is incomplete: two equal
sizes may compare unequal, and callers must read that as "not proved".
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from typing import Any, TypeAlias, TypeVar, cast

from ascir.errors import AscirError

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_TERMS = 256
"""The most terms in a size that is written as text."""
_MOST_PRODUCTS = MAX_TERMS**2
_LARGEST = 1 << 63
_TYPICAL = 256
_VAST = 1 << 256

FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "eq": lambda left, right: int(left == right),
    "lt": lambda left, right: int(left < right),
}
OPAQUE_STEM = "opaque"
"""The prefix of a symbol that stands for other arithmetic on sizes, such as a rounded float."""


@dataclass(frozen=True)
class Opaque:
    function: str
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = "str | Opaque"
Monomial: TypeAlias = "tuple[Atom, ...]"
Summand: TypeAlias = "tuple[Monomial, int]"


@dataclass(frozen=True)
class Polynomial:
    """A size that is not a constant. Terms are sorted, highest degree first."""

    terms: tuple[Summand, ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return _collect((*self.terms, *terms_of(other)))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        if len(self.terms) * len(terms_of(other)) > _MOST_PRODUCTS:
            raise AscirError(f"a product of sizes has more than {_MOST_PRODUCTS} terms")
        return _collect(
            (tuple(sorted(left + right, key=str)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return apply("floordiv", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return apply("floordiv", other, self)

    def __mod__(self, other: Size) -> Size:
        return apply("mod", self, other)

    def __rmod__(self, other: Size) -> Size:
        return apply("mod", other, self)

    @cached_property
    def symbols(self) -> frozenset[str]:
        atoms = {atom for monomial, _ in self.terms for atom in monomial}
        nested = (symbols_of(a.left, a.right) for a in atoms if isinstance(a, Opaque))
        return frozenset(a for a in atoms if isinstance(a, str)).union(*nested)

    @cached_property
    def length(self) -> int:
        """The count of numbers, symbols and functions that it takes to write."""
        atoms = [atom for monomial, _ in self.terms for atom in monomial]
        nested = (length_of(a.left) + length_of(a.right) for a in atoms if isinstance(a, Opaque))
        return len(self.terms) + len(atoms) + sum(nested)

    def __str__(self) -> str:
        return render(self, str)

    __repr__ = __str__


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def terms_of(size: Size) -> tuple[Summand, ...]:
    if isinstance(size, Polynomial):
        return size.terms
    return (((), size),) if size else ()


def length_of(size: Size) -> int:
    return size.length if isinstance(size, Polynomial) else 1


def _collect(terms: Iterable[Summand]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = [term for term in total.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return total.get((), 0)
    kept.sort(key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))
    return Polynomial(tuple(kept))


def symbol(name: str) -> Polynomial:
    return Polynomial((((name,), 1),))


def name_of(size: Size) -> str | None:
    """Return the symbol's name, if the size is nothing more than a symbol."""
    match terms_of(size):
        case (((str(name),), 1),):
            return name
    return None


def symbols_of(*sizes: Size) -> frozenset[str]:
    return frozenset().union(*[size.symbols for size in sizes if isinstance(size, Polynomial)])


def linear_in(size: Size, name: str) -> tuple[int, Size]:
    """Return the scale and the rest for which the size is `scale * name + rest`."""
    scale = dict(terms_of(size)).get((name,), 0)
    return scale, size - scale * symbol(name)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms_of(size))


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """Return `dividend / divisor`, if that is an integer polynomial."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    leading, *others = terms_of(divisor)
    if not others:
        steps = [_divide_term(term, leading) for term in terms_of(dividend)]
        return None if None in steps else _collect(filter(None, steps))
    # What is left of a division that does not come out can grow exponentially.
    most = length_of(dividend) + length_of(divisor) + MAX_TERMS
    quotient: Size = 0
    while dividend != 0:
        term = _divide_term(terms_of(dividend)[0], leading)
        if term is None or length_of(dividend) + length_of(quotient) > 4 * most:
            return None
        step = _collect([term])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def _divide_term(dividend: Summand, divisor: Summand) -> Summand | None:
    rest = list(dividend[0])
    for atom in divisor[0]:
        if atom not in rest:
            return None
        rest.remove(atom)
    return None if dividend[1] % divisor[1] else (tuple(rest), dividend[1] // divisor[1])


def apply(function: str, left: Size, right: Size) -> Size:
    """Apply one of `FUNCTIONS`, and fold it where the operands allow."""
    if isinstance(left, int) and isinstance(right, int):
        return FUNCTIONS[function](left, right)
    if function in ("floordiv", "mod"):
        if (quotient := exact_quotient(left, right)) is not None:
            return quotient if function == "floordiv" else 0
    elif isinstance(difference := left - right, int):
        folded = FUNCTIONS[function](difference, 0)
        return right + folded if function in ("min", "max") else folded
    elif function != "lt":
        left, right = sorted((left, right), key=str)
    return Polynomial((((Opaque(function, left, right),), 1),))


def substitute(size: Size, value_of: Callable[[str], Size]) -> Size:
    def value(atom: Atom) -> Size:
        if isinstance(atom, str):
            return value_of(atom)
        left, right = substitute(atom.left, value_of), substitute(atom.right, value_of)
        return apply(atom.function, left, right)

    if isinstance(size, int):
        return size
    return total(scale * product(map(value, monomial)) for monomial, scale in size.terms)


_guesses: ContextVar[tuple[tuple[str, int], ...]] = ContextVar("guesses", default=())
guesses = _guesses.get


@contextlib.contextmanager
def guessing(values: Mapping[str, int]) -> Iterator[None]:
    """Assume these sizes for a cost, unless an outer guess, such as the user's hint, gives them."""
    token = _guesses.set(tuple({**values, **dict(guesses())}.items()))
    try:
        yield
    finally:
        _guesses.reset(token)


def cached_per_guess(function: Function) -> Function:
    """Cache a function of sizes that asks `typical`, whose answers depend on the guesses."""
    cached = lru_cache(maxsize=4096)(lambda _, *arguments: function(*arguments))
    return cast("Function", wraps(function)(lambda *arguments: cached(guesses(), *arguments)))


def typical(size: Size) -> int:
    """Return a stand-in value for heuristics. It proves nothing, so it may decide speed only.

    The guess may lie outside a symbol's range, where a size such as `77 - n` is not positive.
    """
    if isinstance(size, int):
        return size
    try:
        known = dict(guesses())
        value = substitute(size, lambda name: known.get(name, _TYPICAL))
    except ZeroDivisionError:
        return _TYPICAL
    assert isinstance(value, int)
    return min(abs(value), _LARGEST) or _TYPICAL


def power_of_two_above(size: Size) -> int:
    """Return the least power of two that is not below the size's typical value."""
    return 1 << (max(typical(size), 1) - 1).bit_length()


def render(size: Size, atom_text: Callable[[Atom], str], times: str = "*") -> str:
    """Return the size as infix text, in the language whose atoms `atom_text` spells."""
    text = ""
    for monomial, scale in terms_of(size):
        factors = [atom_text(atom) for atom in monomial]
        if abs(scale) != 1 or not factors:
            factors.insert(0, str(abs(scale)))
        sign = (" - " if scale < 0 else " + ") if text else ("-" if scale < 0 else "")
        text += sign + times.join(factors)
    return text or "0"


Interval: TypeAlias = tuple[float, float]


def _widened(low: float, high: float) -> Interval:
    """Keep the ends small enough to combine with an infinity, which makes floats of them."""
    if low >= -_VAST and high <= _VAST:
        return low, high
    low = -math.inf if low < -_VAST else min(low, _VAST)
    return low, math.inf if high > _VAST else max(high, -_VAST)


@dataclass(frozen=True)
class Bounds:
    """The range of each symbol that an input or `torch.bind` defines, and what follows."""

    ranges: Mapping[str, Interval]

    def copy(self) -> Bounds:
        return Bounds(dict(self.ranges))

    def knows(self, *sizes: Size) -> bool:
        """Return whether the emitted code can compute the sizes."""
        return all(name in self.ranges for name in symbols_of(*sizes))

    def unused_name(self, stem: str) -> str:
        while stem in self.ranges:
            stem += "_"
        return stem

    def at_most(self, left: Size, right: Size) -> bool:
        """Return whether `left <= right` is proved."""
        return self.interval(right - left)[0] >= 0

    def interval(self, size: Size) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, scale in terms_of(size):
            term: Interval = (scale, scale)
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in term for b in self._of_atom(atom)]
                term = _widened(min(corners), max(corners))
            low, high = low + term[0], high + term[1]
        return low, high

    def _of_atom(self, atom: Atom) -> Interval:
        if isinstance(atom, str):
            return self.ranges.get(atom, (-math.inf, math.inf))
        (a, b), (c, d) = self.interval(atom.left), self.interval(atom.right)
        match atom.function:
            case "min":
                return min(a, c), min(b, d)
            case "max":
                return max(a, c), max(b, d)
            case "eq" | "lt":
                return 0, 1
            case "mod" if c > 0:
                return 0, d - 1
            case "floordiv" if c > 0 and a >= 0:
                return a // d, b if math.isinf(b) else b // c
        return -math.inf, math.inf
