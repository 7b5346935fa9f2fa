"""This module reads the arithmetic of a value as a polynomial, for each choice of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ascir.rewrite.graph import Node, Value
from ascir.rewrite.matching import polynomials
from ascir.rewrite.matching.polynomials import Cancels, Terms

CAST = "aten._to_copy"
ARITHMETIC = (
    *(
        f"aten.{name}.{kind}"
        for name in ("add", "sub", "rsub", "mul", "div")
        for kind in ("Tensor", "Scalar")
    ),
    *("aten.neg", "aten.pow.Tensor_Scalar"),
)
POWERS = {"aten.sqrt": 0.5, "aten.rsqrt": -0.5, "aten.reciprocal": -1.0}
MOST_OPERATIONS = 12


@dataclass(frozen=True, eq=False)
class Divisor:
    """The reciprocal of a value, as a factor."""

    value: Value
    serial: float


Leaf = Value | Divisor


def float_cast(value: Value) -> tuple[Node, Value] | None:
    """Return the node that casts this value from another floating-point one, and that one."""
    if (node := value.made_by(CAST)) is None:
        return None
    options = node.all_args()
    source, _ = options.pop("self"), options.pop("dtype")
    is_plain = not any(options.values()) and source.dtype.is_float and value.dtype.is_float
    return (node, source) if is_plain else None


def before_widening(value: Value) -> Value:
    """Return the value as it was before any casts to a wider floating-point dtype."""
    while (cast := float_cast(value)) and cast[1].dtype.size < value.dtype.size:
        value = cast[1]
    return value


class Casts:
    """A policy that looks through no cast, and remembers whether one stood in the way."""

    was_blocked = False

    def passes(self, node: Node) -> bool:
        return False

    def skip(self, value: Value) -> tuple[Node, Value] | None:
        """Return the cast that gives this value, and its source, if the match may go through it."""
        if (node := value.made_by(CAST)) is None:
            return None
        if self.passes(node):
            return node, node.operands[0]
        self.was_blocked = True
        return None

    def bound(self, value: Value) -> Value:
        """Return what a variable that stands at this value binds."""
        return value


class FloatCasts(Casts):
    def passes(self, node: Node) -> bool:
        return float_cast(node.result) is not None

    def bound(self, value: Value) -> Value:
        return before_widening(value)


class AllCasts(Casts):
    """A policy for diagnosis only. Its match shows that a cast was the cause of a miss."""

    def passes(self, node: Node) -> bool:
        return True


def casts_between(first: Any, second: Any) -> list[Node]:
    """Return the casts by which two values differ, if they differ by nothing else."""
    chains = []
    for value in (first, second):
        chain = [value]
        while isinstance(value, Value) and (node := value.made_by(CAST)):
            chain.append(value := node.operands[0])
        chains.append(chain)
    if chains[0][-1] is not chains[1][-1]:
        return []
    own = [x for chain, other in (chains, chains[::-1]) for x in chain if x not in other]
    return [x.producer for x in own]


def as_number(operand: Any) -> float | None:
    """Return a Python number, or the one that a 0-d tensor is proved to hold."""
    if isinstance(operand, Value) and operand.rank == 0:
        operand = operand.contents.constant
    return float(operand) if isinstance(operand, int | float) else None


def as_power(leaf: Leaf, casts: Casts) -> Iterator[tuple[Value, float, tuple[Node, ...]]]:
    """Yield each reading of a leaf as `base ** exponent`, with the nodes that it looks through."""
    value, sign = (leaf.value, -1.0) if isinstance(leaf, Divisor) else (leaf, 1.0)
    nodes: tuple[Node, ...] = ()
    while True:
        yield value, sign, nodes
        if cast := casts.skip(value):
            nodes, value = (*nodes, cast[0]), cast[1]
            continue
        if (node := value.made_by(*POWERS, "aten.pow.Tensor_Scalar")) is None:
            return
        base, exponent = node.arg("self"), POWERS.get(node.key) or as_number(node.arg("exponent"))
        # Only a reciprocal commutes with a root: sqrt(x^2) is not x.
        if exponent is None or (-1 not in (exponent, sign) and sign != 1):
            return
        nodes, value, sign = (*nodes, node), base, sign * exponent


class PolynomialReader:
    def __init__(self, casts: Casts) -> None:
        self.casts = casts
        self._expansions: dict[Value, tuple[Node, Terms] | None] = {}

    def _terms(self, operand: Any) -> Terms | None:
        if (number := as_number(operand)) is not None:
            return {(): number}
        if not isinstance(operand, Value) or not operand.dtype.is_float:
            return None
        return {(self.casts.bound(operand),): 1.0}

    def _expansion(self, value: Value) -> tuple[Node, Terms] | None:
        if cast := self.casts.skip(value):
            return cast[0], {(self.casts.bound(cast[1]),): 1.0}
        if not value.dtype.is_float or (node := value.made_by(*ARITHMETIC)) is None:
            return None
        operands = {name: self._terms(x) or {} for name, x in node.all_args().items()}
        terms = _combine(node.key.split(".")[1], operands) if all(operands.values()) else None
        return None if terms is None else (node, terms)

    def readings(
        self, root: Value, like: Terms, leaves: int, may_keep: Callable[[tuple[Leaf, ...]], bool]
    ) -> Iterator[tuple[Terms, tuple[Node, ...]]]:
        """Yield polynomials in so many leaves and not much larger than `like`, shallowest first."""
        degree = polynomials.degree(like)

        def search(terms: Terms, kept: tuple[Leaf, ...], nodes: tuple[Node, ...]) -> Iterator[Any]:
            present = polynomials.atoms(terms)
            if len(present) > leaves + 2 or len(terms) > len(like) + 1:
                return
            if polynomials.degree(terms) > degree + 1:
                return
            # Deciding the latest value first means that nothing decided is met again.
            leaf = max((x for x in present if x not in kept), key=_position, default=None)
            if leaf is None:
                if len(kept) == leaves:
                    yield terms, nodes
                return
            if len(kept) < leaves and may_keep((*kept, leaf)):
                yield from search(terms, (*kept, leaf), nodes)
            if isinstance(leaf, Value) and len(nodes) < MOST_OPERATIONS:
                try:
                    if leaf not in self._expansions:
                        self._expansions[leaf] = self._expansion(leaf)
                    if (expansion := self._expansions[leaf]) is None:
                        return
                    expanded = polynomials.substitute(terms, leaf, expansion[1])
                except Cancels:
                    return
                yield from search(expanded, kept, (*nodes, expansion[0]))

        return search(self._terms(root) or {}, (), ())


def _position(leaf: Leaf) -> float:
    return leaf.position if isinstance(leaf, Value) else float("inf")


def _combine(name: str, operands: dict[str, Terms]) -> Terms | None:
    left = operands["self"]
    if name == "neg":
        return polynomials.multiply(left, {(): -1.0})
    right = operands["exponent" if name == "pow" else "other"]
    if name == "mul":
        return polynomials.multiply(left, right)
    if name == "div":
        ((divisors, scale),) = right.items()
        inverse = tuple(Divisor(x, x.serial + 0.5) for x in divisors)
        return polynomials.multiply(left, {inverse: 1 / scale}) if scale else None
    if name == "pow":
        if right.get(()) not in (2, 3):
            return None
        square = polynomials.multiply(left, left)
        return square if right[()] == 2 else polynomials.multiply(square, left)
    left, right = (right, left) if name == "rsub" else (left, right)
    weight = polynomials.multiply(operands["alpha"], {(): 1.0 if name == "add" else -1.0})
    return polynomials.add(left, polynomials.multiply(right, weight))
