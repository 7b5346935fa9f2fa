"""Ways to run `npu.multi_slice_concat`."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.dtypes import DType
from ascir.plans import formulas, ops
from ascir.plans.formulas import Formula, read
from ascir.plans.terms import Call, Term
from ascir.targets.inventory import Quality, Query, implementation, kernel
from ascir.targets.samples import samples, tensor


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


@samples("npu.multi_slice_concat")
def _two_blocks(dtype: DType) -> list[Call]:
    columns = {
        "source_indices": (0, 0),
        "offsets": (5, 90),
        "widths": (16, 8),
        "mask_indices": (-1, -1),
    }
    return [ops.npu("multi_slice_concat", (tensor(dtype, 200, 1000),), (), **columns)]
