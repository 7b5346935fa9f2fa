"""A `kernel.launch` as plain data, for the passes that build, tile and print it.

A step's operands are indices of earlier steps in the same list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascir.dialects.kernel.ops import REDUCTIONS, BufferType, RowType
from ascir.ir.dtypes import DType
from ascir.ir.layouts import Strides
from ascir.ir.sizes import Polynomial, Shape, Size
from ascir.ir.terms import Body, Call, Placeholder, Term
from ascir.ir.types import TensorType


@dataclass(frozen=True)
class Access:
    buffer: int
    offset: Size
    strides: Strides
    """One for each row axis, then one for the lanes."""
    scale: Size = 0
    limit: Size = 0
    """With `scale`, for a lookup: the stride and the number of the rows that it picks from."""


@dataclass(frozen=True)
class Table:
    variables: tuple[str, ...] = ()
    entries: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Step:
    """`function` is the name of an operation of the kernel dialect."""

    function: str
    dtype: DType
    width: Size = 1
    operands: tuple[int, ...] = ()
    access: Access | None = None
    constant: str = ""
    """A constant's `repr`, which unlike its value tells 0.0 from -0.0 and equates NaNs."""
    table: Table = Table()
    body: tuple[Step, ...] = ()
    """What `accumulate` adds for each entry of its table: the value of the last step."""
    symbolic: Polynomial | None = None
    """In place of `constant`, for a number that is known at launch."""

    @property
    def value(self) -> bool | int | float:
        if self.dtype is DType.bool:
            return self.constant == "True"
        return float(self.constant) if self.dtype.is_float else int(self.constant)

    def renumbered(self, numbers: Any) -> Step:
        return replace(self, operands=tuple(numbers[operand] for operand in self.operands))


@dataclass(frozen=True)
class Segment:
    rows: Shape
    width: Size
    steps: tuple[Step, ...]
    table: Table = Table()
    tile: tuple[int, ...] = ()

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            yield from step.body

    @property
    def reduces(self) -> bool:
        return any(step.function in REDUCTIONS for step in self.steps)

    @property
    def stores(self) -> list[int]:
        return [number for number, step in enumerate(self.steps) if step.function == "store"]


@dataclass(frozen=True)
class Kernel:
    inputs: tuple[Term, ...]
    outputs: tuple[TensorType, ...]
    strides: tuple[Strides, ...]
    """Of each buffer: the inputs, then the outputs."""
    segments: tuple[Segment, ...]

    @property
    def dtypes(self) -> list[DType]:
        return [*(x.dtype for x in self.inputs), *(kind.dtype for kind in self.outputs)]

    def call(self) -> Call:
        buffers = [Placeholder(BufferType(dtype)) for dtype in self.dtypes]
        body = Body(buffers, [_segment_call(segment, buffers) for segment in self.segments])
        arguments = {"inputs": self.inputs, "strides": self.strides}
        return Call("kernel.launch", arguments, self.outputs, body=body)


def cone(steps: Sequence[Step], *roots: int, wide_only: bool = False) -> list[int]:
    """The steps that the roots need, themselves included, in order."""
    found, pending = set(roots), list(roots)
    while pending:
        operands = steps[pending.pop()].operands
        fresh = {n for n in operands if not wide_only or steps[n].width != 1} - found
        found |= fresh
        pending += fresh
    return sorted(found)


def wide_cone(steps: Sequence[Step], *roots: int) -> list[int]:
    """The steps that one loop over lanes must run for the roots. Single lanes are known before."""
    return cone(steps, *roots, wide_only=True)


def extract(steps: Sequence[Step], *roots: int) -> tuple[Step, ...]:
    """The cone of the roots as a list of its own."""
    numbers = {old: new for new, old in enumerate(cone(steps, *roots))}
    return tuple(steps[old].renumbered(numbers) for old in numbers)


def _table_arguments(table: Table) -> dict[str, Any]:
    return {"variables": table.variables, "table": table.entries}


def _segment_call(segment: Segment, buffers: Sequence[Term]) -> Call:
    arguments = {"rows": segment.rows, "width": segment.width, "tile": segment.tile}
    body = Body((), _step_calls(segment.steps, buffers))
    return Call("kernel.segment", arguments | _table_arguments(segment.table), [], body=body)


def _step_calls(steps: Sequence[Step], buffers: Sequence[Term]) -> list[Call]:
    calls: list[Call] = []
    for step in steps:
        operands = [calls[operand].result for operand in step.operands]
        arguments: dict[str, Any] = dict(zip("abc", operands, strict=False))
        types, body = [RowType((step.width, step.dtype))], None
        if access := step.access:
            buffer = buffers[access.buffer]
            arguments = {"buffer": buffer, "offset": access.offset, "strides": access.strides}
            if step.function == "store":
                arguments["value"], types = operands[0], []
            elif step.function == "lookup":
                arguments |= {"index": operands[0], "scale": access.scale, "limit": access.limit}
        elif step.function == "constant":
            arguments = {"value": step.symbolic or step.value}
        elif step.function == "accumulate":
            arguments = {"start": operands[0], **_table_arguments(step.table)}
            inner = _step_calls(step.body, buffers)
            body = Body((), [*inner, Call("kernel.yield", {"value": inner[-1].result}, [])])
        calls.append(Call(f"kernel.{step.function}", arguments, types, body=body))
    return calls
