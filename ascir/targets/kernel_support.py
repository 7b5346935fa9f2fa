"""Whether a target's kernels can compute a formula, exactly and in vectors."""

from ascir.dialects.kernel.formulas import Apply, Formula, Lookup, Reduce
from ascir.dialects.kernel.primitives import FUNCTIONS, Typing
from ascir.ir.dtypes import DType
from ascir.ir.refusal import require
from ascir.targets.catalog import Target


def require_kernel_support(formula: Formula, target: Target) -> None:
    support = target.kernels
    assert support is not None
    nodes = list(formula.walk())
    indices = [node.parts[1] for node in nodes if isinstance(node, Lookup)]  # Read as scalars.
    for node in nodes:
        is_taken = node.dtype in support.moves or node in indices
        require(is_taken, f"kernels for {target} do not take {node.dtype}")
        require(0 not in node.shape, "a tensor is empty")
        if not isinstance(node, Apply | Reduce) or node.function == "select":
            continue
        function = node.function
        for dtype in (node.dtype, node.parts[0].dtype):
            require(dtype in support.computes, f"kernels for {target} do not compute in {dtype}")
        if isinstance(node, Apply):
            is_slow = FUNCTIONS[function].is_slow_in_c and support.language == "c"
            require(not is_slow, f"ATen's {function} is faster on {target}")
            fits = node.dtype is DType.f32 or FUNCTIONS[function].typing is not Typing.F32
            require(fits, f"kernels have {function} in f32 only")
