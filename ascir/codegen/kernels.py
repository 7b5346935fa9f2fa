"""Prints a module's kernels, and the call that launches one."""

from collections.abc import Callable, Sequence

from ascir.codegen.c import translation_unit
from ascir.codegen.triton import triton_definition
from ascir.dialects.host import LaunchOp
from ascir.dialects.kernel import KernelFuncOp, kernels_of
from ascir.dialects.kernel.functions import MOST_PROGRAMS
from ascir.dialects.kernel.loops import CheckedOp
from ascir.errors import AscirError
from ascir.ir import DType, ModuleOp, Size, tensor_type
from ascir.targets.catalog import Target


def _prints_c(target: Target) -> bool:
    if target.kernels is None:
        raise AscirError(f"the program has a kernel, but {target} has no kernel compiler")
    return target.kernels.language == "c"


def kernel_definitions(module: ModuleOp, target: Target) -> list[str]:
    """Return the top-level statements that define each kernel under its name in the IR."""
    if not (kernels := kernels_of(module)):
        return []
    if not _prints_c(target):
        return list(map(triton_definition, kernels))
    library = f"library = load_c_library(r'''\n{translation_unit(kernels)}''')"
    return ["\n".join([library, *map(_binding, kernels)])]


def _binding(kernel: KernelFuncOp) -> str:
    checks = ", looks_up=True" if any(isinstance(op, CheckedOp) for op in kernel.all_ops) else ""
    return (
        f'{kernel.symbol} = library.kernel("{kernel.symbol}", {len(kernel.body.args) + 1}{checks})'
    )


def spell_launch(
    op: LaunchOp, target: Target, buffers: Sequence[str], size: Callable[[Size], str]
) -> tuple[str, list[str]]:
    """Return the callee and the arguments that run a launch, given the code of its buffers."""
    kernel, programs = op.kernel, op.literal("programs")
    passed = zip(op.literal("sizes"), kernel.scalars, strict=True)
    sizes = [f"float_bits({size(n)})" if x.type.dtype.is_float else size(n) for n, x in passed]
    if _prints_c(target):
        watched = op.literal("watched")
        pointers = [
            f"address_of({x})" if n in watched else f"{x}.data_ptr()" for n, x in enumerate(buffers)
        ]
        threads = "1" if programs == 1 else "torch.get_num_threads()"
        threads = threads if programs in (1, MOST_PROGRAMS) else f"min({threads}, {size(programs)})"
        return kernel.symbol, [*pointers, *sizes, threads]
    pointers = [
        f"{code}.view(torch.int8)" if tensor_type(x).dtype is DType.bool else code
        for code, x in zip(buffers, op.operands, strict=True)
    ]
    return f"{kernel.symbol}[({size(programs)},)]", [*pointers, *sizes]
