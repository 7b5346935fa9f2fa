"""Ways to run the npu dialect's norms, and the modulation around them."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.dtypes import DType
from ascir.dialects.types import TensorType
from ascir.plans import ops
from ascir.plans.formulas import Formula, apply, read, reduce
from ascir.plans.refusal import require
from ascir.plans.terms import Call, Term
from ascir.targets import vendor
from ascir.targets.implementations.reductions import scaled, standardised
from ascir.targets.inventory import Quality, Query, implementation, kernel
from ascir.targets.samples import samples, tensor
from ascir.targets.unfused import unfused

F32 = DType.f32


def _parameter(
    given: Term | None, default: float, channels: Term, dtype: DType, axis: int = -1
) -> Term:
    """The vendor's operators want every parameter. One that is made here is made once, at load."""
    if given is None:
        return ops.full((channels.shape[axis],), default, dtype)
    require(given.dtype is dtype or dtype is F32, f"the weight is {given.dtype}, not {dtype}")
    return ops.contiguous(ops.cast(given, dtype))


def _statistics(x: Term) -> TensorType:
    return TensorType.of((*x.shape[:-1], 1), F32)


def _require_long_rows_on_310p(query: Query, x: Term) -> None:
    is_long = query.bounds.at_most(32, x.shape[-1] * x.dtype.size)
    require(is_long or query.target.series != "310P", "on 310P a row holds at least 32 bytes")


@kernel("npu.rms_norm")
def rms_norm(query: Query, x: Term, weight: Term | None, eps: float, dtype: DType) -> Formula:
    row = read(x).to(F32)
    return scaled(row * apply("rsqrt", reduce("mean", row * row) + eps), weight).to(dtype)


@implementation("npu.rms_norm", quality=Quality.VENDOR)
def npu_rms_norm(query: Query, x: Term, weight: Term | None, eps: float, dtype: DType) -> Term:
    vendor.require_series(query, "A2", "A3", "310P", "950", lacking="RMSNorm operator")
    vendor.require_rank(x, 2)
    one_dtype = query.target.series == "310P"
    inner = vendor.widest_dtype(query, x, *([weight] if weight and one_dtype else []))
    rows = vendor.Rows(x)
    operand = rows.operand(x, inner)
    _require_long_rows_on_310p(query, operand)
    gamma = _parameter(weight, 1, x, inner if weight is None or weight.dtype is inner else F32)
    gives = [operand.type, _statistics(operand)]
    call = ops.torch_npu("npu_rms_norm", operand, gamma, epsilon=float(eps), gives=gives)
    return rows.result(call.results[0], dtype)


@implementation("npu.add_rms_norm", "npu.add_layer_norm", quality=Quality.VENDOR)
def npu_add_norm(query: Query, x: Term, y: Term, *rest: Term | float | None) -> Sequence[Term]:
    """`npu_add_rms_norm` or `npu_add_layer_norm`, which differ in their statistics."""
    newest = ["950"] * (query.operation == "npu.add_rms_norm")
    vendor.require_series(query, "A2", "A3", "310P", *newest, lacking="fused add and norm")
    vendor.require_rank(x, 1)
    dtype, rows = vendor.widest_dtype(query, x), vendor.Rows(x)
    _require_long_rows_on_310p(query, x)
    left, right = rows.operand(x, dtype), rows.operand(y, dtype)
    defaults = {"weight": 1, "bias": 0}
    parameters = [
        _parameter(query.arguments[k], v, x, dtype)
        for k, v in defaults.items()
        if k in query.arguments
    ]
    call = ops.torch_npu(
        query.operation.replace(".", "_"),
        *(left, right, *parameters),
        epsilon=float(query.arguments["eps"]),
        **({"additional_output": True} if "bias" in query.arguments else {}),
        gives=[left.type, *[_statistics(left)] * len(parameters), left.type],
        guards=vendor.not_empty(query, x),
    )
    return [rows.result(call.results[index], dtype) for index in (0, -1)]


