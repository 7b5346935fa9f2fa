"""Builds kernels of loops from Python that reads like the kernel.

    total = k.variable(k.full((1, 64), 0.0))
    for step in k.range(steps):
        total.set(total + x.load(step * 64, (1, 64)))

Python's `for` runs its body once, to record it. Integer arithmetic is folded, and an operation
that is already in scope is reused. Nothing here checks types: the verifier does.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from xdsl.ir import Block, Region, SSAValue

from ascir.dialects.kernel.functions import KernelFuncOp
from ascir.dialects.kernel.loops import AllocOp, ControlOp, ForOp, IfOp
from ascir.dialects.kernel.ops import OPERATIONS, YieldOp
from ascir.dialects.kernel.primitives import LANEWISE, Typing
from ascir.dialects.kernel.segment_builder import erase_unused
from ascir.dialects.kernel.types import INDEX, KernelType, buffer_type, value_type
from ascir.ir import DType, Polynomial, Shape, Size, check, map_leaves, represent, shapes, sizes
from ascir.ir.literals import Symbol

Operand: TypeAlias = "Value | Size | float"
_FOLDS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv")},
    "mod": lambda left, right: left % right if left >= 0 else -(-left % right),
    "minimum": min,
    "maximum": max,
}
_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def _operator(function: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    if reflected:
        return lambda self, other: self.builder.apply(function, other, self)
    return lambda self, other: self.builder.apply(function, self, other)


class Value:
    """A scalar or a tile. `//` takes no negative index, and `%` has the sign of its dividend."""

    def __init__(self, builder: KernelBuilder, operand: SSAValue[Any] | int) -> None:
        self.builder, self.operand = builder, operand

    @property
    def type(self) -> KernelType:
        return INDEX if isinstance(self.operand, int) else self.operand.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Value:
        return self * -1

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is built; use `when` or `where`")

    def get(self) -> Value:
        """Return the present value, which a later `set` of a variable leaves alone."""
        return Value(self.builder, self.operand)

    def to(self, dtype: DType) -> Value:
        if isinstance(self.operand, int) and dtype is not DType.i64:
            return self.builder.full((), self.operand, dtype)
        if dtype is self.dtype:
            return self.get()
        return self.builder.emit("cast", self.shape, dtype, self)

    def named(self, name: str | None) -> Value:
        """Name the value in the IR's text and in emitted code, unless it has a name."""
        if name and not isinstance(self.operand, int) and not self.operand.name_hint:
            self.operand.name_hint = re.sub(r"[^\w]", "_", name, flags=re.ASCII)
        return self

    def broadcast(self, shape: Shape) -> Value:
        defined = self.builder.defined(self)
        if shape == self.shape:
            return defined.get()
        return self.builder.emit("broadcast", shape, self.dtype, defined)

    def transpose(self) -> Value:
        return self.builder.emit("transpose", self.shape[::-1], self.dtype, self)

    def reduce(self, function: str, axis: int = 1) -> Value:
        """Return the `sum` or the `max` along an axis, which stays with size 1."""
        shape = shapes.with_size(self.shape, axis, 1)
        return self.builder.emit(function, shape, self.dtype, self, axis=axis)

    def cumsum(self, axis: int = 1) -> Value:
        return self.builder.emit("cumsum", self.shape, self.dtype, self, axis=axis)

    def gather(self, indices: Value) -> Value:
        return self.builder.emit("gather", indices.shape, self.dtype, self, indices)

    def __matmul__(self, other: Value) -> Value:
        return self.builder.emit("dot", (*self.shape[:1], *other.shape[1:]), DType.f32, self, other)


class Variable(Value):
    """A value that `set` replaces. The loops and conditionals in which that happens carry it."""

    name: str | None = None

    def set(self, value: Operand) -> None:
        self.operand = self.builder.coerce(value, self.type).broadcast(self.shape).operand


