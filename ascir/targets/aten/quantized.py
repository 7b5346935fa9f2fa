"""The weight-only product on a CPU."""

from ascir.dialects.npu.quantized import Int8LinearOp, as_matrix
from ascir.dialects.torch import build
from ascir.ir import Call, TensorType, Term, require
from ascir.targets.inventory import Quality, Query, implementation


@implementation("npu.weight_only_matmul", quality=Quality.VENDOR, device="cpu")
def int8_linear(
    query: Query, x: Term, weight: Term, scale: Term, zero: Term | None, bias: Term | None
) -> Term:
    require(scale.shape[0] == 1, "torch's int8 product takes no groups")
    rows, scales = as_matrix(x), build.reshape(scale, scale.shape[1:])
    require(zero is None, "torch's int8 product takes no zero point")
    given = {"x": rows, "weight": build.transpose(weight), "scale": scales}
    kind = TensorType.of((rows.shape[0], weight.shape[1]), x.dtype)
    result = build.reshape(Call(Int8LinearOp, given, [kind]).result, query.result.shape)
    return result if bias is None else build.aten("add.Tensor", result, bias)
