"""Lowers tiles to loops over scalars, for a target whose kernels have no tiles.

A tile that one lane-wise operation uses is computed inside that user's loop, so a chain of them is
one loop. Any other tile is kept in a local array. A loop covers only the elements that are defined.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ascir.dialects.kernel import Buffer, KernelFuncOp, KernelOp, KernelRewriter, RegroupOp, Value
from ascir.dialects.kernel.functions import is_written
from ascir.dialects.kernel.ops import ApplyOp, ReduceOp
from ascir.dialects.kernel.types import TileType, type_of, value_type
from ascir.errors import AscirError
from ascir.ir import DType, Shape, Size, SSAValue
from ascir.lower.kernels.scalar_loops import reduce_elements
from ascir.rewrite import Node, PassContext
from ascir.rewrite.kernels import KernelPass
from ascir.targets.catalog import KernelSupport

Bounds = tuple[SSAValue, ...]
"""The scalars that a position along an axis must be below for its element to be defined."""
Extents = tuple[Bounds, Bounds]
Element = Callable[[Value, Value], Value]
_WHOLE: Extents = ((), ())


class ScalarizeTiles(KernelPass):
    """Lower operations on tiles to loops over their elements, which a C compiler vectorises."""

    name = "scalarize-tiles"

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        return not support.has_tiles and any(map(_has_tiles, kernel.all_ops))

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> KernelFuncOp:
        return _Scalarizer(kernel).copy().finish()


def _has_tiles(op: KernelOp) -> bool:
    return any(type(x.type) is TileType for x in (*op.results, *op.operands))


def _is_scalar(value: SSAValue) -> bool:
    return type_of(value).shape in ((), (1, 1))


def _is_cheap(op: Any) -> bool:
    """Return whether each user may as well compute the tile again."""
    if op.function == "load":
        return not is_written(op.operands[0])
    source = op.operands[0].owner if op.function in ("cast", "broadcast") else None
    return op.function in ("constant", "arange") or (
        isinstance(source, KernelOp) and _is_cheap(source)
    )


def _is_fused(op: KernelOp) -> bool:
    """Return whether the tile is lane-wise, and its only user reads each element once."""
    users = {use.operation for use in op.results[0].uses}
    user = next(iter(users), None)
    is_lanewise = isinstance(op, ApplyOp) or op.function == "broadcast"
    if not (
        is_lanewise and len(users) == 1 and isinstance(user, KernelOp) and user.parent is op.parent
    ):
        return False
    if isinstance(user, ApplyOp) or user.function == "broadcast":
        return user.type.shape == op.type.shape
    return user.function not in ("dot", "gather")


def _union(*bounds: Bounds) -> Bounds:
    return tuple(dict.fromkeys(x for each in bounds for x in each))


class _Scalarizer(KernelRewriter):
    """`values` has an array for each tile that is kept, and nothing for one that is not."""

    def __init__(self, kernel: KernelFuncOp) -> None:
        super().__init__(kernel)
        self._extents: dict[SSAValue, Extents] = {}
        self._below: dict[object, Bounds] = {}
        """The bounds that each loop's counter keeps to."""

    def argument(self, old: SSAValue[Any]) -> Value:
        if isinstance(old.type, TileType):
            return self.k.parameter(old.name_hint, value_type((), old.type.dtype))
        return super().argument(old)

    def visit(self, op: KernelOp) -> None:
        if op.regions or not _has_tiles(op):
            super().visit(op)
        elif isinstance(op, RegroupOp):
            raise AscirError("a kernel that regroups its lanes was tiled for Ascend, not for a CPU")
        elif op.function == "store":
            value, bounds = op.operands[0], op.arguments()["bounds"]
            defined = map(_union, self._extents_of(value), _given(bounds))
            for row, lane in self._nest(op.type.shape, *defined):
                self._buffer(op).store(self._element(value, row, lane), self._offset(op, row, lane))
        else:
            (result,) = op.results
            extents = self._extents[result] = self._infer_extents(op)
            if op.function == "cumsum" and not _is_scalar(result):
                self.values[result] = self._cumsum(op)
            elif _is_scalar(result):
                zero = self.k.index(0)
                self.values[result] = self._compute(op, zero, zero).named(result.name_hint)
            elif not (_is_cheap(op) or _is_fused(op)):
                element = functools.partial(self._compute, op)
                self.values[result] = self._fill(
                    self._array(result), op.type.shape, extents, element
                )

    def carry(self, start: SSAValue, name: str | None) -> Value:
        return super().carry(start, name) if _is_scalar(start) else self._copy(start, name=name)

    def carry_on(self, carried: Sequence[Value], yielded: Sequence[SSAValue]) -> None:
        pairs = list(zip(carried, yielded, strict=True))
        tiles = [(array, value) for array, value in pairs if isinstance(array, Buffer)]
        outside = self.values  # The copies end with the body, and a value may outlive it.
        if len(tiles) > 1:  # Otherwise an element depends on no other one that is overwritten.
            self.values = outside | {value: self._copy(value) for _, value in tiles}
        for target, value in pairs:
            if isinstance(target, Buffer):
                self._copy(value, target)
            else:
                super().carry_on([target], [value])
        self.values = outside

    def _array(self, tile: SSAValue, name: str | None = None) -> Buffer:
        kind = type_of(tile)
        array = self.k.array(kind.shape[0] * kind.shape[1], kind.dtype)
        array.named(name or tile.name_hint)
        return array

    def _copy(self, tile: SSAValue, array: Buffer | None = None, name: str | None = None) -> Buffer:
        array = self._array(tile, name) if array is None else array
        element = functools.partial(self._element, tile)
        return self._fill(array, type_of(tile).shape, self._extents_of(tile), element)

    def _fill(self, array: Buffer, shape: Shape, extents: Extents, element: Element) -> Buffer:
        for row, lane in self._nest(shape, *extents):
            array.store(element(row, lane), row * shape[1] + lane)
        return array

    def _count(self, size: Size, bounds: Bounds) -> Value:
        counts = [self.values[x].to(DType.i64) for x in bounds]
        return functools.reduce(
            functools.partial(self.k.apply, "minimum"), counts, self.k.index(size)
        )

    def _loop(self, size: Size, bounds: Bounds, name: str, simd: bool = False) -> Iterator[Value]:
        if size == 1 and not bounds:
            yield self.k.index(0)
            return
        for index in self.k.range(self._count(size, bounds), name=name, simd=simd):
            self._below[index.operand] = bounds
            yield index

    def _nest(self, shape: Shape, rows: Bounds, lanes: Bounds) -> Iterator[tuple[Value, Value]]:
        for row in self._loop(shape[0], rows, "r"):
            for lane in self._loop(shape[1], lanes, "lane", simd=True):
                yield row, lane

    def _extents_of(self, value: SSAValue) -> Extents:
        return self._extents.get(value, _WHOLE)

    def _infer_extents(self, op: KernelOp) -> Extents:
        if op.function == "load":
            return _given(op.arguments()["bounds"])
        tiles = [x for x in op.operands if isinstance(x.type, TileType)]
        if op.function == "transpose":
            return self._extents_of(tiles[0])[::-1]
        if op.function in ("dot", "gather"):
            return self._extents_of(tiles[0])[0], self._extents_of(tiles[1])[1]

        def along(axis: int) -> Bounds:
            varying = [x for x in tiles if type_of(x).shape[axis] == op.type.shape[axis] != 1]
            is_masked = op.function == "select" and op.operands[0] in varying
            return _union(
                *(self._extents_of(x)[axis] for x in (varying[:1] if is_masked else varying))
            )

        return along(0), along(1)

    def _element(self, value: SSAValue, row: Value, lane: Value) -> Value:
        if _is_scalar(value):
            return self.values[value]
        rows, lanes = type_of(value).shape
        row, lane = (self.k.index(0) if n == 1 else x for n, x in ((rows, row), (lanes, lane)))
        if isinstance(array := self.values.get(value), Buffer):
            return array.load(row * lanes + lane)
        op: Any = value.owner
        return self.k.once((op, row.operand, lane.operand), lambda: self._compute(op, row, lane))

    def _compute(self, op: KernelOp, row: Value, lane: Value) -> Value:
        k, tiles = self.k, op.operands
        match op.function:
            case "load":
                return self._load(op, row, lane)
            case "constant":
                return k.full((), op.literal("value"), op.dtype)
            case "arange":
                return (row + lane).to(DType.i32)
            case "broadcast" | "cumsum":
                return self._element(tiles[0], row, lane)
            case "transpose":
                return self._element(tiles[0], lane, row)
            case "gather":
                return self._element(
                    tiles[0], row, self._element(tiles[1], row, lane).to(DType.i64)
                )
            case "dot":
                bounds = _union(self._extents_of(tiles[0])[1], self._extents_of(tiles[1])[0])
                total = k.variable(k.full((), 0.0), "total")
                for inner in self._loop(type_of(tiles[0]).shape[1], bounds, "inner"):
                    a, b = self._element(tiles[0], row, inner), self._element(tiles[1], inner, lane)
                    total.set(total + a.to(DType.f32) * b.to(DType.f32))
                return total.get()
        if isinstance(op, ReduceOp):
            axis = op.literal("axis")
            bounds = self._extents_of(tiles[0])[axis]

            def element(index: Value) -> Value:
                self._below[index.operand] = bounds
                return self._element(tiles[0], *((row, index) if axis else (index, lane)))

            count = self._count(type_of(tiles[0]).shape[axis], bounds)
            return reduce_elements(k, op.function, count, op.dtype, element, simd=axis == 1)
        return k.emit(
            op.function, (), op.dtype, **op.arguments(lambda x: self._element(x, row, lane))
        )

    def _cumsum(self, op: KernelOp) -> Buffer:
        axis, shape, (value,) = op.literal("axis"), op.type.shape, op.operands
        array, extents = self._array(op.results[0]), self._extents_of(value)
        for line in self._loop(shape[1 - axis], extents[1 - axis], "line"):
            total = self.k.variable(self.k.full((), 0.0, DType.f64), "total")
            for place in self._loop(shape[axis], extents[axis], "place"):
                row, lane = (line, place) if axis else (place, line)
                total.set(total + self._element(value, row, lane).to(DType.f64))
                array.store(total.to(op.dtype), row * shape[1] + lane)
        return array

    def _buffer(self, op: KernelOp) -> Buffer:
        buffer = self.values[op.arguments()["buffer"]]
        assert isinstance(buffer, Buffer)
        return buffer

    def _offset(self, op: KernelOp, row: Value, lane: Value) -> Value:
        given = op.arguments(self.values.get)
        offset: Value = given["offset"] + row * given["strides"][0] + lane * given["strides"][1]
        return offset

    def _load(self, op: KernelOp, row: Value, lane: Value) -> Value:
        """Load an element. Where its loop goes past a bound, it is 0 and no memory is read."""
        conditions = [
            index < self.values[bound].to(DType.i64)
            for index, bounds in zip((row, lane), _given(op.arguments()["bounds"]), strict=True)
            for bound in bounds
            if bound not in self._below.get(index.operand, ())
        ]
        element = self.k.variable(self.k.full((), 0, op.dtype))
        with (
            self.k.when(functools.reduce(operator.and_, conditions))
            if conditions
            else contextlib.nullcontext()
        ):
            element.set(self._buffer(op).load(self._offset(op, row, lane)))
        return element.get()


def _given(bounds: Sequence[SSAValue | None]) -> Extents:
    rows, lanes = (() if x is None else (x,) for x in bounds or (None, None))
    return rows, lanes