class Buffer(Value):
    """Memory. A tile's strides are those of dense rows, unless they are given.

    `bounds` says how many rows and lanes exist from the offset on, with None where all do.
    """

    def load(
        self,
        offset: Operand = 0,
        shape: Shape = (),
        strides: Sequence[Operand] | None = None,
        bounds: Sequence[Operand | None] = (),
    ) -> Value:
        address = self._address(offset, shape, strides, bounds)
        return self.builder.emit("load", shape, self.dtype, self, **address)

    def load_padded(
        self,
        offset: Operand,
        shape: Shape,
        strides: Sequence[Operand] | None = None,
        bounds: Sequence[Operand | None] = (),
    ) -> Value:
        """Load a tile in f32, with zeros past its bounds. There `load` gives anything, even NaN."""
        k, tile = self.builder, self.load(offset, shape, strides, bounds).to(DType.f32)
        for axis, bound in enumerate(bounds):
            if bound is not None:
                places = k.arange(shapes.with_size((1, 1), axis, shape[axis]))
                tile = k.where(places < k.bound(bound, shape[axis]), tile, 0.0)
        return tile

    def store(
        self,
        value: Value,
        offset: Operand = 0,
        strides: Sequence[Operand] | None = None,
        bounds: Sequence[Operand | None] = (),
    ) -> None:
        address = self._address(offset, value.shape, strides, bounds)
        self.builder.emit("store", (), self.dtype, self.builder.defined(value), self, **address)

    def _address(self, offset: Operand, shape: Shape, strides: Any, bounds: Any) -> dict[str, Any]:
        k = self.builder
        if strides is None:
            strides = (0 if shape[0] == 1 else shape[1], 1) if shape else ()
        limits = [
            None if n is None else k.bound(n, size) for n, size in zip(bounds, shape, strict=False)
        ]
        is_bounded = any(limit is not None for limit in limits)
        address = {"offset": k.index(offset), "strides": tuple(map(k.index, strides))}
        return address | {"bounds": tuple(limits) if is_bounded else ()}


