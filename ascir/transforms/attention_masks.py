"""What an attention mask is proved to mean, for the queries that keep no key too."""

import math
from dataclasses import dataclass, replace

from ascir.analysis.content_rules import contents_of
from ascir.dialects.torch import build
from ascir.ir import DType, Refusal, TensorType, Term, require
from ascir.rewrite import Value
from ascir.rewrite.matching.expressions import before_widening
from ascir.transforms.helpers import VIEWS, viewed

_SWALLOWS_ANY_SCORE = -1e38
"""Beside this, a score below 1e30 changes nothing when it is added, and never wins the softmax."""


@dataclass(frozen=True)
class Mask:
    keep: Term
    is_finite: bool = False
    """Whether dropped scores are one finite number, so a query with no key averages all values."""
    is_causal: bool = False


def filled(condition: Value, drops: bool, fill: float) -> Mask:
    require(condition.dtype is DType.bool, "the mask is not bool")
    require(fill <= _SWALLOWS_ANY_SCORE, f"a score could be as low as the mask's fill, {fill:g}")
    keep = build.aten("logical_not", condition) if drops else condition
    kept = contents_of(keep, condition.contents.indices.outer)
    return Mask(keep, fill != -math.inf, kept.is_causal)


def additive(bias: Value) -> Mask:
    """A bias that is 0 where a key is kept and as good as -inf where it is not."""
    bias = before_widening(bias)
    if view := bias.made_by(*VIEWS):
        inner = additive(viewed(view))
        keep = build.expand(inner.keep, viewed(view).shape)
        kind = TensorType.of(bias.shape, DType.bool)
        arguments = list(view.all_args().values())[1:]
        moved = build.aten(view.key.removeprefix("aten."), keep, *arguments, gives=kind)
        return replace(inner, keep=moved, is_causal=False)
    if add := bias.made_by("aten.add.Tensor"):
        *sides, alpha = add.all_args().values()
        if alpha == 1 and all(isinstance(side, Value) for side in sides):
            left, right = map(additive, sides)
            require(not (left.is_finite or right.is_finite), "two finite masks are added")
            return Mask(build.aten("logical_and", left.keep, right.keep))
    if selection := bias.made_by("aten.where.self"):
        condition, *sides = selection.all_args().values()
        match [side.contents.constant if isinstance(side, Value) else None for side in sides]:
            case [0, float(fill)]:
                return filled(condition, False, fill)
            case [float(fill), 0]:
                return filled(condition, True, fill)
    raise Refusal("the mask is additive, and not proved to be only 0 or -inf")
