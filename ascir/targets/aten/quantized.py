"""The weight-only matmul on a CPU."""

from ascir.dialects.npu.quantized import Int8LinearOp, as_matrix
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, require
from ascir.targets.inventory import Quality, Query, implementation


@implementation("npu.weight_only_matmul", quality=Quality.VENDOR, device="cpu")
def int8_linear(
    query: Query, x: Term, weight: Term, scale: Term, zero: Term | None, bias: Term | None
) -> Term:
    require(scale.shape[0] == 1, "torch's int8 matmul takes no groups")
    require(zero is None, "torch's int8 matmul takes no zero point")
    dtype = bias.dtype if bias else x.dtype  # A wide bias is added to a result that is as wide.
    rows, scales = build.cast(as_matrix(x), dtype), build.reshape(scale, scale.shape[1:])
    if dtype is DType.bf16:  # Torch's matmul for a few rows wants this, and it has f32's range.
        scales = build.cast(scales, dtype)
    given = {"x": rows, "weight": build.transpose(weight), "scale": scales}
    kind = TensorType.of((rows.shape[0], weight.shape[1]), dtype)
    result = build.reshape(Call(Int8LinearOp, given, [kind]).result, query.result.shape)
    return result if bias is None else build.cast(build.aten("add.Tensor", result, bias), x.dtype)
