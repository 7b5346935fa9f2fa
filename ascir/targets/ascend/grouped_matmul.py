"""Ways to run `npu.grouped_matmul`."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import layouts
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.ir.terms import Call, Term
from ascir.targets.ascend.conditions import Limits, packed, require_dtype, require_series
from ascir.targets.inventory import Quality, Query, implementation

_MAX_GROUPS = 128
_MAX_INNERMOST = 65535


@implementation("npu.grouped_matmul", quality=Quality.VENDOR)
def npu_grouped_matmul(
    query: Query, inputs: Sequence[Term], weights: Sequence[Term], biases: Sequence[Term]
) -> Sequence[Term]:
    require_series(query, "A2", "A3", "950", lacking="multi-tensor grouped matmul")
    # The vendor's pages disagree on fp32 with several tensors.
    require_dtype(query, inputs[0], DType.f16, DType.bf16)
    require(len(inputs) <= _MAX_GROUPS, f"there are more than {_MAX_GROUPS} groups")
    transposed, limits = layouts.is_transposed(weights[0]), Limits(query)
    for x, weight in zip(inputs, weights, strict=True):
        require(not layouts.is_transposed(x), "an input is a transposed view")
        require(layouts.is_transposed(weight) == transposed, "only some weights are transposed")
        limits.within(x.shape[0], None, "the number of rows")
        limits.within(x.shape[1], _MAX_INNERMOST, "the inner size")
        limits.within(weight.shape[1], None if transposed else _MAX_INNERMOST, "the output width")
    bias_dtype = DType.f32 if inputs[0].dtype is DType.bf16 else DType.f16
    return build.torch_npu(
        "npu_grouped_matmul",
        tuple(map(build.contiguous, inputs)),
        tuple(packed(weight, transposed) for weight in weights),
        bias=tuple(packed(build.cast(bias, bias_dtype), False) for bias in biases) or None,
        group_type=-1,
        gives=query.results,
        guards=limits.guards,
    ).results


@implementation("npu.grouped_matmul", quality=Quality.DECOMPOSITION)
def separate_products(
    query: Query, inputs: Sequence[Term], weights: Sequence[Term], biases: Sequence[Term]
) -> Sequence[Term]:
    if not biases:
        return list(map(build.matmul, inputs, weights))
    return [build.aten("addmm", *group) for group in zip(biases, inputs, weights, strict=True)]


@samples("npu.grouped_matmul")
def _towers(dtype: DType) -> list[Call]:
    return [
        build.npu("grouped_matmul", (tensor(dtype, 200, 32),) * 8, (tensor(dtype, 32, 64),) * 8)
    ]
