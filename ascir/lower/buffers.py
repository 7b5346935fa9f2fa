"""An upper estimate of the unified buffer that Huawei's compiler plans for a tile."""

from collections.abc import Sequence

from ascir.dialects.kernel import Segment, Step
from ascir.dialects.kernel.ops import REGROUPINGS
from ascir.ir import DType
from ascir.lower.schedule import Schedule, holds_whole_rows, lanes_of
from ascir.targets.catalog import Target

_TEMPORARIES = 4
"""Whole fp32 tiles that the compiler may need inside one function or broadcast."""
_FOR_INTERLEAVING = 2
_IN_PLACE = ("add", "sub", "mul", "div", "rsqrt", "sqrt", "abs")
_LEAN = frozenset({*_IN_PLACE, "load", "store", "constant", "cast", "sum", "mean"})
"""In a tile of one row, these were found to need no more than their operands and results."""


def buffer_bytes(segment: Segment, target: Target) -> int:
    """With double buffering."""
    steps, (rows, lanes), schedule = segment.steps, segment.tile, Schedule(segment, target)
    hoisted = set(schedule.hoisted)
    is_lean = (
        rows == 1
        and holds_whole_rows(segment)
        and all(step.width in (1, lanes_of(step.width, segment, target)) for step in steps)
    )

    def tile_bytes(element: int, width: int) -> int:
        return rows * -(-width * element // target.alignment) * target.alignment

    def value_bytes(step: Step) -> int:
        element = step.dtype.size if is_lean else max(step.dtype.size, DType.f32.size)
        is_narrow = is_lean or step.width != 1
        return tile_bytes(element, lanes_of(step.width, segment, target) if is_narrow else lanes)

    def transfer_bytes(step: Step) -> int:
        assert step.access is not None
        stride = step.access.strides[-1]
        width = lanes_of(segment.width if step.function == "store" else step.width, segment, target)
        if stride in (0, 1):
            return 2 * tile_bytes(step.dtype.size, width if stride else 1)
        # Each element of a strided transfer lands in a block of its own.
        return 2 * tile_bytes(target.alignment, width) + tile_bytes(step.dtype.size, width)

    def most_live(steps: Sequence[Step], skipped: set[int]) -> int:
        last_use = {operand: n for n, step in enumerate(steps) for operand in step.operands}
        stored = {step.operands[0] for step in steps if step.function == "store" and is_lean}
        live: dict[int, int] = {}
        most = 0
        for number, step in enumerate(steps):
            kept = {value: size for value, size in live.items() if last_use.get(value, 0) > number}
            if not (step.access or step.function == "constant" or number in skipped | stored):
                live = kept if is_lean and step.function in _IN_PLACE else live
                live[number] = kept[number] = value_bytes(step)
            most, live = max(most, sum(live.values())), kept
        return most

    looped = [step for number, step in enumerate(steps) if number not in hoisted]
    moving = (x for step in looped for x in (step, *step.body) if x.access)
    carried = {operand for step in looped for operand in step.operands} & hoisted
    held = sum(value_bytes(steps[n]) for n in carried if steps[n].function != "constant")
    live = most_live(steps, hoisted) + max(most_live(step.body, set()) for step in steps)
    is_simple = is_lean and all(
        step.function in _LEAN or step.function in REGROUPINGS or step.width == 1 for step in steps
    )
    temporaries = 0.5 if is_simple else _TEMPORARIES + (-1 if is_lean else 2 * segment.reduces)
    temporaries += _FOR_INTERLEAVING * any(step.function == "interleave" for step in steps)
    spare = temporaries * tile_bytes(DType.f32.size, lanes)
    before = sum(transfer_bytes(steps[n]) // 2 for n in hoisted if steps[n].access)
    return max(held + sum(map(transfer_bytes, moving)) + live, before + held) + int(spare)
