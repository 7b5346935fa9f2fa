"""The vendor's operators for `npu.gelu` and `npu.glu`."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.activations import GeluOp, GluBackwardOp, GluOp
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, parse_schema, require
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, implementation, vendor

_APPROXIMATE = {"erf": "none", "tanh": "tanh"}
_WITH_NPU_GELU = ("A2", "310P")


def _gelu(input: Term, approximate: str) -> Sequence[Term]:
    kind = "erf" if approximate == "none" else approximate
    return GeluOp.plan(input, kind=kind, dtype=input.dtype).results


def _geglu(input: Term, approximate: int, activate_left: bool) -> Sequence[Term]:
    kind = "tanh" if approximate else "erf"
    return GluOp.plan(input, activation=kind, gate_first=activate_left, dtype=input.dtype).results


GELU = VendorOperator(
    'npu::npu_gelu(Tensor input, *, str approximate="none") -> Tensor',
    profile_types="Gelu",
    means=_gelu,
    is_rowwise=True,
)
FAST_GELU = VendorOperator(
    "npu::npu_fast_gelu(Tensor input) -> Tensor",
    profile_types="FastGelu",
    means=lambda input: GeluOp.plan(input, kind="quick", dtype=input.dtype).results,
    is_rowwise=True,
    has_legacy_form=True,
)
SWIGLU = VendorOperator(
    "npu::npu_swiglu(Tensor input, int dim=-1) -> Tensor",
    profile_types="SwiGlu",
    means=lambda input: GluOp.plan(input, activation="silu", dtype=input.dtype).results,
    is_rowwise=True,
)
SWIGLU_BACKWARD = VendorOperator(
    "npu::npu_swiglu_backward(Tensor grad_output, Tensor input, int dim=-1) -> Tensor",
    profile_types="SwiGluGrad",
    means=lambda grad_output, input: (
        GluBackwardOp.plan(grad_output, input, activation="silu").results
    ),
)
GEGLU = VendorOperator(
    "npu::npu_geglu(Tensor input, int dim=-1, int approximate=1, "
    "bool activate_left=False) -> (Tensor, Tensor)",
    profile_types="GeGlu",
    means=_geglu,
    is_rowwise=True,
)


def _rowwise(query: Query, operator: VendorOperator, *tensors: Term, **options: Any) -> Term:
    """Plan a call on the tensors' rows, in the order in which the last tensor stores them."""
    x = tensors[-1]
    conditions.require_rank(x, 1)
    inner, rows = conditions.widest_dtype(query, *tensors), conditions.Rows(x)
    operands = [rows.operand(y, inner) for y in tensors]
    kind = TensorType.of((*operands[0].shape[:-1], query.result.shape[-1]), inner)
    guards = conditions.not_empty(query, x)
    gives = [kind] * len(parse_schema(operator.schema).returns)
    call = build.torch_npu(operator, *operands, gives=gives, guards=guards, **options)
    return rows.result(call.results[0], query.result.dtype)


@vendor("npu.gelu", *_WITH_NPU_GELU, summary="documented npu_gelu")
def npu_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    require(kind in _APPROXIMATE, "it has no quick GELU")
    return _rowwise(query, GELU, x, approximate=_APPROXIMATE[kind])


@vendor("npu.gelu", "A2", "A3", summary="quick GELU")
def npu_fast_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    # On 310P the operator of this name computes another function.
    require(kind == "quick", f"it differs from {kind} GELU by up to 0.02")
    return _rowwise(query, FAST_GELU, x)


@implementation("npu.gelu", quality=Quality.VENDOR)
def aten_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    require(kind in _APPROXIMATE, "it has no quick GELU")
    require(query.target.series not in _WITH_NPU_GELU, "npu_gelu says which GELU it means")
    has_both = query.target.series in (None, "950")
    require(kind == "tanh" or has_both, "on this NPU it always computes tanh GELU")
    inner = build.cast(x, conditions.widest_dtype(query, x))
    return build.cast(build.aten("gelu", inner, approximate=_APPROXIMATE[kind]), dtype)


@vendor("npu.glu", "A2", "A3", "950", summary="documented npu_swiglu")
def npu_swiglu(
    query: Query, x: Term, up: Term | None, activation: str, gate_first: bool, dtype: DType
) -> Term:
    require(activation == "silu", "the activation is not SiLU")
    require(up is None, "the two operands are not the halves of one tensor")
    require(gate_first, "it activates the first half")
    return _rowwise(query, SWIGLU, x)


@vendor("npu.glu_backward", "A2", "A3", "950", summary="gradient of npu_swiglu")
def npu_swiglu_backward(
    query: Query, gradient: Term, x: Term, activation: str, gate_first: bool
) -> Term:
    require(activation == "silu", "the activation is not SiLU")
    require(gate_first, "it activates the first half")
    return _rowwise(query, SWIGLU_BACKWARD, gradient, x)


@vendor("npu.glu", "A2", "A3", "310P", summary="npu_geglu")
def npu_geglu(
    query: Query, x: Term, up: Term | None, activation: str, gate_first: bool, dtype: DType
) -> Term:
    require(activation in _APPROXIMATE, "the activation is neither erf nor tanh GELU")
    require(up is None, "the two operands are not the halves of one tensor")
    approximate = int(activation == "tanh")
    return _rowwise(query, GEGLU, x, approximate=approximate, activate_left=gate_first)
