"""From a verified `kernel.launch` to its plain data."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, SSAValue

from ascir.dialects import kernel
from ascir.dialects.call import CallOp
from ascir.dialects.dtypes import represent
from ascir.dialects.sizes import Polynomial
from ascir.dialects.types import tensor_type
from ascir.plans.kernels import Access, Kernel, Segment, Step, Table, extract
from ascir.plans.terms import Term


def read_kernel(launch: kernel.LaunchOp, inputs: Sequence[Term]) -> Kernel:
    segments = (
        Segment(
            op.literal("rows"), op.literal("width"), _steps(op.body), _table(op), op.literal("tile")
        )
        for op in launch.body.ops
        if isinstance(op, kernel.SegmentOp)
    )
    outputs = tuple(map(tensor_type, launch.results))
    return Kernel(tuple(inputs), outputs, launch.literal("strides"), tuple(segments))


def _table(op: CallOp) -> Table:
    return Table(op.literal("variables"), op.literal("table"))


def _steps(block: Block) -> tuple[Step, ...]:
    numbers: dict[SSAValue, int] = {}
    steps: list[Step] = []
    for op in block.ops:
        assert isinstance(op, CallOp)
        operands = tuple(numbers[x] for x in op.operands if isinstance(x.type, kernel.RowType))
        if isinstance(op, kernel.YieldOp):
            return extract(steps, *operands)
        row = kernel.row_type(op.results[0] if op.results else op.operands[0])
        head = (op.name.removeprefix("kernel."), row.dtype, row.width, operands)
        if isinstance(op, kernel.LoadOp | kernel.LookupOp | kernel.StoreOp):
            arguments = op.arguments()
            place = (arguments.get(name, 0) for name in ("offset", "strides", "scale", "limit"))
            step = Step(*head, Access(arguments["buffer"].index, *place))
        elif isinstance(op, kernel.SplatOp) and isinstance(op.literal("value"), Polynomial):
            step = Step(*head, symbolic=op.literal("value"))
        elif isinstance(op, kernel.SplatOp):
            step = Step(*head, constant=repr(represent(op.literal("value"), row.dtype)))
        elif isinstance(op, kernel.AccumulateOp):
            step = Step(*head, table=_table(op), body=_steps(op.body))
        else:
            step = Step(*head)
        numbers.update(dict.fromkeys(op.results, len(steps)))
        steps.append(step)
    return tuple(steps)
