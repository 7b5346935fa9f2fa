"""Ways to run `npu.gelu` and `npu.glu`."""

from __future__ import annotations

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.formulas import Formula, read
from ascir.dialects.npu.norms import GELUS
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.ir.terms import Call, Term
from ascir.ir.types import TensorType
from ascir.targets.ascend import conditions
from ascir.targets.aten.elementwise import activated
from ascir.targets.inventory import Quality, Query, implementation, kernel
from ascir.targets.unfused import unfused

_APPROXIMATE = {"erf": "none", "tanh": "tanh"}
_WITH_NPU_GELU = ("A2", "310P")


@kernel("npu.gelu")
def any_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Formula:
    return activated(read(x).to(DType.f32), kind).to(dtype)


def _rowwise(query: Query, x: Term, name: str, *, results: int = 1, **options: object) -> Term:
    conditions.require_rank(x, 1)
    inner, rows = conditions.widest_dtype(query, x), conditions.Rows(x)
    operand = rows.operand(x, inner)
    kind = TensorType.of((*operand.shape[:-1], query.result.shape[-1]), inner)
    guards = conditions.not_empty(query, x)
    call = build.torch_npu(name, operand, gives=[kind] * results, guards=guards, **options)
    return rows.result(call.results[0], query.result.dtype)


@implementation("npu.gelu", quality=Quality.VENDOR)
def npu_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    conditions.require_series(query, *_WITH_NPU_GELU, lacking="documented npu_gelu")
    require(kind in _APPROXIMATE, "it has no quick GELU")
    return _rowwise(query, x, "npu_gelu", approximate=_APPROXIMATE[kind])


@implementation("npu.gelu", quality=Quality.VENDOR)
def npu_fast_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    # On 310P the operator of this name computes another function.
    conditions.require_series(query, "A2", "A3", lacking="quick GELU")
    require(kind == "quick", f"it differs from {kind} GELU by up to 0.02")
    return _rowwise(query, x, "npu_fast_gelu")


@implementation("npu.gelu", quality=Quality.VENDOR)
def aten_gelu(query: Query, x: Term, kind: str, dtype: DType) -> Term:
    require(kind in _APPROXIMATE, "it has no quick GELU")
    require(query.target.series not in _WITH_NPU_GELU, "npu_gelu says which GELU it means")
    has_both = query.target.series in (None, "950")
    require(kind == "tanh" or has_both, "on this NPU it always computes tanh GELU")
    inner = build.cast(x, conditions.widest_dtype(query, x))
    return build.cast(build.aten("gelu", inner, approximate=_APPROXIMATE[kind]), dtype)


@kernel("npu.glu")
def glu(
    query: Query, x: Term, up: Term | None, activation: str, gate_first: bool, dtype: DType
) -> Formula:
    if up is None:
        width = query.result.shape[-1]
        halves = [formulas.narrow(read(x), x.rank - 1, start, width) for start in (0, width)]
        gate, gated = halves if gate_first else halves[::-1]
    else:
        gate, gated = read(x), read(up)
    return (activated(gate.to(DType.f32), activation) * gated.to(DType.f32)).to(dtype)


@implementation("npu.glu", quality=Quality.VENDOR)
def npu_swiglu(
    query: Query, x: Term, up: Term | None, activation: str, gate_first: bool, dtype: DType
) -> Term:
    conditions.require_series(query, "A2", "A3", "950", lacking="documented npu_swiglu")
    require(activation == "silu", "the activation is not SiLU")
    require(up is None, "the two operands are not the halves of one tensor")
    require(gate_first, "it activates the first half")
    return _rowwise(query, x, "npu_swiglu")


@implementation("npu.glu", quality=Quality.VENDOR)
def npu_geglu(
    query: Query, x: Term, up: Term | None, activation: str, gate_first: bool, dtype: DType
) -> Term:
    conditions.require_series(query, "A2", "A3", "310P", lacking="npu_geglu")
    require(activation in _APPROXIMATE, "the activation is neither erf nor tanh GELU")
    require(up is None, "the two operands are not the halves of one tensor")
    approximate = int(activation == "tanh")
    return _rowwise(
        query, x, "npu_geglu", results=2, approximate=approximate, activate_left=gate_first
    )


unfused_gelu, unfused_glu = unfused(any_gelu), unfused(glu)


@samples("npu.gelu", "npu.glu")
def _each_activation(dtype: DType) -> list[Call]:
    x = tensor(dtype, 128, 1024)
    gelus = [build.npu("gelu", x, kind=kind, dtype=dtype) for kind in GELUS]
    return gelus + [build.npu("glu", x, activation=kind, dtype=dtype) for kind in ("silu", "erf")]
