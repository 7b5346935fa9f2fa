"""The vendor's operators for `npu.int8_matmul` and `npu.weight_only_matmul`."""

from typing import Any

from ascir.dialects.npu.int4 import PER_WORD, words_of
from ascir.dialects.npu.quantized import as_matrix, negated, scaled_sums
from ascir.dialects.torch import VendorOperator, build
from ascir.hosts import LONGEST_AXIS
from ascir.ir import DType, TensorType, Term, layouts, require, sizes
from ascir.targets.ascend.conditions import no_rows, not_empty, packed, require_dtype
from ascir.targets.ascend.narrowing import Narrowed
from ascir.targets.inventory import Query, vendor
from ascir.targets.work import linear_time

QUANT_MATMUL = VendorOperator(
    "npu::npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, "
    "Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, "
    "int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None, "
    "int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor",
    profile_types="QuantBatchMatmul",
    means=lambda x1, x2, output_dtype, **_: no_rows(x1, x2.shape[1], output_dtype),
    means_options=(
        *("scale", "pertoken_scale", "bias", "group_sizes"),
        *("x1_dtype", "x2_dtype", "scale_dtype", "pertoken_scale_dtype"),
    ),
    nz_weight="x2",
    compute_time=lambda given, speeds: linear_time(given["x1"], given["x2"].shape[1], speeds),
)
WEIGHT_QUANT_BATCHMATMUL = VendorOperator(
    "npu::npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale, "
    "Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None, "
    "Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0, "
    "int? weight_dtype=None) -> Tensor",
    profile_types="WeightQuantBatchMatmul",
    means=lambda x, antiquant_scale, **_: no_rows(x, antiquant_scale.shape[-1], x.dtype),
    means_options=("weight", "antiquant_offset", "bias", "antiquant_group_size"),
    compute_time=lambda given, speeds: linear_time(
        given["x"], given["antiquant_scale"].shape[-1], speeds
    ),
)
CONVERT_WEIGHT_TO_INT4PACK = VendorOperator(
    "npu::npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor",
    profile_types="TensorMove",  # It packs on the host, at load.
)


def require_sizes(weight: Term) -> None:
    fits = all(isinstance(size, int) and 1 <= size <= LONGEST_AXIS for size in weight.shape)
    require(fits, f"a size of the weight is not a constant from 1 to {LONGEST_AXIS}")


def int4_words(weight: Term) -> Term:
    """Plan a weight of int4 as the matmuls take it. One that is stored so is not copied."""
    if (words := words_of(weight)) is not None:
        return packed(words, False)
    *outer, columns = map(sizes.typical, weight.shape)
    require(columns % PER_WORD == 0, "the columns of int4 are no multiple of 8")
    wide = build.contiguous(as_matrix(build.cast(weight, DType.i32)))
    kind = TensorType.of((wide.shape[0], columns // PER_WORD), DType.i32)
    words = build.torch_npu(CONVERT_WEIGHT_TO_INT4PACK, wide, gives=[kind]).result
    return build.reshape(words, (*outer, columns // PER_WORD))


@vendor("npu.int8_matmul", "A2", "A3", summary="int8 matmul for plain weights", device="npu")
def npu_quant_matmul(query: Query, x: Term, weight: Term, offset: Term | None, *_: Any) -> Term:
    scale, bias, row_scale, dtype = query.args("scale", "bias", "row_scale", "dtype")
    inner, columns = weight.shape
    require(isinstance(inner, int) and isinstance(columns, int), "the weight's size is symbolic")
    require(0 not in weight.shape, "the weight is empty")
    fits = sizes.typical(inner) <= LONGEST_AXIS
    require(fits, f"the inner size, {inner}, is above {LONGEST_AXIS}")
    # The limit binds only the last axis as it is stored, so a wide weight is stored transposed.
    stored = packed(weight, layouts.is_transposed(weight) or sizes.typical(columns) > LONGEST_AXIS)
    rows, ones = build.contiguous(as_matrix(x)), build.full(weight.shape[1:], 1, DType.f32)

    def call(dtype: DType, scale: Term, bias: Term | None, each: Term | None = None) -> Term:
        return build.torch_npu(
            QUANT_MATMUL,
            *(rows, stored, packed(scale, False)),
            pertoken_scale=each and build.contiguous(build.reshape(each, rows.shape[:1])),
            bias=bias and packed(bias, False),
            output_dtype=dtype,
            gives=[TensorType.of((rows.shape[0], weight.shape[1]), dtype)],
            guards=not_empty(query, rows),
        ).result

    if not dtype.is_half or (offset and bias and row_scale):
        return scaled_sums(call(DType.i32, ones, offset), x, scale, bias, row_scale, dtype)
    scale = scale or ones
    if offset and bias:  # It takes one or the other.
        shift = build.aten("mul.Tensor", build.cast(offset, DType.f32), scale)
        bias = build.aten("add.Tensor", bias, shift)
    if dtype is DType.f16 and row_scale is None:  # Or it would cut each scale to 10 bits.
        row_scale = build.full(rows.shape[:1], 1, DType.f32)
    return build.reshape(call(dtype, scale, bias or offset, row_scale), query.result.shape)


@vendor(
    "npu.weight_only_matmul",
    "A2",
    "A3",
    "310P",
    summary="documented weight-only matmul",
    device="npu",
)
def npu_weight_quant_batchmatmul(
    query: Query, x: Term, weight: Term, scale: Term, zero: Any, bias: Any, bits: int
) -> Term:
    require_dtype(query, x, DType.f16, DType.bf16)
    require_sizes(weight)
    (inner, columns), groups = weight.shape, scale.shape[0]
    size = 0 if groups == 1 else sizes.typical(inner) // groups
    require(size % 32 == 0, f"a group holds {size} weights, not a multiple of 32")
    is_plain = groups == 1 and bits == 8
    require(is_plain or query.target.series != "310P", "310P takes neither groups nor int4")
    transposed = layouts.is_transposed(weight) and bits == 8
    stored = int4_words(weight) if bits == 4 else packed(weight, transposed)

    def like_the_weight(factor: Term) -> Term:
        if size:
            return packed(factor, transposed)
        return packed(build.reshape(factor, (columns,)), False)

    rows, parts = build.contiguous(as_matrix(x)), Narrowed(x.dtype, scale, zero, bias)
    call = build.torch_npu(
        WEIGHT_QUANT_BATCHMATMUL,
        *(rows, stored, like_the_weight(parts.scale)),
        antiquant_offset=parts.zero and like_the_weight(negated(parts.zero)),
        bias=parts.bias and packed(parts.bias, False),
        antiquant_group_size=size,
        gives=[TensorType.of((rows.shape[0], columns), x.dtype)],
        guards=not_empty(query, rows),
    )
    return build.reshape(parts.corrected(call.result, rows), query.result.shape)
