"""The vendor's operators for the npu dialect's norms."""

from collections.abc import Sequence

from ascir.dialects.npu.norm_gradients import (
    AddLayerNormForwardOp,
    AddRmsNormForwardOp,
    LayerNormBackwardOp,
    RmsNormBackwardOp,
    RmsNormForwardOp,
    statistic_of,
)
from ascir.dialects.npu.norms import GroupNormSiluOp
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, require
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, implementation, vendor

F32 = DType.f32


def _sum_last(results: Sequence[Term]) -> Sequence[Term]:
    """Reorder an npu operation's results as the vendor has them."""
    normed, total, *statistics = results
    return normed, *statistics, total


RMS_NORM = VendorOperator(
    "npu::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    profile_types="RmsNorm",
    means=lambda input, gamma, epsilon: (
        RmsNormForwardOp.plan(input, gamma, eps=epsilon, dtype=input.dtype).results
    ),
    is_rowwise=True,
    has_legacy_form=True,
)
ADD_RMS_NORM = VendorOperator(
    "npu::npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, "
    "Tensor, Tensor)",
    profile_types="AddRmsNorm",
    means=lambda x1, x2, gamma, epsilon: _sum_last(
        AddRmsNormForwardOp.plan(x1, x2, gamma, eps=epsilon).results
    ),
    is_rowwise=True,
    has_legacy_form=True,
)
ADD_LAYER_NORM = VendorOperator(
    "npu::npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, "
    "float epsilon=1e-05, bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)",
    profile_types="AddLayerNorm",
    # Without `additional_output` the sum is undefined, so it may as well be right.
    means=lambda x1, x2, gamma, beta, epsilon, additional_output: _sum_last(
        AddLayerNormForwardOp.plan(x1, x2, gamma, beta, eps=epsilon).results
    ),
    is_rowwise=True,
    has_legacy_form=True,
)
RMS_NORM_BACKWARD = VendorOperator(
    "npu::npu_rms_norm_backward(Tensor dy, Tensor input, Tensor gamma, Tensor rstd) -> (Tensor, "
    "Tensor)",
    profile_types="RmsNormGrad",
    means=lambda dy, input, gamma, rstd: RmsNormBackwardOp.plan(dy, input, rstd, gamma).results,
)


def _layer_norm_backward(
    dy_opt: Term, x1: Term, x2: Term, rstd: Term, mean: Term, gamma: Term, dsum_opt: Term | None
) -> Sequence[Term]:
    total = build.aten("add.Tensor", x1, x2)
    call = LayerNormBackwardOp.plan(dy_opt, total, mean, rstd, gamma, dsum_opt)
    return call.results[0], *call.results


ADD_LAYER_NORM_BACKWARD = VendorOperator(
    "npu::npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, "
    "Tensor mean, Tensor gamma, Tensor? dsum_opt) -> (Tensor, Tensor, Tensor, Tensor)",
    profile_types="AddLayerNormGrad",
    means=_layer_norm_backward,
    has_legacy_form=True,
)
GROUP_NORM_SILU = VendorOperator(
    "npu::npu_group_norm_silu(Tensor input, Tensor? weight, Tensor? bias, int group, "
    "float eps=1e-05) -> (Tensor, Tensor, Tensor)",
    profile_types="GroupNormSilu",
    means=lambda input, weight, bias, group, eps: (
        GroupNormSiluOp.plan(input, weight, bias, groups=group, eps=eps).results
    ),
)


def _parameter(
    given: Term | None, default: float, channels: Term, dtype: DType, axis: int = -1
) -> Term:
    """Plan a parameter, or a default that is made at load, since the vendor wants every one."""
    if given is None:
        return build.full((channels.shape[axis],), default, dtype)
    require(given.dtype is dtype or dtype is F32, f"the weight is {given.dtype}, not {dtype}")
    return build.contiguous(build.cast(given, dtype))


def _require_long_rows_on_310p(query: Query, x: Term) -> None:
    is_long = query.bounds.at_most(32, x.shape[-1] * x.dtype.size)
    require(is_long or query.target.series != "310P", "on 310P a row holds at least 32 bytes")


def _wanted(query: Query, rows: conditions.Rows, results: Sequence[Term]) -> list[Term]:
    """Return as many results as the operation has. The statistics come last."""
    wanted = zip(results, query.results, strict=False)
    return [rows.result(result, kind.dtype) for result, kind in wanted]


def _require_training_card(query: Query) -> None:
    is_forward = query.operation.endswith("_forward")
    require(not is_forward or query.target.series != "310P", "310P is not for training")


def _gamma(weight: Term | None, x: Term, inner: DType) -> Term:
    return _parameter(weight, 1, x, inner if weight is None or weight.dtype is inner else F32)


