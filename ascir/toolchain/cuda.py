"""Builds a kernel's cubin with upstream Triton, which needs no GPU."""

from ascir.errors import AscirError, first_line
from ascir.toolchain.emitted import TritonKernel, Verdict, root_cause

_CAPABILITY, _WARP_SIZE = 90, 32


def check_kernel(kernel: TritonKernel) -> Verdict:
    try:
        import triton
        import triton.backends.nvidia
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource, CompilationError
    except ImportError as error:
        raise AscirError(f"upstream Triton is missing ({first_line(error)})") from None
    try:
        target = GPUTarget("cuda", _CAPABILITY, _WARP_SIZE)
        compiled = triton.compile(ASTSource(*kernel.load()), target=target)
    except (CompilationError, RuntimeError) as error:
        return Verdict(kernel.name, (f"rejected: {root_cause(error)}",))
    return Verdict(kernel.name, () if compiled.asm["cubin"] else ("no cubin came out",))
