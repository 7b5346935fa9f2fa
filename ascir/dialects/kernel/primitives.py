"""The scalar functions and reductions of kernels. A row is all that there is to know of one.

Integers wrap, and `maximum` and `minimum` keep NaN. What `max` gives for a row with NaN is open.
"""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ascir.ir import DType

Spelling = str | Callable[[DType, DType], str]
"""A format of the operands, or one for each dtype of the first and of the result. In C, `{f}` is
the suffix of a function in single precision."""


class Typing(enum.Enum):
    """The operands are of one dtype that is not half precision, as is the result, unless said."""

    NUMBERS = enum.auto()
    FLOATS = enum.auto()
    F32 = enum.auto()  # As `FLOATS`, but a formula may use it in f32 only.
    BOOLS = enum.auto()
    COMPARISON = enum.auto()  # It gives bool.
    SELECTION = enum.auto()  # A bool, then two of any one dtype.
    CONVERSION = enum.auto()  # From any dtype to any other.


@dataclass(frozen=True)
class Function:
    arity: int
    typing: Typing
    triton: Spelling
    c: Spelling
    aten: str
    cost: float = 0.25
    """For an element, in the time to move one byte."""
    is_slow_in_c: bool = False
    """Whether ATen computes it so much faster that fusing it loses."""
    is_infix: bool = False


@dataclass(frozen=True)
class Reduction:
    """Each `merge` is a format of the value so far and of the next element."""

    neutral: float
    triton: str
    triton_merge: str
    openmp: str
    c_merge: str
    aten: str
    averages: bool = False
    cost: float = 0.25


def spell(spelling: Spelling, source: DType, result: DType, operands: Sequence[str]) -> str:
    template = spelling if isinstance(spelling, str) else spelling(source, result)
    return template.format(*operands, f="f" * (result is DType.f32))


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.bool else f"tl.{dtype.torch_name}"


def _infix(sign: str, typing: Typing, aten: str) -> Function:
    return Function(2, typing, f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}", aten, is_infix=True)


def _extremum(name: str, sign: str) -> Function:
    def triton(_: DType, dtype: DType) -> str:
        return f"tl.{name}({{0}}, {{1}}{', propagate_nan=tl.PropagateNan.ALL' * dtype.is_float})"

    def c(_: DType, dtype: DType) -> str:
        return f"({{0}} {sign} {{1}}){' | ({1} != {1})' * dtype.is_float} ? {{1}} : {{0}}"

    return Function(2, Typing.NUMBERS, triton, c, name)


def _vectorised(name: str) -> Spelling:
    """Ours, from `c_helpers.h`."""
    return lambda _, dtype: f"{'vector' if dtype is DType.f32 else '__builtin'}_{name}({{0}})"


def _c_cast(source: DType, dtype: DType) -> str:
    wide = f"from_{source}({{0}})" if source.is_half else "{0}"
    if dtype is DType.bool:
        return f"{wide} != 0"
    return f"to_{dtype}({wide})" if dtype.is_half else wide


T = Typing
FUNCTIONS = {
    "add": _infix("+", T.NUMBERS, "add.Tensor"),
    "sub": _infix("-", T.NUMBERS, "sub.Tensor"),
    "mul": _infix("*", T.NUMBERS, "mul.Tensor"),
    "div": _infix("/", T.FLOATS, "div.Tensor"),
    "and": _infix("&", T.BOOLS, "logical_and"),
    "or": _infix("|", T.BOOLS, "logical_or"),
    "xor": _infix("^", T.BOOLS, "logical_xor"),
    "eq": _infix("==", T.COMPARISON, "eq.Tensor"),
    "ne": _infix("!=", T.COMPARISON, "ne.Tensor"),
    "lt": _infix("<", T.COMPARISON, "lt.Tensor"),
    "le": _infix("<=", T.COMPARISON, "le.Tensor"),
    "gt": _infix(">", T.COMPARISON, "gt.Tensor"),
    "ge": _infix(">=", T.COMPARISON, "ge.Tensor"),
    "maximum": _extremum("maximum", "<"),
    "minimum": _extremum("minimum", ">"),
    "abs": Function(1, T.FLOATS, "tl.abs({0})", "__builtin_fabs{f}({0})", "abs"),
    "floor": Function(1, T.FLOATS, "tl.floor({0})", "__builtin_floor{f}({0})", "floor"),
    "ceil": Function(1, T.FLOATS, "tl.ceil({0})", "__builtin_ceil{f}({0})", "ceil"),
    "sqrt": Function(1, T.FLOATS, "tl.sqrt({0})", "__builtin_sqrt{f}({0})", "sqrt"),
    "rsqrt": Function(1, T.F32, "tl.rsqrt({0})", "1.0f / __builtin_sqrt{f}({0})", "rsqrt"),
    "exp": Function(1, T.F32, "tl.exp({0})", _vectorised("exp"), "exp", cost=2),
    "erf": Function(1, T.F32, "tl.erf({0})", _vectorised("erf"), "erf", cost=2),
    "log": Function(1, T.F32, "tl.log({0})", "__builtin_log{f}({0})", "log", 2, is_slow_in_c=True),
    "sin": Function(1, T.F32, "tl.sin({0})", "__builtin_sin{f}({0})", "sin", 2, is_slow_in_c=True),
    "cos": Function(1, T.F32, "tl.cos({0})", "__builtin_cos{f}({0})", "cos", 2, is_slow_in_c=True),
    "select": Function(3, T.SELECTION, "tl.where({0}, {1}, {2})", "{0} ? {1} : {2}", "where.self"),
    "cast": Function(1, T.CONVERSION, lambda _, t: f"{{0}}.to({triton_type(t)})", _c_cast, "to"),
}
REDUCTIONS = {
    "sum": Reduction(0.0, "tl.sum", "{0} + {1}", "+", "{0} += {1}", "sum.dim_IntList"),
    "mean": Reduction(0.0, "tl.sum", "{0} + {1}", "+", "{0} += {1}", "mean.dim", averages=True),
    "max": Reduction(
        -math.inf, "tl.max", "tl.maximum({0}, {1})", "max", "{0} = {1} > {0} ? {1} : {0}", "amax"
    ),
}
PRIMITIVES: dict[str, Function | Reduction] = {**FUNCTIONS, **REDUCTIONS}
