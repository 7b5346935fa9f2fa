"""A mixture of experts: the gate, the routing, the grouped matmuls and their weighted sum.

A pair is a token with one of its experts. Pairs are counted token by token.
"""

import math
from typing import Any

from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.npu.quantized import check_groups, dequantized
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema


def _gate_results(logits: TensorType, k: int) -> list[TensorType]:
    check(len(logits.shape) == 2 and logits.dtype in FLOATS, "the logits are no matrix of floats")
    check(type(logits.shape[1]) is type(k) is int and 0 < k <= logits.shape[1], "k does not fit")
    return [TensorType.of((logits.shape[0], k), dtype) for dtype in (logits.dtype, DType.i32)]


def _top(x: Term, k: int) -> tuple[Term, ...]:
    types = [TensorType.of((*x.shape[:-1], k), dtype) for dtype in (x.dtype, DType.i64)]
    return Call(overload_class("torch.aten.topk"), {"self": x, "k": k}, types).results


class SoftmaxGateOp(PureOp):
    """Returns the `k` largest values of a softmax in f32, and their experts.

    Their order is unspecified, and so is the choice between ties.
    """

    SCHEMA = parse_schema("npu::softmax_gate(Tensor logits, *, int k) -> (Tensor, Tensor)")
    infer = staticmethod(_gate_results)


@SoftmaxGateOp.decomposition
def softmax_and_topk(logits: Term, k: int) -> list[Term]:
    weights, ids = _top(build.aten("softmax.int", build.cast(logits, DType.f32), 1), k)
    return [build.cast(weights, logits.dtype), build.cast(ids, DType.i32)]


