"""Norms, and the modulation around them."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import Formula, apply, reduce
from ascir.dialects.kernel.composites import scaled, standardised
from ascir.dialects.npu.fused import LayoutKeepingOp, PureOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, shapes

F32 = DType.f32


def _check_channels(channels: object, *parameters: TensorType | None) -> None:
    per_channel = all(p is None or p.shape == (channels,) for p in parameters)
    check(per_channel, "the weight or bias is not one value a channel")


def _check_fits(x: TensorType, what: str, *others: TensorType) -> None:
    fits = all(shapes.broadcasts_to(other.shape, x.shape) for other in others)
    check(fits, f"{what} enlarges the result")


class RmsNormOp(LayoutKeepingOp):
    """Computes `x * rsqrt(mean(x^2) + eps) * weight` over the last axis."""

    SCHEMA = parse_schema(
        "npu::rms_norm(Tensor x, Tensor? weight=None, *, float eps, ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(
        x: TensorType, weight: TensorType | None, eps: float, dtype: DType
    ) -> list[TensorType]:
        result = computed_in_f32(x, dtype, weight)
        _check_channels(x.shape[-1], weight)
        return result


@RmsNormOp.formula
def rms_norm(x: Formula, weight: Formula | None, eps: float, dtype: DType) -> Formula:
    row = x.to(F32)
    return scaled(row * apply("rsqrt", reduce("mean", row * row) + eps), weight).to(dtype)


class _AddNormOp(PureOp):
    """The base of the operations that return a norm of `x + y`, and then that sum."""

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, y, *parameters, _ = arguments
        check(x == y, "the summands differ in shape or dtype")
        result = computed_in_f32(x, x.dtype, *parameters)
        _check_channels(x.shape[-1], *parameters)
        return [*result, *result]


class AddRmsNormOp(_AddNormOp):
    """Returns the RMSNorm of `x + y` over the last axis, and the sum `x + y`."""

    SCHEMA = parse_schema(
        "npu::add_rms_norm(Tensor x, Tensor y, Tensor? weight=None, *, "
        "float eps) -> (Tensor, Tensor)"
    )


@AddRmsNormOp.decomposition
def add_then_rms_norm(x: Term, y: Term, weight: Term | None, eps: float) -> Sequence[Term]:
    total = build.aten("add.Tensor", x, y)
    return RmsNormOp.plan(total, weight, eps=eps, dtype=x.dtype).result, total


class AddLayerNormOp(_AddNormOp):
    """Returns the LayerNorm of `x + y` over the last axis, and the sum `x + y`."""

    SCHEMA = parse_schema(
        "npu::add_layer_norm(Tensor x, Tensor y, Tensor? weight=None, Tensor? bias=None, *, "
        "float eps) -> (Tensor, Tensor)"
    )


@AddLayerNormOp.decomposition
def add_then_layer_norm(
    x: Term, y: Term, weight: Term | None, bias: Term | None, eps: float
) -> Sequence[Term]:
    total = build.aten("add.Tensor", x, y)
    return build.aten("layer_norm", total, x.shape[-1:], weight, bias, eps, gives=x.type), total


class GroupNormSiluOp(PureOp):
    """Computes `silu(group_norm(x))`, with the channels on axis 1."""

    SCHEMA = parse_schema(
        "npu::group_norm_silu(Tensor x, Tensor? weight=None, Tensor? bias=None, *, int groups, "
        "float eps) -> Tensor"
    )

    @staticmethod
    def infer(
        x: TensorType, weight: TensorType | None, bias: TensorType | None, groups: int, eps: float
    ) -> list[TensorType]:
        check(len(x.shape) >= 2, "the operand has no channel axis")
        divides = type(groups) is int and groups > 0 and x.shape[1] % groups == 0
        check(divides, "the channels are no multiple of the groups")
        _check_channels(x.shape[1], weight, bias)
        return computed_in_f32(x, x.dtype, weight, bias)


@GroupNormSiluOp.decomposition
def group_norm_then_silu(
    x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    return build.aten("silu", build.aten("group_norm", x, groups, weight, bias, eps, gives=x.type))


class AdaLayerNormOp(LayoutKeepingOp):
    """Computes `layer_norm(x, weight, bias) * factor + shift`. `factor` is often `1 + scale`."""

    SCHEMA = parse_schema(
        "npu::ada_layer_norm(Tensor x, Tensor factor, Tensor shift, Tensor? weight=None, "
        "Tensor? bias=None, *, float eps, ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, factor, shift, weight, bias, _eps, dtype = arguments
        result = computed_in_f32(x, dtype, factor, shift, weight, bias)
        _check_channels(x.shape[-1], weight, bias)
        _check_fits(x, "the modulation", factor, shift)
        return result


@AdaLayerNormOp.formula
def ada_layer_norm(
    x: Formula,
    factor: Formula,
    shift: Formula,
    weight: Formula | None,
    bias: Formula | None,
    eps: float,
    dtype: DType,
) -> Formula:
    normed = scaled(standardised(x.to(F32), eps), weight, bias)
    return scaled(normed, factor, shift).to(dtype)


@AdaLayerNormOp.decomposition
def layer_norm_then_modulate(
    x: Term,
    factor: Term,
    shift: Term,
    weight: Term | None,
    bias: Term | None,
    eps: float,
    dtype: DType,
) -> Term:
    wide = build.cast(x, F32)
    affine = (y and build.cast(y, F32) for y in (weight, bias))
    normed = build.aten("layer_norm", wide, x.shape[-1:], *affine, eps, gives=wide.type)
    modulated = build.aten("add.Tensor", build.aten("mul.Tensor", normed, factor), shift)
    return build.cast(modulated, dtype)


class GatedResidualOp(LayoutKeepingOp):
    """Computes `x + y * gate`. It rounds `y * gate` to the dtype `product` first."""

    SCHEMA = parse_schema(
        "npu::gated_residual(Tensor x, Tensor y, Tensor gate, *, ScalarType product, "
        "ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(
        x: TensorType, y: TensorType, gate: TensorType, product: DType, dtype: DType
    ) -> list[TensorType]:
        _check_fits(x, "the update", y, gate)
        return computed_in_f32(x, dtype, y, gate, TensorType.of((), product))


@GatedResidualOp.formula
def gated_residual(x: Formula, y: Formula, gate: Formula, product: DType, dtype: DType) -> Formula:
    return (x.to(F32) + scaled(y.to(F32), gate).to(product).to(F32)).to(dtype)


@samples
def _hidden_states(dtype: DType) -> list[Call]:
    x, channel, gate = tensor(dtype, 2, 64, 64), tensor(dtype, 64), tensor(dtype, 2, 1, 64)
    return [
        RmsNormOp.plan(x, channel, eps=1e-6, dtype=dtype),
        AddRmsNormOp.plan(x, x, channel, eps=1e-6),
        AddLayerNormOp.plan(x, x, channel, channel, eps=1e-5),
        GroupNormSiluOp.plan(x, channel, channel, groups=8, eps=1e-5),
        AdaLayerNormOp.plan(x, gate, gate, eps=1e-6, dtype=dtype),
        GatedResidualOp.plan(x, x, gate, product=dtype, dtype=dtype),
    ]
