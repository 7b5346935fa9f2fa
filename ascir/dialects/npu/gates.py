"""The gate of a mixture of experts picks `k` experts for each token, and weights them.

`npu.gate` has every step that routers are made of. `npu.softmax_gate` and `npu.sigmoid_gate` are
the special cases that the vendor has operators for. In each, the order of a token's experts is
unspecified, and so is the choice between ties.
"""

import math
from typing import Any, NamedTuple

from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema

ACTIVATIONS = ("none", "softmax", "sigmoid")


class Gate(NamedTuple):
    """The arguments of `npu.gate`, with its steps in their order."""

    logits: Any
    bias: Any = None
    gains: Any = None
    k: int = 1
    dtype: DType = DType.f32
    scoring: str = "none"
    groups: int = 1
    kept: int = 1
    best: int = 2
    fill: float | None = None
    weighting: str = "none"
    renormalises: bool = False
    eps: float = 0.0
    floor: float | None = None
    factor: float = 1.0


class GateOp(PureOp):
    """Picks the `k` experts with the largest score plus bias, and returns their weights and ids.

    The scores are the `scoring` of the logits: "none", "softmax" or "sigmoid". Their sum with the
    bias is rounded to the bias's dtype. Only the `kept` groups compete whose `best` experts add up
    to the most, or with `fill` the others compete as that number.
    The weights are the `weighting` of the picked scores. With `renormalises` they are divided by
    `max(sum + eps, floor)`. Last they are multiplied by `factor`, and by their experts' `gains`.
    """

    SCHEMA = parse_schema(
        "npu::gate(Tensor logits, Tensor? bias=None, Tensor? gains=None, *, int k, "
        'ScalarType dtype, str scoring="none", int groups=1, int kept=1, int best=2, '
        'float? fill=None, str weighting="none", bool renormalises=False, float eps=0., '
        "float? floor=None, float factor=1.) -> (Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        gate = Gate(*arguments)
        (weights, ids), experts = _gate_results(gate.logits, gate.k), gate.logits.shape[1]
        for name, x in (("bias", gate.bias), ("gain", gate.gains)):
            fits = x is None or (x.shape == (experts,) and x.dtype in FLOATS)
            check(fits, f"the {name} is not [experts]")
        check({gate.scoring, gate.weighting} <= {*ACTIVATIONS}, "an activation is unknown")
        check(gate.dtype in FLOATS, "the weights are not f16, bf16 or f32")
        _check_groups(experts, gate.k, gate.groups, gate.kept, gate.best)
        return [TensorType.of(weights.shape, gate.dtype), ids]


def _gate_results(logits: TensorType, k: int) -> list[TensorType]:
    check(len(logits.shape) == 2 and logits.dtype in FLOATS, "the logits are no matrix of floats")
    check(type(logits.shape[1]) is type(k) is int and 0 < k <= logits.shape[1], "k does not fit")
    return [TensorType.of((logits.shape[0], k), dtype) for dtype in (logits.dtype, DType.i32)]


def _check_groups(experts: Any, k: int, groups: int, kept: int, best: int) -> None:
    check(0 < kept <= groups and experts % groups == 0, "the groups do not fit")
    fits = 0 < best <= experts // groups and k <= kept * experts // groups
    check(fits, "the groups are too small")


def _top(x: Term, k: int) -> tuple[Term, ...]:
    types = [TensorType.of((*x.shape[:-1], k), dtype) for dtype in (x.dtype, DType.i64)]
    return Call(overload_class("torch.aten.topk"), {"self": x, "k": k}, types).results


def _activated(x: Term, activation: str) -> Term:
    if activation == "softmax":
        return build.aten("softmax.int", x, 1)
    return build.aten("sigmoid", x) if activation == "sigmoid" else x


def _within_groups(choice: Term, gate: Gate) -> Term:
    tokens, experts = choice.shape
    grouped = build.reshape(choice, (tokens, gate.groups, experts // gate.groups))
    totals = build.aten("sum.dim_IntList", _top(grouped, gate.best)[0], (2,))
    every, best = build.full(totals.shape, True, DType.bool), _top(totals, gate.kept)[1]
    is_out = build.aten("scatter.value", every, 1, best, False, gives=every.type)
    is_out = build.reshape(is_out, (tokens, gate.groups, 1))
    fill = -math.inf if gate.fill is None else gate.fill
    return build.reshape(build.where(is_out, fill, grouped, choice.dtype), choice.shape)


@GateOp.decomposition
def score_and_topk(*arguments: Any) -> list[Term]:
    gate = Gate(*arguments)
    choice = scores = _activated(build.cast(gate.logits, DType.f32), gate.scoring)
    if gate.bias is not None:
        choice = build.cast(build.aten("add.Tensor", scores, gate.bias), gate.bias.dtype)
    choice = _within_groups(choice, gate) if gate.kept < gate.groups else choice
    weights, ids = _top(choice, gate.k)
    kind = TensorType.of(ids.shape, DType.f32)
    weights = weights if choice is scores else build.aten("gather", scores, 1, ids, gives=kind)
    weights = _activated(weights, gate.weighting)
    if gate.renormalises:
        total = build.aten("sum.dim_IntList", weights, (1,), True)
        total = build.aten("add.Tensor", total, gate.eps) if gate.eps else total
        total = total if gate.floor is None else build.aten("clamp", total, gate.floor)
        weights = build.aten("div.Tensor", weights, total)
    weights = weights if gate.factor == 1 else build.aten("mul.Tensor", weights, gate.factor)
    if gate.gains is not None:
        gains = build.aten("index.Tensor", build.cast(gate.gains, DType.f32), (ids,), gives=kind)
        weights = build.aten("mul.Tensor", weights, gains)
    return [build.cast(weights, gate.dtype), build.cast(ids, DType.i32)]


class SoftmaxGateOp(PureOp):
    """Returns the `k` largest values of a softmax in f32, and their experts."""

    SCHEMA = parse_schema("npu::softmax_gate(Tensor logits, *, int k) -> (Tensor, Tensor)")
    infer = staticmethod(_gate_results)


@SoftmaxGateOp.decomposition
def softmax_and_topk(logits: Term, k: int) -> list[Term]:
    return score_and_topk(*Gate(logits, k=k, dtype=logits.dtype, scoring="softmax"))


class SigmoidGateOp(PureOp):
    """Picks the `k` experts with the largest sigmoid plus bias, from the `kept` best groups.

    A group is scored by its best two experts. The chosen sigmoids are scaled to a sum of `factor`.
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
        _check_groups(experts, k, groups, kept, best=2)
        return results


@SigmoidGateOp.decomposition
def sigmoid_and_topk(
    logits: Term, bias: Term | None, k: int, groups: int, kept: int, factor: float, eps: float
) -> list[Term]:
    gate = Gate(logits, bias, k=k, scoring="sigmoid", groups=groups, kept=kept)
    return score_and_topk(*gate._replace(renormalises=True, eps=eps, factor=factor))


class SparseMixerOp(PureOp):
    """Picks the best expert and then the next best, and returns their weights and ids.

    Each one's weight is its softmax among the experts that were left and are near it: those whose
    logit `x` lies at most `threshold * max(|x|, top)` below its own, `top`.
    """

    SCHEMA = parse_schema(
        "npu::sparse_mixer(Tensor logits, *, float threshold) -> (Tensor, Tensor)"
    )

    @staticmethod
    def infer(logits: TensorType, threshold: float) -> list[TensorType]:
        return _gate_results(logits, 2)


@SparseMixerOp.decomposition
def two_maxima(logits: Term, threshold: float) -> list[Term]:
    types = [TensorType.of((logits.shape[0], 1), dtype) for dtype in (logits.dtype, DType.i64)]
    left, weights, ids = logits, [], []
    for _ in range(2):
        given = {"self": left, "dim": 1, "keepdim": True}
        top, index = Call(overload_class("torch.aten.max.dim"), given, types).results
        size = build.aten("maximum", build.aten("abs", logits), top)
        gap = build.aten("div.Tensor", build.aten("sub.Tensor", top, logits), size)
        near = build.where(build.compare("gt", gap, threshold), -math.inf, left, logits.dtype)
        weights.append(build.aten("gather", _activated(near, "softmax"), 1, index, gives=top.type))
        ids.append(index)
        left = build.aten("scatter.value", left, 1, index, -math.inf, gives=left.type)
    return [build.cat(weights, 1), build.cast(build.cat(ids, 1), DType.i32)]


@samples
def _eight_experts(dtype: DType) -> list[Call]:
    logits, bias = tensor(DType.f32, 16, 8), tensor(DType.f32, 8)
    grouped = Gate(logits, bias, k=2, dtype=dtype, scoring="softmax", groups=2, renormalises=True)
    return [
        SoftmaxGateOp.plan(logits, k=2),
        SigmoidGateOp.plan(logits, bias, k=2, groups=2, factor=2.5, eps=1e-20),
        GateOp.plan(**grouped._asdict()),
        SparseMixerOp.plan(logits, threshold=0.02),
    ]
