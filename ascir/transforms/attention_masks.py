"""This module proves what an attention mask means, for the queries that keep no key too."""

import contextlib
import math
from dataclasses import dataclass, replace

from ascir.analysis.content_rules import contents_of
from ascir.analysis.contents import Band
from ascir.analysis.views import VIEWS, view_of
from ascir.dialects.torch import build
from ascir.ir import Bounds, DType, Refusal, Shape, Term, require, shapes, sizes
from ascir.rewrite import Value
from ascir.rewrite.matching.expressions import CAST, before_widening

MASKING_FILL = -1e38
"""Beside this, a score below 1e30 changes nothing when it is added, and never wins the softmax."""
_CONJUNCTIONS = ("aten.logical_and", "aten.__and__.Tensor", "aten.bitwise_and.Tensor")
_MAX_DEPTH = 12
OPEN = Band(None, None)


@dataclass(frozen=True)
class Mask:
    keep: Term
    is_finite: bool = False
    """Whether dropped scores are one finite number, so a query with no key averages all values."""
    bias: Term | None = None
    """What is added to the scores that are kept."""
    given: Value | None = None
    """The mask that it was read from."""
    why_biased: str = ""
    scales_bias: bool = False
    """Whether the bias is added before the scale, which is how the vendor's kernel takes it."""


def filled(condition: Value, drops: bool, fill: float) -> Mask:
    """Return the mask of a `where` that puts `fill` in place of the dropped scores."""
    require(condition.dtype is DType.bool, "the mask is not bool")
    require(fill <= MASKING_FILL, f"a score could be as low as the mask's fill, {fill:g}")
    return Mask(_negated(condition) if drops else condition, fill != -math.inf, given=condition)


def _negated(drop: Value) -> Term:
    """Return the keys that stay. An additive mask that is cast to bool keeps what it kept."""
    if (cast := drop.made_by(CAST)) and (source := cast.arg("self")).dtype.is_float:
        with contextlib.suppress(Refusal):
            return build.expand(additive(source).keep, drop.shape)
    return build.aten("logical_not", drop)


def additive(bias: Value) -> Mask:
    """Read a bias that is 0 where a key is kept and as good as -inf elsewhere, or refuse."""
    bias = before_widening(bias)
    if (pieces := bias.contents.pieces) and 0 in (values := {pieces.inside, pieces.outside}):
        fill = min(values)
        if values == {0} or fill <= MASKING_FILL:
            return Mask(build.compare("eq", bias, 0), fill != -math.inf)
    if view := view_of(bias, *VIEWS):
        inner = additive(view.source)
        return replace(inner, keep=view.apply(build.expand(inner.keep, view.source.shape)))
    if add := bias.made_by("aten.add.Tensor"):
        *sides, alpha = add.args("self", "other", "alpha")
        if alpha == 1 and all(isinstance(side, Value) for side in sides):
            left, right = map(additive, sides)
            require(not (left.is_finite or right.is_finite), "two finite masks are added")
            return Mask(build.aten("logical_and", left.keep, right.keep))
    if selection := bias.made_by("aten.where.self"):
        condition, *sides = selection.args("condition", "self", "other")
        match [side.contents.constant if isinstance(side, Value) else None for side in sides]:
            case [0, float(fill)]:
                return filled(condition, False, fill)
            case [float(fill), 0]:
                return filled(condition, True, fill)
    raise Refusal("the mask is additive, and not proved to be only 0 or -inf")


def biased(bias: Term, why: str) -> Mask:
    """Split any bias into a mask, where it is -inf, and the rest, which is added."""
    keep = build.compare("ne", bias, -math.inf)
    return Mask(keep, bias=build.where(keep, bias, 0.0, bias.dtype), why_biased=why)


def mask_or_bias(bias: Value) -> Mask:
    try:
        return replace(additive(bias), given=bias)
    except Refusal as refusal:
        return biased(bias, str(refusal))


def enclosing_band(keep: Term, scores: Shape, bounds: Bounds, depth: int = _MAX_DEPTH) -> Band:
    """Return a band outside which no key is kept, whatever else the mask has, as padding."""
    if keep.dtype is not DType.bool or not shapes.broadcasts_to(keep.shape, scores):
        return OPEN
    if band := contents_of(build.expand(keep, scores), bounds).band:
        return band
    key, arguments = keep.definition or ("", {})
    parts = [x for x in arguments.values() if isinstance(x, Term)]
    is_view = key == "aten.expand" or (key == "aten.reshape" and _keeps_matrices(parts[0], keep))
    if depth <= 0 or not (is_view or key in _CONJUNCTIONS):
        return OPEN
    bands = [enclosing_band(part, scores, bounds, depth - len(parts)) for part in parts]
    sides = ([n for n in side if n is not None] for side in zip(*bands, strict=True))
    return Band(*(sizes.apply("min", side[0], side[-1]) if side else None for side in sides))


def _keeps_matrices(source: Term, result: Term) -> bool:
    return min(source.rank, result.rank) >= 2 and source.shape[-2:] == result.shape[-2:]
