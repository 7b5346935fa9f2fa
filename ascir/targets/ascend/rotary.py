"""The vendor's operators for `npu.rotary` and its gradient."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.rotary import RotaryBackwardOp, RotaryOp
from ascir.dialects.torch import build
from ascir.dialects.torch.schemas import HiddenWrites, VendorOperator
from ascir.ir import Shape, Term, require, required, sizes
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Query, vendor

_LEGACY = "is a legacy operator on 310P, which no graph takes"


def _meaning(kind: type[FusedOp], x: Term, cos: Term, sin: Term, mode: str) -> Sequence[Term]:
    require(mode in ("half", "interleave"), f"the rotary mode is {mode!r}")
    tables = (build.cast(table, x.dtype) for table in (cos, sin))
    return kind.plan(x, *tables, interleaved=mode == "interleave", dtype=x.dtype).results


ROTARY_MUL = VendorOperator(
    'npu::npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, str rotary_mode="half", '
    "Tensor? rotate=None) -> Tensor",
    profile_types="RotaryPositionEmbedding RotaryMul",
    means=lambda input, r1, r2, rotary_mode: _meaning(RotaryOp, input, r1, r2, rotary_mode),
    has_legacy_form=True,
    why_not_captured=lambda series, _: _LEGACY if series == "310P" else None,
)
ROTARY_MUL_BACKWARD = VendorOperator(
    "npu::npu_rotary_mul_backward(Tensor grad, Tensor input, Tensor r1, Tensor r2, "
    'str rotary_mode="half") -> (Tensor, Tensor, Tensor)',
    profile_types="RotaryPositionEmbeddingGrad",
    means=lambda grad, input, r1, r2, rotary_mode: _meaning(
        RotaryBackwardOp, grad, r1, r2, rotary_mode
    ),
    has_legacy_form=True,
)
APPLY_ROTARY_POS_EMB = HiddenWrites("npu_apply_rotary_pos_emb", ("query", "key"))
KV_RMSNORM_ROPE_CACHE = HiddenWrites("npu_kv_rmsnorm_rope_cache", ("k_cache", "ckv_cache"))
MLA_PROLOG = HiddenWrites("npu_mla_prolog", ("kv_cache", "kr_cache"))  # As its v3 declares.
MLA_PROLOG_V2 = HiddenWrites("npu_mla_prolog_v2", MLA_PROLOG.arguments)


def _batch_and_heads(x: Shape, table: Shape, interleaved: bool) -> tuple[int, int] | None:
    """Return the axes B and N in one of the vendor's layouts under which the tables fit."""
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
    return build.repeat_interleave(table, last, 2) if interleaved else build.cat([table] * 2, last)


def _rotation(query: Query, operator: VendorOperator) -> Term:
    """Plan a call of the rotary operator or of its gradient, which take the same operands."""
    x, cos, sin, interleaved, dtype = query.args("x", "cos", "sin", "interleaved", "dtype")
    conditions.require_rank(x, 1, 4)
    require(query.arguments["unit_tables"], "the tables are not proved to lie in [-1, 1]")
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
    guards = conditions.not_empty(query, x)
    for size in (batch * heads,) if interleaved or is_310p else (batch, heads):
        guards += conditions.within(query, size, 999, "the batch or the heads")
    if operator is ROTARY_MUL:
        arguments, gives = (*tables, "interleave" if interleaved else "half"), [operand.type]
    else:
        batch, heads, length = operand.shape[:3]
        if tables[0].shape[:3] == (batch, 1, length) and 1 not in (batch, heads, length):
            reason = "with tables for each sample, the batch must be below the length"
            guards += conditions.below(query, batch, length, reason)
        # Only the tables' gradients need the forward input, so any tensor of its type will do.
        arguments, gives = (operand, *tables), [y.type for y in (operand, *tables)]
    call = build.torch_npu(operator, operand, *arguments, gives=gives, guards=guards)
    return build.reshape(rows.result(call.results[0], dtype), x.shape)


@vendor("npu.rotary", "A2", "A3", "310P", "950", summary="rotary operator")
def npu_rotary_mul(query: Query, *_: Any) -> Term:
    return _rotation(query, ROTARY_MUL)


@vendor("npu.rotary_backward", "A2", "A3", summary="gradient of the rotary operator")
def npu_rotary_mul_backward(query: Query, *_: Any) -> Term:
    require(not query.arguments["interleaved"], "its limits for neighbours are not documented")
    return _rotation(query, ROTARY_MUL_BACKWARD)
