"""The kernel dialect: kernels, their launches, and the formulas that they are built from."""

# ruff: noqa: F401
from ascir.dialects.kernel.builder import Buffer, KernelBuilder, Value, Variable
from ascir.dialects.kernel.definitions import LaunchBuilder, Strided, Work, loop_kernel
from ascir.dialects.kernel.formulas import Formula, apply, read, reduce
from ascir.dialects.kernel.functions import KernelFuncOp, LaunchOp, kernels_of, launches_in
from ascir.dialects.kernel.ops import Access, KernelOp, RegroupOp, SegmentOp, Table
from ascir.dialects.kernel.primitives import FUNCTIONS, REDUCTIONS
from ascir.dialects.kernel.rewriter import KernelRewriter
from ascir.dialects.kernel.segment_builder import SegmentBuilder, kernel_of
