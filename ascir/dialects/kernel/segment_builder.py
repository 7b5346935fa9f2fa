"""Builds segments, and kernels out of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from xdsl.ir import Block, BlockArgument, Region

from ascir.dialects.kernel.functions import KernelFuncOp
from ascir.dialects.kernel.ops import (
    OPERATIONS,
    Access,
    AccumulateOp,
    KernelOp,
    SegmentOp,
    Table,
    YieldOp,
)
from ascir.dialects.kernel.types import BufferType, buffer_type, value_type
from ascir.ir import DType, LiteralAttr, Shape, Size
from ascir.ir.literals import Symbol

Changes = Callable[[KernelOp], dict[str, Any]]
"""A function that gives the `width` or the `access` of an operation's copy, where they change."""


def erase_unused(block: Block) -> None:
    """Erase from a block under construction what neither has an effect nor leads to one."""
    for op in list(reversed(block.ops)):
        assert isinstance(op, KernelOp)
        if not (op.HAS_EFFECT or op.results[0].first_use):
            block.erase_op(op)
        elif op.regions:
            erase_unused(op.body)


class SegmentBuilder:
    """Builds a segment in which no operation is repeated or unused.

    Its buffers are stand-ins until `kernel_of` takes it, so dropping it changes no other IR.
    """

    def __init__(self) -> None:
        self._block = Block()
        self._known: dict[Hashable, KernelOp] = {}
        self.copies: dict[KernelOp, KernelOp] = {}
        """The operation that stands for each one of another segment."""

    def add(
        self,
        function: str,
        dtype: DType,
        width: Size = 1,
        inputs: Sequence[KernelOp] = (),
        access: Access | None = None,
        literal: Any = None,
    ) -> KernelOp:
        # Unlike its value, a constant's `repr` tells 0.0 from -0.0 and equates NaNs.
        key = function, dtype, width, tuple(inputs), access, repr(literal)
        if key in self._known:
            return self._known[key]
        kind, rows = OPERATIONS[function], [op.results[0] for op in inputs]
        schema = kind.schema_given({})
        names = (p.name for p in schema.parameters if p.type == "Value")
        arguments: dict[str, Any] = dict(zip(names, rows, strict=False))
        if kind.LITERAL:
            arguments[kind.LITERAL] = literal
        if access:
            buffer = BlockArgument(buffer_type(dtype), self._block, access.buffer)
            arguments |= {"buffer": buffer, "offset": access.offset, "strides": access.strides}
            if function == "lookup":
                arguments |= {"scale": access.picks[0].scale, "limit": access.picks[0].limit}
            elif access.picks:
                arguments |= {"indices": rows[1:], "picks": access.picks}
        types = [value_type((width,), dtype)] if schema.returns else []
        op = self._known[key] = kind.call(arguments, types)
        op.dtype, op.inputs, op.access = dtype, key[3], access  # This spares reading them back.
        self._block.add_op(op)
        return op

    def accumulate(
        self,
        start: KernelOp,
        table: Table,
        ops: Iterable[KernelOp],
        term: KernelOp,
        changes: Changes,
    ) -> KernelOp:
        """Add a loop whose body is a copy of the operations, of which `term` is summed."""
        body = SegmentBuilder().copy_all(ops, changes)
        body._block.add_op(YieldOp.call({"value": body.copies[term].results[0]}))
        arguments = {
            "start": start.results[0],
            "variables": table.variables,
            "table": table.entries,
        }
        op = AccumulateOp.call(arguments, [start.type], regions=[Region(body._block)])
        self._block.add_op(op)
        return op

    def copy(self, op: KernelOp, **changes: Any) -> KernelOp:
        """Add an operation like one of another segment, by default on the copies of its inputs."""
        if "inputs" not in changes:
            changes["inputs"] = [self.copies[x] for x in op.inputs]
        own: dict[str, Any] = {
            "width": op.width,
            "access": op.access,
            "literal": op.LITERAL and op.literal(op.LITERAL),
        }
        self.copies[op] = self.add(op.function, op.dtype, **own | changes)
        return self.copies[op]

    def copy_all(self, ops: Iterable[KernelOp], changes: Changes = lambda op: {}) -> SegmentBuilder:
        for op in ops:
            if isinstance(op, AccumulateOp):
                start, term = self.copies[op.inputs[0]], op.yielded[0].owner
                self.copies[op] = self.accumulate(start, op.table, op.ops, term, changes)
            else:
                self.copy(op, **changes(op))
        return self

    def finish(self, rows: Shape, width: Size, table: Table = Table()) -> SegmentOp:  # noqa: B008
        erase_unused(self._block)
        given = {"rows": rows, "width": width, "variables": table.variables, "table": table.entries}
        return SegmentOp.call(given, regions=[Region(self._block)])


def kernel_of(
    name: str,
    dtypes: Sequence[DType],
    segments: Sequence[SegmentOp],
    tiles: Sequence[tuple[int, int]] = (),
) -> KernelFuncOp:
    """Return a kernel that takes over the new segments, and has a copy of any other kernel's."""
    block = Block(arg_types=list(map(buffer_type, dtypes)))
    for number, given in enumerate(segments):
        block.add_op(segment := given.clone() if given.parent else given)
        if tiles:
            segment.properties["tile"] = LiteralAttr.of(tiles[number])
        for op in segment.all_ops:
            if op.access:
                own = block.args[op.access.buffer]
                op.operands = [own if type(x.type) is BufferType else x for x in op.operands]
    return KernelFuncOp.call({"name": Symbol(name)}, regions=[Region(block)])
