"""The contracts of rotary embedding and of its gradient."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import FLOATS, Invocation, contract


@dataclass(frozen=True)
class _LayoutSizes:
    """The sizes of a call, if its first three axes are taken to be in one layout."""

    batch: int
    heads: int
    table_batch: int
    table_heads: int


def _possible_layouts(x: Tensor, table: Tensor) -> list[_LayoutSizes]:
    """Return each layout in which the tables have a listed form. The operator is told none."""
    found = []
    for layout in ("BNSD", "BSND", "SBND"):
        b, n, s = map(layout.index, "BNS")
        batch, heads, form = x.shape[b], x.shape[n], (table.shape[b], table.shape[n])
        if table.shape[s] == x.shape[s] and form in ((1, 1), (batch, 1), (batch, heads)):
            found.append(_LayoutSizes(batch, heads, *form))
    return found


def _check_sizes(call: Invocation, layouts: list[_LayoutSizes]) -> None:
    """Narrow the possible layouts by each rule, since one of them has to satisfy all."""
    require = call.require
    require(layouts, "the tables must broadcast over B and N, over N, or not at all")
    if call.series == "310P":
        layouts = [r for r in layouts if max(r.batch, r.heads) <= 1000]
        require(layouts, "on 310P, B and N must be at most 1000")
        repeats = min(r.batch * r.heads // (r.table_batch * r.table_heads) for r in layouts)
        require(repeats <= 1024, "on 310P the broadcast axes hold at most 1024 elements")
    elif call["rotary_mode"] == "half":
        require(any(max(r.batch, r.heads) < 1000 for r in layouts), "B and N must be below 1000")
    else:
        layouts = [r for r in layouts if r.table_batch == r.table_heads == 1]
        require(layouts, "to interleave, the tables must broadcast over both B and N")
        small = any(r.batch * r.heads < 1000 for r in layouts)
        require(small, "to interleave, B times N must be below 1000")


def _check_operands(call: Invocation) -> None:
    require, mode, tables = call.require, call["rotary_mode"], (call["r1"], call["r2"])
    call.allow_only("rotary_mode")
    require(mode in ("half", "interleave"), f"rotary_mode {mode!r} is unknown")
    x = call.operand("input")
    require(all(t.dim() == 4 for t in (x, *tables)), "the input and the tables must be 4-D")
    require(all(t.dtype in FLOATS for t in tables), "a table must be float16, bfloat16 or float32")
    require(tables[0].shape == tables[1].shape, "the tables must have one shape")
    depth = x.shape[3]
    require(tables[0].shape[3] == depth, "the tables must have the full depth")
    require(depth % 2 == 0 and depth < 896, "the depth must be even and below 896")
    if call.series == "310P":
        require(mode == "half", "310P has only rotary_mode 'half'")
        require(depth == 128, "on 310P the depth must be 128")
    _check_sizes(call, _possible_layouts(x, tables[0]))
    # Written so that NaN passes: it comes from the model, and eager would propagate it too.
    require(not any((t.abs() > 1).any() for t in tables), "the tables must lie within [-1, 1]")


@contract(
    '(Tensor input, Tensor r1, Tensor r2, str rotary_mode="half", Tensor? rotate=None) -> Tensor',
    has_legacy_form=True,
    first_newer="rotate",
)
def npu_rotary_mul(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P", "950")
    _check_operands(call)
    return call.compute()


@contract(
    '(Tensor grad, Tensor input, Tensor r1, Tensor r2, str rotary_mode="half") -> (Tensor, Tensor, '
    "Tensor)",
    has_legacy_form=True,
)
def npu_rotary_mul_backward(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    call.require(call["rotary_mode"] == "half", "only rotary_mode 'half' is simulated")
    _check_operands(call)
    x, grad = call["input"], call["grad"]
    call.require(grad.shape == x.shape, "grad must have the input's shape")
    (batch, heads, length), table = x.shape[:3], call["r1"].shape[:3]
    is_by_sample = table == (batch, 1, length) and min(batch, heads, length) > 1
    fits = not is_by_sample or batch < length
    call.require(fits, "for tables of [B, 1, S, D], B must be below S")
    dy, cos, sin = (call[name].to(x.dtype).float() for name in ("grad", "r1", "r2"))
    first, second = (dy * sin).chunk(2, -1)
    dx = (dy * cos + torch.cat((second, -first), -1)).to(x.dtype).contiguous()
    # The device writes these only for tables that require a gradient.
    return dx, *(x.new_full(table.shape, torch.nan) for table in (cos, sin))
