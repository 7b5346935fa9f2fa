"""Lookups in many tables, with their pooling, in one launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir.ir import CallOp, DType, check, is_tensor, leaves, parse_schema, sizes, tensor_type
from ascir.ir.effects import SchemaEffects

POOLINGS = ("sum", "mean", "max", "none")
"""The first three are in the order of ATen's modes."""
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
STEPS = ("add", "mul", "and", "remainder", "maximum", "minimum", *COMPARISONS)
"""What may be done to an integer once it is read, in i64, with one number for each table."""


def column_names(id_steps: Sequence[str], weight_steps: Sequence[str]) -> list[str]:
    """Of the layout. An operand is read at `start + row * pitch + place * step`."""
    names = ["count", "padding", "bounds"]
    for operand, steps in (("ids", id_steps), ("offsets", ()), ("weights", weight_steps)):
        names += (f"{operand}_{x}" for x in ("start", "pitch", "step", *range(len(steps))))
    return names


class EmbeddingBagsOp(CallOp):
    """Looks up and pools a bag of rows from each table, and concatenates the results.

    Pooling is in f32. The ids, offsets and weights of all tables are vectors, and `layout` has a
    row for each table that says where its own are. A bag has `count` ids. With offsets, the table
    has so many in all, and `bounds` offsets. The `padding` id is left out of a bag. A bad id reads
    nothing outside its table. The second result is not all zeros after one, or after a bad offset;
    where that is empty, the kernel raises by itself or none can be bad.
    """

    name = "npu.embedding_bags"
    traits = traits_def(SchemaEffects())
    MAY_RUN_AT_LOAD = False
    SCHEMA = parse_schema(
        "npu::embedding_bags(Tensor[] tables, Tensor ids, Tensor? offsets=None, "
        "Tensor? weights=None, *, str pooling, int[][] layout, str[] id_steps=[], "
        "str[] weight_steps=[]) -> (Tensor, Tensor)"
    )

    def verify_call(self, tables: Any, *rest: Any) -> None:
        ids, offsets, weights, pooling, layout, id_steps, weight_steps = rest
        vectors = [x for x in (ids, offsets, weights) if x is not None]
        check(
            tables and all(map(is_tensor, (*tables, *vectors, *self.results))), "it takes tensors"
        )
        check(all(len(x.type.shape) == 1 for x in vectors), "the ids are not a vector")
        are_indices = all(
            x is None or x.type.dtype in (DType.i32, DType.i64) for x in (ids, offsets)
        )
        check(are_indices, "the ids or the offsets are not i32 or i64")
        pooled, faults = self.result_types
        shapes = [x.type.shape for x in tables]
        is_known = all(
            len(shape) == 2 and all(type(n) is int and n > 0 for n in shape) for shape in shapes
        )
        check(is_known, "a table is no matrix of a constant size")
        dtypes = {tensor_type(x).dtype for x in (*tables, self.results[0])}
        check(
            len(dtypes) == 1 and dtypes <= {DType.f16, DType.bf16, DType.f32},
            "the dtypes are wrong",
        )
        width = sum(shape[1] for shape in shapes)
        check(getattr(pooled, "shape", ())[1:] == (width,), f"the result is not [rows, {width}]")
        check(getattr(faults, "dtype", None) is DType.i64, "the faults are not i64")
        check(pooling in POOLINGS, f"the pooling is not one of {', '.join(POOLINGS)}")
        check({*id_steps, *weight_steps} <= {*STEPS}, "a step is unknown")
        lengths = [len(row) for row in layout] == [len(column_names(id_steps, weight_steps))] * len(
            tables
        )
        are_sizes = all(isinstance(n, int | sizes.Polynomial) for n in leaves(layout))
        check(lengths and are_sizes, "the layout is not a row of sizes for each table")
