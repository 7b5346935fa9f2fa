"""The matcher tries patterns on values, and remembers where the best attempt stopped."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ascir.ir.call import CallOp, is_default
from ascir.rewrite.graph import Node, Value
from ascir.rewrite.matching import expressions, polynomials
from ascir.rewrite.matching.expressions import (
    MOST_OPERATIONS,
    AllCasts,
    Casts,
    Divisor,
    Leaf,
    PolynomialReader,
)
from ascir.rewrite.matching.polynomials import Terms
from ascir.rewrite.matching.syntax import (
    Arithmetic,
    Either,
    Number,
    Op,
    Pattern,
    Power,
    Reciprocal,
    Variable,
)
from ascir.rewrite.rules import NearMiss

_TOLERANCE = 4e-6
"""Models write sqrt(2) as 1.41421, which is this far off."""
_EXPANDED = frozenset((*expressions.ARITHMETIC, expressions.CAST))
_DIVISIONS = frozenset(key for key in _EXPANDED if key.startswith("aten.div"))


class Match(NamedTuple):
    bindings: Mapping[str, Any] = {}
    nodes: tuple[Node, ...] = ()

    def through(self, *nodes: Node) -> Match:
        return Match(self.bindings, (*self.nodes, *nodes))

    def bind(self, name: str, value: Any) -> Match | None:
        if name in self.bindings:
            return self if self.bindings[name] == value else None
        return Match({**self.bindings, name: value}, self.nodes)

    def bind_number(self, number: Number, found: float) -> Match | None:
        if isinstance(number, Reciprocal):
            if not found:
                return None
            found = float(f"{1 / found:.15g}")  # Inverting twice must give the divisor back.
        known = self.bindings.get(number.name)
        is_known = isinstance(known, float) and math.isclose(known, found, rel_tol=_TOLERANCE)
        return self if is_known else self.bind(number.name, found)


@lru_cache(maxsize=1024)
def first_operations(pattern: Pattern) -> frozenset[str] | None:
    """Return the operations that may give the pattern's value, or None for any."""
    match pattern:
        case Op():
            return frozenset(pattern.keys)
        case Power():
            return frozenset((*expressions.POWERS, "aten.pow.Tensor_Scalar"))
        case Arithmetic():
            alone = [a for a in pattern.tensors if len(pattern.tensors) == 1 and isinstance(a, Op)]
            return frozenset(expressions.ARITHMETIC).union(*(atom.keys for atom in alone))
        case Either():
            found = [first_operations(choice) for choice in pattern.choices]
            return None if None in found else frozenset().union(*(keys or () for keys in found))
    return None


@lru_cache(maxsize=1024)
def _required_keys(pattern: Arithmetic) -> list[frozenset[str]]:
    """Return, for each atom that cannot be just anything, the operations of which it needs one."""
    found = ((atom, first_operations(atom)) for atom in pattern.tensors)
    return [keys if isinstance(atom, Op) else keys | _DIVISIONS for atom, keys in found if keys]


def ancestor_keys(value: Value) -> set[str] | None:
    """Return the operations that the value's arithmetic can reach, or None if they are many."""
    known = value._graph.while_at_root
    if value not in known:
        known[value] = _search_keys(value)
    keys: set[str] | None = known[value]
    return keys


def _search_keys(value: Value) -> set[str] | None:
    keys, depths, pending = set(), {value._ssa: 0}, [value._ssa]
    while pending:
        if not isinstance(op := (ssa := pending.pop()).owner, CallOp):
            continue
        keys.add(op.key)
        depth = depths[ssa] + (op.key != expressions.CAST)
        for operand in op.operands if op.key in _EXPANDED and depth <= MOST_OPERATIONS else ():
            if depths.get(operand, math.inf) > depth:
                depths[operand] = depth
                pending.append(operand)
        if len(depths) > 4 * MOST_OPERATIONS:
            return None
    return keys


def _may_hold(pattern: Arithmetic, value: Value) -> bool:
    """Return whether the required operations are near. That costs far less than a search."""
    keys = ancestor_keys(value)
    return keys is None or not any(map(keys.isdisjoint, _required_keys(pattern)))


def _describe(leaf: Any) -> str:
    if isinstance(leaf, Divisor):
        return f"1/{_describe(leaf.value)}"
    if isinstance(leaf, tuple | list) and any(isinstance(x, Value | Pattern) for x in leaf):
        return f"a list of {len(leaf)}"
    if not isinstance(leaf, Value):
        return str(leaf) if isinstance(leaf, Pattern) else repr(leaf)
    return leaf.producer.key if leaf.producer else "an input"


