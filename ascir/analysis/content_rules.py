"""Finds a term's contents from its operands', on demand and once. It builds no tensor.

The rules know the canonical spellings. Of any other call, of an argument, and of whatever the
program writes to, only the dtype's range is known.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, TypeVar

from ascir.analysis.affine import Affine, Indices
from ascir.analysis.contents import UNBOUNDED, Contents, Element, Pieces
from ascir.dialects.torch import Fact, facts_of
from ascir.dialects.torch.traits import strides_of_view
from ascir.ir import DType, Term, represent, shapes, sizes, terms_in
from ascir.ir.literals import same
from ascir.ir.sizes import Bounds, Interval, Polynomial, Shape, Size

_RULES: dict[str, Callable[..., Contents | None]] = {}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LAST_WHOLE_F32 = 1 << 24
Rule = TypeVar("Rule", bound=Callable[..., Contents | None])


class _NeedsOperands(Exception):
    """Raised in place of a recursion, which a long chain would exhaust."""


def contents_of(term: Term, bounds: Bounds) -> Contents:
    pending = [term]
    while pending:
        top = pending[-1]
        if top.analysed is None:
            site = _Site(top, bounds)
            rule = _rule_for(site.key)
            try:
                found = rule and rule(site, *site.arguments.values())
            except _NeedsOperands:
                pending += terms_in(site.arguments.values())
                continue
            top.analysed = found or site.within(UNBOUNDED)
        pending.pop()
    contents: Contents = term.analysed
    return contents


def is_clamped(term: Term, low: int, high: int) -> bool:
    """Whether a `clamp` keeps it in this range. The range of a float's contents is coarser."""
    key, given = term.definition or ("", {})
    if Fact.RESHAPES in facts_of(key) or key == "aten.permute":
        return is_clamped(given["self"], low, high)
    ends = given.get("min"), given.get("max")
    return key == "aten.clamp" and all(type(x) in (int, float) and low <= x <= high for x in ends)  # type: ignore[operator]


def is_index_into(term: Term, size: Size, bounds: Bounds) -> bool:
    """Whether each element is proved to lie from 0 to below the size."""
    low, high = contents_of(term, bounds).range
    return low >= 0 and math.isfinite(high) and bounds.at_most(int(high) + 1, size)


def _rule_for(key: str) -> Callable[..., Contents | None] | None:
    if Fact.RESHAPES in facts_of(key):
        return _viewed
    return _RULES.get(key) or (_selected if Fact.SELECTS in facts_of(key) else None)


def _limits(dtype: DType) -> Interval:
    if not dtype.is_integer:
        return (0, 1) if dtype is DType.bool else UNBOUNDED
    low = -(1 << (8 * dtype.size - 1)) if dtype.kind == "signed" else 0
    return low, low + (1 << (8 * dtype.size)) - 1


def _fits(span: Interval, dtype: DType) -> bool:
    return _limits(dtype)[0] <= span[0] and span[1] <= _limits(dtype)[1]


def _magnitude(span: Interval) -> float:
    """A power of two that every float type has, so that no rounding passes it."""
    largest = max(abs(span[0]), abs(span[1]), 2**-14)
    fraction, exponent = math.frexp(min(largest, 2**16))
    return 2.0 ** (exponent - (fraction == 0.5)) if largest <= 2**15 else math.inf


