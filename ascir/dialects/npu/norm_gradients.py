"""Norms in training: the forms that also give their statistics, and their gradients."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.fused import Gradients, PureOp, computed_in_f32
from ascir.dialects.npu.norms import AddLayerNormOp, AddRmsNormOp, RmsNormOp
from ascir.dialects.npu.quantized import as_matrix
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema

F32 = DType.f32


def statistic_of(x: Any) -> TensorType:
    return TensorType.of((*x.shape[:-1], 1), F32)


def _times(x: Term, y: Term | None) -> Term:
    return x if y is None else build.aten("mul.Tensor", x, build.cast(y, x.dtype))


def _plus(x: Term, y: Term | None) -> Term:
    return x if y is None else build.aten("add.Tensor", x, build.cast(y, x.dtype))


def _minus(x: Term, y: Term) -> Term:
    return build.aten("sub.Tensor", x, y)


def _mean(x: Term) -> Term:
    return build.aten("mean.dim", x, (x.rank - 1,), True)


def _rstd(x: Term, eps: float) -> Term:
    wide = build.cast(x, F32)
    return build.aten("rsqrt", build.aten("add.Tensor", _mean(_times(wide, wide)), eps))


def _sum_over_rows(x: Term) -> Term:
    return build.aten("sum.dim_IntList", as_matrix(x), (0,))


def _check_backward(gradient: TensorType, x: TensorType, *statistics: TensorType) -> None:
    check(gradient.shape == x.shape, "the gradient has another shape")
    check(all(s == statistic_of(x) for s in statistics), "a statistic is not one f32 a row")


class RmsNormForwardOp(PureOp):
    """Computes `npu.rms_norm`, and each row's reciprocal root mean square."""

    SCHEMA = parse_schema(
        "npu::rms_norm_forward(Tensor x, Tensor? weight=None, *, float eps, "
        "ScalarType dtype) -> (Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        return [*RmsNormOp.infer(*arguments), statistic_of(arguments[0])]


@RmsNormForwardOp.decomposition
def rms_norm_and_rstd(x: Term, weight: Term | None, eps: float, dtype: DType) -> Sequence[Term]:
    return RmsNormOp.plan(x, weight, eps=eps, dtype=dtype).result, _rstd(x, eps)


class AddRmsNormForwardOp(PureOp):
    """Computes `npu.add_rms_norm`, and the reciprocal root mean square of each row of the sum."""

    SCHEMA = parse_schema(
        "npu::add_rms_norm_forward(Tensor x, Tensor y, Tensor? weight=None, *, "
        "float eps) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        return [*AddRmsNormOp.infer(*arguments), statistic_of(arguments[0])]


@AddRmsNormForwardOp.decomposition
def add_rms_norm_and_rstd(x: Term, y: Term, weight: Term | None, eps: float) -> Sequence[Term]:
    normed, rstd = rms_norm_and_rstd(total := _plus(x, y), weight, eps, x.dtype)
    return normed, total, rstd


class RmsNormBackwardOp(PureOp):
    """Computes the gradient of RMSNorm's input, and that of its weight in f32."""

    SCHEMA = parse_schema(
        "npu::rms_norm_backward(Tensor gradient, Tensor x, Tensor rstd, "
        "Tensor? weight=None) -> (Tensor, Tensor)"
    )

    @staticmethod
    def infer(
        gradient: TensorType, x: TensorType, rstd: TensorType, weight: TensorType | None
    ) -> list[TensorType]:
        RmsNormOp.infer(x, weight, 0, gradient.dtype)
        _check_backward(gradient, x, rstd)
        return [*computed_in_f32(x, x.dtype), TensorType.of(x.shape[-1:], F32)]


@RmsNormBackwardOp.decomposition
def rms_norm_gradients(gradient: Term, x: Term, rstd: Term, weight: Term | None) -> Sequence[Term]:
    wide, normed = build.cast(gradient, F32), _times(build.cast(x, F32), rstd)
    scaled, products = _times(wide, weight), _times(wide, normed)
    across = _minus(scaled, _times(normed, _mean(_times(products, weight))))
    return build.cast(_times(across, rstd), x.dtype), _sum_over_rows(products)


@RmsNormOp.gradient
@RmsNormForwardOp.gradient
def _of_rms_norm(
    gradients: Gradients, results: Sequence[Term], x: Term, weight: Term | None, eps: float, _: Any
) -> Sequence[Term]:
    rstd = results[1] if len(results) > 1 else _rstd(x, eps)
    return RmsNormBackwardOp.plan(gradients[0], x, rstd, weight).results


class AddLayerNormForwardOp(PureOp):
    """Computes `npu.add_layer_norm`, and each row's mean and reciprocal standard deviation."""

    SCHEMA = parse_schema(
        "npu::add_layer_norm_forward(Tensor x, Tensor y, Tensor? weight=None, Tensor? bias=None, "
        "*, float eps) -> (Tensor, Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        return [*AddLayerNormOp.infer(*arguments), *[statistic_of(arguments[0])] * 2]


@AddLayerNormForwardOp.decomposition
def add_layer_norm_and_statistics(
    x: Term, y: Term, weight: Term | None, bias: Term | None, eps: float
) -> Sequence[Term]:
    normed, total = AddLayerNormOp.plan(x, y, weight, bias, eps=eps).results
    mean = _mean(wide := build.cast(total, F32))
    return normed, total, mean, _rstd(_minus(wide, mean), eps)


class LayerNormBackwardOp(PureOp):
    """Computes LayerNorm's input gradient plus `skipped`, and its weight and bias gradients.

    The last two are in f32.
    """

    SCHEMA = parse_schema(
        "npu::layer_norm_backward(Tensor gradient, Tensor x, Tensor mean, Tensor rstd, "
        "Tensor? weight=None, Tensor? skipped=None) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        gradient, x, mean, rstd, weight, skipped = arguments
        of_x, of_weight = RmsNormBackwardOp.infer(gradient, x, rstd, weight)
        _check_backward(skipped or x, x, mean)
        return [of_x, of_weight, of_weight]


@LayerNormBackwardOp.decomposition
def layer_norm_gradients(
    gradient: Term, x: Term, mean: Term, rstd: Term, weight: Term | None, skipped: Term | None
) -> Sequence[Term]:
    wide, centred = build.cast(gradient, F32), _minus(build.cast(x, F32), mean)
    across, of_weight = rms_norm_gradients(wide, centred, rstd, weight)
    of_x = _plus(_minus(across, _times(_mean(_times(wide, weight)), rstd)), skipped)
    return build.cast(of_x, x.dtype), of_weight, _sum_over_rows(wide)


@AddRmsNormForwardOp.gradient
@AddLayerNormForwardOp.gradient
def _of_add_norm(
    gradients: Gradients, results: Sequence[Term], x: Term, y: Term, weight: Term | None, *_: Any
) -> Gradients:
    (of_normed, skipped), (total, *statistics) = gradients[:2], results[1:]
    if of_normed is None:  # Either norm has as many parameters as statistics.
        return skipped, skipped, *[None] * len(statistics)
    backward = RmsNormBackwardOp if len(statistics) == 1 else LayerNormBackwardOp
    # The add joins LayerNorm's call later, once it is known that the loss depends on both results.
    of_sum, *of_parameters = backward.plan(of_normed, total, *statistics, weight).results
    return *[_plus(of_sum, skipped)] * 2, *of_parameters


@samples
def _hidden_states(dtype: DType) -> list[Call]:
    x, channel, statistic = tensor(dtype, 2, 64, 64), tensor(dtype, 64), tensor(F32, 2, 64, 1)
    return [
        RmsNormForwardOp.plan(x, channel, eps=1e-6, dtype=dtype),
        AddRmsNormForwardOp.plan(x, x, channel, eps=1e-6),
        AddLayerNormForwardOp.plan(x, x, channel, channel, eps=1e-5),
        RmsNormBackwardOp.plan(x, x, statistic, channel),
        LayerNormBackwardOp.plan(x, x, statistic, statistic, channel, x),
    ]
