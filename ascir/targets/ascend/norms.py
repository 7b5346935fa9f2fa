"""Ways to run the npu dialect's norms."""

from collections.abc import Sequence

from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, require
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, implementation

F32 = DType.f32
RMS_NORM = VendorOperator(
    "npu::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    profile_types="RmsNorm",
    is_rowwise=True,
    has_legacy_form=True,
)
ADD_RMS_NORM = VendorOperator(
    "npu::npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, "
    "Tensor, Tensor)",
    profile_types="AddRmsNorm",
    is_rowwise=True,
    has_legacy_form=True,
)
ADD_LAYER_NORM = VendorOperator(
    "npu::npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, "
    "float epsilon=1e-05, bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)",
    profile_types="AddLayerNorm",
    is_rowwise=True,
    has_legacy_form=True,
)
GROUP_NORM_SILU = VendorOperator(
    "npu::npu_group_norm_silu(Tensor input, Tensor? weight, Tensor? bias, int group, "
    "float eps=1e-05) -> (Tensor, Tensor, Tensor)",
    profile_types="GroupNormSilu",
)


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
    call = build.torch_npu(RMS_NORM, operand, gamma, epsilon=float(eps), gives=gives)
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
        ADD_LAYER_NORM if "bias" in query.arguments else ADD_RMS_NORM,
        *(left, right, *parameters),
        epsilon=float(query.arguments["eps"]),
        **({"additional_output": True} if "bias" in query.arguments else {}),
        gives=[left.type, *[_statistics(left)] * len(parameters), left.type],
        guards=conditions.not_empty(query, x),
    )
    return [rows.result(call.results[index], dtype) for index in (0, -1)]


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
        GROUP_NORM_SILU,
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
