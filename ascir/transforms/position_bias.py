"""This module joins a bias on attention's scores, such as ALiBi, with the mask beside it."""

import itertools
import math
from dataclasses import replace

from ascir.analysis.content_rules import contents_of
from ascir.analysis.views import ViewChain, view_chain
from ascir.dialects.torch import build
from ascir.ir import DType, Shape, Size, Term, represent, require, shapes
from ascir.rewrite import Node, Value
from ascir.transforms.attention_masks import MASKING_FILL, Mask, biased, mask_or_bias

_MODERATE, _SMALLEST_SCALE = 1e25, 1e-4
"""Such a bias, even divided by such a scale, vanishes beside a mask's fill as a score does."""
_SWALLOWS_SCORES = 2.0**24
"""From here on, f32 has no fractions left for a score that is added."""


def _is_moderate(root: Node, bias: Term) -> bool:
    return all(abs(end) <= _MODERATE for end in contents_of(bias, root.bounds).range)


def fitted(root: Node, bias: Term, scores: Shape) -> Term:
    """Give a bias that is sliced to a symbolic length the sizes that eager broadcasts it to."""
    slices = view_chain(bias, "aten.slice.Tensor", read=lambda x: x.definition)
    if len(taken := [x for x in slices.views if x.source.shape != x.result.shape]) < len(
        slices.views
    ):
        # Each layer has its own symbol for where such a slice starts, and they would share nothing.
        bias = ViewChain(slices.base, taken).apply(slices.base)
    if shapes.broadcasts_to(bias.shape, scores) or bias.rank < 2:
        return bias
    if bias.shape[-2] != 1 and root.bounds.at_most(bias.shape[-2], 1):
        bias = build.aten("sum.dim_IntList", bias, (bias.rank - 2,), True)  # It may have no row.
    rows = 1 if bias.shape[-2] == 1 else scores[-2]
    return build.expand(bias, (*bias.shape[:-2], rows, scores[-1]))


def _read(root: Node, term: Term) -> Mask:
    mask = mask_or_bias(term) if isinstance(term, Value) else biased(term, "a bias is added")
    if mask.bias and _is_moderate(root, term):
        return replace(mask, keep=build.full((), True, DType.bool), bias=term)
    return mask


def summed(root: Node, summed_in: DType, *terms: Term) -> Mask:
    """Return the mask of one or two added terms. A bias stays apart from a mask if it can."""
    if len(terms) == 1:
        return _read(root, terms[0])
    for bias, other in itertools.permutations(terms):
        if _is_moderate(root, bias) and (mask := _read(root, other)).bias is None:
            return replace(mask, bias=bias, why_biased="a bias is added")
    require(terms[0].dtype is terms[1].dtype, "the two biases differ in dtype")
    require(terms[0].dtype is summed_in, "the sum of the two biases would be rounded")
    return biased(build.aten("add.Tensor", *terms), "two terms are added")


def filled_after(root: Node, mask: Mask, fill: float, bias: Term) -> Mask:
    """Return the mask of a `where` that puts `fill` in place of some biased scores."""
    if _is_moderate(root, bias):
        return replace(mask, bias=bias, why_biased="a bias is added")
    # The bias may be a mask too. The fill swallows the score that a kernel adds to it.
    stays_finite = represent(fill, bias.dtype) not in (None, -math.inf)
    require(stays_finite or not mask.is_finite, "the bias cannot hold the mask's fill")
    return biased(build.where(mask.keep, bias, fill, bias.dtype), "a bias is added")


def for_kernel(
    root: Node, mask: Mask, scores: Shape, summed_in: DType, dtype: DType, scale: float
) -> Mask:
    """Give a moderate bias the query's dtype and, for the vendor, divide it by the scale.

    That rounds it again, and so is only for a model that rounds its scores to `dtype` too.
    """
    assert mask.bias is not None
    fits = dtype is not DType.f16 and _SMALLEST_SCALE <= scale <= 1
    if root.is_differentiated or not (fits and _is_moderate(root, mask.bias)):
        return mask
    bias, scales_bias = build.cast(mask.bias, DType.f32), root.target.has_vendor_library
    if summed_in.size > dtype.size:
        bias = _centred(root, bias, mask.keep, scores[-1])
    if scales_bias and scale != 1:
        bias = build.aten("div.Tensor", bias, scale)
    if mask.is_finite and scores[-2] == 1:
        # One query skips no block, and so a query with no key averages the values at no cost.
        bias = build.where(mask.keep, bias, MASKING_FILL, DType.f32)
        mask = replace(mask, keep=build.full((), True, DType.bool))
    return replace(mask, bias=build.cast(bias, dtype), scales_bias=scales_bias)


def _centred(root: Node, bias: Term, keep: Term, keys: Size) -> Term:
    """Subtract each query's largest bias, which the softmax ignores.

    A key that still has weight then has a bias no larger than the scores, which rounds no worse.
    A fill such as -1e9 stays, since it makes a query that has no other key average the values.
    """

    def padded(x: Term) -> Term:
        """Add a dropped key if there may be none, since `amax` takes no empty axis."""
        if root.bounds.at_most(1, keys):
            return x
        spare = build.full((*x.shape[:-1], 1), 0, x.dtype)
        return build.cat([build.expand(x, (*x.shape[:-1], keys)), spare], spare.rank - 1)

    kept = build.where(padded(keep), padded(bias), -math.inf, bias.dtype)
    largest = build.aten("amax", kept, (kept.rank - 1,), True)
    is_fill = build.compare("ge", build.aten("abs", largest), _SWALLOWS_SCORES)
    largest = build.where(is_fill, 0.0, largest, bias.dtype)
    return build.where(keep, build.aten("sub.Tensor", bias, largest), 0.0, bias.dtype)