class _Site:
    """One call, with the means to state what its result holds."""

    def __init__(self, term: Term, bounds: Bounds) -> None:
        self.key, self.arguments = term.definition or ("", {})
        self.name = self.key.partition(".")[2].partition(".")[0]
        self.dtype, self.indices = term.dtype, Indices(term.shape, bounds)

    def within(self, span: Interval, dtype: DType | None = None) -> Contents:
        """An integer that may have wrapped can be anything."""
        dtype = dtype or self.dtype
        is_single = span[0] == span[1] and not dtype.is_float and _fits(span, dtype)
        if is_single and (value := represent(span[0], dtype)) is not None:
            return Contents.filled(self.indices, value)
        return Contents(self.indices, span if _fits(span, dtype) else _limits(dtype))

    def linear(self, function: Affine, dtype: DType, is_checked: bool = False) -> Contents:
        """`is_checked` says that the call raises for a value that does not fit."""
        span = self.indices.range_of(function)
        found = self.within(span, dtype)
        return replace(found, affine=function) if is_checked or _fits(span, dtype) else found

    def counted(self, function: Affine | None, dtype: DType) -> Contents | None:
        """Whole numbers, as positions that a model counts in floats, if none is rounded."""
        if function is None or dtype not in (DType.f32, DType.f64):
            return None
        if max(map(abs, span := self.indices.range_of(function))) > _LAST_WHOLE_F32:
            return None
        return Contents(self.indices, (-_magnitude(span), _magnitude(span)), whole=function)

    def source(self, x: Term) -> Contents:
        if x.analysed is None:
            raise _NeedsOperands
        contents: Contents = x.analysed
        return contents

    def moved(self, x: Term, move: Callable[[Affine], Affine | None]) -> Contents:
        """The same elements at other indices."""
        found = self.source(x)
        if pieces := found.pieces:
            moved = frozenset(filter(None, map(move, pieces.constraints)))
            if len(moved) == len(pieces.constraints):
                return Contents.piecewise(self.indices, replace(pieces, constraints=moved))
        if affine := found.affine and move(found.affine):
            return self.linear(affine, x.dtype, is_checked=True)
        return replace(self.within(found.range, x.dtype), whole=found.whole and move(found.whole))

    def operand(self, x: Any, dtype: DType) -> Contents:
        """Broadcast to the result's shape, and converted."""
        if isinstance(x, Polynomial) and dtype.is_integer:
            # A symbol without a lower bound may stand for a float.
            spans = (self.indices.bounds.interval(sizes.symbol(n)) for n in sizes.symbols_of(x))
            is_size = dtype is DType.i64 and all(low > -math.inf for low, _ in spans)
            return self.linear(self.indices.function(x), dtype, is_size)
        if not isinstance(x, Term):
            value = represent(x, dtype)
            unknown = self.within(UNBOUNDED, dtype)
            return unknown if value is None else Contents.filled(self.indices, value)
        # A symbolic size that is not the result's is broadcast if it is 1, and not otherwise.
        is_plain = shapes.broadcasts_to(x.shape, self.indices.shape)
        found = self.moved(
            x, lambda f: self.indices.function(f.offset, f.scales) if is_plain else None
        )
        return found if x.dtype is dtype else self._converted(found, x.dtype, dtype)

    def _converted(self, found: Contents, source: DType, dtype: DType) -> Contents:
        if converted := self.combined(lambda value: represent(value, dtype), found):
            return converted
        if counted := self.counted(found.affine or found.whole, dtype):
            return counted
        if found.whole and dtype.is_integer:
            return self.linear(found.whole, dtype)
        if dtype.kind in ("float", "complex"):
            return self.within((-_magnitude(found.range), _magnitude(found.range)), dtype)
        if not (dtype.is_integer and (source.is_integer or source is DType.bool)):
            return self.within(UNBOUNDED, dtype)
        if found.affine:
            return self.linear(found.affine, dtype, _fits(found.range, dtype))
        return self.within(found.range, dtype)

    def combined(
        self, function: Callable[..., Element | None], *parts: Contents
    ) -> Contents | None:
        """Elementwise, if the parts are in pieces along one boundary."""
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
        return self.within((min(p.range[0] for p in parts), max(p.range[1] for p in parts)))


def _rule(*names: str, overloads: Sequence[str] = ("",)) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update({f"aten.{name}{overload}": rule for name in names for overload in overloads})
        return rule

    return register


_BOTH = (".Tensor", ".Scalar")


@_rule("full")
def _full(site: _Site, size: Shape, value: Any, *_: Any) -> Contents:
    return site.operand(value, site.dtype)


@_rule("_to_copy", "clone", "contiguous")
def _copy(site: _Site, x: Any, *_: Any) -> Contents | None:
    return site.operand(x, site.dtype) if isinstance(x, Term) else None


