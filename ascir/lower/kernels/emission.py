"""What the two ways to lower a segment share: its tables, its work items and its addresses."""

from collections.abc import Iterable, Mapping, Sequence

from ascir.dialects.kernel import (
    Access,
    KernelBuilder,
    KernelFuncOp,
    KernelOp,
    SegmentOp,
    Table,
    Value,
)
from ascir.dialects.kernel.ops import AccumulateOp, ConstantOp
from ascir.dialects.kernel.types import value_type
from ascir.ir import DType, Polynomial, Shape, Size
from ascir.targets.catalog import Target


class SegmentEmitter:
    """Builds the loops of a kernel's segments."""

    def __init__(self, kernel: KernelFuncOp, inputs: int, target: Target, in_chunks: bool) -> None:
        self.kernel, self.target, self.k = kernel, target, KernelBuilder(in_chunks)
        names = (f"in{n}" if n < inputs else f"out{n - inputs}" for n in range(len(kernel.buffers)))
        self.buffers = [
            self.k.buffer(name, x.type.dtype, is_input=n < inputs)
            for n, (name, x) in enumerate(zip(names, kernel.buffers, strict=True))
        ]
        tables = dict.fromkeys(op.table for op in kernel.all_ops if op.table.variables)
        self.tables = {x: self.k.buffer(f"table{n}", DType.i64, True) for n, x in enumerate(tables)}
        """The buffers that follow the kernel's inputs."""
        self.values: dict[KernelOp, Value] = {}
        self.at: dict[str, Value] = {}
        """The position along each axis of the work. An axis that is not here is at 0."""

    def locate(self, counter: Value, axes: Mapping[str, Size], tile: Sequence[int]) -> None:
        """Take a counter apart into a position for each axis. Rows and columns count elements."""
        steps = dict(zip(("row", "column"), tile, strict=True))
        varying = [(name, extent) for name, extent in axes.items() if extent != 1]
        for position, (name, extent) in reversed(list(enumerate(varying))):
            index = counter % extent if position else counter
            self.at[name] = (index * steps.get(name, 1)).named(name)
            counter = counter // extent if position else counter

    def read_table(self, table: Table, entry: Value | int) -> None:
        for column, variable in enumerate(table.variables):
            value = self.tables[table].load(entry * len(table.variables) + column)
            self.k.symbols[variable] = value.named(f"t_{variable}")

    def offset(self, access: Access, rows: Shape, **positions: Value | int) -> Value:
        """Return the address at the present position, or with another `row` or `column`."""
        names = (*(f"index{axis}" for axis in range(len(rows) - 1)), "row", "column")
        total, at = self.k.index(access.offset), self.at | positions
        for name, stride in zip(names, access.strides, strict=True):
            if name in at and stride != 0:
                total += at[name] * self.k.index(stride)
        return total

    def emit(self, segment: SegmentOp, ops: Iterable[KernelOp]) -> None:
        for op in ops:
            if op.function == "store":
                self.store(segment, op)
            else:
                self.values[op] = self.value_of(segment, op)

    def value_of(self, segment: SegmentOp, op: KernelOp) -> Value:
        k, inputs = self.k, [self.values[x] for x in op.inputs]
        if isinstance(op, ConstantOp):
            value, shape = op.literal("value"), self.shape_of(1)
            if isinstance(value, Polynomial):
                return k.passed(value, value_type(shape, op.dtype))
            return k.full(shape, value, op.dtype)
        if isinstance(op, AccumulateOp):
            total = k.variable(inputs[0].broadcast(self.shape_of(op.width, is_tall=True)), "total")
            for term in k.range(len(op.table.entries), name="term"):
                self.read_table(op.table, term)
                self.emit(segment, op.ops)
                total.set(total + self.values[op.yielded[0].owner])
            return total.get()
        return inputs[0].to(op.dtype) if op.function == "cast" else k.apply(op.function, *inputs)

    def shape_of(self, width: Size, is_tall: bool = False) -> Shape:
        """Return the shape of the value that stands for one row, or for all of a tile's."""
        raise NotImplementedError

    def store(self, segment: SegmentOp, op: KernelOp) -> None:
        raise NotImplementedError
