"""Symbolic sizes as FX nodes, computed from the shapes of the values that are in reach."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.ir import sizes
from ascir.ir.sizes import Atom, Monomial, Opaque, Polynomial, Size

_OPPOSITES = {"eq": "ne", "lt": "ge"}


@functools.cache
def scalar_function(name: str) -> Callable[..., Any]:
    """Return the form of the function that keeps a symbolic number symbolic."""
    homes = [(torch, f"sym_{name}"), (torch, f"_sym_{name}")]
    homes += [(operator, name), (operator, f"{name}_"), (math, name)]
    found = (getattr(home, spelled) for home, spelled in homes if hasattr(home, spelled))
    return round if name.startswith("round") else next(found)


def _as_opaque(size: Size) -> Opaque | None:
    match sizes.terms_of(size):
        case (((Opaque() as atom,), 1),):
            return atom
    return None


class SizeNodes:
    def __init__(self, call: Callable[[Callable[..., Any], tuple[Any, ...]], Any]) -> None:
        """Take `call`, which makes the node for a function and its operands, or applies it."""
        self._make = call
        self._known: dict[Size, Any] = {}
        self.reads: list[Any] = []

    def offer_number(self, size: Size, node: Any) -> None:
        self._known.setdefault(size, node)

    def offer_shape(self, shape: sizes.Shape, tensor: Any) -> None:
        """Read the sizes at once, since an in-place operation may change the shape later."""
        for axis, size in enumerate(shape):
            if isinstance(size, Polynomial) and size not in self._known:
                self.reads.append(self._call(torch.ops.aten.sym_size.int, tensor, axis))
                self._known[size] = self.reads[-1]

    def number(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._known:
            terms = [self._term(*term) for term in size.terms]
            self._known[size] = self._fold(operator.add, terms)
        return self._known[size]

    def truth(self, size: Size) -> Any:
        """Return `size != 0`, with comparisons as themselves so that export can use them."""
        if (atom := _as_opaque(size)) and atom.function in _OPPOSITES:
            return self._apply(atom.function, atom)
        if (atom := _as_opaque(1 - size)) and atom.function in _OPPOSITES:
            return self._apply(_OPPOSITES[atom.function], atom)
        return self._call(operator.ne, self.number(size), 0)

    def _term(self, monomial: Monomial, scale: int) -> Any:
        whole = self._known.get(Polynomial(((monomial, 1),)))
        factors = [self._atom(atom) for atom in monomial] if whole is None else [whole]
        return self._fold(operator.mul, factors if factors and scale == 1 else [scale, *factors])

    def _atom(self, atom: Atom) -> Any:
        if isinstance(atom, str):
            if not self._solve(atom, frozenset()):
                raise AscirError(f"the size '{atom}' cannot be read off any value")
            return self._known[sizes.symbol(atom)]
        value = self._apply(atom.function, atom)
        return self._call(torch.sym_ite, value, 1, 0) if atom.function in _OPPOSITES else value

    def _solve(self, name: str, pending: frozenset[str]) -> bool:
        """Try to compute the symbol from a known size that is `scale * symbol + rest`."""
        symbol, pending = sizes.symbol(name), pending | {name}
        if symbol in self._known:
            return True
        for size, value in list(self._known.items()):
            scale, rest = sizes.linear_in(size, name)
            others = sizes.symbols_of(rest)
            if scale and not others & pending and all(self._solve(n, pending) for n in others):
                value = value if rest == 0 else self._call(operator.sub, value, self.number(rest))
                value = value if scale == 1 else self._call(operator.floordiv, value, scale)
                self._known[symbol] = value
                return True
        return False

    def _apply(self, name: str, atom: Opaque) -> Any:
        return self._call(scalar_function(name), self.number(atom.left), self.number(atom.right))

    def _fold(self, function: Callable[..., Any], operands: list[Any]) -> Any:
        return functools.reduce(functools.partial(self._call, function), operands)

    def _call(self, function: Callable[..., Any], *operands: Any) -> Any:
        return self._make(function, operands)