@_rule("arange", overloads=("", ".start", ".start_step"))
def _arange(site: _Site, *_: Any) -> Contents | None:
    start, step = site.arguments.get("start", 0), site.arguments.get("step", 1)
    if not site.dtype.is_integer or {type(start), type(step)} - {int, Polynomial}:
        return None
    return site.linear(site.indices.function(start, (step,)), site.dtype, site.dtype is DType.i64)


@_rule("permute", "expand", "slice.Tensor", "select.int")
def _viewed(site: _Site, x: Term, *_: Any) -> Contents:
    """A view moves a function of the indices as it moves an address."""
    start = site.arguments.get("start") or site.arguments.get("index") or 0

    def move(function: Affine) -> Affine | None:
        source = SimpleNamespace(shape=x.shape, strides=function.scales)
        scales = strides_of_view(site.key, source, site.arguments, site.indices.shape)
        is_spread = site.name != "expand" or shapes.broadcasts_to(x.shape, site.indices.shape)
        if scales is None or not is_spread or not site.indices.bounds.at_most(0, start):
            return None
        skipped = 0 if start == 0 else start * function.scales[site.arguments["dim"]]
        return site.indices.function(function.offset + skipped, scales)

    return site.moved(x, move)


def _selected(site: _Site, sources: Any, *_: Any) -> Contents | None:
    if site.name == "view_as_real":
        return site.within(site.source(sources).range)
    if any(x.dtype is not site.dtype for x in terms_in([sources])):
        return None
    return site.any_of(*map(site.source, terms_in([sources])))


@_rule("index.Tensor")
def _indexed(site: _Site, x: Term, indices: Sequence[Term | None]) -> Contents | None:
    """With an index for each axis, all of them proved to be in range."""
    function, usable = site.source(x).affine, (DType.i32, DType.i64)
    is_complete = len(indices) == x.rank and all(i and i.dtype in usable for i in indices)
    if function is None or not is_complete:
        return _selected(site, x)
    picked = site.indices.function(function.offset)
    for index, size, scale in zip(indices, x.shape, function.scales, strict=True):
        at = site.operand(index, DType.i64).affine
        if not at or not all(map(site.indices.is_never_negative, (at, at.times(-1, size - 1)))):
            return _selected(site, x)
        picked += at.times(scale)
    return site.linear(picked, site.dtype, is_checked=True)


def _continued(site: _Site, parts: Sequence[Term], axis: int) -> Affine | None:
    """The one function that the parts follow when they are laid end to end."""
    functions = [site.source(part).affine for part in parts]
    longest = max(range(len(parts)), key=lambda n: sizes.typical(parts[n].shape[axis]))
    if (leading := functions[longest]) is None or any(x.dtype is not site.dtype for x in parts):
        return None
    step = leading.scales[axis]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    whole = Affine(leading.offset - starts[longest] * step, leading.scales)
    for part, start, function in zip(parts, starts, functions, strict=False):
        own = site.source(part).indices.function(whole.offset + start * step, whole.scales)
        if function != own:
            return None
    return whole


@_rule("cat")
def _concatenated(site: _Site, parts: Sequence[Term], dim: int) -> Contents | None:
    is_plain = parts and all(part.rank == len(site.indices.shape) for part in parts)
    if is_plain and (whole := _continued(site, parts, dim)):
        return site.linear(whole, site.dtype, is_checked=True)
    return _selected(site, parts)


@_rule("diff")
def _differences(site: _Site, x: Term, n: Any, dim: int, *ends: Term | None) -> Contents | None:
    whole = _continued(site, terms_in((ends[0], x, ends[1])), dim) if n == 1 else None
    return site.linear(site.indices.function(whole.scales[dim]), site.dtype) if whole else None


@_rule("cumsum")
def _running_total(site: _Site, x: Term, dim: int, dtype: Any) -> Contents | None:
    found = site.operand(x, site.dtype)
    if not x.rank or found.constant is None or not (each := found.affine or found.whole):
        return None
    scales = [each.offset * (axis == dim % x.rank) for axis in range(x.rank)]
    totals = site.indices.function(each.offset, scales)
    return site.linear(totals, site.dtype) if found.affine else site.counted(totals, site.dtype)


