"""These rules find the contents of comparisons, boolean operations and masks."""

import math
import operator
from dataclasses import replace
from typing import Any

from ascir.analysis.content_rules.site import OVERLOADS, Site, rule
from ascir.analysis.contents import Contents, Pieces
from ascir.ir import DType, Term, represent, terms_in
from ascir.ir.sizes import Polynomial, Size


@rule("eq", "ne", "lt", "le", "gt", "ge", overloads=OVERLOADS)
def _compare(site: Site, x: Any, y: Any) -> Contents | None:
    dtypes = {z.dtype for z in terms_in((x, y))}
    dtype = dtypes.pop()
    if dtypes or not (isinstance(y, Term | Polynomial) or represent(y, dtype) == y):
        return None  # Eager promotes or rounds first.
    left, right = (site.operand(z, dtype) for z in (x, y))
    if not (left.affine and right.affine):
        return site.elementwise(getattr(operator, site.name), left, right)
    above = left.affine - right.affine
    below = above.times(-1)
    sides = {"ge": [above], "le": [below], "lt": [above.complement], "gt": [below.complement]}
    constraints = frozenset(sides.get(site.name, [above, below]))
    return Contents.piecewise(
        site.indices, Pieces(constraints, site.name != "ne", site.name == "ne")
    )


@rule("logical_not", "bitwise_not")
def _invert(site: Site, x: Term) -> Contents | None:
    is_logic = site.dtype is DType.bool
    return site.elementwise(operator.not_, site.operand(x, DType.bool)) if is_logic else None


@rule("logical_and", "logical_or")
@rule("bitwise_and", "bitwise_or", "__and__", "__or__", overloads=OVERLOADS)
def _connect(site: Site, x: Any, y: Any) -> Contents | None:
    if site.dtype.is_integer and "and" in site.name:
        spans = (site.operand(z, site.dtype).range for z in (x, y))
        return site.from_range(
            (0, min((high for low, high in spans if low >= 0), default=math.inf))
        )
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


@rule("where.self")
def _where(site: Site, condition: Term, x: Any, y: Any) -> Contents:
    sides = [site.operand(z, site.dtype) for z in (x, y)]
    mask = site.operand(condition, DType.bool)
    if mask.constant is not None:
        return sides[0 if mask.constant else 1]
    return site.elementwise(lambda c, a, b: a if c else b, mask, *sides) or site.any_of(*sides)


@rule("tril", "triu")
def _triangle(site: Site, x: Term, diagonal: Size) -> Contents | None:
    found, zero = site.source(x), site.operand(0, site.dtype)
    if zero.constant is None or not (
        pieces := found.pieces and found.pieces.against(zero.constant)
    ):
        return site.any_of(found, zero)
    kept = site.indices.function(diagonal, (1, -1)).times(1 if site.name == "tril" else -1)
    constraints = pieces.constraints | {kept}
    return Contents.piecewise(site.indices, replace(pieces, constraints=constraints))
