"""Rotary position embedding."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.npu.fused import LayoutKeepingOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, shapes, sizes


class RotaryOp(LayoutKeepingOp):
    """Computes RoPE, `x * cos + rotated * sin`, where rotation maps each pair (a, b) to (-b, a).

    A pair is neighbours if `interleaved`, else an element of each half of the last axis. The tables
    hold a value for each element, or for each pair. `unit_tables` says that they lie in [-1, 1].
    """

    SCHEMA = parse_schema(
        "npu::rotary(Tensor x, Tensor cos, Tensor sin, *, bool interleaved=False, "
        "bool unit_tables=False, ScalarType dtype) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, cos, sin, _interleaved, _unit_tables, dtype = arguments
        result, depth = computed_in_f32(x, dtype, cos, sin), x.shape[-1]
        check(type(depth) is int and depth % 2 == 0, "the last axis is not a constant, even size")
        check(cos.shape == sin.shape, "the tables differ in shape")
        check(cos.shape[-1:] in ((depth,), (depth // 2,)), "the tables have the wrong width")
        check(shapes.broadcasts_to(cos.shape[:-1], x.shape[:-1]), "the tables enlarge the result")
        return result


def _pairs(x: Formula, half: sizes.Size, interleaved: bool) -> list[Formula]:
    """Return the first and the second of each pair. A table of half the width serves both."""
    if x.shape[-1] == half:
        return [x.to(DType.f32)] * 2
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    return [formulas.narrow(x, len(x.shape) - 1, s, half, step).to(DType.f32) for s in starts]


@RotaryOp.formula
def rotary(
    x: Formula, cos: Formula, sin: Formula, interleaved: bool, unit_tables: bool, dtype: DType
) -> Formula:
    half = x.shape[-1] // 2
    (a, b), (cos_a, cos_b), (sin_a, sin_b) = (_pairs(t, half, interleaved) for t in (x, cos, sin))
    return _paired(a * cos_a - b * sin_a, b * cos_b + a * sin_b, interleaved, dtype)


def _paired(first: Formula, second: Formula, interleaved: bool, dtype: DType) -> Formula:
    parts, rank = [first.to(dtype), second.to(dtype)], len(first.shape)
    if not interleaved:
        return formulas.concat(parts, rank - 1)
    columns = [formulas.reshape(part, (*part.shape, 1)) for part in parts]
    shape = (*first.shape[:-1], 2 * first.shape[-1])
    return formulas.reshape(formulas.concat(columns, rank), shape)


class RotaryBackwardOp(LayoutKeepingOp):
    """Computes the gradient of `npu.rotary`'s input from the gradient of its result."""

    SCHEMA = parse_schema(
        "npu::rotary_backward(Tensor x, Tensor cos, Tensor sin, *, bool interleaved=False, "
        "bool unit_tables=False, ScalarType dtype) -> Tensor"
    )
    infer = staticmethod(RotaryOp.infer)


@RotaryBackwardOp.formula
def rotary_backward(
    x: Formula, cos: Formula, sin: Formula, interleaved: bool, unit_tables: bool, dtype: DType
) -> Formula:
    half = x.shape[-1] // 2
    (a, b), (cos_a, cos_b), (sin_a, sin_b) = (_pairs(t, half, interleaved) for t in (x, cos, sin))
    return _paired(a * cos_a + b * sin_b, b * cos_b - a * sin_a, interleaved, dtype)


@RotaryOp.gradient
def _of_rotary(gradients: Sequence[Term], _: Any, x: Term, *rest: Any) -> Sequence[Term]:
    return RotaryBackwardOp.plan(gradients[0], *rest[:-1], dtype=x.dtype).results


@samples
def _proved_and_not(dtype: DType) -> list[Call]:
    x, table = tensor(dtype, 2, 8, 64, 128), tensor(dtype, 64, 128)
    return [
        kind.plan(x, table, table, unit_tables=is_proved, dtype=dtype)
        for kind in (RotaryOp, RotaryBackwardOp)
        for is_proved in (True, False)
    ]
