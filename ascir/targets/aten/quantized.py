"""The matmuls with quantised weights on a CPU."""

from typing import Any

from ascir.dialects.npu.few_rows import FewRowsOp, QuantizedLinearOp
from ascir.dialects.npu.int4 import words_of
from ascir.dialects.npu.quantized import Int8LinearOp, as_matrix, negated, scaled_sums
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, layouts, require, sizes
from ascir.targets.inventory import Quality, Query, Selection, implementation

_MOST_ROWS = {DType.f32: 16, DType.i16: 48}
"""The rows of each dtype up to which a kernel is faster than widening their weight."""


def _require_packed(weight: Term, bits: int) -> None:
    require(
        bits == 8 or words_of(weight), "its int4 are not in Huawei's order, and would be kept as i8"
    )


def _product(
    query: Query, x: Term, weight: Term, *factors: Term | None, counts: Term | None = None
) -> Term:
    """Plan a kernel for few rows and a library's matmul for more, unless the sizes rule one out."""
    require(
        all(type(size) is int and size for size in weight.shape),
        "the weight's size is symbolic or 0",
    )
    if (stored := words_of(weight)) is None:
        stored, factors = build.transpose(weight), tuple(y and build.transpose(y) for y in factors)
    operands = build.contiguous(as_matrix(x)), stored, *factors, counts
    most, rows = (
        _MOST_ROWS[x.dtype] * (weight.shape[0] if counts else 1),
        sizes.product(x.shape[:-1]),
    )
    assert isinstance(most, int)
    few = FewRowsOp.plan(*operands, most=most)
    has_kernel = Selection(Query.about(few, query.target, query.bounds)).of_quality(
        Quality.LOOP_KERNEL
    )
    # A kernel would need a second copy of a weight that lies otherwise.
    if not (has_kernel and layouts.is_contiguous(stored)) or query.bounds.at_most(most + 1, rows):
        return QuantizedLinearOp.plan(*operands).result
    if query.bounds.at_most(rows, most):
        return few.result
    return QuantizedLinearOp.plan(*operands, done=few.result, most=most).result


@implementation("npu.weight_only_matmul", quality=Quality.VENDOR, device="cpu")
def quantized_linear(
    query: Query,
    x: Term,
    weight: Term,
    scale: Term,
    zero: Term | None,
    bias: Term | None,
    bits: int,
) -> Term:
    _require_packed(weight, bits)
    is_plain = scale.shape[0] == 1 and zero is None and bits == 8
    if is_plain and x.dtype is (bias or x).dtype is DType.bf16:  # torch has a kernel for this.
        scales = build.cast(build.reshape(scale, scale.shape[1:]), x.dtype)
        given = {"x": as_matrix(x), "weight": build.transpose(weight), "scale": scales}
        kind = TensorType.of((given["x"].shape[0], weight.shape[1]), x.dtype)
        product: Term = Call(Int8LinearOp, given, [kind]).result
    else:
        product = _product(query, build.cast(x, DType.f32), weight, scale, zero and negated(zero))
    result = build.reshape(product, query.result.shape)
    return build.cast(result if bias is None else build.aten("add.Tensor", result, bias), x.dtype)


@implementation("npu.int8_matmul", quality=Quality.VENDOR, device="cpu")
def exact_linear(query: Query, x: Term, weight: Term, offset: Term | None, *rest: Any) -> Term:
    require(words_of(weight) is None, "its weight is int4")
    sums = _product(query, build.cast(x, DType.i16), weight, None, None)
    return scaled_sums(sums if offset is None else build.aten("add.Tensor", sums, offset), x, *rest)


@implementation("npu.expert_matmul", quality=Quality.VENDOR, device="cpu")
def quantized_experts(
    query: Query, x: Term, weight: Term, counts: Term, scale: Term | None, *rest: Any
) -> Term:
    zero, bias, bits = rest
    _require_packed(weight, bits)
    require(scale is not None and bias is None, "it is for quantised weights without a bias")
    wide = build.cast(x, DType.f32)
    return build.cast(
        _product(query, wide, weight, scale, zero and negated(zero), counts=counts), x.dtype
    )