@implementation("npu.add_rms_norm", quality=Quality.DECOMPOSITION)
def add_then_rms_norm(
    query: Query, x: Term, y: Term, weight: Term | None, eps: float
) -> Sequence[Term]:
    total = ops.aten("add.Tensor", x, y)
    return ops.npu("rms_norm", total, weight, eps=eps, dtype=x.dtype).result, total


@implementation("npu.add_layer_norm", quality=Quality.DECOMPOSITION)
def add_then_layer_norm(
    query: Query, x: Term, y: Term, weight: Term | None, bias: Term | None, eps: float
) -> Sequence[Term]:
    total = ops.aten("add.Tensor", x, y)
    return ops.aten("layer_norm", total, x.shape[-1:], weight, bias, eps, gives=x.type), total


@implementation("npu.group_norm_silu", quality=Quality.VENDOR)
def npu_group_norm_silu(
    query: Query, x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    vendor.require_series(query, "A2", "310P", lacking="documented GroupNorm with SiLU")
    vendor.require_rank(x, 2)
    require(eps > 0, "eps is not positive")
    dtype = vendor.widest_dtype(query, x)
    statistics = TensorType.of((x.shape[0], groups), dtype)
    return ops.torch_npu(
        "npu_group_norm_silu",
        *(ops.contiguous(x), _parameter(weight, 1, x, dtype, 1), _parameter(bias, 0, x, dtype, 1)),
        groups,
        eps=float(eps),
        gives=[x.type, statistics, statistics],
        guards=vendor.not_empty(query, x),
    ).results[0]


@implementation("npu.group_norm_silu", quality=Quality.DECOMPOSITION)
def group_norm_then_silu(
    query: Query, x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    return ops.aten("silu", ops.aten("group_norm", x, groups, weight, bias, eps, gives=x.type))


@kernel("npu.ada_layer_norm")
def ada_layer_norm(
    query: Query,
    x: Term,
    factor: Term,
    shift: Term,
    weight: Term | None,
    bias: Term | None,
    eps: float,
    dtype: DType,
) -> Formula:
    normed = scaled(standardised(read(x).to(F32), eps), weight, bias)
    return scaled(normed, factor, shift).to(dtype)


@implementation("npu.ada_layer_norm", quality=Quality.DECOMPOSITION)
def layer_norm_then_modulate(
    query: Query,
    x: Term,
    factor: Term,
    shift: Term,
    weight: Term | None,
    bias: Term | None,
    eps: float,
    dtype: DType,
) -> Term:
    wide = ops.cast(x, F32)
    affine = (y and ops.cast(y, F32) for y in (weight, bias))
    normed = ops.aten("layer_norm", wide, x.shape[-1:], *affine, eps, gives=wide.type)
    return ops.cast(ops.aten("add.Tensor", ops.aten("mul.Tensor", normed, factor), shift), dtype)


@kernel("npu.gated_residual")
def gated_residual(
    query: Query, x: Term, y: Term, gate: Term, product: DType, dtype: DType
) -> Formula:
    return (read(x).to(F32) + scaled(read(y).to(F32), gate).to(product).to(F32)).to(dtype)


unfused_rms_norm, unfused_gated_residual = unfused(rms_norm), unfused(gated_residual)


@samples("npu.rms_norm", "npu.add_rms_norm", "npu.add_layer_norm")
@samples("npu.group_norm_silu", "npu.ada_layer_norm", "npu.gated_residual")
def _hidden_states(dtype: DType) -> list[Call]:
    x, channel, gate = tensor(dtype, 2, 64, 64), tensor(dtype, 64), tensor(dtype, 2, 1, 64)
    return [
        ops.npu("rms_norm", x, channel, eps=1e-6, dtype=dtype),
        ops.npu("add_rms_norm", x, x, channel, eps=1e-6),
        ops.npu("add_layer_norm", x, x, channel, channel, eps=1e-5),
        ops.npu("group_norm_silu", x, channel, channel, groups=8, eps=1e-5),
        ops.npu("ada_layer_norm", x, gate, gate, eps=1e-6, dtype=dtype),
        ops.npu("gated_residual", x, x, gate, product=dtype, dtype=dtype),
    ]
