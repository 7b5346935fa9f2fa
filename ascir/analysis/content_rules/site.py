"""A rule for contents takes a `Site`, and then the call's arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ascir.analysis.affine import Affine, Indices
from ascir.analysis.contents import UNBOUNDED, Contents, Element, Pieces
from ascir.ir import DType, Term, represent, shapes, sizes
from ascir.ir.literals import same
from ascir.ir.sizes import Bounds, Interval, Polynomial

RULES: dict[str, Callable[..., Contents | None]] = {}
OVERLOADS = (".Tensor", ".Scalar")
_LAST_WHOLE_F32 = 1 << 24
_LARGEST_F16 = 65504
LARGEST_EXPONENT = 100
Rule = TypeVar("Rule", bound=Callable[..., Contents | None])


class NeedsOperands(Exception):
    """An operand is not analysed yet. Recursing instead would overflow on a long chain."""


def _fits(span: Interval, dtype: DType) -> bool:
    if dtype in (DType.f16, DType.c32):  # The other floats hold whatever `magnitude` gives.
        return all(math.isinf(end) or abs(end) <= _LARGEST_F16 for end in span)
    return dtype.limits[0] <= span[0] and span[1] <= dtype.limits[1]


def magnitude(span: Interval) -> float:
    """Return a bound on the magnitudes: a power of two, so that no rounding passes it."""
    largest = max(abs(span[0]), abs(span[1]), 2**-14)
    fraction, exponent = math.frexp(largest)
    return 2.0 ** (exponent - (fraction == 0.5)) if largest <= 2**LARGEST_EXPONENT else math.inf


class Site:
    """A call, with the means to state what its result holds."""

    def __init__(self, term: Term, bounds: Bounds) -> None:
        self.key, self.arguments = term.definition or ("", {})
        self.name = self.key.partition(".")[2].partition(".")[0]
        self.result, self.dtype, self.indices = term, term.dtype, Indices(term.shape, bounds)

    def from_range(self, span: Interval, dtype: DType | None = None) -> Contents:
        """Return contents within the range, or anything for an integer that may have wrapped."""
        dtype = dtype or self.dtype
        is_single = span[0] == span[1] and not dtype.is_float and _fits(span, dtype)
        if is_single and (value := represent(span[0], dtype)) is not None:
            return Contents.filled(self.indices, value)
        return Contents(self.indices, span if _fits(span, dtype) else dtype.limits)

    def from_affine(self, function: Affine, dtype: DType, is_checked: bool = False) -> Contents:
        """Return affine contents. `is_checked` says that the call raises rather than wraps."""
        span = self.indices.range_of(function)
        found = self.from_range(span, dtype)
        return replace(found, affine=function) if is_checked or _fits(span, dtype) else found

    def whole_floats(self, function: Affine | None, dtype: DType) -> Contents | None:
        """Return floats that follow the function, as positions may, if none is rounded."""
        if function is None or dtype not in (DType.f32, DType.f64):
            return None
        if max(map(abs, span := self.indices.range_of(function))) > _LAST_WHOLE_F32:
            return None
        return Contents(self.indices, (-magnitude(span), magnitude(span)), whole=function)

    def source(self, x: Term) -> Contents:
        if x.analysed is None:
            raise NeedsOperands
        contents: Contents = x.analysed
        return contents

    def moved(self, x: Term, move: Callable[[Affine], Affine | None]) -> Contents:
        """Return the contents of `x` at other indices. `move` restates a function in those."""
        found = self.source(x)
        if pieces := found.pieces:
            moved = frozenset(filter(None, map(move, pieces.constraints)))
            if len(moved) == len(pieces.constraints):
                return Contents.piecewise(self.indices, replace(pieces, constraints=moved))
        if affine := found.affine and move(found.affine):
            return self.from_affine(affine, x.dtype, is_checked=True)
        return replace(
            self.from_range(found.range, x.dtype), whole=found.whole and move(found.whole)
        )

    def operand(self, x: Any, dtype: DType) -> Contents:
        """Return the contents of an operand, broadcast to the result's shape and converted."""
        if isinstance(x, Polynomial) and dtype.is_integer:
            # A symbol without a lower bound may stand for a float.
            spans = (self.indices.bounds.interval(sizes.symbol(n)) for n in sizes.symbols_of(x))
            is_size = dtype is DType.i64 and all(low > -math.inf for low, _ in spans)
            return self.from_affine(self.indices.function(x), dtype, is_size)
        if not isinstance(x, Term):
            value = represent(x, dtype)
            unknown = self.from_range(UNBOUNDED, dtype)
            return unknown if value is None else Contents.filled(self.indices, value)
        # A symbolic size that is not the result's is broadcast if it is 1, and not otherwise.
        is_plain = shapes.broadcasts_to(x.shape, self.indices.shape)
        found = self.moved(
            x, lambda f: self.indices.function(f.offset, f.scales) if is_plain else None
        )
        return found if x.dtype is dtype else self._converted(found, x.dtype, dtype)

    def _converted(self, found: Contents, source: DType, dtype: DType) -> Contents:
        if converted := self.elementwise(lambda value: represent(value, dtype), found):
            return converted
        if floats := self.whole_floats(found.affine or found.whole, dtype):
            return floats
        if found.whole and dtype.is_integer:
            return self.from_affine(found.whole, dtype)
        if dtype.kind in ("float", "complex"):
            return self.from_range((-magnitude(found.range), magnitude(found.range)), dtype)
        if not (dtype.is_integer and (source.is_integer or source is DType.bool)):
            return self.from_range(UNBOUNDED, dtype)
        if found.affine:
            return self.from_affine(found.affine, dtype, _fits(found.range, dtype))
        return self.from_range(found.range, dtype)

    def elementwise(
        self, function: Callable[..., Element | None], *parts: Contents
    ) -> Contents | None:
        """Apply a function to parts that are piecewise constant along one shared boundary."""
        pieces = [part.pieces for part in parts if part.pieces]
        boundaries = {piece.constraints for piece in pieces if piece.constraints}
        if len(pieces) < len(parts) or len(boundaries) > 1:
            return None
        inside = function(*(piece.inside for piece in pieces))
        outside = function(*(piece.outside for piece in pieces))
        if inside is None or outside is None:
            return None
        boundary = boundaries.pop() if boundaries else frozenset()
        return Contents.piecewise(self.indices, Pieces(boundary, inside, outside))

    def any_of(self, *parts: Contents) -> Contents:
        first = parts[0].constant
        if first is not None and all(same(part.constant, first) for part in parts):
            return Contents.filled(self.indices, first)
        return self.from_range((min(p.range[0] for p in parts), max(p.range[1] for p in parts)))


def rule(*names: str, overloads: Sequence[str] = ("",)) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({f"aten.{name}{kind}": function for name in names for kind in overloads})
        return function

    return register
