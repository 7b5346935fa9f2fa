"""A mixture of experts: the routing, the grouped matmuls and their weighted sum.

A pair is a token with one of its experts. Pairs are counted token by token.
"""

from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.npu.int4 import PER_WORD
from ascir.dialects.npu.quantized import check_groups, dequantized
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import (
    Call,
    CallOp,
    DType,
    SchemaEffects,
    TensorType,
    Term,
    check,
    is_tensor,
    parse_schema,
    require,
)

_MOST_SUMMANDS = 16


class RouteOp(PureOp):
    """Makes a row for each (token, expert) pair, and sorts the rows stably by expert.

    It also returns each pair's position and each expert's count. Each id must name an expert.
    """

    SCHEMA = parse_schema(
        "npu::route(Tensor x, Tensor ids, *, int experts) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(x: TensorType, ids: TensorType, experts: int) -> list[TensorType]:
        check(len(x.shape) == len(ids.shape) == 2, "the operands are not matrices")
        check(
            x.shape[0] == ids.shape[0] and ids.dtype is DType.i32, "the ids are not i32, by token"
        )
        check(type(experts) is type(ids.shape[1]) is int, "the number of experts is symbolic")
        pairs = ids.shape[0] * ids.shape[1]
        return [
            TensorType.of((pairs, x.shape[1]), x.dtype),
            TensorType.of((pairs,), DType.i32),
            TensorType.of((experts,), DType.i64),
        ]


def stable_argsort(x: Term) -> Term:
    """Plan the indices that sort a vector stably. For a permutation, they are its inverse."""
    return build.aten("argsort.stable", x, stable=True, gives=TensorType.of(x.shape, DType.i64))


def rows_of(x: Term, index: Term) -> Term:
    return build.index_select(x, 0, index)


@RouteOp.decomposition
def sort_and_gather(x: Term, ids: Term, experts: int) -> list[Term]:
    flat = build.reshape(ids, (ids.shape[0] * ids.shape[1],))
    order, zeros = stable_argsort(flat), build.full((experts,), 0, DType.i64)
    tokens = build.aten("div.Scalar_mode", order, ids.shape[1], rounding_mode="floor")
    ones = build.full(flat.shape, 1, DType.i64)
    counts = build.aten("index_add", zeros, 0, flat, ones, gives=zeros.type)
    return [rows_of(x, tokens), build.cast(stable_argsort(order), DType.i32), counts]


class ExpertMatmulOp(PureOp):
    """Multiplies each expert's rows by its weight, or by `(weight - zero) * scale`.

    It then adds that expert's row of `bias`. With `bits=4`, weights are -8 to 7.
    The rows past those that are counted may hold anything.
    """

    SCHEMA = parse_schema(
        "npu::expert_matmul(Tensor x, Tensor weight, Tensor counts, Tensor? scale=None, "
        "Tensor? zero=None, Tensor? bias=None, *, int bits=8) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, counts, scale, zero, bias, bits = arguments
        check(bits == 8 or (bits == 4 and scale), "it takes 8 bits, or 4 with a scale")
        check((len(x.shape), len(weight.shape)) == (2, 3), "the ranks are not 2 and 3")
        check(x.shape[1] == weight.shape[1] and x.dtype in FLOATS, "the input does not fit")
        check(counts == TensorType.of(weight.shape[:1], DType.i64), "the counts are not [experts]")
        check(weight.dtype is (x.dtype if scale is None else DType.i8), "the dtypes differ")
        check(scale or not zero, "it has a zero and no scale")
        fits = bias in (None, TensorType.of(weight.shape[::2], x.dtype))
        check(fits, "the bias is not a row for each expert, in the input's dtype")
        if scale is not None:
            check_groups(weight, x.dtype, scale, zero)
        return [TensorType.of((x.shape[0], weight.shape[2]), x.dtype)]


@ExpertMatmulOp.decomposition
def grouped_mm(
    x: Term, weight: Term, counts: Term, scale: Term | None, zero: Term | None, *rest: Any
) -> Term:
    bias, _ = rest
    offsets = TensorType.of(counts.shape, DType.i32)
    ends = build.aten("cumsum", counts, 0, dtype=DType.i32, gives=offsets)
    wide = weight if scale is None else dequantized(weight, scale, zero, x.dtype)
    kind = TensorType.of((x.shape[0], weight.shape[2]), x.dtype)
    product = build.aten("_grouped_mm", build.contiguous(x), wide, ends, gives=kind)
    if bias is None:
        return product
    rows = build.arange(x.shape[0], DType.i32)
    owners = build.aten(
        "bucketize.Tensor", rows, ends, right=True, gives=TensorType.of(rows.shape, DType.i64)
    )
    last = build.aten("clamp", owners, None, weight.shape[0] - 1)
    return build.aten("add.Tensor", product, rows_of(bias, last))


class Int8ExpertMatmulOp(PureOp):
    """Computes `(x @ weight) * scale * row_scale` for each expert's rows of i8.

    With `dtype=i32` it is the sum alone. With `bits=4`, weights are -8 to 7.
    """

    SCHEMA = parse_schema(
        "npu::int8_expert_matmul(Tensor x, Tensor weight, Tensor counts, Tensor? scale=None, "
        "Tensor? row_scale=None, *, ScalarType dtype, int bits=8) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, counts, scale, row_scale, dtype, bits = arguments
        check((len(x.shape), len(weight.shape)) == (2, 3), "the ranks are not 2 and 3")
        check(x.shape[1] == weight.shape[1], "the inner sizes differ")
        check(x.dtype is weight.dtype is DType.i8 and bits in (4, 8), "it takes i8 of 4 or 8 bits")
        check(counts == TensorType.of(weight.shape[:1], DType.i64), "the counts are not [experts]")
        scales = (TensorType.of(shape, DType.f32) for shape in (weight.shape[::2], x.shape[:1]))
        wanted = (None, None) if dtype is DType.i32 else tuple(scales)
        check(
            (scale, row_scale) == wanted, "floats take an f32 for each column and row, and i32 none"
        )
        check(dtype is DType.i32 or dtype in FLOATS, f"it cannot give {dtype}")
        return [TensorType.of((x.shape[0], weight.shape[2]), dtype)]


@Int8ExpertMatmulOp.decomposition
def grouped_mm_in_f32(x: Term, weight: Term, counts: Term, *rest: Any) -> Term:
    scale, row_scale, dtype, bits = rest
    require(scale is not None, "torch has no grouped matmul that sums integers")
    rows = build.aten(
        "mul.Tensor", build.cast(x, DType.f32), build.reshape(row_scale, (x.shape[0], 1))
    )
    by_column = build.reshape(scale, (weight.shape[0], 1, weight.shape[2]))
    return build.cast(grouped_mm(rows, weight, counts, by_column, None, None, bits), dtype)


class ColumnSumsOp(CallOp):
    """Sums each column of int4 in f32. The words are i32 `[experts, inner, columns / 8]`."""

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::column_sums(Tensor words) -> Tensor")

    def verify_call(self, words: Any) -> None:
        fits = is_tensor(words) and (words.type.dtype, len(words.type.shape)) == (DType.i32, 3)
        check(fits, "the words are not i32 with three axes")
        result = TensorType.of((words.type.shape[0], PER_WORD * words.type.shape[2]), DType.f32)
        check(list(self.result_types) == [result], f"the result type is {result}")


class CombineOp(PureOp):
    """Computes the weighted sum of each token's expert rows, in f32.

    With `kept`, it leaves out the pairs for which that is false, whatever their rows hold.
    """

    SCHEMA = parse_schema(
        "npu::combine(Tensor rows, Tensor places, Tensor weights, Tensor? kept=None) -> Tensor"
    )

    @staticmethod
    def infer(
        rows: TensorType, places: TensorType, weights: TensorType, kept: TensorType | None
    ) -> list[TensorType]:
        check(
            kept in (None, TensorType.of(weights.shape, DType.bool)),
            "there is not a flag for each pair",
        )
        check(len(rows.shape) == len(weights.shape) == 2, "the operands are not matrices")
        pairs = weights.shape[0] * weights.shape[1]
        fits = rows.shape[0] == pairs and places == TensorType.of((pairs,), DType.i32)
        check(fits, "there is not a row and a place for each pair")
        check(rows.dtype in FLOATS and weights.dtype in FLOATS, "a dtype is not f16, bf16 or f32")
        return [TensorType.of((weights.shape[0], rows.shape[1]), rows.dtype)]


@CombineOp.formula
def combine(rows: Formula, places: Formula, weights: Formula, kept: Formula | None) -> Formula:
    (tokens, k), width = weights.shape, rows.shape[1]
    require(isinstance(k, int) and 0 < k <= _MOST_SUMMANDS, "a token has too many experts")
    assert isinstance(k, int)
    pairs = formulas.Lookup(rows.shape, rows.dtype, (rows, places), may_be_outside=False)
    by_token = formulas.reshape(pairs, (tokens, k * width))

    def summand(n: int) -> Formula:
        row = formulas.narrow(by_token, 1, n * width, width).to(DType.f32)
        row = (
            row
            if kept is None
            else formulas.apply("select", formulas.narrow(kept, 1, n, 1), row, 0.0)
        )
        return row * formulas.narrow(weights, 1, n, 1).to(DType.f32)

    first, *others = map(summand, range(k))
    return sum(others, first).to(rows.dtype)


def weighted_sum(rows: Term, places: Term, weights: Term, kept: Term | None = None) -> Term:
    """Plan the weighted sum of each token's rows, in f32."""
    pairs = build.reshape(rows_of(rows, places), (*weights.shape, rows.shape[1]))
    if kept is not None:
        pairs = build.where(build.reshape(kept, (*kept.shape, 1)), pairs, 0, pairs.dtype)
    factors = (
        build.cast(x, DType.f32) for x in (pairs, build.reshape(weights, (*weights.shape, 1)))
    )
    return build.aten("sum.dim_IntList", build.aten("mul.Tensor", *factors), (1,))


@CombineOp.decomposition
def gather_and_sum(rows: Term, places: Term, weights: Term, kept: Term | None) -> Term:
    return build.cast(weighted_sum(rows, places, weights, kept), rows.dtype)


@samples
def _eight_experts(dtype: DType) -> list[Call]:
    rows, weight, counts = tensor(dtype, 32, 64), tensor(dtype, 8, 64, 32), tensor(DType.i64, 8)
    return [
        RouteOp.plan(tensor(dtype, 16, 64), tensor(DType.i32, 16, 2), experts=8),
        ExpertMatmulOp.plan(tensor(dtype, 28, 64), weight, counts),
        Int8ExpertMatmulOp.plan(
            *(tensor(DType.i8, 28, 64), tensor(DType.i8, 8, 64, 32), counts),
            *(tensor(DType.f32, 8, 32), tensor(DType.f32, 28)),
            dtype=dtype,
        ),
        CombineOp.plan(rows, tensor(DType.i32, 32), tensor(dtype, 16, 2)),
    ]
