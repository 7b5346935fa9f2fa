"""Formulas of elementwise operations.

Each widens half precision to fp32 and rounds its own result, exactly where eager does. A fused
chain therefore overflows, compares and cancels as the separate operations would.
"""

from collections.abc import Callable
from typing import Any

from ascir.dialects.kernel import FUNCTIONS, formulas
from ascir.dialects.kernel.composites import activated, rounded, scaled, sigmoid, softplus, tanh
from ascir.dialects.kernel.formulas import Formula, apply, constant, read
from ascir.ir import DType, Term, require
from ascir.targets.inventory import Query, kernel


def _overloads(*names: str) -> list[str]:
    return [f"aten.{name}.{overload}" for name in names for overload in ("Tensor", "Scalar")]


def _function_of(query: Query) -> str:
    return query.operation.split(".")[1]


def _element(x: Any, dtype: DType) -> Formula:
    """Return an operand after eager's type promotion to `dtype`."""
    if not isinstance(x, Term):
        return constant(x, dtype)
    # Whether eager rounds such an operand first depends on the operation and the device.
    narrowed = dtype.is_half and x.rank == 0 and x.dtype not in (dtype, DType.bool)
    require(not narrowed, f"a 0-d {x.dtype} operand meets {dtype}")
    return read(x).to(dtype)


def _number(query: Query, x: Any) -> Formula:
    require(query.result.dtype is not DType.bool, "it is arithmetic on bool")
    return _element(x, query.result.dtype).widened()


def _real(query: Query, x: Any) -> Formula:
    require(query.result.dtype.is_float, "the result is not floating point")
    return _number(query, x)


def _factor(query: Query, x: Any) -> Formula:
    """Return a factor or divisor. Eager does not round a Python number to half precision."""
    dtype = query.result.dtype
    if not isinstance(x, Term):
        return constant(x, dtype.arithmetic)
    if dtype.is_half and x.dtype.is_integer and x.dtype.size > 1 and x.rank:
        # On the CPU, it takes a tensor of one element for such a number too.
        axes = zip(x.shape, x.strides, strict=True)
        varies = any(step != 0 and query.bounds.at_most(2, size) for size, step in axes)
        require(varies, f"a single {x.dtype} factor may meet {dtype}")
    return _number(query, x)


@kernel(*_overloads("add", "sub", "rsub"))
def add(query: Query, x: Any, y: Any, alpha: Any = 1) -> Formula:
    name = _function_of(query)
    left, right = (_number(query, z) for z in ((y, x) if name == "rsub" else (x, y)))
    if alpha != 1:
        # Eager's float kernels contract this into one rounding on some machines and not others.
        require(query.result.dtype.is_integer, "alpha is not 1")
        right = right * constant(alpha, right.dtype)
    return (left + right if name == "add" else left - right).to(query.result.dtype)


@kernel(*_overloads("mul"))
def multiply(query: Query, x: Any, y: Any) -> Formula:
    if query.result.dtype is DType.bool:
        return _logic("and", x, y)
    return (_number(query, x) * _factor(query, y)).to(query.result.dtype)


@kernel(*_overloads("div"))
def divide(query: Query, x: Any, y: Any) -> Formula:
    return (_real(query, x) / _factor(query, y)).to(query.result.dtype)


@kernel("aten.neg")
def negate(query: Query, x: Term) -> Formula:
    return (-_number(query, x)).to(query.result.dtype)


_EXACT = ("abs", "floor", "ceil")
_UNARY = {name for name, f in FUNCTIONS.items() if f.arity == 1 and f.aten == name}


@kernel(*(f"aten.{name}" for name in sorted(_UNARY.difference(_EXACT))))
def function(query: Query, x: Term) -> Formula:
    return apply(_function_of(query), _real(query, x)).to(query.result.dtype)


@kernel(*(f"aten.{name}" for name in _EXACT))
def exact_function(query: Query, x: Term) -> Formula:
    require(x.dtype is query.result.dtype, "the dtype changes")
    return apply(_function_of(query), _real(query, x)).to(query.result.dtype)


@kernel("aten.round")
def round_(query: Query, x: Term) -> Formula:
    return rounded(_real(query, x)).to(query.result.dtype)


_ACTIVATIONS: dict[str, Callable[[Formula], Formula]] = {
    "aten.reciprocal": lambda x: 1.0 / x,
    "aten.sigmoid": sigmoid,
    "aten.silu": lambda x: activated(x, "silu"),
    "aten.tanh": tanh,
}


@kernel(*_ACTIVATIONS)
def activation(query: Query, x: Term) -> Formula:
    return _ACTIVATIONS[query.operation](_real(query, x)).to(query.result.dtype)


