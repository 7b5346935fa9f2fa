"""These polynomials have float coefficients, and atoms that are compared by identity."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

Terms = dict[tuple[Any, ...], float]
_SERIAL = operator.attrgetter("serial")


class Cancels(Exception):
    """Terms of opposite sign met. In floating point, `x - x` is not 0, nor `x + a - a` x."""


def monomial(atoms: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(atoms, key=_SERIAL)) if len(atoms) > 1 else atoms


def _collect(terms: Iterable[tuple[tuple[Any, ...], float]]) -> Terms:
    total: Terms = {}
    for atoms, coefficient in terms:
        if (known := total.get(atoms, 0)) * coefficient < 0:
            raise Cancels
        total[atoms] = known + coefficient
    return total


def add(left: Terms, right: Terms) -> Terms:
    return _collect((*left.items(), *right.items()))


def multiply(left: Terms, right: Terms) -> Terms:
    return _collect([(monomial(x + y), a * b) for x, a in left.items() for y, b in right.items()])


def substitute(terms: Terms, atom: Any, replacement: Terms) -> Terms:
    parts: list[tuple[tuple[Any, ...], float]] = []
    for atoms, coefficient in terms.items():
        part = {tuple([other for other in atoms if other is not atom]): coefficient}
        for _ in range(atoms.count(atom)):
            part = multiply(part, replacement)
        parts += part.items()
    return _collect(parts)


def atoms(terms: Terms) -> list[Any]:
    return list(dict.fromkeys(itertools.chain(*terms)))


def degree(terms: Terms) -> int:
    return max(map(len, terms), default=0)


def describe(terms: Terms, name: Callable[[Any], str]) -> str:
    def product(found: tuple[Any, ...], coefficient: float) -> str:
        factors = [f"{coefficient:.7g}"] if coefficient != 1 or not found else []
        return "*".join([*factors, *sorted(map(name, found))])

    return " + ".join(sorted(product(found, coefficient) for found, coefficient in terms.items()))