def _product(left: Affine | None, right: Affine | None) -> Affine | None:
    for varying, factor in ((left, right), (right, left)):
        if varying and factor and not any(factor.scales):
            return varying.times(factor.offset)
    return None


def _exactly(site: _Site, function: Callable[[Any, Any], Any], x: Any, y: Any) -> Contents | None:
    """Float arithmetic on pieces, where no result and no operand is rounded."""

    def unrounded(a: Element, b: Element) -> Element | None:
        result = function(a, b)
        is_trivial = 0 in (a, b) or (function is operator.mul and 1 in (abs(a), abs(b)))
        is_small = all(abs(z) <= 16 and z == int(z) for z in (a, b))
        return represent(result, site.dtype) if is_trivial or is_small else None

    numbers = [z for z in (x, y) if not isinstance(z, Term)]
    if not site.dtype.is_float or any(represent(z, site.dtype) != z for z in numbers):
        return None
    if any(z.dtype not in (site.dtype, DType.bool) for z in terms_in((x, y))):
        return None
    return site.combined(unrounded, site.operand(x, site.dtype), site.operand(y, site.dtype))


@_rule("rsub", overloads=_BOTH)
def _subtracted_from(site: _Site, x: Any, y: Any, alpha: Any) -> Contents | None:
    return _exactly(site, operator.sub, y, x) if alpha == 1 else None


@_rule("cos", "sin")
def _wave(site: _Site, x: Term) -> Contents | None:
    return site.within((-1.0, 1.0)) if site.dtype.is_float else None


@_rule("polar")
def _polar(site: _Site, radius: Term, angle: Term) -> Contents:
    return site.within((-(most := _magnitude(site.source(radius).range)), most))


def _float_sum(site: _Site, x: Any, y: Any) -> Contents | None:
    if exact := _exactly(site, function := getattr(operator, site.name), x, y):
        return exact
    left, right = (site.operand(z, site.dtype).whole for z in (x, y))
    return site.counted(left and right and function(left, right), site.dtype)


@_rule("add", "sub", overloads=_BOTH)
def _add(site: _Site, x: Any, y: Any, alpha: Any) -> Contents | None:
    if not site.dtype.is_integer or type(alpha) is not int:
        return _float_sum(site, x, y) if alpha == 1 else None
    left, right = (site.operand(z, site.dtype) for z in (x, y))
    factor = alpha if site.name == "add" else -alpha
    if left.affine and right.affine:
        return site.linear(left.affine + right.affine.times(factor), site.dtype)
    low, high = sorted(factor * end for end in right.range)
    return site.within((left.range[0] + low, left.range[1] + high))


@_rule("neg")
@_rule("mul", overloads=_BOTH)
def _multiply(site: _Site, x: Any, y: Any = -1) -> Contents | None:
    if exact := _exactly(site, operator.mul, x, y):
        return exact
    if site.dtype.kind in ("float", "complex"):
        wholes = (site.operand(z, site.dtype).whole for z in (x, y))
        if counted := site.counted(_product(*wholes), site.dtype):
            return counted
        spans = [site.source(z).range for z in terms_in((x, y))]
        spans += [(z, z) for z in (x, y) if isinstance(z, int | float)]
        if len(spans) < 2 or sum(z.dtype.kind == "complex" for z in terms_in((x, y))) > 1:
            return None
        most = _magnitude((0, _magnitude(spans[0]) * _magnitude(spans[1])))
        return site.within((-most, most))
    if not site.dtype.is_integer:
        return None
    left, right = (site.operand(z, site.dtype) for z in (x, y))
    if product := _product(left.affine, right.affine):
        return site.linear(product, site.dtype)
    corners = [a * b for a in left.range for b in right.range]
    return site.within((min(corners), max(corners)))


