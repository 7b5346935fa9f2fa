"""Ways to run `npu.multi_slice_concat`."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.plans import formulas, ops
from ascir.plans.formulas import Formula, read
from ascir.plans.terms import Term
from ascir.targets.inventory import Quality, Query, implementation, kernel


@kernel("npu.multi_slice_concat")
def slice_concat(
    query: Query, sources: Sequence[Term], masks: Sequence[Term], *columns: Sequence[int]
) -> Formula:
    zero = formulas.constant(0, query.result.dtype)
    tables, conditions = list(map(read, sources)), list(map(read, masks))
    parts = []
    for source, offset, width, mask in zip(*columns, strict=True):
        part = formulas.narrow(tables[source], 1, offset, width)
        parts.append(part if mask < 0 else formulas.apply("select", conditions[mask], zero, part))
    return formulas.concat(parts, 1)


@implementation("npu.multi_slice_concat", quality=Quality.DECOMPOSITION)
def slices_and_cat(
    query: Query, sources: Sequence[Term], masks: Sequence[Term], *columns: Sequence[int]
) -> Term:
    parts = []
    for source, offset, width, mask in zip(*columns, strict=True):
        part = ops.narrow(sources[source], 1, offset, width)
        parts.append(part if mask < 0 else ops.where(masks[mask], 0, part, part.dtype))
    return ops.cat(parts, 1)