class SigmoidGateOp(PureOp):
    """Picks the `k` experts with the largest sigmoid plus bias, from the `kept` best groups.

    A group is scored by its best two experts. The chosen sigmoids are scaled to a sum of `factor`.
    Their order is unspecified, and so is the choice between ties.
    """

    SCHEMA = parse_schema(
        "npu::sigmoid_gate(Tensor logits, Tensor? bias=None, *, int k, int groups=1, int kept=1, "
        "float factor=1., float eps=0.) -> (Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        logits, bias, k, groups, kept, _factor, _eps = arguments
        results, experts = _gate_results(logits, k), logits.shape[1]
        check(logits.dtype is DType.f32, "the logits are not f32")
        check(bias in (None, TensorType.of((experts,), DType.f32)), "the bias is not [experts]")
        check(0 < kept <= groups and experts % groups == 0, "the groups do not fit")
        check(experts >= 2 * groups and k <= kept * experts // groups, "the groups are too small")
        return results


@SigmoidGateOp.decomposition
def sigmoid_and_topk(
    logits: Term, bias: Term | None, k: int, groups: int, kept: int, factor: float, eps: float
) -> list[Term]:
    tokens, experts = logits.shape
    scores = build.aten("sigmoid", logits)
    choice = scores if bias is None else build.aten("add.Tensor", scores, bias)
    if kept < groups:
        grouped = build.reshape(choice, (tokens, groups, experts // groups))
        totals = build.aten("sum.dim_IntList", _top(grouped, 2)[0], (2,))
        every = build.full(totals.shape, True, DType.bool)
        best = _top(totals, kept)[1]
        is_out = build.aten("scatter.value", every, 1, best, False, gives=every.type)
        is_out = build.reshape(is_out, (tokens, groups, 1))
        choice = build.reshape(build.where(is_out, -math.inf, grouped, DType.f32), logits.shape)
    weights, ids = _top(choice, k)
    weights = build.aten("gather", scores, 1, ids, gives=weights.type)
    total = build.aten("add.Tensor", build.aten("sum.dim_IntList", weights, (1,), True), eps)
    shares = build.aten("div.Tensor", weights, total)
    return [build.aten("mul.Tensor", shares, factor), build.cast(ids, DType.i32)]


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
    kind = TensorType.of((*index.shape, *x.shape[1:]), x.dtype)
    return build.aten("index_select", x, 0, index, gives=kind)


@RouteOp.decomposition
def sort_and_gather(x: Term, ids: Term, experts: int) -> list[Term]:
    flat = build.reshape(ids, (ids.shape[0] * ids.shape[1],))
    order, zeros = stable_argsort(flat), build.full((experts,), 0, DType.i64)
    tokens = build.aten("div.Scalar_mode", order, ids.shape[1], rounding_mode="floor")
    ones = build.full(flat.shape, 1, DType.i64)
    counts = build.aten("index_add", zeros, 0, flat, ones, gives=zeros.type)
    return [rows_of(x, tokens), build.cast(stable_argsort(order), DType.i32), counts]


class ExpertMatmulOp(PureOp):
    """Multiplies each expert's rows by its weight, or by `(weight - zero) * scale`."""

    SCHEMA = parse_schema(
        "npu::expert_matmul(Tensor x, Tensor weight, Tensor counts, Tensor? scale=None, "
        "Tensor? zero=None) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight, counts, scale, zero = arguments
        check((len(x.shape), len(weight.shape)) == (2, 3), "the ranks are not 2 and 3")
        check(x.shape[1] == weight.shape[1] and x.dtype in FLOATS, "the input does not fit")
        check(counts == TensorType.of(weight.shape[:1], DType.i64), "the counts are not [experts]")
        check(weight.dtype is (x.dtype if scale is None else DType.i8), "the dtypes differ")
        check(scale or not zero, "it has a zero and no scale")
        if scale is not None:
            check_groups(weight, x.dtype, scale, zero)
        return [TensorType.of((x.shape[0], weight.shape[2]), x.dtype)]


@ExpertMatmulOp.decomposition
def grouped_mm(x: Term, weight: Term, counts: Term, scale: Term | None, zero: Term | None) -> Term:
    offsets = TensorType.of(counts.shape, DType.i32)
    ends = build.aten("cumsum", counts, 0, dtype=DType.i32, gives=offsets)
    wide = weight if scale is None else dequantized(weight, scale, zero, x.dtype)
    kind = TensorType.of((x.shape[0], weight.shape[2]), x.dtype)
    return build.aten("_grouped_mm", build.contiguous(x), wide, ends, gives=kind)


class CombineOp(PureOp):
    """Computes the weighted sum of each token's expert rows, in f32."""

    SCHEMA = parse_schema("npu::combine(Tensor rows, Tensor places, Tensor weights) -> Tensor")

    @staticmethod
    def infer(rows: TensorType, places: TensorType, weights: TensorType) -> list[TensorType]:
        check(len(rows.shape) == len(weights.shape) == 2, "the operands are not matrices")
        pairs = weights.shape[0] * weights.shape[1]
        fits = rows.shape[0] == pairs and places == TensorType.of((pairs,), DType.i32)
        check(fits, "there is not a row and a place for each pair")
        check(rows.dtype in FLOATS and weights.dtype in FLOATS, "a dtype is not f16, bf16 or f32")
        return [TensorType.of((weights.shape[0], rows.shape[1]), rows.dtype)]


def weighted_sum(rows: Term, places: Term, weights: Term) -> Term:
    """Plan the weighted sum of each token's rows, in f32."""
    pairs = build.reshape(rows_of(rows, places), (*weights.shape, rows.shape[1]))
    factors = (
        build.cast(x, DType.f32) for x in (pairs, build.reshape(weights, (*weights.shape, 1)))
    )
    return build.aten("sum.dim_IntList", build.aten("mul.Tensor", *factors), (1,))


@CombineOp.decomposition
def gather_and_sum(rows: Term, places: Term, weights: Term) -> Term:
    return build.cast(weighted_sum(rows, places, weights), rows.dtype)


@samples
def _eight_experts(dtype: DType) -> list[Call]:
    logits, rows = tensor(DType.f32, 16, 8), tensor(dtype, 32, 64)
    return [
        SoftmaxGateOp.plan(logits, k=2),
        SigmoidGateOp.plan(logits, tensor(DType.f32, 8), k=2, groups=2, factor=2.5, eps=1e-20),
        RouteOp.plan(tensor(dtype, 16, 64), tensor(DType.i32, 16, 2), experts=8),
        ExpertMatmulOp.plan(tensor(dtype, 28, 64), tensor(dtype, 8, 64, 32), tensor(DType.i64, 8)),
        CombineOp.plan(rows, tensor(DType.i32, 32), tensor(dtype, 16, 2)),
    ]
