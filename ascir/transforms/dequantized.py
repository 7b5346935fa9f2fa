"""This module reads a tensor as `(levels - zero) * scale` of integer levels, in any spelling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ascir.analysis.content_rules import is_clamped
from ascir.analysis.views import COPIES, EXPAND, PERMUTE, RESHAPE, peek_base, view_chain, view_of
from ascir.dialects.npu.int4 import unpacked, words_of
from ascir.dialects.torch import build
from ascir.ir import DType, Shape, TensorType, Term, layouts, require, shapes, sizes
from ascir.rewrite import Node, Value
from ascir.transforms.helpers import operand_orders, with_rank

ARITHMETIC = ("aten.mul.Tensor", "aten.div.Tensor", "aten.add.Tensor", "aten.sub.Tensor")
_DEPTH = 12
Lookup = Callable[[Node], Value | None]
"""A function that returns the table of a lookup that the caller will do itself, or else None."""
_CAST = "aten._to_copy"


@dataclass(frozen=True)
class Dequantized:
    """A quantised tensor. `scale` and `zero` have the levels' rank, and one element a block."""

    levels: Term
    scale: Term | None = None
    zero: Term | None = None

    def mapped(self, function: Callable[[Term], Term | None]) -> Dequantized | None:
        """Apply a function to each part. Return None if it does so for any."""
        parts = (self.levels, self.scale, self.zero)
        moved: list[Any] = [x and function(x) for x in parts]
        return Dequantized(*moved) if moved.count(None) == parts.count(None) else None

    def transposed(self) -> Dequantized:
        levels = build.transpose(self.levels)
        return Dequantized(levels, *(x and build.transpose(x) for x in (self.scale, self.zero)))

    def by_group(self, dtype: DType) -> tuple[Term, Term | None]:
        """Return a weight's scale and zero, with blocks along its inner axis only.

        Each has `dtype` if that holds it exactly, and is f32 otherwise.
        """
        scale = self.scale or build.full((1,) * self.levels.rank, 1, dtype)
        groups = max((x.shape[-2] for x in (scale, self.zero) if x), key=sizes.typical)
        shape = shapes.with_size(self.levels.shape, self.levels.rank - 2, groups)
        fits = all(shapes.broadcasts_to(x.shape, shape) for x in (scale, self.zero) if x)
        require(fits, "its scales are not one for each column, or for each group in a column")
        # A negation stays outermost, where a matmul that adds its offsets can take it off.
        offset = self.zero and _operand_of_negation(self.zero)
        zero = self.zero and build.expand(held_in(offset or self.zero, dtype), shape)
        return build.expand(held_in(scale, dtype), shape), negative(
            zero
        ) if zero and offset else zero


def _operand_of_negation(x: Term) -> Term | None:
    """Return the same views of what was negated, if `x` views a negation of floats."""
    chain = view_chain(x, RESHAPE, PERMUTE, read=lambda y: y.definition)
    key, given = chain.base.definition or ("", {})
    return chain.apply(given["self"]) if key == "aten.neg" and x.dtype.is_float else None


def held_in(x: Term, dtype: DType) -> Term:
    """Cast a factor to `dtype` if that is proved to lose nothing, and otherwise to f32."""
    return build.cast(x, dtype if _fits(x, dtype) else DType.f32)


def _fits(x: Term, dtype: DType) -> bool:
    x = peek_base(x, RESHAPE, PERMUTE, EXPAND)
    if x.dtype in (dtype, DType.i8, DType.u8):
        return True
    key, given = x.definition or ("", {})
    is_widened = key == _CAST and x.dtype.size >= 4 > given["self"].dtype.size
    return is_widened and _fits(given["self"], dtype)


def combined(name: str, left: Term | None, right: Term) -> Term:
    """Add or multiply two factors, in i32 for a sum of integers and otherwise in f32."""
    if left is None:
        return right
    is_exact = name == "add" and left.dtype.is_integer and right.dtype.is_integer
    dtype = DType.i32 if is_exact else DType.f32
    return build.aten(f"{name}.Tensor", build.cast(left, dtype), build.cast(right, dtype))


def as_factor(x: Any, rank: int) -> Term | None:
    """Return a tensor or a number as a tensor of this rank, and None for anything else."""
    if isinstance(x, Term):
        return with_rank(x, rank)
    is_small = type(x) is int and abs(x) < 1 << 24
    is_number = type(x) in (int, float)
    return build.full((1,) * rank, x, DType.i32 if is_small else DType.f32) if is_number else None


def inverse(x: Term) -> Term:
    return build.aten("reciprocal", build.cast(x, DType.f32))


def negative(x: Term) -> Term:
    dtype = DType.i32 if x.dtype.is_integer else x.dtype if x.dtype.is_half else DType.f32
    return build.aten("neg", build.cast(x, dtype))


def _reshaped(blocks: Term, old: Shape, new: Shape) -> Term | None:
    """Return the blocks of a tensor after its reshape, if they are still blocks."""
    if (groups := layouts.matching_axes(old, new)) is None:
        return None
    shape: list[sizes.Size] = [1] * len(new)
    for before, after in groups:
        counts = [blocks.shape[axis] for axis in before]
        whole = next((n for n, axis in enumerate(before) if counts[n] != old[axis]), len(before))
        if any(count != 1 for count in counts[whole + 1 :]):
            return None
        left = sizes.product(counts)
        for axis in after:
            if (rest := sizes.exact_quotient(left, new[axis])) is not None:
                shape[axis], left = new[axis], rest
            elif sizes.exact_quotient(new[axis], left) is not None:
                shape[axis], left = left, 1
            else:
                return None
    return build.reshape(blocks, tuple(shape))