@kernel("aten.gelu")
def gelu(query: Query, x: Term, approximate: str) -> Formula:
    require(approximate in ("none", "tanh"), f"'{approximate}' is no known approximation")
    kind = "erf" if approximate == "none" else "tanh"
    return activated(_real(query, x), kind).to(query.result.dtype)


@kernel("aten.softplus")
def soft_plus(query: Query, x: Term, beta: Any, threshold: Any) -> Formula:
    require((beta, threshold) == (1, 20), "beta is not 1, or the threshold is not 20")
    return softplus(_real(query, x), apply).to(query.result.dtype)


@kernel("aten.pow.Tensor_Scalar")
def power(query: Query, x: Term, exponent: Any) -> Formula:
    require(exponent in (2, 3), "the exponent is neither 2 nor 3")
    base = _number(query, x)
    square = (base * base).to(query.result.dtype)
    return square if exponent == 2 else (square.widened() * base).to(query.result.dtype)


@kernel("aten.maximum", "aten.minimum")
def extremum(query: Query, x: Term, y: Term) -> Formula:
    return apply(_function_of(query), _number(query, x), _number(query, y)).to(query.result.dtype)


@kernel("aten.clamp", "aten.clamp.Tensor", "aten.hardtanh")
def clamp(query: Query, x: Term, low: Any, high: Any) -> Formula:
    result = _number(query, x)
    for bound, name in ((low, "maximum"), (high, "minimum")):
        if bound is not None:
            result = apply(name, result, _number(query, bound))
    return result.to(query.result.dtype)


@kernel("aten.relu")
def relu(query: Query, x: Term) -> Formula:
    return apply("maximum", _number(query, x), 0).to(query.result.dtype)


@kernel("aten.leaky_relu")
def leaky_relu(query: Query, x: Term, slope: Any) -> Formula:
    wide = _real(query, x)
    result = apply("select", apply("gt", wide, 0), wide, wide * _factor(query, slope))
    return result.to(query.result.dtype)


@kernel(*_overloads("eq", "ne", "lt", "le", "gt", "ge"))
def compare(query: Query, x: Any, y: Any) -> Formula:
    require(isinstance(x, Term), "the left operand is a number")
    require(x.dtype is not DType.bool, "it compares bools")
    require(not isinstance(y, Term) or y.dtype is x.dtype, "the dtypes differ")
    return apply(_function_of(query), read(x).widened(), _element(y, x.dtype).widened())


def _logic(name: str, x: Any, y: Any) -> Formula:
    return apply(name, _element(x, DType.bool), _element(y, DType.bool))


@kernel(
    *_overloads("bitwise_and", "bitwise_or", "bitwise_xor", "__and__", "__or__", "__xor__"),
    *("aten.logical_and", "aten.logical_or", "aten.logical_xor"),
)
def logic(query: Query, x: Any, y: Any) -> Formula:
    require(query.result.dtype is DType.bool, "it works on the bits of integers")
    for z, other in ((x, y), (y, x)):
        # Promotion narrows such an operand, perhaps to zero, before its truth is taken.
        if isinstance(z, Term) and isinstance(other, Term) and z.rank == 0 < other.rank:
            is_kept = z.dtype is other.dtype or DType.bool in (z.dtype, other.dtype)
            require(is_kept, f"a 0-d {z.dtype} operand meets {other.dtype}")
    return _logic(_function_of(query).strip("_").rpartition("_")[2], x, y)


@kernel("aten.logical_not", "aten.bitwise_not")
def invert(query: Query, x: Term) -> Formula:
    require(query.result.dtype is DType.bool, "it works on the bits of integers")
    return _logic("xor", x, True)


@kernel("aten.where.self")
def where(query: Query, condition: Any, x: Any, y: Any) -> Formula:
    dtype = query.result.dtype
    sides = (read(z).to(dtype) if isinstance(z, Term) else constant(z, dtype) for z in (x, y))
    return apply("select", _element(condition, DType.bool), *sides)


@kernel("aten.batch_norm")
def batch_norm(query: Query, x: Term, *_: Any) -> Formula:
    given = query.args("weight", "bias", "running_mean", "running_var")
    training, eps = query.args("training", "eps")
    require(not training and all(given[2:]), "it has no running statistics to use")
    require(x.rank >= 2 and x.dtype.is_float, "it has no floating-point channels")
    require(all(y is None or y.shape == x.shape[1:2] for y in given), "a weight is no vector")
    along, wide = (x.shape[1], *[1] * (x.rank - 2)), x.dtype.arithmetic
    weight, bias, mean, variance = (y and formulas.reshape(read(y).to(wide), along) for y in given)
    factor = scaled(1.0 / apply("sqrt", variance + eps), weight)
    return scaled(read(x).to(wide) - mean, factor, bias).to(query.result.dtype)
