"""Ways to run `npu.rotary`."""

from __future__ import annotations

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.formulas import Formula, read
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import sizes
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require, required
from ascir.ir.sizes import Shape
from ascir.ir.terms import Call, Term
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, implementation, kernel
from ascir.targets.unfused import unfused


def _pairs(x: Term, half: sizes.Size, interleaved: bool) -> list[Formula]:
    """The first and the second of each pair. A table of half the width serves both."""
    if x.shape[-1] == half:
        return [read(x).to(DType.f32)] * 2
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    return [formulas.narrow(read(x), x.rank - 1, s, half, step).to(DType.f32) for s in starts]


@kernel("npu.rotary")
def rotary(
    query: Query, x: Term, cos: Term, sin: Term, interleaved: bool, unit_tables: bool, dtype: DType
) -> Formula:
    half = x.shape[-1] // 2
    (a, b), (cos_a, cos_b), (sin_a, sin_b) = (_pairs(t, half, interleaved) for t in (x, cos, sin))
    turned = [(a * cos_a - b * sin_a).to(dtype), (b * cos_b + a * sin_b).to(dtype)]
    if not interleaved:
        return formulas.concat(turned, x.rank - 1)
    columns = [formulas.reshape(part, (*part.shape, 1)) for part in turned]
    return formulas.reshape(formulas.concat(columns, x.rank), x.shape)


def _batch_and_heads(x: Shape, table: Shape, interleaved: bool) -> tuple[int, int] | None:
    """The axes B and N in one of the vendor's layouts under which the tables fit."""
    for layout in ("BNS", "BSN", "SBN"):
        b, n, s = map(layout.index, "BNS")
        allowed = [(1, 1)] if interleaved else [(1, 1), (x[b], 1), (x[b], x[n])]
        if table[s] == x[s] and (table[b], table[n]) in allowed:
            return b, n
    return None


def _full_width(table: Term, depth: sizes.Size, interleaved: bool) -> Term:
    if table.shape[-1] == depth:
        return table
    last = table.rank - 1
    return build.repeat_each(table, last, 2) if interleaved else build.cat([table, table], last)


@implementation("npu.rotary", quality=Quality.VENDOR)
def npu_rotary_mul(
    query: Query, x: Term, cos: Term, sin: Term, interleaved: bool, unit_tables: bool, dtype: DType
) -> Term:
    conditions.require_series(query, "A2", "A3", "310P", "950", lacking="rotary operator")
    conditions.require_rank(x, 1, 4)
    require(unit_tables, "the tables are not proved to lie in [-1, 1]")
    depth, is_310p = x.shape[-1], query.target.series == "310P"
    require(query.bounds.at_most(depth, 895), "the depth is 896 or more")
    require(not is_310p or (depth == 128 and not interleaved), "310P turns halves of 128 only")
    require(not (is_310p and query.target.for_capture), "on 310P a graph cannot capture it")
    # The operator would cast wider tables down to x's dtype.
    inner = conditions.widest_dtype(query, x, cos, sin)
    aligned = build.reshape(x, (1,) * (4 - x.rank) + x.shape)
    rows = conditions.Rows(aligned)
    operand = rows.operand(aligned, inner)
    tables = [rows.operand(_full_width(t, depth, interleaved), inner) for t in (cos, sin)]
    axes = _batch_and_heads(operand.shape, tables[0].shape, interleaved)
    batch, heads = (operand.shape[a] for a in required(axes, "the tables broadcast in another way"))
    limits = conditions.Limits(query)
    limits.guards += conditions.not_empty(query, x)
    for size in (batch * heads,) if interleaved or is_310p else (batch, heads):
        limits.within(size, 999, "the batch or the heads")
    mode = "interleave" if interleaved else "half"
    call = build.torch_npu(
        "npu_rotary_mul", operand, *tables, mode, gives=[operand.type], guards=limits.guards
    )
    return build.reshape(rows.result(call.result, dtype), x.shape)


unfused_rotary = unfused(rotary)


@samples("npu.rotary")
def _proved_and_not(dtype: DType) -> list[Call]:
    x, table = tensor(dtype, 2, 8, 64, 128), tensor(dtype, 64, 128)
    return [build.npu("rotary", x, table, table, unit_tables=u, dtype=dtype) for u in (True, False)]
