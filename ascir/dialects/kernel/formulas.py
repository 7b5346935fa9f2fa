"""What a generated kernel computes, as an expression over whole tensors.

An implementation gives the formula of one operation. Kernel fusion substitutes formulas into
each other, so no pattern has a kernel of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ascir.dialects.kernel.primitives import FUNCTIONS, REDUCTIONS, Typing
from ascir.ir import DType, Term, represent, require, required, shapes, sizes
from ascir.ir.sizes import Polynomial, Shape, Size


@dataclass(frozen=True, eq=False)
class Formula:
    shape: Shape
    dtype: DType
    parts: tuple[Formula, ...]

    def __add__(self, other: Formula | float) -> Formula:
        return apply("add", self, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Formula:
        return apply("sub", other, self)

    def __mul__(self, other: Formula | float) -> Formula:
        return apply("mul", self, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Formula:
        return apply("div", other, self)

    def __neg__(self) -> Formula:
        # `0 - x` would not give a zero its other sign.
        return self * -1 if self.dtype.is_float else 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    def to(self, dtype: DType) -> Formula:
        if dtype is self.dtype:
            return self
        if DType.f32 not in (self.dtype, dtype) and (self.dtype.is_half or dtype.is_half):
            return self.to(DType.f32).to(dtype)
        if dtype is DType.bool:
            return apply("ne", self, 0)
        require(
            dtype.is_float or not self.dtype.is_float,
            "the integer that NaN or a huge number becomes depends on the machine",
        )
        return Apply(self.shape, dtype, (self,), "cast")

    def widened(self) -> Formula:
        return self.to(self.dtype.arithmetic)

    def walk(self) -> Iterator[Formula]:
        """Yield each node once, this one first."""
        seen, pending = {self}, [self]
        while pending:
            yield (node := pending.pop())
            fresh = [part for part in dict.fromkeys(node.parts) if part not in seen]
            seen.update(fresh)
            pending += reversed(fresh)


@dataclass(frozen=True, eq=False)
class Read(Formula):
    term: Term


@dataclass(frozen=True, eq=False)
class Constant(Formula):
    value: bool | int | float | Polynomial
    """The number. A symbolic one is known at launch, and is f32."""


@dataclass(frozen=True, eq=False)
class Apply(Formula):
    """A scalar function of the kernel dialect. The parts broadcast."""

    function: str


@dataclass(frozen=True)
class Axis:
    """An index into the source: `start`, plus `step` times the result's index on `follows`."""

    follows: int | None
    start: Size = 0
    step: int = 1


@dataclass(frozen=True, eq=False)
class Reindex(Formula):
    """A slice, select, permute or expand, with an entry for each axis of the source."""

    axes: tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Reshape(Formula):
    pass


@dataclass(frozen=True, eq=False)
class Concat(Formula):
    axis: int


@dataclass(frozen=True, eq=False)
class Reduce(Formula):
    """A reduction over the last axis, which stays with size 1."""

    function: str


@dataclass(frozen=True, eq=False)
class Lookup(Formula):
    """The rows of a matrix, the first part, that the indices in the second part name."""

    may_be_outside: bool


@dataclass(frozen=True, eq=False)
class Scatter(Formula):
    """The tensor `into`, after the first part is written where the other parts, its indices, say.

    They stand for `axes`. The first part has their shape, and then the remaining axes of `into`.
    """

    into: Term
    axes: tuple[int, ...]
    wraps: bool


@dataclass(frozen=True, eq=False)
class Several(Formula):
    """A formula with a part for each result of an operation. It has the first one's type."""


def reduce(function: str, x: Formula) -> Formula:
    assert x.shape and function in REDUCTIONS, f"there is no reduction {function} of {x.shape}"
    return x if x.shape[-1] == 1 else Reduce((*x.shape[:-1], 1), x.dtype, (x,), function)


def read(term: Term) -> Formula:
    return Read(term.shape, term.dtype, (), term)


def constant(value: Any, dtype: DType) -> Formula:
    if isinstance(value, Polynomial):
        require(dtype.arithmetic is DType.f32, f"kernels take no run-time number as {dtype}")
        return Constant((), DType.f32, (), value).to(dtype)
    element = required(represent(value, dtype), f"{value} is not a constant of type {dtype}")
    return Constant((), dtype, (), element)


def apply(function: str, *operands: Formula | float) -> Formula:
    """Apply a primitive. Python numbers take the dtype of the last formula among the operands."""
    dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Formula))
    parts = tuple(x if isinstance(x, Formula) else constant(x, dtype) for x in operands)
    shape = required(shapes.broadcast(*(x.shape for x in parts)), "the broadcast cannot be proved")
    compares = FUNCTIONS[function].typing is Typing.COMPARISON
    return Apply(shape, DType.bool if compares else dtype, parts, function)


def expand(x: Formula, shape: Shape) -> Formula:
    if x.shape == shape:
        return x
    require(shapes.broadcasts_to(x.shape, shape), "the broadcast cannot be proved")
    skipped = len(shape) - len(x.shape)
    axes = (Axis(None if size == 1 else skipped + a) for a, size in enumerate(x.shape))
    return Reindex(shape, x.dtype, (x,), tuple(axes))


def narrow(x: Formula, axis: int, start: Size, length: Size, step: int = 1) -> Formula:
    axes = (Axis(a, start, step) if a == axis else Axis(a) for a in range(len(x.shape)))
    return Reindex(shapes.with_size(x.shape, axis, length), x.dtype, (x,), tuple(axes))


def reshape(x: Formula, shape: Shape) -> Formula:
    return x if x.shape == shape else Reshape(shape, x.dtype, (x,))


def concat(parts: list[Formula], axis: int) -> Formula:
    length = sizes.total(part.shape[axis] for part in parts)
    filled = tuple(part for part in parts if part.shape[axis] != 0)
    return Concat(shapes.with_size(parts[0].shape, axis, length), parts[0].dtype, filled, axis)