def _blocks(x: Any, rank: int, lookup: Lookup | None) -> Term | None:
    """Return a factor without the repeats that spread it over its blocks."""
    if not isinstance(x, Value) or (node := x.producer) is None:
        return as_factor(x, rank)
    if lookup and (table := lookup(node)):
        return _blocks(table, rank, None)
    view = view_of(x, *COPIES, EXPAND, PERMUTE, RESHAPE, _CAST)
    if view is None or (found := _blocks(view.source, view.source.rank, lookup)) is None:
        return as_factor(x, rank)
    if view.key == PERMUTE:
        found = view.apply(found)
    elif view.key == RESHAPE:
        old, new = (_in_table(y.shape, found) if lookup else y.shape for y in (view.source, x))
        found = _reshaped(found, old, new)
    elif view.key == _CAST and not (x.dtype.is_float and found.dtype.size == 1):
        found = build.cast(found, x.dtype)
    return as_factor(found or x, rank)


def _in_table(shape: Shape, part: Term) -> Shape:
    """Return the shape as it is above a lookup, where the first axis is the table's."""
    return shape if not shape or part.shape[:1] in ((), (1,)) else (part.shape[0], *shape[1:])


def _levels(x: Value) -> Dequantized | None:
    if x.dtype is DType.i8:
        return Dequantized(x)
    if x.dtype is DType.u8 and (cast := view_of(x, _CAST)):
        source = cast.source
        if source.dtype is DType.f32 and is_clamped(source, 0, 255):
            shifted = build.aten("sub.Tensor", build.aten("floor", source), 128)
            levels = build.cast(build.aten("clamp", shifted, -128, 127), DType.i8)
            return Dequantized(levels, zero=as_factor(-128, x.rank))
    return Dequantized(x) if x.dtype is DType.u8 or is_int4(x) else None


def is_int4(x: Term) -> bool:
    """Return whether its elements are proved to fit 4 bits, signed or unsigned."""
    low, high = x.contents.range if isinstance(x, Value) else (-99, 99)
    return x.dtype.is_integer and (-8 <= low <= high <= 7 or 0 <= low <= high <= 15)


def dequantized(x: Value, lookup: Lookup | None = None, depth: int = _DEPTH) -> Dequantized | None:
    """Read the value as quantised. If it passes a `lookup`, the parts are whole tables."""
    node = x.producer
    if node and lookup and (table := lookup(node)):
        return dequantized(table, None, depth - 1)
    if isinstance(words := words_of(x), Value):
        whole = (words.producer and lookup(words.producer)) if lookup else words
        return Dequantized(unpacked(whole)) if isinstance(whole, Value) else None
    if not lookup and (found := _levels(x)):
        return found
    if node is None or not depth:
        return None
    if node.key in ARITHMETIC:
        return _with_a_factor(node, lookup, depth)
    if (view := view_of(x, *COPIES, PERMUTE, RESHAPE, _CAST)) is None:
        return None
    source = view.source
    is_widened = source.dtype.is_integer and x.dtype.kind == "signed" and x.dtype.size > 1
    if view.key == _CAST and not (x.dtype.is_float or is_widened):
        return None
    if (found := dequantized(source, lookup, depth - 1)) is None:
        return None
    if view.key == PERMUTE:
        return None if lookup and view.arguments["dims"][0] else found.mapped(view.apply)
    if view.key == RESHAPE:
        if lookup and source.shape[0] != x.shape[0]:
            return None
        old, new = (_in_table(y.shape, found.levels) if lookup else y.shape for y in (source, x))
        return found.mapped(lambda y: _reshaped(y, old, new))
    return found


def _with_a_factor(node: Node, lookup: Lookup | None, depth: int) -> Dequantized | None:
    """Read an add or a sub as a change of the zero, and a mul or a div as one of the scale."""
    result, name = node.result, node.key.split(".")[1]
    is_sum = name in ("add", "sub")
    if not (result.dtype.is_float or (is_sum and result.dtype.size > 2)):
        return None
    for x, other in operand_orders(node):
        is_whole = isinstance(x, Value) and x.shape == result.shape
        found = dequantized(x, lookup, depth - 1) if is_whole else None
        if found is None or (factor := _blocks(other, result.rank, lookup)) is None:
            continue
        earlier = found.zero if is_sum else found.scale
        if (is_sum and found.scale) or (
            earlier and not shapes.broadcast(earlier.shape, factor.shape)
        ):
            return None
        if is_sum:
            zero = negative(factor) if name == "add" else factor
            return replace(found, zero=combined("add", earlier, zero))
        scale = inverse(factor) if name == "div" else factor
        return replace(found, scale=combined("mul", earlier, scale))
    return None


def int8_rows(x: Value) -> tuple[Value, Value | None] | None:
    """Return the matrix of i8 and the column of scales, if the program makes `x` of just those."""
    if (found := dequantized(x)) is None or found.zero:
        return None
    if found.scale and found.scale.shape != (x.shape[0], *[1] * (x.rank - 1)):
        return None
    levels, scale = (y and peek_base(y, RESHAPE) for y in (found.levels, found.scale))
    matrix = TensorType.of((x.shape[0], sizes.product(x.shape[1:])), DType.i8)
    if not isinstance(levels, Value) or levels.type != matrix:
        return None
    if scale is None:
        return levels, None
    return (levels, scale) if isinstance(scale, Value) and scale.shape == (x.shape[0], 1) else None
