"""An upper estimate of the unified buffer that Huawei's compiler plans for a tile."""

from collections.abc import Sequence

from ascir.dialects.kernel import KernelOp, RegroupOp
from ascir.ir import DType
from ascir.lower.kernels.schedule import Schedule

_TEMPORARIES = 4
"""The whole fp32 tiles that the compiler may need inside one function or broadcast."""
_FOR_INTERLEAVING = 2
_IN_PLACE = ("add", "sub", "mul", "div", "rsqrt", "sqrt", "abs")
_LEAN = frozenset(
    {*_IN_PLACE, "load", "store", "constant", "cast", "sum", "mean", "lookup", "accumulate"}
)
"""In a tile of one row, these were found to need no more than their operands and results."""


def _is_lean(op: KernelOp) -> bool:
    """Return whether it needs no temporaries. A choice between whole rows needs none."""
    if op.function == "select":
        return op.inputs[0].width == 1
    return op.function in _LEAN or isinstance(op, RegroupOp)


def buffer_bytes(schedule: Schedule) -> int:
    """Return the bytes that the segment needs with double buffering."""
    segment, alignment, hoisted = schedule.segment, schedule.target.alignment, schedule.hoisted
    ops, (rows, lanes) = segment.ops, schedule.tile
    is_lean = (
        rows == 1
        and schedule.holds_whole_rows
        and all(op.width in (1, schedule.lanes_of(op.width)) for op in ops)
    )

    def tile_bytes(element: int, width: int) -> int:
        return rows * -(-width * element // alignment) * alignment

    def value_bytes(op: KernelOp) -> int:
        element = op.dtype.size if is_lean else max(op.dtype.size, DType.f32.size)
        is_narrow = is_lean or op.width != 1
        return tile_bytes(element, schedule.lanes_of(op.width) if is_narrow else lanes)

    def transfer_bytes(op: KernelOp) -> int:
        stride = op.address.strides[-1]
        width = schedule.lanes_of(segment.width if op.function == "store" else op.width)
        if stride in (0, 1):
            return 2 * tile_bytes(op.dtype.size, width if stride else 1)
        # Each element of a strided transfer lands in a block of its own.
        return 2 * tile_bytes(alignment, width) + tile_bytes(op.dtype.size, width)

    def most_live(ops: Sequence[KernelOp]) -> int:
        last_use = {x: position for position, op in enumerate(ops) for x in op.inputs}
        skipped = hoisted | {op.inputs[0] for op in segment.stores if is_lean}
        live: dict[KernelOp, int] = {}
        most = 0
        for position, op in enumerate(ops):
            kept = {x: size for x, size in live.items() if last_use.get(x, 0) > position}
            if not (op.access or op.function == "constant" or op in skipped):
                live = kept if is_lean and op.function in _IN_PLACE else live
                live[op] = kept[op] = value_bytes(op)
            most, live = max(most, sum(live.values())), kept
        return most

    looped = [op for op in ops if op not in hoisted]
    moving = (x for op in looped for x in (op, *op.ops) if x.access)
    carried = {x for op in looped for x in op.inputs} & hoisted
    held = sum(value_bytes(op) for op in carried if op.function != "constant")
    live = most_live(ops) + max((most_live(op.ops) for op in ops if op.regions), default=0)
    if not is_lean:
        temporaries: float = _TEMPORARIES + (2 if segment.reductions else 0)
    elif all(op.width == 1 or _is_lean(op) for op in segment.all_ops):
        temporaries = 0.5
    else:
        temporaries = _TEMPORARIES - 1
    temporaries += _FOR_INTERLEAVING if any(op.function == "interleave" for op in ops) else 0
    spare = temporaries * tile_bytes(DType.f32.size, lanes)
    before = sum(transfer_bytes(op) // 2 for op in hoisted if op.access)
    return max(held + sum(map(transfer_bytes, moving)) + live, before + held) + int(spare)
