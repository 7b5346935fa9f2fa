"""These rules fuse a matmul of integers, or of dequantised ones, with its scales and bias."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascir.analysis.views import alias_chain
from ascir.dialects.npu.fused import FLOATS
from ascir.dialects.npu.int4 import unpacked, words_of
from ascir.dialects.npu.quantized import Int8MatmulOp, WeightOnlyMatmulOp, scaled_sums
from ascir.dialects.npu.scaled import ScaledMatmulOp
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Refusal, Term, require, shapes
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, exact_rule, rule
from ascir.rewrite.matching.expressions import before_widening
from ascir.targets.inventory import Quality
from ascir.transforms.dequantized import (
    ARITHMETIC,
    Dequantized,
    as_factor,
    combined,
    dequantized,
    held_in,
    inverse,
    is_int4,
    negative,
)
from ascir.transforms.helpers import operand_of, operand_orders
from ascir.transforms.matmuls import MATMULS, matmul_of, matmul_operands
from ascir.transforms.narrow_weights import is_narrow, narrow_weight, quantized_sources

_CORES = (*MATMULS, "aten._int_mm")
_LONGEST = 12


class FuseQuantized(RulePass):
    """Run quantised matmuls on their integer weights, and keep those weights quantised."""

    name = "fuse-quantized"
    backward = True
    only_with = frozenset(dtype for dtype in DType if is_narrow(dtype))

    def rules(self) -> Sequence[Rule]:
        return [int8_matmul, weight_only_matmul, scaled_matmul, narrow_weight]

    def sweeps(self, own: Sequence[Rule]) -> Iterable[Sequence[Rule]]:
        return [[signed_matmul], [int8_matmul, weight_only_matmul, scaled_matmul], [narrow_weight]]


@exact_rule("aten.sub.Tensor")
def signed_matmul(root: Node) -> Term | None:
    """Undo torchao's shift on x86, which adds 128 to the input and takes that off the sums."""
    sums, surplus, alpha = root.args("self", "other", "alpha")
    if alpha != 1 or not isinstance(sums, Value) or not (matmul := sums.made_by("aten._int_mm")):
        return None
    unsigned, weight = matmul.args("self", "mat2")
    shifted = operand_of(unsigned, "aten._to_copy", dtype=DType.u8)
    wide = operand_of(shifted, "aten.add.Tensor", other=128, alpha=1)
    x = operand_of(wide, "aten._to_copy", dtype=DType.i32)
    totals = operand_of(surplus, "aten.mul.Tensor", other=128)
    if x and x.dtype is DType.i8 and operand_of(totals, "aten.sum.dim_IntList", dim=(0,)) is weight:
        return build.aten("_int_mm", x, weight, gives=sums.type)
    return None


@dataclass(frozen=True)
class _Epilogue:
    """The form `(core + offset) * row_scale * scale + bias`. All but `row_scale` are vectors."""

    core: Node
    offset: Term | None = None
    row_scale: Term | None = None
    scale: Term | None = None
    bias: Term | None = None
    adds_in_f32: bool = False
    """Whether the program adds some of the bias in f32."""
    is_widened: bool = False
    """Whether the program rounds to half precision, and casts that to f32."""

    def factors(self) -> list[Term | None]:
        return [x and build.cast(x, DType.f32) for x in (self.scale, self.bias, self.row_scale)]

    def plus(self, addend: Term, dtype: DType) -> _Epilogue:
        adds_in_f32 = self.adds_in_f32 or dtype is DType.f32
        return replace(self, bias=combined("add", self.bias, addend), adds_in_f32=adds_in_f32)

    def times(self, factor: Term) -> _Epilogue:
        bias = self.bias and combined("mul", self.bias, factor)
        return replace(self, scale=combined("mul", self.scale, factor), bias=bias)


def _extended(inner: _Epilogue, node: Node, other: Any) -> _Epilogue | None:
    """Fold one more add, sub, mul or div by `other` into the epilogue, if it fits the form."""
    name, shape = node.key.split(".")[1], node.result.shape
    if (factor := as_factor(other, len(shape))) is None or factor.dtype is DType.bool:
        return None
    factor = {"div": inverse, "sub": negative}.get(name, lambda x: x)(factor)
    is_sum = name in ("add", "sub")
    # With one row, a residual has the shape of a bias.
    is_fixed = not isinstance(other, Value) or other.is_constant or other.rank == 1
    if is_fixed and set(factor.shape[:-1]) == {1}:
        column = build.expand(build.reshape(factor, factor.shape[-1:]), shape[-1:])
        if node.result.dtype is DType.i32:
            return replace(inner, offset=combined("add", inner.offset, column)) if is_sum else None
        return inner.plus(column, node.result.dtype) if is_sum else inner.times(column)
    if is_sum or factor.shape[-1] != 1 or inner.bias or not node.result.dtype.is_float:
        return None
    rows = build.reshape(build.expand(factor, (*shape[:-1], 1)), (*inner.core.result.shape[:-1], 1))
    return replace(inner, row_scale=combined("mul", inner.row_scale, rows))


