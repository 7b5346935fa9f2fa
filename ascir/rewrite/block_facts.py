"""These facts say where a block's operations are, what they write, and which sizes they know."""

from collections.abc import Iterable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.analysis.specialization import specialized_values
from ascir.analysis.storage import StorageAnalysis
from ascir.dialects.torch import TorchOp
from ascir.dialects.torch.binding import BindOp, bind_symbol
from ascir.ir import Bounds, TensorType
from ascir.ir.function import arguments_of, guards_in
from ascir.ir.operands import cached_per_op, operands_of, operations_in
from ascir.ir.types import IntListType

_MOST_WRITES = 16
"""The most writes that are checked, to stay linear. Beyond them, any value counts as written."""


class BlockFacts:
    """The analyses of a block that need only its operations."""

    def __init__(self, block: Block, bounds: Bounds) -> None:
        self.block = block
        parent = block.parent_op()
        self.is_function = isinstance(parent, FuncOp)
        self.arguments = arguments_of(parent) if isinstance(parent, FuncOp) else []
        self.trained = {argument.ssa for argument in self.arguments if argument.is_trained}
        self.parts = {argument.ssa for argument in self.arguments if argument.is_part}
        self._guards = guards_in(parent.attributes) if isinstance(parent, FuncOp) else ()
        self.analyse(bounds)

    def analyse(self, bounds: Bounds) -> None:
        """Work every fact out anew. `bounds` are those at the start of the block."""
        ops, self.bounds = operations_in(self.block), bounds.copy()
        binds = (op for op in ops if isinstance(op, BindOp))
        self._binders = {name: op for op in binds if (name := bind_symbol(op, self.bounds))}
        self.storage = StorageAnalysis(self.block, self.arguments)
        self.specialized = specialized_values(self.block, bounds, self._guards)
        self.positions: dict[Operation, float] = {op: index for index, op in enumerate(ops)}
        self.last_write: dict[Operation, Operation | None] = {}
        """The nearest writing operation before each operation."""
        last_write = None
        for op in ops:
            self.last_write[op] = last_write
            last_write = op if op in self.storage.writers else last_write

    @property
    def has_bound_sizes(self) -> bool:
        """Whether some size is known only from a place in the block on."""
        return bool(self._binders)

    def has_known_tensors(self, op: Operation) -> bool:
        """Return whether it takes and gives only device tensors, with sizes known beforehand."""
        if (
            self.specialized
            and isinstance(op, TorchOp)
            and any(x in self.specialized for x in op.results)
        ):
            return False
        if not (names := _symbols_of_tensors(op)):
            return names is not None
        binders = (self._binders.get(name) for name in names)
        return all(name in self.bounds.ranges for name in names) and not any(
            self.positions[bind] > self.positions[op] for bind in binders if bind
        )

    def is_overwritten_between(self, op: Operation, later: Operation) -> bool:
        """Return whether a write between the two may reach what the first reads or gives."""
        is_quiet = self.last_write[op] is self.last_write[later]
        return not is_quiet and self.is_written_between((*op.operands, *op.results), op, later)

    def is_written_between(
        self, values: Iterable[SSAValue], first: Operation, later: Operation
    ) -> bool:
        """Return whether `first`, or an operation before `later`, may write one of the values."""
        storages = {storage for storage in map(self.storage.of, values) if storage.is_written}
        write, earlier = self.last_write[later], self.last_write[first]
        for _ in range(_MOST_WRITES if storages else 0):
            if write is None or write is earlier:
                return False
            if not storages.isdisjoint(map(self.storage.of, self.storage.writers[write])):
                return True
            write = self.last_write[write]
        return bool(storages)


@cached_per_op
def _symbols_of_tensors(op: Operation) -> frozenset[str] | None:
    """Return the symbols in the operation's shapes, or None unless all are of device tensors."""
    symbols: frozenset[str] = frozenset()
    for x in (*operands_of(op), *op.results):
        if isinstance(kind := x.type, TensorType) and kind.device is None:
            symbols |= kind.symbols
        elif not (isinstance(kind, IntListType) and op.name.startswith(("npu.", "torch.npu."))):
            return None  # Key lengths are the exception, since they decide no shape.
    return symbols
