"""Lowers checks of indices for kernels that cannot raise."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import Buffer, KernelFuncOp, KernelOp, KernelRewriter, Value
from ascir.dialects.kernel.loops import CheckedOp
from ascir.ir import Call, DType, TensorType
from ascir.rewrite import Node, PassContext
from ascir.rewrite.kernels import KernelPass, Relaunched
from ascir.targets.catalog import KernelSupport

_GPU_PROGRAMS = 1024
"""The most programs that run a kernel with flags, on a target with no fixed number of cores."""


class FlagFaults(KernelPass):
    """Clamp each checked index where a kernel cannot raise, and report a bad one in flags."""

    name = "flag-faults"

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        if support.can_raise or kernel.segments:
            return False
        # A launch may come with flags, which nothing stores yet.
        has_idle_result = bool(kernel.buffers) and not kernel.buffers[-1].first_use
        return has_idle_result or any(isinstance(op, CheckedOp) for op in kernel.all_ops)

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> KernelFuncOp | Relaunched:
        has_flags, new = any(node.arg("flags") for node in launches), _Clamping(kernel).copy()
        if not (has_flags or new.may_fault):
            return new.finish()
        flags = new.values[kernel.buffers[-1]] if has_flags else new.k.buffer("flags", DType.i64)
        assert isinstance(flags, Buffer)
        flags.store(new.fault.ne(0).to(DType.i64), new.k.program)
        flagged = new.finish()
        return flagged if has_flags else Relaunched(flagged, list(map(_flagged, launches)))


def _flagged(launch: Node) -> Call:
    programs, strides = launch.args("programs", "strides")
    most = launch.target.vector_cores or _GPU_PROGRAMS
    count = min(programs, most) if isinstance(programs, int) else most
    types = [*(x.type for x in launch.results), TensorType.of((count,), DType.i64)]
    return launch.changed(types, flags=True, programs=count, strides=(*strides, (1,)))


class _Clamping(KernelRewriter):
    def __init__(self, kernel: KernelFuncOp) -> None:
        super().__init__(kernel)
        self.fault = self.k.variable(0, "fault")
        self.may_fault = False

    def rewrite(self, op: KernelOp, arguments: dict[str, Any]) -> Value:
        if not isinstance(op, CheckedOp):
            return super().rewrite(op, arguments)
        k, index = self.k, self.k.index(arguments["index"])
        raised = k.apply("maximum", index, arguments["lowest"])
        inside = k.apply("minimum", raised, k.index(arguments["limit"]) - 1)
        if not arguments["quiet"]:
            self.fault.set(self.fault | (index ^ inside))
            self.may_fault = True
        return inside
