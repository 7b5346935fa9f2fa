"""The read-only view of a block that rules get: values, and the nodes that produce them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ascir.dialects import effects, layouts, sizes
from ascir.dialects.binding import bounds_after, new_symbol
from ascir.dialects.call import CallOp, leaves, literal_attribute
from ascir.dialects.function import Argument, arguments_of, bounds_of
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.layouts import Strides
from ascir.dialects.sizes import Bounds, Polynomial
from ascir.dialects.torch import ORDER_ATTRIBUTE, HigherOrderOp
from ascir.dialects.types import TensorType
from ascir.dialects.verify import functions_of
from ascir.plans.kernels import Kernel
from ascir.plans.terms import Call, Result, Term
from ascir.rewrite.read_kernel import read_kernel
from ascir.rewrite.storage import StorageAnalysis
from ascir.targets.catalog import Target
from ascir.targets.inventory import Query, Selection, select


class Value(Term):
    """An SSA value. One object stands for each, so `is` and hashing work."""

    def __init__(self, graph: Graph, ssa: SSAValue) -> None:
        self._graph = graph
        self._ssa = ssa
        self.type = ssa.type
        self._strides: Strides = ()
        self._is_constant = False
        self.serial = len(graph._values)

    @property
    def strides(self) -> Strides:
        return self._strides

    @property
    def is_constant(self) -> bool:
        return self._is_constant

    @property
    def is_argument(self) -> bool:
        return not isinstance(self._ssa, OpResult)

    @property
    def position(self) -> float:
        """That of its producer. Arguments come before all."""
        return self._graph.positions[self._ssa.op] if isinstance(self._ssa, OpResult) else -math.inf

    @property
    def is_only_used_once(self) -> bool:
        return self._ssa.has_one_use()

    @property
    def is_pinned(self) -> bool:
        """Whether the program can observe its strides, so that it cannot be replaced."""
        return self._ssa in self._graph.storage.pinned

    @property
    def producer(self) -> Node | None:
        """The node that computes it, unless computing it again at the root could differ."""
        if not isinstance(self._ssa, OpResult):
            return None
        return self._graph.look_through(self._ssa.op)

    def made_by(self, *keys: str) -> Node | None:
        owner = self._ssa.owner
        return self.producer if isinstance(owner, CallOp) and owner.key in keys else None

    @property
    def users(self) -> list[Node]:
        users = dict.fromkeys(use.operation for use in self._ssa.uses)
        return [self._graph.node(user) for user in users]

    def is_only_used_by(self, *nodes: Node) -> bool:
        allowed = [node._op for node in nodes]
        return all(use.operation in allowed for use in self._ssa.uses)


class Node:
    """An operation. A rule must ask `args` for every argument that is not at its default."""

    def __init__(self, graph: Graph, op: Operation) -> None:
        self._graph = graph
        self._op = op
        self.key = op.key if isinstance(op, CallOp) else op.name
        self._operands: object = None
        self._arguments: dict[str, Any] = {}
        self._is_plain: bool | None = None
        self._selection: Selection | None = None

    @property
    def results(self) -> list[Value]:
        return [self._graph.value(result) for result in self._op.results]

    @property
    def result(self) -> Value:
        return self._graph.value(self._op.results[0])

    @property
    def operands(self) -> list[Value]:
        return [self._graph.value(operand) for operand in self._op.operands]

    @property
    def position(self) -> float:
        """Grows in program order."""
        return self._graph.positions[self._op]

    @property
    def target(self) -> Target:
        return self._graph.target

    @property
    def bounds(self) -> Bounds:
        return self._graph.bounds

    @property
    def fast_math(self) -> bool:
        """Whether the user allows rewrites that change the function a little."""
        return self._graph.fast_math

    def default_of(self, name: str) -> Any:
        assert isinstance(self._op, CallOp)
        return self._op.schema.defaults[name]

    def preceding(self, count: int) -> Iterator[Node]:
        """The operations just before this one, nearest first, until one has an effect."""
        op = self._op.prev_op
        for _ in range(count):
            if op is None or not self._graph.is_plain(op):
                return
            yield self._graph.node(op)
            op = op.prev_op

    def args(self, *names: str) -> tuple[Any, ...]:
        """The named arguments. Asking for one says that the rule accounts for it."""
        self._graph.mentions.setdefault(self._op, set()).update(names)
        arguments = self._bound()
        return tuple(arguments[name] for name in names)

    def arg(self, name: str) -> Any:
        return self.args(name)[0]

    def all_args(self) -> dict[str, Any]:
        names = list(self._bound())
        return dict(zip(names, self.args(*names), strict=True))

    def changed(self, **changes: Any) -> Call:
        """The same call with other values for some arguments."""
        attributes = {
            key: literal_attribute(self._op.attributes, key) for key in self._op.attributes
        }
        types = self._op.result_types
        return Call(self.key, self.all_args() | changes, types, attributes=attributes)

    def kernel(self) -> Kernel:
        """The contents of a `kernel.launch`."""
        assert isinstance(self._op, LaunchOp)
        return read_kernel(self._op, self.args("inputs", "strides")[0])

    def is_spelled_as(self, term: Term) -> bool:
        """Whether a planned term is this very call again."""
        if not isinstance(term, Result) or term.call.key != self.key:
            return False
        planned, own = (tuple(a.values()) for a in (term.call.arguments, self.all_args()))
        return repr(planned) == repr(own)  # Unlike `==`, this tells 0 from 0.0 and equates NaNs.

    def implementations(self, call: Call | None = None) -> Selection:
        """What the inventory offers for this operation, or for one that might replace it."""
        if call is not None:
            selection = select(Query.about(call, self.target, self.bounds))
        else:
            arguments, types = self.all_args(), [result.type for result in self.results]
            if self._selection is None:
                self._selection = select(
                    Query(self.key, arguments, types, self.target, self.bounds)
                )
            selection = self._selection
        if self._graph.on_selection:
            self._graph.on_selection(self._op, selection)
        return selection

    def _bound(self) -> dict[str, Any]:
        # xDSL makes a new operand tuple on each change, so identity tells whether this is current.
        if self._operands is not self._op._operands:
            assert isinstance(self._op, CallOp)
            self._operands, self._selection = self._op._operands, None
            self._arguments = self._op.arguments(self._graph.value)
        return self._arguments


class Graph:
    """A block with the facts that passes need. The driver keeps them current as it rewrites."""

    def __init__(self, block: Block, bounds: Bounds, target: Target) -> None:
        """`bounds` are those at the start of the block."""
        self.block = block
        self._binders: dict[str, Operation] = {}
        for op in block.ops:
            if name := new_symbol(op, bounds):
                self._binders[name], bounds = op, bounds_after(op, bounds)
        self.bounds = bounds
        self.target = target
        self._values: dict[SSAValue, Value] = {}
        self._nodes: dict[Operation, Node] = {}
        self.positions: dict[Operation, float] = {}
        self.writes_before: dict[Operation, int] = {}

        self.on_selection: Callable[[Operation, Selection], None] | None = None
        self.fast_math = False
        self.root: Operation | None = None
        self.mentions: dict[Operation, set[str]] = {}
        self.blocked: list[Operation] = []

        parent = block.parent_op()
        self.is_function = isinstance(parent, FuncOp)
        arguments: list[Argument] = arguments_of(parent) if isinstance(parent, FuncOp) else []
        self.storage = StorageAnalysis(block, arguments)
        orders = {argument.ssa: argument.order for argument in arguments}
        for ssa in block.args:
            if isinstance(ssa.type, TensorType):
                self.value(ssa)._strides = layouts.dense_strides(ssa.type.shape, orders.get(ssa))
        for argument in arguments:
            unchanging = argument.is_weight and not self.storage.of(argument.ssa).is_written
            self.value(argument.ssa)._is_constant = unchanging
        writes = 0
        self.renumber()
        for op in block.ops:
            self.writes_before[op] = writes
            writes += op in self.storage.writers
            self.refresh(op)

    def value(self, ssa: SSAValue) -> Value:
        if (value := self._values.get(ssa)) is None:
            value = self._values[ssa] = Value(self, ssa)
        return value

    def node(self, op: Operation) -> Node:
        if (node := self._nodes.get(op)) is None:
            node = self._nodes[op] = Node(self, op)
        return node

    def renumber(self) -> None:
        self.positions = {op: float(index) for index, op in enumerate(self.block.ops)}

    def refresh(self, op: Operation) -> None:
        """Derives the strides and constancy of the results from those of the operands."""
        if not isinstance(op, CallOp):
            return
        node = self.node(op)
        results, node._selection = node.results, None
        is_constant = (
            self.is_function
            and all(operand.is_constant for operand in node.operands)
            and self.is_plain(op)
            and not any(self.storage.of(result).is_observed for result in op.results)
            and not any(sizes.symbols_of(*result.shape) for result in results)
            and not any(isinstance(x, Polynomial) for x in leaves(tuple(node._bound().values())))
        )
        order = literal_attribute(op.attributes, ORDER_ATTRIBUTE) if len(results) == 1 else None
        for index, result in enumerate(results):
            result._is_constant = is_constant
            if isinstance(op, LaunchOp):
                result._strides = op.literal("strides")[len(op.operands) + index]
            elif isinstance(result.type, TensorType):
                shape = result.shape
                result._strides = layouts.predict_strides(op.schema, node._bound(), shape, order)

    def runs_at_load(self, op: Operation) -> bool:
        return bool(op.results) and self.value(op.results[0]).is_constant

    def has_known_tensors(self, op: Operation) -> bool:
        """Whether it takes and gives only tensors on the device, with sizes known beforehand."""
        return all(
            isinstance(kind := x.type, TensorType)
            and kind.device is None
            and self.bounds.knows(*kind.shape)
            and not (self._binders and self._is_bound_later(kind.shape, op))
            for x in (*op.operands, *op.results)
        )

    def _is_bound_later(self, shape: sizes.Shape, op: Operation) -> bool:
        binders = (self._binders.get(name) for name in sizes.symbols_of(*shape))
        return any(self.positions[bind] > self.positions[op] for bind in binders if bind)

    def is_plain(self, op: Operation) -> bool:
        """Whether a rule may replace it or look through it."""
        node = self.node(op)
        if node._is_plain is None:
            node._is_plain = effects.is_pure(op) and self.has_known_tensors(op)
        return node._is_plain

    def begin_match(self, root: Operation) -> None:
        self.root, self.mentions, self.blocked = root, {}, []

    def look_through(self, op: Operation) -> Node | None:
        if not self.is_plain(op) or op in self.storage.undecided:
            return None
        if self.root is not None and self.is_overwritten_between(op, self.root):
            self.blocked.append(op)
            return None
        return self.node(op)

    def is_overwritten_between(self, op: Operation, later: Operation) -> bool:
        """Whether a write between the two may reach what the first reads or gives."""
        return self.writes_before[op] != self.writes_before[later] and any(
            self.storage.of(x).is_written for x in (*op.operands, *op.results)
        )


def blocks_of(module: ModuleOp) -> Iterator[tuple[Block, Bounds]]:
    """Each function's body and each region of control flow, outermost first."""
    for function in functions_of(module):
        pending = [(function.body.block, bounds_of(function))]
        while pending:
            block, bounds = pending.pop()
            yield block, bounds
            for op in block.ops:
                bounds = bounds_after(op, bounds)
                if isinstance(op, HigherOrderOp):
                    pending += [(region.block, bounds) for region in op.regions]


def graphs_of(module: ModuleOp, target: Target) -> Iterator[Graph]:
    return (Graph(block, bounds, target) for block, bounds in blocks_of(module))