def _epilogue(node: Node | None, budget: int = _LONGEST) -> _Epilogue | None:
    """Read the node as the last step of a matmul's epilogue."""
    if node is None or node.key in _CORES:
        return None if node is None else _Epilogue(node)
    if not budget or node.key not in (*ARITHMETIC, "aten._to_copy", "aten.reshape"):
        return None
    result = node.result

    def ending_in(x: Any) -> _Epilogue | None:
        is_own = isinstance(x, Value) and x.is_only_used_once and x.shape[-1:] == result.shape[-1:]
        is_kept = is_own and (result.dtype in FLOATS or x.dtype is result.dtype is DType.i32)
        return _epilogue(x.producer, budget - 1) if is_kept else None

    if node.key not in ARITHMETIC:
        inner = ending_in(source := node.all_args()["self"])
        is_widened = source.dtype.is_half and result.dtype is DType.f32
        return replace(inner, is_widened=True) if inner and is_widened else inner
    for x, other in operand_orders(node):
        if isinstance(other, Value) and not other.is_constant and other.shape == result.shape:
            continue
        if isinstance(x, Value) and x.shape == result.shape and (inner := ending_in(x)):
            return _extended(inner, node, other)
    return None


def _total(levels: Term, axis: int, dtype: DType) -> Term:
    return build.aten("sum.dim_IntList", levels, (axis,), axis > 0, dtype=dtype, gives=dtype)


def _int8_call(x: Term, weight: Term, epilogue: _Epilogue, dtype: DType) -> Call:
    offset = epilogue.offset and build.cast(epilogue.offset, DType.i32)
    return Int8MatmulOp.plan(x, weight, offset, *epilogue.factors(), dtype=dtype)


def _of_dequantized(
    x: Dequantized, weight: Dequantized, epilogue: _Epilogue, dtype: DType
) -> tuple[Call, Term]:
    """Plan `(x - a) @ (w - b)` as `x @ w - a * sum(w) - (sum(x) - inner * a) * b`."""
    (inner, columns), rows = weight.levels.shape, (*x.levels.shape[:-1], 1)
    scales, zeros = (y and build.reshape(y, (columns,)) for y in weight.by_group(DType.f32))
    assert scales is not None
    offset, row_scale = epilogue.offset, epilogue.row_scale
    scale = combined("mul", epilogue.scale, scales)
    if x.scale and x.scale.is_constant and set(x.scale.shape) == {1}:
        scale = combined("mul", scale, build.reshape(x.scale, (1,)))
    elif x.scale:
        row_scale = combined("mul", row_scale, build.expand(x.scale, rows))
    corrections = []
    if x.zero and x.zero.is_constant and x.zero.dtype.is_integer and set(x.zero.shape) == {1}:
        zero, totals = build.reshape(negative(x.zero), (1,)), _total(weight.levels, 0, DType.i32)
        offset = combined("add", offset, build.aten("mul.Tensor", totals, zero))
    elif x.zero:
        corrections.append((x.zero, _total(weight.levels, 0, DType.i32)))
    if zeros:
        totals = _total(build.cast(x.levels, DType.f32), len(rows) - 1, DType.f32)
        if x.zero:
            surplus = build.aten("mul.Tensor", build.cast(x.zero, DType.f32), inner)
            totals = build.aten("sub.Tensor", totals, surplus)
        corrections.append((totals, zeros))
    epilogue = replace(epilogue, offset=offset, row_scale=row_scale, scale=scale)
    if not corrections:
        return (call := _int8_call(x.levels, weight.levels, epilogue, dtype)), call.result
    call = Int8MatmulOp.plan(x.levels, weight.levels, offset, dtype=DType.i32)
    result = build.cast(call.result, DType.f32)
    for left, right in corrections:
        result = build.aten("sub.Tensor", result, combined("mul", left, right))
    by_column, bias, by_row = epilogue.factors()
    return call, scaled_sums(result, x.levels, by_column, bias, by_row, dtype)


def _quantized_matmul(root: Node) -> tuple[Value, Dequantized, _Epilogue] | None:
    """Return the input, weight and epilogue, if the root ends a matmul of quantised weights."""
    if (epilogue := _epilogue(root)) is None or root.result.is_constant:
        return None
    if epilogue.core.key == "aten._int_mm":
        x, levels = epilogue.core.args("self", "mat2")
        return x, Dequantized(levels), epilogue
    if (matmul := matmul_of(epilogue.core)) is None or root.result.dtype not in FLOATS:
        return None
    if epilogue.core.result.dtype not in (*FLOATS, DType.i32):  # Narrower sums wrap.
        return None
    _, stored, _ = matmul_operands(epilogue.core)
    if (weight := dequantized(stored)) is None:
        if root is epilogue.core and quantized_sources(stored):
            raise Refusal("its weight is not (integers - zero) * scale, so it runs as written")
        return None
    if matmul.bias is not None:
        if epilogue.row_scale:
            return None
        bias = combined("mul", epilogue.scale, matmul.bias)
        epilogue = epilogue.plus(bias, epilogue.core.result.dtype)
    return matmul.x, weight.transposed() if epilogue.core.key == "aten.linear" else weight, epilogue


