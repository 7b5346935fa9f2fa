"""The matmul in FP8 and in the microscaling (MX) formats."""

from typing import Any

from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema

BY_TOKEN, BY_BLOCK, MXFP8, MXFP4 = "fp8 by token", "fp8 by block", "mxfp8", "mxfp4"
BLOCK, MX_BLOCK = 128, 32


class ScaledMatmulOp(PureOp):
    """Rounds `x` as its scheme says, multiplies it by `weight * scale`, and adds `bias`.

    With "fp8 by token" a row of `x` and a column of the weight each have a scale. With "fp8 by
    block", 128 elements of a row have one, and 128 x 128 of the weight. With "mxfp8" and "mxfp4",
    32 elements along the inner axis share an exponent, in u8. Two fp4 of that axis share a u8.
    """

    SCHEMA = parse_schema(
        "npu::scaled_matmul(Tensor x, Tensor weight, Tensor scale, Tensor? bias=None, *, "
        "str scheme) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, scale, bias, scheme = arguments
        check(scheme in (BY_TOKEN, BY_BLOCK, MXFP8, MXFP4), "the scheme is unknown")
        check(
            x.dtype in FLOATS and len(x.shape) >= 2 and len(weight.shape) == 2,
            "it is no matmul with a matrix",
        )
        inner, columns = x.shape[-1], weight.shape[1]
        check(type(inner) is type(columns) is int, "the weight's size is symbolic")
        rows, dtype = (inner / 2, DType.u8) if scheme == MXFP4 else (inner, DType.f8e4m3fn)
        check((weight.shape[0], weight.dtype) == (rows, dtype), "the weight does not fit")
        wanted = {
            BY_TOKEN: TensorType.of((1, columns), DType.f32),
            BY_BLOCK: TensorType.of((-(-inner // BLOCK), -(-columns // BLOCK)), DType.f32),
        }.get(scheme, TensorType.of((-(-inner // MX_BLOCK), columns), DType.u8))
        check(scale == wanted, f"the scale is not {wanted}")
        kinds = (TensorType.of((columns,), own) for own in FLOATS)
        check(bias in (None, *kinds), "the bias is not [columns]")
        return [TensorType.of((*x.shape[:-1], columns), x.dtype)]


@ScaledMatmulOp.decomposition
def scaled_linear(x: Term, weight: Term, scale: Term, bias: Term | None, scheme: str) -> Term:
    given = {"weight": build.transpose(weight), "scale": build.transpose(scale), "bias": bias}
    kind = TensorType.of((*x.shape[:-1], weight.shape[1]), x.dtype)
    own = overload_class("torch.ascir.scaled_linear")
    return Call(own, {"x": x, **given, "scheme": scheme}, [kind]).result


@samples
def _fp8_and_mx(dtype: DType) -> list[Call]:
    x, weight = tensor(dtype, 32, 128), tensor(DType.f8e4m3fn, 128, 128)
    scales = {
        BY_TOKEN: tensor(DType.f32, 1, 128),
        BY_BLOCK: tensor(DType.f32, 1, 1),
        MXFP8: tensor(DType.u8, 4, 128),
    }
    return [ScaledMatmulOp.plan(x, weight, scale, scheme=name) for name, scale in scales.items()]
