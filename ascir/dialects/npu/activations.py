"""GELU and the gated linear units."""

from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.kernel.composites import activated
from ascir.dialects.npu.fused import FusedOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, KeepsLayout, SchemaEffects, TensorType, check, parse_schema

GELUS = ("erf", "tanh", "quick")


class GeluOp(FusedOp):
    """`kind` is "erf", "tanh", or "quick" for `x * sigmoid(1.702 * x)`."""

    name = "npu.gelu"
    traits = traits_def(SchemaEffects(), KeepsLayout())
    SCHEMA = parse_schema("npu::gelu(Tensor x, *, str kind, ScalarType dtype) -> Tensor")

    @staticmethod
    def infer(x: TensorType, kind: str, dtype: DType) -> list[TensorType]:
        check(kind in GELUS, f"the kind is not one of {', '.join(GELUS)}")
        return computed_in_f32(x, dtype)


@GeluOp.formula
def any_gelu(x: Formula, kind: str, dtype: DType) -> Formula:
    return activated(x.to(DType.f32), kind).to(dtype)


class GluOp(FusedOp):
    """`activation(x) * up`, by "silu" or a kind of GELU.

    Without `up`, the two are the halves of x's last axis, and `gate_first` says which is activated.
    """

    name = "npu.glu"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        "npu::glu(Tensor x, Tensor? up=None, *, str activation, bool gate_first=True, "
        "ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, up, activation, _, dtype = arguments
        check(activation in ("silu", *GELUS), "the activation is unknown")
        result = computed_in_f32(x, dtype, up)
        if up is not None:
            check(up.shape == x.shape, "the gate and what it gates differ in shape")
            return result
        check(x.shape[-1] % 2 == 0, "the last axis is not even")
        return [TensorType.of((*x.shape[:-1], x.shape[-1] // 2), dtype)]


@GluOp.formula
def glu(x: Formula, up: Formula | None, activation: str, gate_first: bool, dtype: DType) -> Formula:
    if up is None:
        width = x.shape[-1] // 2
        halves = [formulas.narrow(x, len(x.shape) - 1, start, width) for start in (0, width)]
        gate, gated = halves if gate_first else halves[::-1]
    else:
        gate, gated = x, up
    return (activated(gate.to(DType.f32), activation) * gated.to(DType.f32)).to(dtype)


@samples
def _each_activation(dtype: DType) -> list[Call]:
    x = tensor(dtype, 128, 1024)
    gelus = [GeluOp.plan(x, kind=kind, dtype=dtype) for kind in GELUS]
    return gelus + [GluOp.plan(x, activation=kind, dtype=dtype) for kind in ("silu", "erf")]