def _planned(root: Node, call: Call, result: Term, least: Quality) -> Plan:
    chosen = root.implementations(call).require(least)
    reshaped = build.reshape(result, root.result.shape)
    return Plan({root.result: reshaped}, [chosen.name], recomputes=True)


def _refusing_only_at_the_matmul(plan: Callable[[Node], Plan | None]) -> Callable[..., Plan | None]:
    """Silence refusals in the epilogue. A part of the match is offered next, down to the matmul."""

    @functools.wraps(plan)
    def quietly(root: Node) -> Plan | None:
        try:
            return plan(root)
        except Refusal:
            if root.key in _CORES:
                raise
            return None

    return quietly


@rule(*_CORES, *ARITHMETIC, "aten._to_copy")
@_refusing_only_at_the_matmul
def int8_matmul(root: Node) -> Plan | None:
    try:
        found = _quantized_matmul(root)
    except Refusal:  # `weight_only_matmul` says why.
        return None
    if found is None:
        return None
    (x, weight, epilogue), dtype, target = found, root.result.dtype, root.target
    least = Quality.VENDOR if target.has_vendor_library else Quality.DECOMPOSITION
    if epilogue.is_widened and dtype is DType.f32 and target.has_vendor_library:
        return None  # The vendor's call gives half precision, so the match ends there.
    if epilogue.core.key == "aten._int_mm":
        if root is epilogue.core and not target.has_vendor_library:
            return None
        call = _int8_call(x, weight.levels, epilogue, dtype)
        return _planned(root, call, call.result, least)
    if (levels := dequantized(x)) is None or DType.u8 in (levels.levels.dtype, weight.levels.dtype):
        return None
    if words_of(weight.levels) is not None:
        return None  # No matmul takes i8 with int4, so the weight stays packed and `x` in floats.
    by_row = (*x.shape[:-1], 1)
    fits = all(shapes.broadcasts_to(y.shape, by_row) for y in (levels.scale, levels.zero) if y)
    require(fits, "the input's scale is not one for each row")
    require(weight.by_group(DType.f32)[0].shape[0] == 1, "the weight's scales are in groups")
    require(target.has_general_matmuls, "torch's int8 matmul on cuda takes only some sizes")
    return _planned(root, *_of_dequantized(levels, weight, epilogue, dtype), least)


@rule(*MATMULS, *ARITHMETIC, "aten._to_copy")
@_refusing_only_at_the_matmul
def weight_only_matmul(root: Node) -> Plan | None:
    if (found := _quantized_matmul(root)) is None:
        return None
    (x, weight, epilogue), dtype = found, root.result.dtype
    x = x if x.dtype is dtype else before_widening(x)
    if epilogue.core.key == "aten._int_mm" or epilogue.row_scale or x.dtype is not dtype:
        return None
    weight, bits = as_signed(weight)
    if epilogue.scale:
        column = build.reshape(epilogue.scale, (1, *epilogue.scale.shape))
        weight = replace(weight, scale=combined("mul", weight.scale, column))
    bias = epilogue.bias and (held_in if epilogue.adds_in_f32 else build.cast)(epilogue.bias, dtype)
    call = WeightOnlyMatmulOp.plan(x, weight.levels, *weight.by_group(dtype), bias, bits=bits)
    return _planned(root, call, call.result, Quality.VENDOR)


@rule("torch.ascir.scaled_linear")
def scaled_matmul(root: Node) -> Plan:
    x, weight, scale, bias, scheme = root.args("x", "weight", "scale", "bias", "scheme")
    call = ScaledMatmulOp.plan(x, *map(build.transpose, (weight, scale)), bias, scheme=scheme)
    return _planned(root, call, call.result, Quality.VENDOR)


def as_signed(weight: Dequantized) -> tuple[Dequantized, int]:
    """Return the weight with levels of i8, and the number of bits that they need."""
    if (words := words_of(weight.levels)) is not None:
        return replace(weight, levels=unpacked(words)), 4
    source = alias_chain(weight.levels)[-1]
    if words_of(source) is not None:
        return weight, 4
    if not isinstance(source, Value):
        raise Refusal("its weights are rounded from floats, and not stored as integers")
    if not (is_int4(source) and source.is_constant):
        require(source.dtype is DType.i8, f"its weights are {source.dtype}, and not i8 or int4")
        return weight, 8
    levels = build.cast(weight.levels, DType.i8)
    if source.contents.range[1] <= 7:
        return replace(weight, levels=levels), 4
    zero = combined("add", weight.zero, build.full((1,) * levels.rank, -8, DType.i32))
    return Dequantized(build.aten("sub.Tensor", levels, 8), weight.scale, zero), 4
