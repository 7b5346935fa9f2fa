"""The kernel dialect: one generated launch, and the formulas that it is built from."""

# ruff: noqa: F401
from ascir.dialects.kernel.formulas import Formula, apply, read, reduce
from ascir.dialects.kernel.launch import Access, Kernel, Segment, Step, Table, wide_cone
from ascir.dialects.kernel.ops import REGROUPINGS, LaunchOp
from ascir.dialects.kernel.primitives import FUNCTIONS, REDUCTIONS, spell
