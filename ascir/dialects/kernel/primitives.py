"""The scalar functions and reductions of kernels. One row of a table defines each.

Integers wrap, and `maximum` and `minimum` keep NaN. What `max` gives for a row with NaN is open.
"""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ascir.ir import DType

Spelling = str | Callable[[DType, DType], str]
"""A format string of the operands, or a function that gives one for the dtypes of the first operand
and of the result. In C, `{f}` is the suffix of a function in single precision."""


class Typing(enum.Enum):
    """A rule for dtypes. By default operands and result share one that is not half precision."""

    NUMBERS = enum.auto()
    FLOATS = enum.auto()
    F32 = enum.auto()  # As `FLOATS`, but a formula may use it in f32 only.
    BOOLS = enum.auto()  # A formula uses it on bools, and loops on integers too.
    INDICES = enum.auto()  # It takes scalars of i64.
    COMPARISON = enum.auto()  # It gives bool.
    SELECTION = enum.auto()  # A bool, then two of any one dtype.
    CONVERSION = enum.auto()  # From any dtype to any other.


@dataclass(frozen=True)
class Function:
    arity: int
    typing: Typing
    triton: Spelling
    c: Spelling
    aten: str = ""
    cost: float = 0.25
    """The time for one element, where moving one byte takes 1."""
    is_slow_in_c: bool = False
    """Whether ATen computes it so much faster that fusing it loses."""
    is_infix: bool = False


@dataclass(frozen=True)
class Reduction:
    neutral: float
    merge: str
    """The function that combines the value so far with the next element."""
    triton: str
    openmp: str
    aten: str
    averages: bool = False
    cost: float = 0.25


def spell(spelling: Spelling, source: DType, result: DType, operands: Sequence[str]) -> str:
    template = spelling if isinstance(spelling, str) else spelling(source, result)
    return template.format(*operands, f="f" if result is DType.f32 else "")


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.bool else f"tl.{dtype.torch_name}"


def _infix(sign: str, typing: Typing, aten: str = "") -> Function:
    return Function(2, typing, f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}", aten, is_infix=True)


def _extremum(name: str, sign: str, helper: str) -> Function:
    def triton(_: DType, dtype: DType) -> str:
        nan = ", propagate_nan=tl.PropagateNan.ALL" if dtype.is_float else ""
        return f"tl.{name}({{0}}, {{1}}{nan})"

    def c(_: DType, dtype: DType) -> str:
        if dtype is DType.i64:
            return f"{helper}({{0}}, {{1}})"
        nan = " | ({1} != {1})" if dtype.is_float else ""
        return f"({{0}} {sign} {{1}}){nan} ? {{1}} : {{0}}"

    return Function(2, Typing.NUMBERS, triton, c, name)


def _vectorised(name: str) -> Spelling:
    """Spell a function that `c_helpers.h` defines for f32."""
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
    "maximum": _extremum("maximum", "<", "larger"),
    "minimum": _extremum("minimum", ">", "smaller"),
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
LANEWISE = FUNCTIONS | {
    "floordiv": Function(2, T.INDICES, "{0} // {1}", "{0} / {1}", is_infix=True),
    "mod": _infix("%", T.INDICES),
    "shift_left": _infix("<<", T.INDICES),
    "shift_right": _infix(">>", T.INDICES),
    "fmax": Function(2, T.FLOATS, "tl.maximum({0}, {1})", "{1} > {0} ? {1} : {0}"),
    "mul_add": Function(3, T.F32, "tl.fma({0}, {1}, {2})", "mul_add({0}, {1}, {2})"),
    "saturate": Function(
        1,
        T.CONVERSION,
        lambda _, t: f'tl.cast({{0}}, {triton_type(t)}, overflow_mode="saturate")',
        _c_cast,
    ),
}
"""The functions of formulas, and those that only loops use. `floordiv` takes no negative number,
`mod` has the sign of its dividend, what `fmax` gives for NaN is open, `mul_add` may round once or
twice, and `saturate` is a cast of values that are in range."""
REDUCTIONS = {
    "sum": Reduction(0.0, "add", "tl.sum", "+", "sum.dim_IntList"),
    "mean": Reduction(0.0, "add", "tl.sum", "+", "mean.dim", averages=True),
    "max": Reduction(-math.inf, "fmax", "tl.max", "max", "amax"),
}
PRIMITIVES: dict[str, Function | Reduction] = {**FUNCTIONS, **REDUCTIONS}