class KernelBuilder:
    def __init__(self, in_chunks: bool = False) -> None:
        self.in_chunks = in_chunks
        """Whether a program takes neighbouring items, as a thread should, or every so many."""
        self._entry = self._block = Block()
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._variables: list[Variable] = []
        self._inputs = self._buffers = 0
        self.sizes: list[Size] = []
        """The sizes that a launch must pass."""
        self.items: list[Size] = []
        """The length of each `parallel` loop."""
        self.symbols: dict[sizes.Atom, Value] = {}
        """The symbols that the kernel itself defines."""

    def finish(self, name: str, **properties: Any) -> KernelFuncOp:
        erase_unused(self._entry)
        return KernelFuncOp.call(
            {"name": Symbol(name), **properties}, regions=[Region(self._entry)]
        )

    def buffer(self, name: str | None, dtype: DType, is_input: bool = False) -> Buffer:
        """Add a buffer to the kernel's arguments. Inputs come before the others."""
        place = self._inputs if is_input else self._buffers
        self._inputs, self._buffers = self._inputs + is_input, self._buffers + 1
        (buffer := Buffer(self, self._entry.insert_arg(buffer_type(dtype), place))).named(name)
        return buffer

    def parameter(self, name: str | None, kind: KernelType) -> Value:
        return Value(self, self._entry.insert_arg(kind, len(self._entry.args))).named(name)

    def passed(self, size: Size, kind: KernelType = INDEX) -> Value:
        """Return the parameter in which the launch passes a size."""
        if (size, kind) not in (outermost := self._known.maps[-1]):
            # The prefix keeps a name from the model apart from the kernel's own.
            outermost[size, kind] = self.parameter(f"n_{sizes.name_of(size) or 'size'}", kind)
            self.sizes.append(size)
        return outermost[size, kind]

    def array(self, count: Size, dtype: DType) -> Buffer:
        self._block.add_op(op := AllocOp.call({"count": count}, [buffer_type(dtype)]))
        return Buffer(self, op.results[0])

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return what was made for the key in this scope or an enclosing one, or make it."""
        for scope in self._known.maps:
            if key in scope:
                return scope[key]
        value = self._known[key] = make()
        return value

    def emit(self, function: str, shape: Shape, dtype: DType, *args: Any, **kwargs: Any) -> Value:
        """Add an operation of the dialect by its name."""
        kind = OPERATIONS[function]
        schema = kind.schema_given({})
        given = map_leaves(_operand, (*args, *kwargs.values()))

        def make() -> Value:
            arguments = dict(
                zip((*list(schema.defaults)[: len(args)], *kwargs), given, strict=True)
            )
            types = [value_type(shape, dtype)] if schema.returns else []
            self._block.add_op(op := kind.call(arguments, types))
            return Value(self, op.results[0] if types else 0)

        if function == "load" or not schema.returns:
            return make()
        # Unlike its value, a constant's `repr` tells 0.0 from -0.0 and equates NaNs.
        return self.once(
            (function, shape, dtype, repr(given) if function == "constant" else given), make
        )

    def _grid(self, function: str) -> Value:
        if function not in (outermost := self._known.maps[-1]):
            op, first = OPERATIONS[function].call({}, [INDEX]), self._entry.first_op
            self._entry.insert_op_before(op, first) if first else self._entry.add_op(op)
            outermost[function] = Value(self, op.results[0]).named(function)
        return outermost[function]

    @property
    def program(self) -> Value:
        return self._grid("program")

    @property
    def programs(self) -> Value:
        return self._grid("programs")

    def index(self, size: Operand) -> Value:
        """Return a size as a scalar. The host computes what is no polynomial, for its rounding."""
        if isinstance(size, Value):
            return size
        if not isinstance(size, Polynomial):
            check(isinstance(size, int), f"{size} is no index")
            return Value(self, int(size))
        total = Value(self, 0)
        for atoms, scale in size.terms:
            factors = (
                self.symbols[x] if x in self.symbols else self.passed(Polynomial((((x,), 1),)))
                for x in atoms
            )
            total += functools.reduce(operator.mul, factors, Value(self, scale))
        return total

    def full(self, shape: Shape, value: float, dtype: DType = DType.f32) -> Value:
        element = represent(value, dtype)
        return self.emit("constant", shape, dtype, value if element is None else element)

    def arange(self, shape: Shape) -> Value:
        return self.emit("arange", shape, DType.i32)

    def bound(self, count: Operand, size: Size) -> Value:
        """Return how many of a tile's `size` rows or lanes exist, in i32 as `arange` counts."""
        limit = self.index(count)
        return (
            limit if limit.dtype is DType.i32 else self.apply("minimum", limit, size).to(DType.i32)
        )

    def defined(self, value: Value) -> Value:
        """Return the value as the result of an operation, where a literal will not do."""
        return self.full((), value.operand, DType.i64) if isinstance(value.operand, int) else value

    def coerce(self, value: Operand, like: KernelType) -> Value:
        """Return a number or a size in the dtype of its neighbour."""
        if isinstance(value, Polynomial) or (like == INDEX and type(value) is int):
            return self.index(value).to(like.dtype)
        number = value.operand if isinstance(value, Value) else value
        if isinstance(value, Value) and (like == INDEX or not isinstance(number, int)):
            return value
        assert isinstance(number, int | float)
        return self.full((1,) * len(like.shape), number, like.dtype)

    def apply(self, function: str, *operands: Operand) -> Value:
        """Apply a primitive such as `exp` or `maximum`. Numbers take the others' dtype."""
        typing = LANEWISE[function].typing
        chosen = operands[1:] if typing is Typing.SELECTION else operands
        typed = (x.type for x in chosen if isinstance(x, Value) and not isinstance(x.operand, int))
        is_float = any(isinstance(x, float) for x in chosen)
        like = next(typed, value_type((1, 1), DType.f32) if is_float else INDEX)
        values = [self.coerce(x, like) for x in operands]
        if like == INDEX and (folded := self._fold(function, *values)) is not None:
            return folded
        if all(isinstance(x.operand, int) for x in values[-len(chosen) :]):
            values[-1] = self.defined(values[-1])
        shape = shapes.broadcast(*(x.shape for x in values))
        check(shape is not None, f"the shapes of the operands of {function} do not agree")
        dtype = DType.bool if typing is Typing.COMPARISON else like.dtype
        return self.emit(function, shape or (), dtype, *values)

    def _fold(self, function: str, *values: Value) -> Value | None:
        if function not in _FOLDS:
            return None
        left, right = (x.operand for x in values)
        if isinstance(left, int) and isinstance(right, int):
            return Value(self, (_FOLDS[function](left, right) + 2**63) % 2**64 - 2**63)
        if isinstance(left, int) and function in ("add", "mul"):
            left, right = right, left
        if not isinstance(right, int):
            return None
        if (function, right) in (("mul", 0), ("mod", 1)):
            return Value(self, 0)
        return Value(self, left) if _IDENTITIES.get(function) == right else None

    def where(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        return self.apply("select", condition, then, otherwise)

    def checked(self, index: Value, lowest: Operand, limit: Operand, quiet: bool = False) -> Value:
        """Return an index that was read from memory, which must lie in a range."""
        bounds = map(self.index, (lowest, limit))
        return self.emit("checked", (), DType.i64, index.to(DType.i64), *bounds, quiet=quiet)

    def variable(self, start: Operand, name: str | None = None) -> Variable:
        self._variables.append(variable := Variable(self, self.defined(self.index(start)).operand))
        variable.name = name
        return variable

    def range(self, *bounds: Operand, name: str | None = None, **marks: Any) -> Iterator[Value]:
        """Loop as Python's `range` does, with bounds that may be known only at run time."""
        given = map(self.index, (0, *bounds) if len(bounds) == 1 else bounds)
        arguments = dict(zip(("start", "stop", "step"), map(_operand, given), strict=False))
        with self._region(ForOp, arguments | marks, INDEX) as block:
            yield Value(self, block.args[0]).named(name)

    def parallel(self, count: Size, shift: Operand = 0, name: str = "item") -> Iterator[Value]:
        """Loop over this program's share of the items. `shift` rotates who takes the first."""
        self.items.append(count)
        items, program, programs = self.index(count), self.program, self.programs
        if self.in_chunks:
            return self.range(
                items * program // programs, items * (program + 1) // programs, name=name
            )
        first = program + shift
        return self.range(
            first if first.operand is program.operand else first % programs,
            items,
            programs,
            name=name,
        )

    def when(self, condition: Value) -> contextlib.AbstractContextManager[object]:
        return self._region(IfOp, {"condition": condition.operand})

    @contextlib.contextmanager
    def _region(
        self, kind: type[ControlOp], arguments: dict[str, Any], *leading: KernelType
    ) -> Iterator[Block]:
        """Record a body that takes every variable, and then carry only those that it has set."""
        outer, variables = self._block, list(self._variables)
        starts: list[Any] = [x.operand for x in variables]
        block = self._block = Block(arg_types=[*leading, *(x.type for x in variables)])
        taken = block.args[len(leading) :]
        for variable, argument in zip(variables, taken, strict=True):
            variable.operand, argument.name_hint = argument, variable.name
        self._known = self._known.new_child()
        yield block
        self._block, self._variables, self._known = outer, variables, self._known.parents
        rows = list(zip(variables, starts, taken, strict=True))
        carried = [(x, start) for x, start, argument in rows if x.operand is not argument]
        if carried:
            block.add_op(YieldOp.call({"value": [x.operand for x, _ in carried]}))
        for variable, start, argument in rows:
            if variable.operand is argument:
                argument.name_hint = None  # xDSL would pass it on.
                argument.replace_all_uses_with(start)
                block.erase_arg(argument)
                variable.operand = start
        arguments |= {"carry": [start for _, start in carried]}
        outer.add_op(
            op := kind.call(arguments, [x.type for x, _ in carried], regions=[Region(block)])
        )
        for (variable, _), result in zip(carried, op.results, strict=True):
            variable.operand = result


def _operand(leaf: Any) -> Any:
    return leaf.operand if isinstance(leaf, Value) else leaf
