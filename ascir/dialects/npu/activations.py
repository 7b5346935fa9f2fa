"""GELU and the gated linear units."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.kernel.composites import activated, scaled, slope
from ascir.dialects.npu.fused import LayoutKeepingOp, PureOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema

GELUS = ("erf", "tanh", "quick")


class GeluOp(LayoutKeepingOp):
    """Computes GELU. `kind` is "erf", "tanh", or "quick" for `x * sigmoid(1.702 * x)`."""

    SCHEMA = parse_schema("npu::gelu(Tensor x, *, str kind, ScalarType dtype) -> Tensor")

    @staticmethod
    def infer(x: TensorType, kind: str, dtype: DType) -> list[TensorType]:
        check(kind in GELUS, f"the kind is not one of {', '.join(GELUS)}")
        return computed_in_f32(x, dtype)


@GeluOp.formula
def any_gelu(x: Formula, kind: str, dtype: DType) -> Formula:
    return activated(x.to(DType.f32), kind).to(dtype)


class ActivationBackwardOp(LayoutKeepingOp):
    """Computes `gradient * activation'(x)`, for "silu" or a kind of GELU."""

    SCHEMA = parse_schema(
        "npu::activation_backward(Tensor gradient, Tensor x, *, str activation) -> Tensor"
    )

    @staticmethod
    def infer(gradient: TensorType, x: TensorType, activation: str) -> list[TensorType]:
        check(activation in ("silu", *GELUS), "the activation is unknown")
        check(gradient.shape == x.shape, "the gradient has another shape")
        return computed_in_f32(x, x.dtype, gradient)


@ActivationBackwardOp.formula
def activation_backward(gradient: Formula, x: Formula, activation: str) -> Formula:
    return (gradient.to(DType.f32) * slope(x.to(DType.f32), activation)).to(x.dtype)


@GeluOp.gradient
def _of_gelu(gradients: Sequence[Term], _: Any, x: Term, kind: str, dtype: DType) -> Sequence[Term]:
    return ActivationBackwardOp.plan(gradients[0], x, activation=kind).results


class GluOp(PureOp):
    """Computes `activation(x) * up`, for "silu" or a kind of GELU.

    Without `up`, the two operands are the halves of the last axis of `x`, and `gate_first` says
    which half is activated.
    """

    SCHEMA = parse_schema(
        "npu::glu(Tensor x, Tensor? up=None, *, str activation, bool gate_first=True, "
        "ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(
        x: TensorType, up: TensorType | None, activation: str, gate_first: bool, dtype: DType
    ) -> list[TensorType]:
        check(activation in ("silu", *GELUS), "the activation is unknown")
        result = computed_in_f32(x, dtype, up)
        if up is not None:
            check(up.shape == x.shape, "the gate and what it gates differ in shape")
            return result
        check(x.shape[-1] % 2 == 0, "the last axis is not even")
        return [TensorType.of((*x.shape[:-1], x.shape[-1] // 2), dtype)]


def _halves(x: Formula, gate_first: bool) -> list[Formula]:
    """Return the gate, and then the half that it gates."""
    width = x.shape[-1] // 2
    starts = (0, width) if gate_first else (width, 0)
    return [formulas.narrow(x, len(x.shape) - 1, start, width) for start in starts]


@GluOp.formula
def glu(x: Formula, up: Formula | None, activation: str, gate_first: bool, dtype: DType) -> Formula:
    gate, gated = _halves(x, gate_first) if up is None else (x, up)
    return (activated(gate.to(DType.f32), activation) * gated.to(DType.f32)).to(dtype)


def _of_gate_and_up(gradient: Formula, gate: Formula, up: Formula, kind: str) -> list[Formula]:
    of_up = glu(gate, gradient, kind, True, up.dtype)
    return [activation_backward(scaled(gradient.to(DType.f32), up), gate, kind), of_up]


class GateBackwardOp(PureOp):
    """Computes the gradients of an `npu.glu` that has two operands."""

    SCHEMA = parse_schema(
        "npu::gate_backward(Tensor gradient, Tensor x, Tensor up, *, str activation) -> "
        "(Tensor, Tensor)"
    )

    @staticmethod
    def infer(
        gradient: TensorType, x: TensorType, up: TensorType, activation: str
    ) -> list[TensorType]:
        (gated,) = GluOp.infer(x, up, activation, True, gradient.dtype)
        check(gated == gradient, "the gradient has another shape")
        return [x, up]


@GateBackwardOp.formula
def gate_backward(gradient: Formula, x: Formula, up: Formula, activation: str) -> Formula:
    return formulas.Several(x.shape, x.dtype, tuple(_of_gate_and_up(gradient, x, up, activation)))


class GluBackwardOp(PureOp):
    """Computes the gradient of an `npu.glu` that has one operand."""

    SCHEMA = parse_schema(
        "npu::glu_backward(Tensor gradient, Tensor x, *, str activation, "
        "bool gate_first=True) -> Tensor"
    )

    @staticmethod
    def infer(
        gradient: TensorType, x: TensorType, activation: str, gate_first: bool
    ) -> list[TensorType]:
        (gated,) = GluOp.infer(x, None, activation, gate_first, gradient.dtype)
        check(gated == gradient, "the gradient is not half as wide as the operand")
        return [TensorType.of(x.shape, x.dtype)]


@GluBackwardOp.formula
def glu_backward(gradient: Formula, x: Formula, activation: str, gate_first: bool) -> Formula:
    gate, up = _halves(x, gate_first)
    parts = _of_gate_and_up(gradient, gate, up, activation)
    return formulas.concat(parts if gate_first else parts[::-1], len(x.shape) - 1)


@GluOp.gradient
def _of_glu(gradients: Sequence[Term], _: Any, *arguments: Any) -> Sequence[Term]:
    x, up, activation, gate_first, _ = arguments
    if up is not None:
        return GateBackwardOp.plan(gradients[0], x, up, activation=activation).results
    return GluBackwardOp.plan(gradients[0], x, activation=activation, gate_first=gate_first).results


@samples
def _each_activation(dtype: DType) -> list[Call]:
    x, half = tensor(dtype, 128, 1024), tensor(dtype, 128, 512)
    return [
        *(GeluOp.plan(x, kind=kind, dtype=dtype) for kind in GELUS),
        *(GluOp.plan(x, activation=kind, dtype=dtype) for kind in ("silu", "erf")),
        ActivationBackwardOp.plan(x, x, activation="erf"),
        GateBackwardOp.plan(x, x, x, activation="silu"),
        GluBackwardOp.plan(half, x, activation="silu"),
    ]
