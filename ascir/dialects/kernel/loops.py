"""The operations that only a kernel of loops has: control flow, and those on whole tiles.

xDSL's `scf` and `arith` do not fit. They take only builtin types, need an operation for each
literal, and have no place for a loop's `simd` mark. Each takes twice as long to build, too.
"""

from typing import Any

from xdsl.irdl import traits_def
from xdsl.traits import NoTerminator

from ascir.dialects.kernel.ops import KernelOp, check_indices, check_reducible
from ascir.dialects.kernel.primitives import REDUCTIONS
from ascir.dialects.kernel.types import INDEX, BufferType, KernelType, TileType, type_of, value_type
from ascir.ir import DType, check, parse_schema, shapes


class LoopFormOp(KernelOp):
    IN_SEGMENTS = False


class ControlOp(LoopFormOp):
    """Its body takes the values that it carries, and yields their next ones."""

    traits = traits_def(NoTerminator())
    REGIONS = 1
    HAS_EFFECT = True

    @property
    def carried(self) -> tuple[Any, ...]:
        """The body's arguments for the carried values."""
        return self.body.args[len(self.body.args) - len(self.results) :]

    def check_carried(self, carry: Any, *leading: KernelType) -> None:
        check(all(hasattr(x, "type") for x in (*carry, *self.yielded)), "it carries a literal")
        types = tuple(map(type_of, carry))
        check(self.body.arg_types == (*leading, *types), "the body's arguments have wrong types")
        check(all(isinstance(op, KernelOp) for op in self.body.ops), "it may only hold kernel code")
        check(tuple(map(type_of, self.yielded)) == types, "it does not yield what it carries")
        check(tuple(self.result_types) == types, "the results are not what it carries")


class ForOp(ControlOp):
    """Runs its body for each index from `start` up to `stop`, by a positive `step`.

    The body takes the index and the carried values, which begin as `carry` and end as the results.
    With `simd` the iterations are independent, but for values that the `reduction` merges.
    """

    SCHEMA = parse_schema(
        "kernel::for(Index start, Index stop, Index step=1, *, Value[] carry=[], bool simd=False, "
        'str reduction="") -> Value[]'
    )

    def verify_call(self, *arguments: Any) -> None:
        start, stop, step, carry, simd, reduction = arguments
        check_indices(start, stop, step)
        check(type(step) is not int or step > 0, "the step is not positive")
        self.check_carried(carry, INDEX)
        check(reduction in ("", *REDUCTIONS), "the reduction is unknown")
        check(not simd or bool(carry) == bool(reduction), "a simd loop carries only its reductions")


class IfOp(ControlOp):
    """Runs its body if the condition holds. Otherwise the results are `carry`."""

    SCHEMA = parse_schema("kernel::if(Value condition, *, Value[] carry=[]) -> Value[]")

    def verify_call(self, condition: Any, carry: Any) -> None:
        check(type_of(condition) == value_type((), DType.bool), "the condition is no scalar bool")
        self.check_carried(carry)


class ProgramOp(LoopFormOp):
    """Gives the number of the program, or of the thread, that runs it."""

    SCHEMA = parse_schema("kernel::program() -> Value")

    def verify_call(self) -> None:
        self.check_result((), DType.i64)


class ProgramsOp(ProgramOp):
    """Gives the number of programs, or of threads, in the launch."""

    SCHEMA = parse_schema("kernel::programs() -> Value")


class CheckedOp(LoopFormOp):
    """Gives an index that must be at least `lowest` and below `limit`.

    Otherwise a C kernel raises. A Triton kernel goes on with the nearest index that is, and unless
    the check is `quiet` it sets its launch's flag, for which the host raises.
    """

    SCHEMA = parse_schema(
        "kernel::checked(Index index, Index lowest, Index limit, *, bool quiet=False) -> Value"
    )
    HAS_EFFECT = True

    def verify_call(self, index: Any, lowest: Any, limit: Any, quiet: Any) -> None:
        check_indices(index, lowest, limit, *self.results)


class AllocOp(LoopFormOp):
    """Gives an uninitialized local array of `count` elements. Only C has these."""

    SCHEMA = parse_schema("kernel::alloc(int count) -> Buffer")

    def verify_call(self, count: Any) -> None:
        check(type(count) is int and count > 0, "the count is no positive constant")
        check(isinstance(self.results[0].type, BufferType), "the result is no buffer")


class PrefetchOp(LoopFormOp):
    """Asks the processor to fetch an element, which need not exist. Only C has this."""

    SCHEMA = parse_schema("kernel::prefetch(Buffer buffer, *, Index offset=0) -> ()")
    HAS_EFFECT = True

    def verify_call(self, buffer: Any, offset: Any) -> None:
        check(isinstance(getattr(buffer, "type", None), BufferType), "it takes a buffer")
        check_indices(offset)


def _tile(value: Any) -> KernelType:
    check(isinstance(kind := type_of(value), TileType), "expected a tile")
    return kind


class ArangeOp(LoopFormOp):
    """Counts from 0 in i32, along the one axis of its tile that is longer than 1."""

    SCHEMA = parse_schema("kernel::arange() -> Value")

    def verify_call(self) -> None:
        is_vector = 1 in _tile(self.results[0]).shape
        check(is_vector and self.dtype is DType.i32, "the result is no row or column of i32")


class BroadcastOp(LoopFormOp):
    """Repeats a scalar, or the axes of size 1 of a tile, to fill the result."""

    SCHEMA = parse_schema("kernel::broadcast(Value value) -> Value")

    def verify_call(self, value: Any) -> None:
        source, result = type_of(value), _tile(self.results[0])
        check(self.operands and shapes.broadcasts_to(source.shape, result.shape), "it does not fit")
        self.check_result(result.shape, source.dtype)


class TransposeOp(LoopFormOp):
    """Swaps the axes of a tile."""

    SCHEMA = parse_schema("kernel::transpose(Value value) -> Value")

    def verify_call(self, value: Any) -> None:
        self.check_result(_tile(value).shape[::-1], _tile(value).dtype)


class CumsumOp(LoopFormOp):
    """Gives the running sums along an axis of a tile."""

    SCHEMA = parse_schema("kernel::cumsum(Value value, *, int axis=1) -> Value")

    def verify_call(self, value: Any, axis: Any) -> None:
        self.check_result(*check_reducible(value, axis).data)


class GatherOp(LoopFormOp):
    """Takes from each row of a tile the lanes that `indices` names, which must exist."""

    SCHEMA = parse_schema("kernel::gather(Value value, Value indices) -> Value")

    def verify_call(self, value: Any, indices: Any) -> None:
        source, picks = _tile(value), _tile(indices)
        check(source.dtype.is_float, "it takes floating point")
        fits = picks.dtype is DType.i32 and picks.shape[0] == source.shape[0]
        check(fits, "the indices are not a row of i32 for each row")
        self.check_result(picks.shape, source.dtype)


class DotOp(LoopFormOp):
    """Multiplies two matrices of f16, bf16 or f32, and accumulates in f32."""

    SCHEMA = parse_schema("kernel::dot(Value a, Value b) -> Value")

    def verify_call(self, a: Any, b: Any) -> None:
        left, right = _tile(a), _tile(b)
        are_floats = left.dtype is right.dtype and left.dtype.arithmetic is DType.f32
        check(are_floats, "the operands are not both f16, bf16 or f32")
        check(left.shape[1] == right.shape[0], "the inner sizes differ")
        self.check_result((left.shape[0], right.shape[1]), DType.f32)