@implementation("npu.rms_norm", "npu.rms_norm_forward", quality=Quality.VENDOR)
def npu_rms_norm(
    query: Query, x: Term, weight: Term | None, eps: float, dtype: DType
) -> Sequence[Term]:
    _require_training_card(query)
    conditions.require_series(query, "A2", "A3", "310P", "950", lacking="RMSNorm operator")
    conditions.require_rank(x, 2)
    one_dtype = query.target.series == "310P"
    inner = conditions.widest_dtype(query, x, *([weight] if weight and one_dtype else []))
    rows = conditions.Rows(x)
    operand = rows.operand(x, inner)
    _require_long_rows_on_310p(query, operand)
    gamma, gives = _gamma(weight, x, inner), [operand.type, statistic_of(operand)]
    call = build.torch_npu(RMS_NORM, operand, gamma, epsilon=float(eps), gives=gives)
    return _wanted(query, rows, call.results)


@vendor("npu.rms_norm_backward", "A2", "A3", "950", summary="gradient of RMSNorm")
def npu_rms_norm_backward(
    query: Query, gradient: Term, x: Term, rstd: Term, weight: Term | None
) -> Sequence[Term]:
    conditions.require_rank(x, 2)
    inner, rows = conditions.widest_dtype(query, gradient), conditions.Rows(x)
    given, operand = rows.operand(gradient, inner), rows.operand(x, inner)
    of_x, of_weight = build.torch_npu(
        RMS_NORM_BACKWARD,
        *(given, operand, _gamma(weight, x, inner), rows.operand(rstd, F32)),
        gives=[operand.type, query.results[1]],
        guards=conditions.not_empty(query, x),
    ).results
    return rows.result(of_x, x.dtype), of_weight


@vendor("npu.layer_norm_backward", "A2", "A3", summary="gradient of the fused add and norm")
def npu_add_layer_norm_backward(
    query: Query, gradient: Term, x: Term, mean: Term, rstd: Term, *_: Term | None
) -> Sequence[Term]:
    """Plan the call with the sum and zeros for its two summands, so that only one is saved."""
    conditions.require_rank(x, 2)
    dtype, rows = conditions.widest_dtype(query, gradient), conditions.Rows(x)
    (weight, skipped), operand = query.args("weight", "skipped"), rows.operand(x, dtype)
    zeros = build.full(operand.shape, 0, dtype)
    of_x, _of_zeros, *of_parameters = build.torch_npu(
        ADD_LAYER_NORM_BACKWARD,
        *(rows.operand(gradient, dtype), operand, zeros),
        *(rows.operand(rstd, F32), rows.operand(mean, F32), _parameter(weight, 1, x, dtype)),
        rows.operand(skipped, dtype) if skipped else zeros,
        gives=[operand.type, operand.type, *query.results[1:]],
        guards=conditions.not_empty(query, x),
    ).results
    return rows.result(of_x, x.dtype), *of_parameters


@implementation(
    *("npu.add_rms_norm", "npu.add_rms_norm_forward"),
    *("npu.add_layer_norm", "npu.add_layer_norm_forward"),
    quality=Quality.VENDOR,
)
def npu_add_norm(query: Query, x: Term, y: Term, *_: Term | float | None) -> Sequence[Term]:
    """Plan `npu_add_rms_norm` or `npu_add_layer_norm`, which differ in their statistics."""
    _require_training_card(query)
    is_layer_norm = "bias" in query.arguments
    series = ("A2", "A3", "310P") if is_layer_norm else ("A2", "A3", "310P", "950")
    conditions.require_series(query, *series, lacking="fused add and norm")
    conditions.require_rank(x, 1)
    dtype, rows = conditions.widest_dtype(query, x), conditions.Rows(x)
    _require_long_rows_on_310p(query, x)
    left, right = rows.operand(x, dtype), rows.operand(y, dtype)
    defaults = {"weight": 1, "bias": 0} if is_layer_norm else {"weight": 1}
    parameters = [_parameter(query.arguments[name], n, x, dtype) for name, n in defaults.items()]
    call = build.torch_npu(
        ADD_LAYER_NORM if is_layer_norm else ADD_RMS_NORM,
        *(left, right, *parameters),
        epsilon=float(query.arguments["eps"]),
        **({"additional_output": True} if is_layer_norm else {}),
        gives=[left.type, *[statistic_of(left)] * len(parameters), left.type],
        guards=conditions.not_empty(query, x),
    )
    normed, *statistics, total = call.results
    return _wanted(query, rows, (normed, total, *statistics))


@vendor("npu.group_norm_silu", "A2", "310P", summary="documented GroupNorm with SiLU")
def npu_group_norm_silu(
    query: Query, x: Term, weight: Term | None, bias: Term | None, groups: int, eps: float
) -> Term:
    conditions.require_rank(x, 2)
    require(eps > 0, "eps is not positive")
    dtype = conditions.widest_dtype(query, x)
    statistics = TensorType.of((x.shape[0], groups), dtype)
    return build.torch_npu(
        GROUP_NORM_SILU,
        build.contiguous(x),
        _parameter(weight, 1, x, dtype, axis=1),
        _parameter(bias, 0, x, dtype, axis=1),
        groups,
        eps=float(eps),
        gives=[x.type, statistics, statistics],
        guards=conditions.not_empty(query, x),
    ).results[0]
