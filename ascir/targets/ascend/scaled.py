"""The vendor's operators for `npu.scaled_matmul`, which only the 950 has."""

from collections.abc import Callable, Sequence
from typing import Any

from ascir.dialects.npu.quantized import as_matrix
from ascir.dialects.npu.scaled import BLOCK, BY_BLOCK, BY_TOKEN, MX_BLOCK, MXFP4
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, Shape, TensorType, Term, require, sizes
from ascir.targets.ascend.conditions import empty_rows, not_empty, packed, require_dtype
from ascir.targets.ascend.quantized import QUANT_MATMUL
from ascir.targets.inventory import Query, vendor

_FP8 = DType.f8e4m3fn
_E8M0, _FP4 = 293, 296
"""torch_npu's numbers for the dtypes that it holds in u8."""
Types = Callable[[Shape, Any], Sequence[TensorType]]


def _by_token(shape: Shape, dst_type: Any) -> Sequence[TensorType]:
    return TensorType.of(shape, _FP8), TensorType.of(shape[:1], DType.f32)


def _by_block(shape: Shape, dst_type: Any) -> Sequence[TensorType]:
    blocks = -(-sizes.typical(shape[1]) // BLOCK)
    return TensorType.of(shape, _FP8), TensorType.of((shape[0], blocks), DType.f32)


def _microscaled(shape: Shape, dst_type: Any) -> Sequence[TensorType]:
    rows, inner = shape[0], sizes.typical(shape[1])
    codes = (
        TensorType.of((rows, inner // 2), DType.u8)
        if dst_type == _FP4
        else TensorType.of(shape, _FP8)
    )
    return codes, TensorType.of((rows, inner // (2 * MX_BLOCK), 2), DType.u8)


def _of_no_rows(types: Types, x: Term, dst_type: Any) -> Sequence[Term]:
    return [empty_rows(x, kind) for kind in types(x.shape, dst_type)]


DYNAMIC_QUANT = VendorOperator(
    "npu::npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, "
    'int? dst_type=None, str quant_mode="pertoken", float dst_type_max=0.) -> (Tensor, Tensor)',
    profile_types="DynamicQuant",
    means=lambda input, dst_type: _of_no_rows(_by_token, input, dst_type),
)
DYNAMIC_BLOCK_QUANT = VendorOperator(
    'npu::npu_dynamic_block_quant(Tensor x, *, float min_scale=0., str round_mode="rint", '
    "int dst_type=1, int row_block_size=1, int col_block_size=128, float dst_type_max=0.) -> "
    "(Tensor y, Tensor scale)",
    profile_types="DynamicBlockQuant",
    means=lambda x, dst_type: _of_no_rows(_by_block, x, dst_type),
)
DYNAMIC_MX_QUANT = VendorOperator(
    'npu::npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode="rint", '
    "int dst_type=296, int block_size=32, int? scale_alg=0, float dst_type_max=0., "
    "float max_low_bound=0.) -> (Tensor, Tensor)",
    profile_types="DynamicMxQuant",
    means=lambda input, dst_type, round_mode: _of_no_rows(_microscaled, input, dst_type),
)


@vendor("npu.scaled_matmul", "950", summary="matmul for FP8 and MX", device="npu")
def npu_quant_matmul(
    query: Query, x: Term, weight: Term, scale: Term, bias: Term | None, scheme: str
) -> Term:
    require_dtype(query, x, DType.f16, DType.bf16)
    rows, columns = build.contiguous(as_matrix(x)), weight.shape[1]
    guards, late = not_empty(query, rows), bias
    options: dict[str, Any] = {}

    def quantized(operator: VendorOperator, types: Types, **given: Any) -> Sequence[Term]:
        require(operator.name not in query.target.lacks, "this torch_npu lacks it")
        gives = types(rows.shape, given["dst_type"])
        return build.torch_npu(operator, rows, **given, gives=gives, guards=guards).results

    # These two take no bias: by block it is not allowed, and by token it is known to be wrong.
    if scheme == BY_TOKEN:
        codes, scales = quantized(DYNAMIC_QUANT, _by_token, dst_type=_FP8)
        scale = packed(build.reshape(scale, (columns,)), False)
    elif scheme == BY_BLOCK:
        codes, scales = quantized(DYNAMIC_BLOCK_QUANT, _by_block, dst_type=_FP8)
        scale, options = packed(scale, True), {"group_sizes": (1, BLOCK, BLOCK)}
    else:
        pairs, rest = divmod(sizes.typical(rows.shape[1]), 2 * MX_BLOCK)
        require(not rest, f"the inner size is no multiple of {2 * MX_BLOCK}")
        given = {"dst_type": _FP4, "round_mode": "round"} if scheme == MXFP4 else {"dst_type": _FP8}
        codes, scales = quantized(DYNAMIC_MX_QUANT, _microscaled, **given)
        by_column = build.contiguous(build.transpose(scale))
        scale, late = build.transpose(build.reshape(by_column, (columns, pairs, 2)), 0, 1), None
        options = {
            **dict.fromkeys(("x1_dtype", "x2_dtype") if scheme == MXFP4 else (), _FP4),
            **dict.fromkeys(("scale_dtype", "pertoken_scale_dtype"), _E8M0),
            "group_sizes": (1, 1, MX_BLOCK),
            "bias": bias and packed(build.cast(bias, DType.f32), False),
        }
    product: Term = build.torch_npu(
        QUANT_MATMUL,
        *(codes, packed(weight, True), scale),
        pertoken_scale=scales,
        output_dtype=x.dtype,
        **options,
        gives=[TensorType.of((rows.shape[0], columns), x.dtype)],
        guards=guards,
    ).result
    product = build.reshape(product, query.result.shape)
    return product if late is None else build.aten("add.Tensor", product, build.cast(late, x.dtype))
