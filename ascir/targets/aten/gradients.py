"""Implementations of the operators that autograd calls in the backward pass."""

from typing import Any

from ascir.dialects.kernel import Formula, apply, read, reduce
from ascir.dialects.kernel.composites import slope
from ascir.dialects.torch import build
from ascir.ir import DType, Term, require
from ascir.targets.inventory import Quality, Query, implementation, kernel


def _widened(query: Query, *operands: Term) -> list[Formula]:
    dtype = query.result.dtype
    require(dtype.is_float, "the result is not floating point")
    require(all(x.dtype is dtype for x in operands), "the dtypes differ")
    return [read(x).widened() for x in operands]


@kernel("aten.threshold_backward")
def threshold_backward(query: Query, gradient: Term, x: Term, threshold: Any) -> Formula:
    require(threshold == 0, "the threshold is not 0")
    given, wide = _widened(query, gradient, x)
    return apply("select", apply("le", wide, 0), 0, given).to(x.dtype)


@kernel("aten.sigmoid_backward", "aten.tanh_backward")
def backward_from_result(query: Query, gradient: Term, result: Term) -> Formula:
    given, y = _widened(query, gradient, result)
    is_tanh = "tanh" in query.operation
    return (given * (1.0 - y * y) if is_tanh else given * (1.0 - y) * y).to(result.dtype)


@kernel("aten.silu_backward")
def silu_backward(query: Query, gradient: Term, x: Term) -> Formula:
    given, wide = _widened(query, gradient, x)
    return (given * slope(wide, "silu")).to(x.dtype)


@kernel("aten.native_dropout_backward")
def dropout_backward(query: Query, gradient: Term, mask: Term, scale: float) -> Formula:
    (given,) = _widened(query, gradient)
    require(mask.dtype is DType.bool, "the mask is not bool")
    return (given * read(mask).to(given.dtype) * scale).to(gradient.dtype)


@kernel("aten._softmax_backward_data", "aten._log_softmax_backward_data")
def softmax_backward(query: Query, gradient: Term, result: Term, dim: int, dtype: Any) -> Formula:
    require(result.rank and dim % result.rank == result.rank - 1, "it is not over the last axis")
    given, y = _widened(query, gradient, result)
    if "log" in query.operation:
        return (given - apply("exp", y) * reduce("sum", given)).to(result.dtype)
    return (y * (given - reduce("sum", given * y))).to(result.dtype)


@implementation("npu.activation_backward", quality=Quality.VENDOR, device="cpu")
def library_gelu_backward(query: Query, gradient: Term, x: Term, activation: str) -> Term:
    require(activation == "erf", "it was measured to beat a kernel for erf GELU only")
    require(gradient.dtype is x.dtype, "the dtypes differ")
    return build.aten("gelu_backward", gradient, x, gives=query.result)