@_rule("remainder", overloads=_BOTH)
def _remainder(site: _Site, x: Any, y: Any) -> Contents | None:
    low, high = site.operand(y, site.dtype).range if site.dtype.is_integer else UNBOUNDED
    return site.within((0, high - 1)) if low > 0 else None


@_rule("clamp", "clamp.Tensor")
def _clamp(site: _Site, x: Term, low: Any, high: Any) -> Contents | None:
    if not site.dtype.is_integer:
        return None
    span = site.operand(x, site.dtype).range
    for limit, pick in ((low, max), (high, min)):
        ends = span if limit is None else site.operand(limit, site.dtype).range
        span = pick(span[0], ends[0]), pick(span[1], ends[1])
    return site.within(span)


@_rule(*_COMPARISONS, overloads=_BOTH)
def _compare(site: _Site, x: Any, y: Any) -> Contents | None:
    dtypes = {z.dtype for z in terms_in((x, y))}
    dtype = dtypes.pop()
    if dtypes or not (isinstance(y, Term | Polynomial) or represent(y, dtype) == y):
        return None  # Eager promotes or rounds first.
    left, right = (site.operand(z, dtype) for z in (x, y))
    if not (left.affine and right.affine):
        return site.combined(getattr(operator, site.name), left, right)
    above = left.affine - right.affine
    below = above.times(-1)
    sides = {"ge": [above], "le": [below], "lt": [above.complement], "gt": [below.complement]}
    constraints = frozenset(sides.get(site.name, [above, below]))
    return Contents.piecewise(
        site.indices, Pieces(constraints, site.name != "ne", site.name == "ne")
    )


@_rule("logical_not", "bitwise_not")
def _invert(site: _Site, x: Term) -> Contents | None:
    is_logic = site.dtype is DType.bool
    return site.combined(operator.not_, site.operand(x, DType.bool)) if is_logic else None


@_rule("logical_and", "logical_or")
@_rule("bitwise_and", "bitwise_or", "__and__", "__or__", overloads=_BOTH)
def _connect(site: _Site, x: Any, y: Any) -> Contents | None:
    if site.dtype.is_integer and "and" in site.name:
        spans = (site.operand(z, site.dtype).range for z in (x, y))
        return site.within((0, min((high for low, high in spans if low >= 0), default=math.inf)))
    if {site.dtype, *(z.dtype for z in terms_in((x, y)))} != {DType.bool}:
        return None
    decisive = "or" in site.name
    found = (site.operand(z, DType.bool).pieces for z in (x, y))
    left, right = (pieces and pieces.against(decisive) for pieces in found)
    if not (left and right):
        return None
    inside = decisive if decisive in (left.inside, right.inside) else not decisive
    return Contents.piecewise(
        site.indices, Pieces(left.constraints | right.constraints, inside, decisive)
    )


@_rule("__rshift__.Scalar", "bitwise_right_shift.Tensor_Scalar")
def _shift(site: _Site, x: Term, bits: Any) -> Contents | None:
    if not (site.dtype.is_integer and type(bits) is int and 0 <= bits < 8 * site.dtype.size):
        return None
    low, high = site.operand(x, site.dtype).range
    return site.within((int(low) >> bits, int(high) >> bits))


@_rule("where.self")
def _where(site: _Site, condition: Term, x: Any, y: Any) -> Contents:
    sides = [site.operand(z, site.dtype) for z in (x, y)]
    mask = site.operand(condition, DType.bool)
    if mask.constant is not None:
        return sides[not mask.constant]
    return site.combined(lambda c, a, b: a if c else b, mask, *sides) or site.any_of(*sides)


@_rule("tril", "triu")
def _triangle(site: _Site, x: Term, diagonal: Size) -> Contents | None:
    found, zero = site.source(x), site.operand(0, site.dtype)
    if zero.constant is None or not (
        pieces := found.pieces and found.pieces.against(zero.constant)
    ):
        return site.any_of(found, zero)
    kept = site.indices.function(diagonal, (1, -1)).times(1 if site.name == "tril" else -1)
    constraints = pieces.constraints | {kept}
    return Contents.piecewise(site.indices, replace(pieces, constraints=constraints))
