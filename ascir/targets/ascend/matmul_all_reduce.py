"""Ways to run `npu.matmul_all_reduce`.

A rank that fuses cannot talk to one that does not. So the vendor's entry refuses only on what all
ranks share, the result's shape and dtype, and adapts to a shard's own inner size, strides and bias.
"""

from __future__ import annotations

from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build, collectives
from ascir.dialects.torch.ops import GUARDS_ATTRIBUTE, SCHEMA_ATTRIBUTE
from ascir.ir import layouts, sizes
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.ir.terms import Call, Term
from ascir.ir.types import TensorType
from ascir.targets.ascend.conditions import Limits, packed, require_dtype, require_series
from ascir.targets.inventory import Quality, Query, implementation

_MAX_SIZE = 2**31 - 1
_SCHEMAS = {
    collectives.ALL_REDUCE: (
        "_c10d_functional::all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor"
    ),
    collectives.WAIT: "_c10d_functional::wait_tensor(Tensor tensor) -> Tensor",
}


@implementation("npu.matmul_all_reduce", quality=Quality.VENDOR)
def npu_mm_all_reduce_base(
    query: Query, x: Term, weight: Term, bias: Term | None, addend: Term | None, group_name: str
) -> Term:
    require_series(query, "A2", lacking="fused matmul and all-reduce")
    require_dtype(query, x, DType.f16, DType.bf16)
    (*leading, inner), columns = x.shape, weight.shape[1]
    rows, limits = sizes.product(leading), Limits(query)
    limits.within(rows, _MAX_SIZE, "the number of rows")
    limits.within(columns, _MAX_SIZE, "the output width")
    limits.above(leading[-1], 1, "it is meant for prefill, not for a single token")
    if inner == 0:  # An empty shard must still take part.
        x, weight = build.full((*leading, 1), 0, x.dtype), build.full((1, columns), 0, x.dtype)
    else:
        require(query.bounds.at_most(1, inner), "the inner size may be 0 on some ranks only")
    x = (
        build.contiguous(x)
        if x.rank <= 3
        else build.contiguous(build.reshape(x, (rows, x.shape[-1])))
    )
    shape = (*x.shape[:-1], columns)
    arguments = {
        "x1": x,
        "x2": packed(weight, layouts.is_transposed(weight)),
        "hcom": "",
        "bias": bias and packed(bias, False),
        "x3": addend and build.contiguous(build.reshape(addend, shape)),
    }
    guards = {GUARDS_ATTRIBUTE: tuple(limits.guards)} if limits.guards else {}
    call = Call(
        "torch.npu.npu_mm_all_reduce_base",
        arguments,
        [TensorType.of(shape, x.dtype)],
        attributes={collectives.GROUP_ATTRIBUTE: group_name, **guards},
    )
    return build.reshape(call.result, query.result.shape)


def _functional(key: str, kind: TensorType, **arguments: object) -> Term:
    return Call(key, arguments, [kind], attributes={SCHEMA_ATTRIBUTE: _SCHEMAS[key]}).result


@implementation("npu.matmul_all_reduce", quality=Quality.DECOMPOSITION)
def product_then_all_reduce(
    query: Query, x: Term, weight: Term, bias: Term | None, addend: Term | None, group_name: str
) -> Term:
    kind = query.result
    part = build.aten("linear", x, build.transpose(weight), bias, gives=kind)
    part = part if addend is None else build.aten("add.Tensor", part, addend)
    pending = _functional(
        collectives.ALL_REDUCE, kind, input=part, reduce_op="sum", group_name=group_name
    )
    return _functional(collectives.WAIT, kind, tensor=pending)


@samples("npu.matmul_all_reduce")
def _row_parallel(dtype: DType) -> list[Call]:
    x, weight = tensor(dtype, 1, 512, 1024), tensor(dtype, 1024, 4096)
    return [build.npu("matmul_all_reduce", x, weight, group_name="0")]
