"""These rules find the contents of sums, products and other arithmetic."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ascir.analysis.affine import Affine
from ascir.analysis.content_rules.site import LARGEST_EXPONENT, OVERLOADS, Site, magnitude, rule
from ascir.analysis.contents import UNBOUNDED, Contents, Element
from ascir.ir import DType, Term, represent, sizes, terms_in


@rule("cumsum")
def _running_total(site: Site, x: Term, dim: int, dtype: Any) -> Contents | None:
    found = site.operand(x, site.dtype)
    if not x.rank or found.constant is None or not (each := found.affine or found.whole):
        return None
    scales = [each.offset if axis == dim % x.rank else 0 for axis in range(x.rank)]
    totals = site.indices.function(each.offset, scales)
    return (
        site.from_affine(totals, site.dtype)
        if found.affine
        else site.whole_floats(totals, site.dtype)
    )


@rule("sum.dim_IntList")
def _total(site: Site, x: Term, dims: Sequence[int] | None, *_rest: Any) -> Contents | None:
    if not (site.dtype.is_float and x.dtype is site.dtype and x.rank and dims):
        return None
    _, count = site.indices.bounds.interval(sizes.product(x.shape[dim] for dim in dims))
    most = magnitude((0, magnitude((0, count)) * magnitude(site.source(x).range)))
    return site.from_range((-most, most))


def _product(left: Affine | None, right: Affine | None) -> Affine | None:
    for varying, factor in ((left, right), (right, left)):
        if varying and factor and not any(factor.scales):
            return varying.times(factor.offset)
    return None


def _exactly(site: Site, function: Callable[[Any, Any], Any], x: Any, y: Any) -> Contents | None:
    """Fold float arithmetic on constant pieces, if no result and no operand is rounded."""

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
    return site.elementwise(unrounded, site.operand(x, site.dtype), site.operand(y, site.dtype))


@rule("rsub", overloads=OVERLOADS)
def _subtracted_from(site: Site, x: Any, y: Any, alpha: Any) -> Contents | None:
    return _exactly(site, operator.sub, y, x) if alpha == 1 else None


@rule("cos", "sin")
def _wave(site: Site, x: Term) -> Contents | None:
    return site.from_range((-1.0, 1.0)) if site.dtype.is_float else None


@rule("polar")
def _polar(site: Site, radius: Term, angle: Term) -> Contents:
    return site.from_range((-(most := magnitude(site.source(radius).range)), most))


@rule("pow.Tensor_Tensor", "pow.Scalar")
def _power(site: Site, base: Any, exponent: Term) -> Contents | None:
    """Bound the powers of one positive number, with a factor of two to spare for rounding."""
    if site.dtype not in (DType.f32, DType.f64):
        return None
    number = site.operand(base, site.dtype).constant
    if number is None or not 0 < number < math.inf:
        return None
    low, high = sorted(end * math.log2(number) for end in site.source(exponent).range)
    if not high <= LARGEST_EXPONENT:
        return None
    least = 2.0 ** math.floor(low - 1) if low >= -LARGEST_EXPONENT else 0.0
    return site.from_range((least, 2.0 ** math.ceil(max(high, 0) + 1)))


@rule("reciprocal")
def _reciprocal(site: Site, x: Term) -> Contents | None:
    low, _ = site.source(x).range
    return site.from_range((0.0, magnitude((0, 1 / low)))) if x.dtype.is_float and low > 0 else None


def _float_sum(site: Site, x: Any, y: Any) -> Contents | None:
    if exact := _exactly(site, function := getattr(operator, site.name), x, y):
        return exact
    left, right = (site.operand(z, site.dtype).whole for z in (x, y))
    return site.whole_floats(left and right and function(left, right), site.dtype)


@rule("add", "sub", overloads=OVERLOADS)
def _add(site: Site, x: Any, y: Any, alpha: Any) -> Contents | None:
    if not site.dtype.is_integer or type(alpha) is not int:
        return _float_sum(site, x, y) if alpha == 1 else None
    left, right = (site.operand(z, site.dtype) for z in (x, y))
    factor = alpha if site.name == "add" else -alpha
    if left.affine and right.affine:
        return site.from_affine(left.affine + right.affine.times(factor), site.dtype)
    low, high = sorted(factor * end for end in right.range)
    return site.from_range((left.range[0] + low, left.range[1] + high))


@rule("neg")
@rule("mul", overloads=OVERLOADS)
def _multiply(site: Site, x: Any, y: Any = -1) -> Contents | None:
    if exact := _exactly(site, operator.mul, x, y):
        return exact
    if site.dtype.kind in ("float", "complex"):
        wholes = (site.operand(z, site.dtype).whole for z in (x, y))
        if counted := site.whole_floats(_product(*wholes), site.dtype):
            return counted
        spans = [site.operand(z, site.dtype).range for z in terms_in((x, y))]
        spans += [(z, z) for z in (x, y) if isinstance(z, int | float)]
        if len(spans) < 2 or sum(z.dtype.kind == "complex" for z in terms_in((x, y))) > 1:
            return None
        most = magnitude((0, magnitude(spans[0]) * magnitude(spans[1])))
        return site.from_range((-most, most))
    if not site.dtype.is_integer:
        return None
    left, right = (site.operand(z, site.dtype) for z in (x, y))
    if product := _product(left.affine, right.affine):
        return site.from_affine(product, site.dtype)
    corners = [a * b for a in left.range for b in right.range]
    return site.from_range((min(corners), max(corners)))


@rule("remainder", overloads=OVERLOADS)
def _remainder(site: Site, x: Any, y: Any) -> Contents | None:
    low, high = site.operand(y, site.dtype).range if site.dtype.is_integer else UNBOUNDED
    return site.from_range((0, high - 1)) if low > 0 else None


@rule("clamp", "clamp.Tensor")
def _clamp(site: Site, x: Term, low: Any, high: Any) -> Contents | None:
    if not site.dtype.is_integer:
        return None
    span = site.operand(x, site.dtype).range
    for limit, pick in ((low, max), (high, min)):
        ends = span if limit is None else site.operand(limit, site.dtype).range
        span = pick(span[0], ends[0]), pick(span[1], ends[1])
    return site.from_range(span)


@rule("__rshift__.Scalar", "bitwise_right_shift.Tensor_Scalar")
def _shift(site: Site, x: Term, bits: Any) -> Contents | None:
    if not (site.dtype.is_integer and type(bits) is int and 0 <= bits < 8 * site.dtype.size):
        return None
    low, high = site.operand(x, site.dtype).range
    return site.from_range((int(low) >> bits, int(high) >> bits))
