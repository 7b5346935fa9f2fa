"""The concatenation of column ranges of several matrices."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.npu.fused import PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, parse_schema, sizes
from ascir.ir.call import check, leaves


class MultiSliceConcatOp(PureOp):
    """Concatenates column slices of several tensors, and zeroes the masked rows.

    Segment i is `widths[i]` columns of `sources[source_indices[i]]` from `offsets[i]` on. It is +0
    in the rows where `masks[mask_indices[i]]` is true; a mask index of -1 means no mask.
    """

    SCHEMA = parse_schema(
        "npu::multi_slice_concat(Tensor[] sources, Tensor[] masks, *, int[] source_indices, "
        "int[] offsets, int[] widths, int[] mask_indices) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        sources, masks, *columns = arguments
        check(sources and all(len(x.shape) == 2 for x in sources), "a source is not a matrix")
        rows, dtype = sources[0].shape[0], sources[0].dtype
        check(all(x.shape[0] == rows for x in sources), "the sources differ in rows")
        check(all(x.dtype is dtype for x in sources), "the sources differ in dtype")
        for index, mask in enumerate(masks):
            is_row_mask = mask.shape == (rows, 1) and mask.dtype is DType.bool
            check(is_row_mask, f"mask {index} is not bool [{rows}, 1]")
        check(len(set(map(len, columns))) == 1, "the segment lists differ in length")
        check(columns[0], "there is no segment")
        check(all(type(n) is int for n in leaves(columns)), "a segment is not constant")
        for index, (source, offset, width, mask) in enumerate(zip(*columns, strict=True)):
            check(0 <= source < len(sources), f"segment {index}: source {source} is out of range")
            check(-1 <= mask < len(masks), f"segment {index}: mask {mask} is out of range")
            available = sources[source].shape[1]
            check(isinstance(available, int), f"source {source} has a symbolic width")
            check(
                offset >= 0 and width >= 0 and offset + width <= available,
                f"segment {index}: columns {offset} to {offset + width} are out of range",
            )
        return [TensorType.of((rows, sizes.total(columns[2])), dtype)]


@MultiSliceConcatOp.formula
def slice_concat(
    sources: Sequence[Formula], masks: Sequence[Formula], *columns: Sequence[int]
) -> Formula:
    zero = formulas.constant(0, sources[0].dtype)
    parts = []
    for source, offset, width, mask in zip(*columns, strict=True):
        part = formulas.narrow(sources[source], 1, offset, width)
        parts.append(part if mask < 0 else formulas.apply("select", masks[mask], zero, part))
    return formulas.concat(parts, 1)


@MultiSliceConcatOp.decomposition
def slices_and_cat(sources: Sequence[Term], masks: Sequence[Term], *columns: Sequence[int]) -> Term:
    parts = []
    for source, offset, width, mask in zip(*columns, strict=True):
        part = build.narrow(sources[source], 1, offset, width)
        parts.append(part if mask < 0 else build.where(masks[mask], 0, part, part.dtype))
    return build.cat(parts, 1)


@samples
def _two_blocks(dtype: DType) -> list[Call]:
    columns = {
        "source_indices": (0, 0),
        "offsets": (5, 90),
        "widths": (16, 8),
        "mask_indices": (-1, -1),
    }
    return [MultiSliceConcatOp.plan((tensor(dtype, 200, 1000),), (), **columns)]
