"""Ways to run `npu.multi_slice_concat`."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.formulas import Formula, read
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir.dtypes import DType
from ascir.ir.terms import Call, Term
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
        part = build.narrow(sources[source], 1, offset, width)
        parts.append(part if mask < 0 else build.where(masks[mask], 0, part, part.dtype))
    return build.cat(parts, 1)


@samples("npu.multi_slice_concat")
def _two_blocks(dtype: DType) -> list[Call]:
    columns = {
        "source_indices": (0, 0),
        "offsets": (5, 90),
        "widths": (16, 8),
        "mask_indices": (-1, -1),
    }
    return [build.npu("multi_slice_concat", (tensor(dtype, 200, 1000),), (), **columns)]
