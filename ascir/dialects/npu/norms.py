"""The npu dialect's norms, rotations and activations.

Each takes f16, bf16 or f32, computes in f32, and rounds once, to `dtype` where it has one.
"""

from __future__ import annotations

from typing import Any

from ascir.dialects.npu.fused import FusedOp
from ascir.ir import shapes
from ascir.ir.call import CallOp, check
from ascir.ir.dtypes import DType
from ascir.ir.schema import parse_schema
from ascir.ir.types import TensorType

GELUS = ("erf", "tanh", "quick")
_FLOATS = (DType.f16, DType.bf16, DType.f32)


def _like(x: TensorType, dtype: DType, *others: TensorType | None) -> list[TensorType]:
    check(x.shape, "the operand has no axis")
    dtypes = (dtype, x.dtype, *(other.dtype for other in others if other))
    check(all(found in _FLOATS for found in dtypes), "a dtype is not f16, bf16 or f32")
    return [TensorType.of(x.shape, dtype)]


def _check_channels(channels: object, *parameters: TensorType | None) -> None:
    per_channel = all(p is None or p.shape == (channels,) for p in parameters)
    check(per_channel, "the weight or bias is not one value a channel")


def _check_fits(x: TensorType, what: str, *others: TensorType) -> None:
    check(
        all(shapes.broadcasts_to(o.shape, x.shape) for o in others), f"{what} enlarges the result"
    )


class RmsNormOp(FusedOp):
    """`x * rsqrt(mean(x^2) + eps) * weight` over the last axis."""

    name = "npu.rms_norm"
    SCHEMA = parse_schema(
        "npu::rms_norm(Tensor x, Tensor? weight=None, *, float eps, ScalarType dtype) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, weight, _, dtype = arguments
        result = _like(x, dtype, weight)
        _check_channels(x.shape[-1], weight)
        return result


class _AddNormOp(FusedOp):
    """Gives the norm of `x + y` over the last axis, then that sum."""

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, y, *parameters, _ = arguments
        check(x == y, "the summands differ in shape or dtype")
        result = _like(x, x.dtype, *parameters)
        _check_channels(x.shape[-1], *parameters)
        return result * 2


class AddRmsNormOp(_AddNormOp):
    name = "npu.add_rms_norm"
    SCHEMA = parse_schema(
        "npu::add_rms_norm(Tensor x, Tensor y, Tensor? weight=None, *, "
        "float eps) -> (Tensor, Tensor)"
    )


class AddLayerNormOp(_AddNormOp):
    name = "npu.add_layer_norm"
    SCHEMA = parse_schema(
        "npu::add_layer_norm(Tensor x, Tensor y, Tensor? weight=None, Tensor? bias=None, *, "
        "float eps) -> (Tensor, Tensor)"
    )


class GroupNormSiluOp(FusedOp):
    """`silu(group_norm(x))`, with the channels on axis 1."""

    name = "npu.group_norm_silu"
    SCHEMA = parse_schema(
        "npu::group_norm_silu(Tensor x, Tensor? weight=None, Tensor? bias=None, *, int groups, "
        "float eps) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, weight, bias, groups, _ = arguments
        check(len(x.shape) >= 2, "the operand has no channel axis")
        divides = type(groups) is int and groups > 0 and x.shape[1] % groups == 0
        check(divides, "the channels are no multiple of the groups")
        _check_channels(x.shape[1], weight, bias)
        return _like(x, x.dtype, weight, bias)


class AdaLayerNormOp(FusedOp):
    """`layer_norm(x, weight, bias) * factor + shift`. The usual factor is `1 + scale`."""

    name = "npu.ada_layer_norm"
    SCHEMA = parse_schema(
        "npu::ada_layer_norm(Tensor x, Tensor factor, Tensor shift, Tensor? weight=None, "
        "Tensor? bias=None, *, float eps, ScalarType dtype) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, factor, shift, weight, bias, _, dtype = arguments
        result = _like(x, dtype, factor, shift, weight, bias)
        _check_channels(x.shape[-1], weight, bias)
        _check_fits(x, "the modulation", factor, shift)
        return result


class GatedResidualOp(FusedOp):
    """`x + y * gate`, the product rounded to `product` first."""

    name = "npu.gated_residual"
    SCHEMA = parse_schema(
        "npu::gated_residual(Tensor x, Tensor y, Tensor gate, *, ScalarType product, "
        "ScalarType dtype) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, y, gate, product, dtype = arguments
        _check_fits(x, "the update", y, gate)
        return _like(x, dtype, y, gate, TensorType.of((), product))


class RotaryOp(FusedOp):
    """`x * cos + turned * sin`, where turning takes each pair (a, b) to (-b, a).

    A pair is neighbours if `interleaved`, else an element of each half of the last axis. The tables
    hold a value for each element, or for each pair. `unit_tables` says that they lie in [-1, 1].
    """

    name = "npu.rotary"
    SCHEMA = parse_schema(
        "npu::rotary(Tensor x, Tensor cos, Tensor sin, *, bool interleaved=False, "
        "bool unit_tables=False, ScalarType dtype) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, cos, sin, _, _, dtype = arguments
        result, depth = _like(x, dtype, cos, sin), x.shape[-1]
        check(type(depth) is int and depth % 2 == 0, "the last axis is not a constant, even size")
        check(cos.shape == sin.shape, "the tables differ in shape")
        check(cos.shape[-1:] in ((depth,), (depth // 2,)), "the tables have the wrong width")
        check(shapes.broadcasts_to(cos.shape[:-1], x.shape[:-1]), "the tables enlarge the result")
        return result


class GeluOp(FusedOp):
    """`kind` is "erf", "tanh", or "quick" for `x * sigmoid(1.702 * x)`."""

    name = "npu.gelu"
    SCHEMA = parse_schema("npu::gelu(Tensor x, *, str kind, ScalarType dtype) -> Tensor")

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, kind, dtype = arguments
        check(kind in GELUS, f"the kind is not one of {', '.join(GELUS)}")
        return _like(x, dtype)


class GluOp(FusedOp):
    """`activation(x) * up`, by "silu" or a kind of GELU.

    Without `up`, the two are the halves of x's last axis, and `gate_first` says which is activated.
    """

    name = "npu.glu"
    SCHEMA = parse_schema(
        "npu::glu(Tensor x, Tensor? up=None, *, str activation, bool gate_first=True, "
        "ScalarType dtype) -> Tensor"
    )

    @classmethod
    def infer(cls, *arguments: Any) -> list[TensorType]:
        x, up, activation, _, dtype = arguments
        check(activation in ("silu", *GELUS), "the activation is unknown")
        result = _like(x, dtype, up)
        if up is not None:
            check(up.shape == x.shape, "the gate and what it gates differ in shape")
            return result
        check(x.shape[-1] % 2 == 0, "the last axis is not even")
        return [TensorType.of((*x.shape[:-1], x.shape[-1] // 2), dtype)]


OPERATIONS: tuple[type[CallOp], ...] = (
    *(RmsNormOp, AddRmsNormOp, AddLayerNormOp, GroupNormSiluOp, AdaLayerNormOp),
    *(GatedResidualOp, RotaryOp, GeluOp, GluOp),
)
