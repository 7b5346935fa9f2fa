"""Fits wide scales, zero points and biases to the matmuls that take them in half precision.

Each is split into a part that half precision holds, and a rest that `npu.corrected` applies to the
result. For usual weights nothing is left, which is known once they are loaded.
"""

from ascir.dialects.npu.quantized import CorrectedOp, unless_all
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Term

_F16_SCALES = (2.0**-14, 2.0**5)
"""The range of a scale. Below it a scale is subnormal, and above it a weight may overflow."""
_F16_BIASES = (-65504.0, 65504.0)
_ZEROS = (-256.0, 256.0)


class Narrowed:
    """The `scale`, `zero` and `bias` that the matmul takes for an input of `dtype`."""

    def __init__(self, dtype: DType, scale: Term, zero: Term | None, bias: Term | None) -> None:
        factor = offsets = bias_left = None
        if zero is not None and zero.dtype is not dtype:
            wide, zero = zero, build.cast(build.aten("clamp", zero, *_ZEROS), dtype)
            lost = build.aten("sub.Tensor", build.cast(zero, DType.f32), wide)
            offsets = build.aten("mul.Tensor", lost, scale)
        if dtype is DType.f16 and scale.dtype is not dtype:
            largest = build.aten("amax", build.aten("abs", scale), (scale.rank - 2,), True)
            ratio = build.aten("div.Tensor", largest, build.aten("clamp", largest, *_F16_SCALES))
            factor = build.where(build.compare("gt", largest, 0), ratio, 1, DType.f32)
            scale = build.aten("div.Tensor", scale, factor)
        if bias is not None and dtype is DType.bf16:  # Beside bf16 the vendor takes a bias in f32.
            bias = build.cast(bias, DType.f32)
        elif bias is not None and (factor or bias.dtype is not dtype):
            bias, bias_left = _split_bias(build.cast(bias, DType.f32), scale, factor)
        self.scale, self.zero, self.bias = build.cast(scale, dtype), zero, bias
        self._left = factor, bias_left, offsets

    def corrected(self, product: Term, x: Term, counts: Term | None = None) -> Term:
        """Apply what is left. `counts` has the rows of each expert, if the weights are experts'."""
        if not any(self._left):
            return product
        factor, bias, offsets = self._left
        arguments = {
            "product": product,
            "factor": factor and unless_all(factor, 1),
            "bias": bias and unless_all(bias, 0),
            "offsets": offsets and unless_all(offsets, 0),
            "x": offsets and x,
            "counts": counts,
        }
        return Call(CorrectedOp, arguments, [product.type]).result


def _split_bias(bias: Term, scale: Term, factor: Term | None) -> tuple[Term, Term]:
    held = build.aten("clamp", bias, *_F16_BIASES)
    if factor is None:
        return build.cast(held, DType.f16), build.aten("sub.Tensor", bias, _rounded(held))
    is_unscaled = build.compare("eq", build.reshape(factor, bias.shape), 1)
    held = build.where(is_unscaled, held, 0, DType.f32)  # The factor would scale it too.
    # Beside a rounded scale, the rounding of a bias is too small to be worth a launch.
    error = build.aten("abs", build.aten("sub.Tensor", scale, _rounded(scale)))
    is_rounded = build.compare("gt", build.aten("amax", error, (0,)), 0)
    counted = build.where(is_rounded, held, _rounded(held), DType.f32)
    return build.cast(held, DType.f16), build.aten("sub.Tensor", bias, counted)


def _rounded(x: Term) -> Term:
    return build.cast(build.cast(x, DType.f16), DType.f32)
