"""Polynomials with float coefficients over atoms that are compared by identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Terms = dict[tuple[Any, ...], float]


class Cancels(Exception):
    """Terms of opposite sign met. In floating point, `x - x` is not 0, nor `x + a - a` x."""


def monomial(atoms: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(atoms, key=lambda atom: atom.serial))


def add(left: Terms, right: Terms) -> Terms:
    total = dict(left)
    for atoms, coefficient in right.items():
        if total.get(atoms, 0) * coefficient < 0:
            raise Cancels
        total[atoms] = total.get(atoms, 0) + coefficient
    return total


def multiply(left: Terms, right: Terms) -> Terms:
    total: Terms = {}
    for atoms, a in left.items():
        total = add(total, {monomial(atoms + others): a * b for others, b in right.items()})
    return total


def substitute(terms: Terms, atom: Any, replacement: Terms) -> Terms:
    total: Terms = {}
    for atoms, coefficient in terms.items():
        part = {tuple(other for other in atoms if other is not atom): coefficient}
        for _ in range(atoms.count(atom)):
            part = multiply(part, replacement)
        total = add(total, part)
    return total


def atoms(terms: Terms) -> list[Any]:
    return list(dict.fromkeys(atom for found in terms for atom in found))


def degree(terms: Terms) -> int:
    return max(map(len, terms), default=0)


def describe(terms: Terms, name: Callable[[Any], str]) -> str:
    def product(found: tuple[Any, ...], coefficient: float) -> str:
        factors = [f"{coefficient:.7g}"] * (coefficient != 1 or not found)
        return "*".join([*factors, *sorted(map(name, found))])

    return " + ".join(sorted(product(found, coefficient) for found, coefficient in terms.items()))
