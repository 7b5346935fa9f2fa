"""Formulas that several operations share, made of the primitives."""

import math
from collections.abc import Callable
from typing import TypeVar

from ascir.dialects.kernel.builder import Value
from ascir.dialects.kernel.formulas import Apply, Formula, apply, reduce
from ascir.ir import DType

_Element = TypeVar("_Element", Formula, Value)
# tanh(x) = x + x^3 * P(x^2) for |x| < 0.625, by a least-squares fit; highest power first.
_TANH_SERIES = (-0.00570404403, 0.020637863, -0.0537391571, 0.133314318, -0.333332813)


def sigmoid(x: Formula) -> Formula:
    return 1.0 / (1.0 + apply("exp", -x))


def tanh(x: Formula) -> Formula:
    """Return tanh, which Triton's interpreter lacks. A form in exp alone loses small arguments."""
    square = x * x
    series = square * _TANH_SERIES[0] + _TANH_SERIES[1]
    for coefficient in _TANH_SERIES[2:]:
        series = series * square + coefficient
    far = 1.0 - 2.0 / (apply("exp", x + x) + 1.0)
    return apply("select", apply("lt", square, 0.625**2), x * (1.0 + square * series), far)


def softplus(x: _Element, apply: Callable[..., _Element]) -> _Element:
    """Return `log(1 + exp(x))`, in a formula or in a kernel of loops, whose `apply` it takes."""
    small = apply("exp", x)
    near_one = 1.0 + small
    # The quotient undoes the rounding of `1 + small`, as log1p would.
    log1p = apply("log", near_one) * (small / (near_one - 1.0))
    log1p = apply("select", apply("eq", near_one, 1.0), small, log1p)
    return apply("select", apply("gt", x, 20.0), x, log1p)


def activated(x: Formula, kind: str) -> Formula:
    """Return SiLU, or a kind of GELU."""
    if kind == "erf":
        return x * (0.5 * (1.0 + apply("erf", x * math.sqrt(0.5))))
    # Each of the others is x * sigmoid(u), since (1 + tanh(u)) / 2 is sigmoid(2u).
    if kind == "tanh":
        exponent = -math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x))
    else:
        exponent = x * (-1.702 if kind == "quick" else -1.0)
    return x / (1.0 + apply("exp", exponent))


def slope(x: Formula, kind: str) -> Formula:
    """Return the derivative of `activated`."""
    if kind == "erf":
        density = apply("exp", x * x * -0.5) * math.sqrt(0.5 / math.pi)
        return 0.5 * (1.0 + apply("erf", x * math.sqrt(0.5))) + x * density
    # The others are x * sigmoid(u), and `rate` is x * du/dx.
    if kind == "tanh":
        linear, cubic = math.sqrt(8 / math.pi) * x, 0.044715 * (x * x)
        u, rate = linear * (1.0 + cubic), linear * (1.0 + 3.0 * cubic)
    else:
        u = rate = x * 1.702 if kind == "quick" else x
    gate = sigmoid(u)
    return gate * (1.0 + rate * (1.0 - gate))


def scaled(x: Formula, weight: Formula | None, bias: Formula | None = None) -> Formula:
    x = x if weight is None else x * weight.to(x.dtype)
    return x if bias is None else x + bias.to(x.dtype)


def standardised(x: Formula, eps: float) -> Formula:
    # The mean's own rounding error would be all the variance of a constant row, and be scaled up
    # to 1. A second mean takes it out. Subtracting the first element instead fails on an outlier.
    nearly = x - reduce("mean", x)
    centred = nearly - reduce("mean", nearly)
    return centred * apply("rsqrt", reduce("mean", centred * centred) + eps)


def rounded(x: Formula) -> Formula:
    """Round to the nearest integer, with ties to even. Triton cannot do so on every device."""
    below = apply("floor", x)
    rest, is_odd = x - below, apply("ne", apply("floor", below * 0.5) * 2.0, below)
    is_up = apply("or", apply("gt", rest, 0.5), apply("and", apply("eq", rest, 0.5), is_odd))
    nearest = apply("select", is_up, below + 1.0, below)
    return apply("select", apply("eq", nearest, 0.0), x * 0.0, nearest)


def as_int8(x: Formula) -> Formula:
    """Cast values that int8 can hold. NaN gives 0, as on the processors that torch runs on."""
    return Apply(x.shape, DType.i8, (apply("select", apply("eq", x, x), x, 0.0),), "cast")
