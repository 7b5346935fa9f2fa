"""What is known of a block: the order of its operations, their strides, writes and constancy."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.analysis.specialization import specialized_values
from ascir.analysis.storage import StorageAnalysis
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch import HigherOrderOp, TorchOp
from ascir.dialects.torch.binding import BindOp, bind_symbol
from ascir.ir import Bounds, Polynomial, TensorType, effects, layouts, sizes, tensor_type
from ascir.ir.call import CallOp, leaves, literal_attribute
from ascir.ir.function import arguments_of, bounds_of, functions_of, guards_in
from ascir.ir.layouts import ORDER_ATTRIBUTE, Strides
from ascir.ir.operands import cached_per_op, settle
from ascir.ir.types import IntListType
from ascir.rewrite.nodes import Node, Value
from ascir.targets.catalog import Target
from ascir.targets.inventory import Selection

_IS_CONSTANT = operator.attrgetter("_is_constant")
_MOST_WRITES = 16
"""The most writes that are checked, to stay linear. Beyond them, any value counts as written."""
_FACTS = operator.attrgetter("_strides", "_is_constant")


class Graph:
    """A block with the facts that passes need. The driver keeps them current as it rewrites."""

    def __init__(self, block: Block, bounds: Bounds, target: Target) -> None:
        self.block, self.target = block, target
        parent = block.parent_op()
        self.is_function = isinstance(parent, FuncOp)
        self.arguments = arguments_of(parent) if isinstance(parent, FuncOp) else []
        self.trained = {argument.ssa for argument in self.arguments if argument.is_trained}
        self._guards = guards_in(parent.attributes) if isinstance(parent, FuncOp) else ()
        self._values: dict[SSAValue, Value] = {}
        self._nodes: dict[Operation, Node] = {}
        self.rewired: set[Operation] = set()
        """The operations whose operands must be settled at the end of the sweep."""
        self.analyse(bounds)

    def analyse(self, bounds: Bounds) -> None:
        """Work every fact out anew. `bounds` are those at the start of the block."""
        self.end_sweep()
        ops, self.bounds, self.serials = list(self.block.ops), bounds.copy(), itertools.count()
        binds = (op for op in ops if isinstance(op, BindOp))
        self._binders = {name: op for op in binds if (name := bind_symbol(op, self.bounds))}
        self.storage = StorageAnalysis(self.block, self.arguments)
        self.specialized = specialized_values(self.block, bounds, self._guards)
        self.positions: dict[Operation, float] = {op: index for index, op in enumerate(ops)}
        self.last_write: dict[Operation, Operation | None] = {}
        """The nearest writing operation before each operation."""
        for op in self._nodes.keys() - self.positions.keys():
            for value in self._nodes.pop(op).results:
                del self._values[value._ssa]

        described = {argument.ssa: argument for argument in self.arguments}
        for ssa in self.block.args:
            value, argument = self.value(ssa), described.get(ssa)
            value.serial = next(self.serials)
            if isinstance(value.type, TensorType) and not value._strides:
                value._strides = layouts.dense_strides(
                    value.shape, getattr(argument, "order", None)
                )
            is_weight = argument is not None and argument.is_weight
            value._is_constant = is_weight and not self.storage.of(ssa).is_written
        last_write = None
        for op in ops:
            node, self.last_write[op] = self.node(op), last_write
            node._is_plain, last_write = None, op if op in self.storage.writers else last_write
            for value in node.results:
                value.serial = next(self.serials)
            self._refresh(node)

    def end_sweep(self) -> None:
        self.on_selection: Callable[[Operation, Selection], None] | None = None
        self.fast_math = False
        self.root: Operation | None = None
        self.mentions: dict[Operation, set[str]] = {}
        self.blocked: list[Operation] = []
        self._heeds_writes = True
        self.while_at_root: dict[Value, Any] = {}
        """A cache that the patterns which are tried at one root share."""
        while self.rewired:
            settle(self.rewired.pop())

    def release(self) -> None:
        """Break the cycles through the graph, so that its memory is free at once."""
        self._values.clear()
        self._nodes.clear()

    def value(self, ssa: SSAValue) -> Value:
        if (value := self._values.get(ssa)) is None:
            value = self._values[ssa] = Value(self, ssa)
        return value

    def node(self, op: Operation) -> Node:
        if (node := self._nodes.get(op)) is None:
            node = self._nodes[op] = Node(self, op)
        return node

    def refresh(self, op: Operation) -> None:
        """Derive the strides and constancy of the results from those of the operands."""
        self._refresh(self.node(op))

    def _refresh(self, node: Node) -> None:
        if not isinstance(op := node._op, CallOp):
            return
        operands = node.operands
        is_constant = (
            self.is_function
            and op.MAY_RUN_AT_LOAD
            and all(map(_IS_CONSTANT, operands))
            and self.is_plain(op)
            and not any(self.storage.of(result).is_observed for result in op.results)
            and _is_static(op)
        )
        if (given := list(map(_FACTS, operands))) != node._operand_facts:
            node._operand_facts, node._selection = given, None
            for result, strides in zip(node.results, self._predict_strides(op), strict=True):
                result._strides = strides
        for result in node.results:
            result._is_constant = is_constant

    def _predict_strides(self, op: CallOp) -> list[Strides]:
        if isinstance(op, LaunchOp):
            return list(op.literal("strides")[-len(op.results) :])
        order = literal_attribute(op.attributes, ORDER_ATTRIBUTE)
        arguments = self.node(op)._bound()
        rule = layouts.layout_rule(type(op))
        return [
            rule.strides(op.schema, arguments, kind.shape)
            or layouts.ordered_strides(kind.shape, order)
            if isinstance(kind, TensorType)
            else ()
            for kind in op.result_types
        ]

    @property
    def has_bound_sizes(self) -> bool:
        """Whether some size is known only from a place in the block on."""
        return bool(self._binders)

    def runs_at_load(self, op: Operation) -> bool:
        return bool(op.results) and self.value(op.results[0]).is_constant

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

    def is_plain(self, op: Operation) -> bool:
        """Return whether a rule may replace the operation or look through it."""
        node = self.node(op)
        if node._is_plain is None:
            node._is_plain = effects.is_pure(op) and self.has_known_tensors(op)
        return node._is_plain

    def begin_match(self, root: Operation) -> None:
        if root is not self.root:
            self.while_at_root = {}
        self.root, self.mentions, self.blocked = root, {}, []

    def look_through(self, op: Operation) -> Node | None:
        if not self.is_plain(op) or op in self.storage.undecided:
            return None
        if (
            self.root is not None
            and self._heeds_writes
            and self.is_overwritten_between(op, self.root)
        ):
            self.blocked.append(op)
            return None
        return self.node(op)

    @contextlib.contextmanager
    def ignoring_writes(self) -> Iterator[None]:
        """Let a rule match across writes. No plan that is made here may be committed."""
        shared, self.while_at_root, self._heeds_writes = self.while_at_root, {}, False
        try:
            yield
        finally:
            self.while_at_root, self._heeds_writes = shared, True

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
    shapes: list[sizes.Size] = []
    for x in (*op.operands, *op.results):
        if isinstance(x.type, IntListType) and op.name.startswith(("npu.", "torch.npu.")):
            continue  # Key lengths decide no shape.
        if not isinstance(kind := x.type, TensorType) or kind.device is not None:
            return None
        shapes += kind.shape
    return sizes.symbols_of(*shapes)


@cached_per_op
def _is_static(op: Operation) -> bool:
    assert isinstance(op, CallOp)
    shapes = [tensor_type(result).shape for result in op.results]
    return not any(isinstance(x, Polynomial) for x in leaves((*shapes, *op.arguments().values())))


def blocks_of(module: ModuleOp) -> Iterator[tuple[Block, Bounds]]:
    """Each function's body and each region of control flow, outermost first."""
    for function in functions_of(module):
        pending = [(function.body.block, bounds_of(function))]
        while pending:
            block, bounds = pending.pop()
            yield block, bounds
            bounds = bounds.copy()
            for op in block.ops:
                if isinstance(op, BindOp):
                    bind_symbol(op, bounds)
                elif isinstance(op, HigherOrderOp):
                    pending += [(region.block, bounds.copy()) for region in op.regions]
