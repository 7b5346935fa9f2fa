"""A `kernel.launch` as plain data, for the passes that build, tile and print it.

A step's operands are indices of earlier steps in the same list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from ascir.dialects.kernel.ops import (
    OPERATIONS,
    REGROUPINGS,
    BufferType,
    LaunchOp,
    RowType,
    SegmentOp,
    YieldOp,
    row_type,
)
from ascir.dialects.kernel.primitives import REDUCTIONS
from ascir.ir import CallOp, DType, Polynomial, Shape, Size, Strides, represent
from ascir.ir.terms import Body, Call, Placeholder, Term
from ascir.ir.types import TensorType, tensor_type


class Pick(NamedTuple):
    """An axis along which an index says where to store. A negative one counts from the limit."""

    scale: Size
    lowest: Size
    limit: Size


class Access(NamedTuple):
    buffer: int
    offset: Size
    strides: Strides
    """One for each row axis, then one for the lanes."""
    scale: Size = 0
    limit: Size = 0
    """With `scale`, for a lookup: the stride and the number of the rows that it picks from."""
    picks: tuple[Pick, ...] = ()
    """For a store, one for each operand after the value."""


class Table(NamedTuple):
    variables: tuple[str, ...] = ()
    entries: tuple[tuple[int, ...], ...] = ()


class Step(NamedTuple):
    """`function` names an operation of the kernel dialect, whose schema says which fields count."""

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
    start: int = 0
    """The first lane that `slice` or `alternate` takes."""

    @property
    def value(self) -> bool | int | float:
        if self.dtype is DType.bool:
            return self.constant == "True"
        return float(self.constant) if self.dtype.is_float else int(self.constant)

    @staticmethod
    def of_constant(value: Any, dtype: DType) -> Step:
        if isinstance(value, Polynomial):
            return Step("constant", dtype, symbolic=value)
        return Step("constant", dtype, constant=repr(represent(value, dtype)))

    @property
    def indices(self) -> tuple[int, ...]:
        """The operands that say where a lookup reads, or where a store writes."""
        return self.operands[self.function == "store" :] if self.access else ()

    @property
    def picks(self) -> tuple[Pick, ...]:
        """One for each of the indices."""
        if self.access and self.function == "lookup":
            return (Pick(self.access.scale, 0, self.access.limit),)
        return self.access.picks if self.access else ()

    def renumbered(self, numbers: Any) -> Step:
        return self._replace(operands=tuple([numbers[operand] for operand in self.operands]))


class Segment(NamedTuple):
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
    def regroups(self) -> bool:
        return any(step.function in REGROUPINGS for step in self.steps)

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
    into: tuple[Term, ...] = ()
    """The tensors that are the first outputs. The others are new."""
    purpose: str = ""
    flags: bool = False
    """Whether the last output tells of bad indices."""

    @property
    def dtypes(self) -> list[DType]:
        return [*(x.dtype for x in self.inputs), *(kind.dtype for kind in self.outputs)]

    def call(self) -> Call:
        buffers = [Placeholder(BufferType(dtype)) for dtype in self.dtypes]
        body = Body(buffers, (_segment_call(x, buffers) for x in self.segments), self.segments)
        arguments: dict[str, Any] = {
            "inputs": self.inputs,
            "into": self.into,
            "strides": self.strides,
        }
        arguments |= {"purpose": self.purpose} if self.purpose else {}
        arguments |= {"flags": True} if self.flags else {}
        return Call(LaunchOp, arguments, self.outputs, body=body)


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
    return Call(SegmentOp, arguments | _table_arguments(segment.table), [], body=body)


def _step_calls(steps: Sequence[Step], buffers: Sequence[Term]) -> list[Call]:
    calls: list[Call] = []
    for step in steps:
        kind = OPERATIONS[f"kernel.{step.function}"]
        schema, rows = kind.schema_given({}), (calls[n].result for n in step.operands)
        fields = _table_arguments(step.table)
        fields |= (
            {**step.access._asdict(), "buffer": buffers[step.access.buffer]} if step.access else {}
        )
        fields["value"] = step.value if step.constant else step.symbolic
        fields["start"], fields["indices"] = (
            step.start,
            tuple(calls[n].result for n in step.indices),
        )
        arguments = {
            p.name: next(rows) if p.type == "Row" else fields[p.name] for p in schema.parameters
        }
        inner = _step_calls(step.body, buffers)
        body = Body((), [*inner, Call(YieldOp, {"value": inner[-1].result}, [])]) if inner else None
        types = [RowType((step.width, step.dtype))] * len(schema.returns)
        calls.append(Call(kind, arguments, types, body=body))
    return calls


def read_kernel(launch: LaunchOp, inputs: Sequence[Term], into: Sequence[Term]) -> Kernel:
    segments = launch.planned_as or (
        Segment(
            op.literal("rows"), op.literal("width"), _steps(op.body), _table(op), op.literal("tile")
        )
        for op in launch.body.ops
        if isinstance(op, SegmentOp)
    )
    outputs = tuple(map(tensor_type, launch.results))
    strides, purpose, flags = map(launch.literal, ("strides", "purpose", "flags"))
    return Kernel(tuple(inputs), outputs, strides, tuple(segments), tuple(into), purpose, flags)


def _table(op: CallOp) -> Table:
    return Table(op.literal("variables"), op.literal("table"))


def _steps(block: Block) -> tuple[Step, ...]:
    numbers: dict[SSAValue, int] = {}
    steps: list[Step] = []
    for op in block.ops:
        assert isinstance(op, CallOp)
        operands = tuple(numbers[x] for x in op.operands if x in numbers)
        if isinstance(op, YieldOp):
            return extract(steps, *operands)
        row = row_type(op.results[0] if op.results else op.operands[0])
        step = Step(op.name.removeprefix("kernel."), row.dtype, row.width, operands)
        if "buffer" in op.properties:
            given = {name: x for name, x in op.arguments().items() if name in Access._fields}
            given["picks"] = tuple(Pick(*pick) for pick in given.get("picks", ()))
            step = step._replace(access=Access(given.pop("buffer").index, **given))
        elif op.regions:
            step = step._replace(table=_table(op), body=_steps(op.body))
        elif "start" in op.properties:
            step = step._replace(start=op.literal("start"))
        elif not operands:
            step = Step.of_constant(op.literal("value"), row.dtype)
        numbers.update(dict.fromkeys(op.results, len(steps)))
        steps.append(step)
    return tuple(steps)
