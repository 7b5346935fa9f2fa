"""The check that a target's kernels can compute a formula, exactly and in vectors."""

from functools import cache

from ascir.dialects.kernel.formulas import Apply, Formula, Lookup, Reduce, Scatter
from ascir.dialects.kernel.primitives import FUNCTIONS, Typing
from ascir.ir import DType, Refusal, require
from ascir.targets.catalog import KernelSupport, Target


def require_kernel_support(formula: Formula, target: Target) -> None:
    support = target.kernels
    assert support is not None
    nodes = list(formula.walk())
    # An index is read as a scalar, so it may have any dtype.
    indices = [x for node in nodes for x in node.parts[1:] if isinstance(node, Lookup | Scatter)]
    for node in nodes:
        if node.dtype not in support.moves and node not in indices:
            raise Refusal(f"kernels for {target} do not take {node.dtype}")
        require(0 not in node.shape, "a tensor is empty")
        if isinstance(node, Apply | Reduce) and node.function != "select":
            _require_function(node.function, node.dtype, node.parts[0].dtype, target.name, support)


@cache
def _require_function(
    name: str, result: DType, operand: DType, target: str, support: KernelSupport
) -> None:
    for dtype in (result, operand):
        is_conversion = name == "cast" and {result, operand} == {DType.i8, DType.f32}
        is_supported = dtype in support.computes or is_conversion
        require(is_supported, f"kernels for {target} do not compute in {dtype}")
    require(name not in support.slow_functions, f"ATen's {name} is faster on {target}")
    is_single_only = name in FUNCTIONS and FUNCTIONS[name].typing is Typing.F32
    require(result is DType.f32 or not is_single_only, f"kernels have {name} in f32 only")