class Matcher:
    def __init__(self, root: Node, casts: Casts) -> None:
        self.root = root
        self.casts = casts
        self.reader = PolynomialReader(casts)
        self.nearest: NearMiss | None = None

    def _stop(self, match: Match, at: Any, reason: Any, bonus: float = 0) -> None:
        """Record a failure. `reason` is called only if this attempt got further than all before."""
        progress = len(match.nodes) + bonus
        if self.nearest is None or progress > self.nearest.progress:
            node = at.producer if isinstance(at, Value) else None
            self.nearest = NearMiss(progress, node or (self.root, *match.nodes)[-1], reason())

    def matches(self, pattern: Any, value: Any, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Variable):
            yield from self._variable(pattern, value, match)
        elif isinstance(pattern, Either):
            for choice in pattern.choices:
                yield from self.matches(choice, value, match)
        elif isinstance(pattern, Power) and isinstance(value, Value | Divisor):
            for base, exponent, nodes in expressions.as_power(value, self.casts):
                if exponent == pattern.exponent:
                    yield from self.matches(pattern.base, base, match.through(*nodes))
            self._stop(match, value, lambda: f"expected a power of {pattern.exponent:g}")
        elif isinstance(pattern, Op) and isinstance(value, Value):
            yield from self._operation(pattern, value, match)
        elif isinstance(pattern, Arithmetic) and isinstance(value, Value):
            yield from self._arithmetic(pattern, value, match)
        elif (
            isinstance(pattern, tuple | list)
            and isinstance(value, tuple)
            and len(pattern) == len(value)
        ):
            yield from self._all(list(zip(pattern, value, strict=True)), match)
        elif not isinstance(pattern, Pattern) and pattern == value:
            yield match
        else:
            self._stop(
                match, None, lambda: f"expected {_describe(pattern)}, found {_describe(value)}"
            )

    def _all(self, pairs: Sequence[tuple[Any, Any]], match: Match) -> Iterator[Match]:
        if not pairs:
            yield match
            return
        for extended in self.matches(*pairs[0], match):
            yield from self._all(pairs[1:], extended)

    def _variable(self, variable: Variable, value: Any, match: Match) -> Iterator[Match]:
        if isinstance(variable, Number):
            value = expressions.as_number(value)
            bound = None if value is None else match.bind_number(variable, value)
        else:
            value = self.casts.bound(value) if isinstance(value, Value) else value
            bound = None if isinstance(value, Divisor) else match.bind(variable.name, value)
        if bound:
            yield bound
            return
        if between := expressions.casts_between(match.bindings.get(variable.name), value):
            self.casts.was_blocked = True
            if isinstance(self.casts, AllCasts):
                yield match.through(*between)
        self._stop(match, None, lambda: f"'{variable}' is not the same here as in its other use")

    def _operation(self, pattern: Op, value: Value, match: Match) -> Iterator[Match]:
        while (node := value.made_by(*pattern.keys)) is None:
            if (cast := self.casts.skip(value)) is None:
                self._stop(
                    match, value, lambda v=value: f"expected {pattern}, found {_describe(v)}"
                )
                return
            match, value = match.through(cast[0]), cast[1]
        if value is not node.result:
            return
        match, arguments = match.through(node), node.all_args()
        wanted = {**dict(zip(arguments, pattern.arguments, strict=False)), **pattern.keywords}
        for name, given in arguments.items():
            if name not in wanted and not is_default(given, node.default_of(name)):
                self._stop(match, value, lambda n=name: f"'{n}' is not at its default")
                return
        if bound := match.bind(pattern.name, node) if pattern.name else match:
            yield from self._all([(wanted[name], arguments.get(name)) for name in wanted], bound)

    def _could_be(self, atom: Pattern, leaf: Leaf) -> bool:
        """Return whether the leaf's own operation fits the atom, to prune the search."""
        if isinstance(leaf, Divisor):
            return not isinstance(atom, Op | Variable)
        keys = first_operations(atom)
        return keys is None or leaf.made_by(*keys) is not None

    def _arithmetic(self, pattern: Arithmetic, value: Value, match: Match) -> Iterator[Match]:
        # Operations first: they bind the variables that the rest must agree with.
        atoms = sorted(pattern.tensors, key=lambda atom: isinstance(atom, Variable))

        def assignments(leaves: Sequence[Leaf]) -> Iterator[tuple[Pattern, ...]]:
            orders = itertools.permutations(atoms, len(leaves))
            return (order for order in orders if all(map(self._could_be, order, leaves)))

        def may_keep(kept: Sequence[Leaf]) -> bool:
            return next(assignments(kept), None) is not None

        found, is_near = False, _may_hold(pattern, value)
        readings = is_near and self.reader.readings(value, pattern.terms, len(atoms), may_keep)
        for terms, nodes in readings or ():
            leaves, inner = polynomials.atoms(terms), match.through(*nodes)
            for order in assignments(leaves):
                found, pairs = True, dict(zip(order, leaves, strict=True))
                if solved := _solve(pattern.terms, terms, pairs, inner):
                    yield from self._all([(atom, pairs[atom]) for atom in atoms], solved)
                    continue
                names = dict(zip(leaves, map(str, order), strict=True))

                def reason(terms: Terms = terms, names: dict[Any, str] = names) -> str:
                    found = polynomials.describe(terms, names.__getitem__)
                    return f"expected {pattern}, found {found}"

                # Of two readings that are as like it, `1.5*x` says more than the unread `x`.
                likeness = _likeness(pattern.terms, terms, pairs) + (0.001 if nodes else 0)
                self._stop(match, value, reason, bonus=likeness)
        if not found:
            self._stop(match, value, lambda: f"expected {pattern}, found {_describe(value)}")


def _renamed(atoms: tuple[Any, ...], pairs: dict[Pattern, Leaf]) -> tuple[Any, ...]:
    return polynomials.monomial(tuple(pairs[atom] for atom in atoms if atom in pairs))


def _likeness(wanted: Terms, found: Terms, pairs: dict[Pattern, Leaf]) -> float:
    monomials = {_renamed(atoms, pairs) for atoms in wanted}
    return len(monomials & found.keys()) / len(monomials | found.keys())


def _solve(wanted: Terms, found: Terms, pairs: dict[Pattern, Leaf], match: Match) -> Match | None:
    """Return the match with its numbers bound, if that makes the two polynomials equal."""
    remaining = dict(found)
    for atoms, coefficient in wanted.items():
        actual = remaining.pop(_renamed(atoms, pairs), 0.0) / coefficient
        unknown = [atom for atom in atoms if isinstance(atom, Number)]
        if not unknown and not math.isclose(actual, 1, rel_tol=_TOLERANCE):
            return None
        if unknown:
            if len(unknown) > 1 or (bound := match.bind_number(unknown[0], actual)) is None:
                return None
            match = bound
    return None if remaining else match
