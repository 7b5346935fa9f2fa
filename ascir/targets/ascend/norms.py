"""Ways to run the npu dialect's norms, and the modulation around them."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.kernel.formulas import Formula, apply, read, reduce
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.ir.terms import Call, Term
from ascir.ir.types import TensorType
from ascir.targets.ascend import conditions
from ascir.targets.aten.reductions import scaled, standardised
from ascir.targets.inventory import Quality, Query, implementation, kernel
from ascir.targets.unfused import unfused

F32 = DType.f32


def _parameter(
    given: Term | None, default: float, channels: Term, dtype: DType, axis: int = -1
) -> Term:
    """The vendor's operators want every parameter. One that is made here is made once, at load."""
    if given is None:
        return build.full((channels.shape[axis],), default, dtype)
    require(given.dtype is dtype or dtype is F32, f"the weight is {given.dtype}, not {dtype}")
    return build.contiguous(build.cast(given, dtype))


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
    conditions.require_series(query, "A2", "A3", "310P", "950", lacking="RMSNorm operator")
    conditions.require_rank(x, 2)
    one_dtype = query.target.series == "310P"
    inner = conditions.widest_dtype(query, x, *([weight] if weight and one_dtype else []))
    rows = conditions.Rows(x)
    operand = rows.operand(x, inner)
    _require_long_rows_on_310p(query, operand)
    gamma = _parameter(weight, 1, x, inner if weight is None or weight.dtype is inner else F32)
    gives = [operand.type, _statistics(operand)]
    call = build.torch_npu("npu_rms_norm", operand, gamma, epsilon=float(eps), gives=gives)
    return rows.result(call.results[0], dtype)


@implementation("npu.add_rms_norm", "npu.add_layer_norm", quality=Quality.VENDOR)
def npu_add_norm(query: Query, x: Term, y: Term, *rest: Term | float | None) -> Sequence[Term]:
    """`npu_add_rms_norm` or `npu_add_layer_norm`, which differ in their statistics."""
    newest = ["950"] * (query.operation == "npu.add_rms_norm")
    conditions.require_series(query, "A2", "A3", "310P", *newest, lacking="fused add and norm")
    conditions.require_rank(x, 1)
    dtype, rows = conditions.widest_dtype(query, x), conditions.Rows(x)
    _require_long_rows_on_310p(query, x)
    left, right = rows.operand(x, dtype), rows.operand(y, dtype)
    defaults = {"weight": 1, "bias": 0}
    parameters = [
        _parameter(query.arguments[k], v, x, dtype)
        for k, v in defaults.items()
        if k in query.arguments
    ]
    call = build.torch_npu(
        query.operation.replace(".", "_"),
        *(left, right, *parameters),
        epsilon=float(query.arguments["eps"]),
        **({"additional_output": True} if "bias" in query.arguments else {}),
        gives=[left.type, *[_statistics(left)] * len(parameters), left.type],
        guards=conditions.not_empty(query, x),
    )
    return [rows.result(call.results[index], dtype) for index in (0, -1)]


@implementation("npu.add_rms_norm", quality=Quality.DECOMPOSITION)
def add_then_rms_norm(
    query: Query, x: Term, y: Term, weight: Term | None, eps: float
) -> Sequence[Term]:
    total = build.aten("add.Tensor", x, y)
    return build.npu("rms_norm", total, weight, eps=eps, dtype=x.dtype).result, total


@implementation("npu.add_layer_norm", quality=Quality.DECOMPOSITION)
def add_then_layer_norm(
    query: Query, x: Term, y: Term, weight: Term | None, bias: Term | None, eps: float
) -> Sequence[Term]:
    total = build.aten("add.Tensor", x, y)
    return build.aten("layer_norm", total, x.shape[-1:], weight, bias, eps, gives=x.type), total


@implementation("npu.group_norm_silu", quality=Quality.VENDOR)
def npu_group_norm_silu(
    query: Query, x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    conditions.require_series(query, "A2", "310P", lacking="documented GroupNorm with SiLU")
    conditions.require_rank(x, 2)
    require(eps > 0, "eps is not positive")
    dtype = conditions.widest_dtype(query, x)
    statistics = TensorType.of((x.shape[0], groups), dtype)
    return build.torch_npu(
        "npu_group_norm_silu",
        *(
            build.contiguous(x),
            _parameter(weight, 1, x, dtype, 1),
            _parameter(bias, 0, x, dtype, 1),
        ),
        groups,
        eps=float(eps),
        gives=[x.type, statistics, statistics],
        guards=conditions.not_empty(query, x),
    ).results[0]


@implementation("npu.group_norm_silu", quality=Quality.DECOMPOSITION)
def group_norm_then_silu(
    query: Query, x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    return build.aten("silu", build.aten("group_norm", x, groups, weight, bias, eps, gives=x.type))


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
    wide = build.cast(x, F32)
    affine = (y and build.cast(y, F32) for y in (weight, bias))
    normed = build.aten("layer_norm", wide, x.shape[-1:], *affine, eps, gives=wide.type)
    return build.cast(
        build.aten("add.Tensor", build.aten("mul.Tensor", normed, factor), shift), dtype
    )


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
        build.npu("rms_norm", x, channel, eps=1e-6, dtype=dtype),
        build.npu("add_rms_norm", x, x, channel, eps=1e-6),
        build.npu("add_layer_norm", x, x, channel, channel, eps=1e-5),
        build.npu("group_norm_silu", x, channel, channel, groups=8, eps=1e-5),
        build.npu("ada_layer_norm", x, gate, gate, eps=1e-6, dtype=dtype),
        build.npu("gated_residual", x, x, gate, product=dtype, dtype=dtype),
    ]
