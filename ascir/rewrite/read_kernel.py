"""From a verified `kernel.launch` to its plain data."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, SSAValue

from ascir.dialects.kernel.launch import Access, Kernel, Segment, Step, Table, extract
from ascir.dialects.kernel.ops import (
    AccumulateOp,
    LaunchOp,
    LoadOp,
    LookupOp,
    RowType,
    SegmentOp,
    SplatOp,
    StoreOp,
    YieldOp,
    row_type,
)
from ascir.ir.call import CallOp
from ascir.ir.dtypes import represent
from ascir.ir.sizes import Polynomial
from ascir.ir.terms import Term
from ascir.ir.types import tensor_type


def read_kernel(launch: LaunchOp, inputs: Sequence[Term]) -> Kernel:
    segments = (
        Segment(
            op.literal("rows"), op.literal("width"), _steps(op.body), _table(op), op.literal("tile")
        )
        for op in launch.body.ops
        if isinstance(op, SegmentOp)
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
        operands = tuple(numbers[x] for x in op.operands if isinstance(x.type, RowType))
        if isinstance(op, YieldOp):
            return extract(steps, *operands)
        row = row_type(op.results[0] if op.results else op.operands[0])
        head = (op.name.removeprefix("kernel."), row.dtype, row.width, operands)
        if isinstance(op, LoadOp | LookupOp | StoreOp):
            arguments = op.arguments()
            place = (arguments.get(name, 0) for name in ("offset", "strides", "scale", "limit"))
            step = Step(*head, Access(arguments["buffer"].index, *place))
        elif isinstance(op, SplatOp) and isinstance(op.literal("value"), Polynomial):
            step = Step(*head, symbolic=op.literal("value"))
        elif isinstance(op, SplatOp):
            step = Step(*head, constant=repr(represent(op.literal("value"), row.dtype)))
        elif isinstance(op, AccumulateOp):
            step = Step(*head, table=_table(op), body=_steps(op.body))
        else:
            step = Step(*head)
        numbers.update(dict.fromkeys(op.results, len(steps)))
        steps.append(step)
    return tuple(steps)
