"""The read-only view of a block that rules get: values, and the nodes that produce them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ascir.dialects import effects, layouts, sizes
from ascir.dialects.binding import BindOp, bounds_after, new_symbol
from ascir.dialects.call import CallOp, leaves, literal_attribute
from ascir.dialects.function import Argument, arguments_of, bounds_of
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.layouts import Strides
from ascir.dialects.operands import memo_of, remembered, settle
from ascir.dialects.sizes import Bounds, Polynomial
from ascir.dialects.torch import ORDER_ATTRIBUTE, HigherOrderOp
from ascir.dialects.types import TensorType, tensor_type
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
        self._early_user: Operation | None = None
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
        if isinstance(owner, CallOp) and owner.key in keys:
            return self._graph.look_through(owner)
        return None

    @property
    def users(self) -> list[Node]:
        users = dict.fromkeys(use.operation for use in self._ssa.uses)
        return [self._graph.node(user) for user in users]

    def is_only_used_by(self, *nodes: Node) -> bool:
        allowed = [node._op for node in nodes]
        return all(use.operation in allowed for use in self._ssa.uses)

    def has_user_besides(self, nodes: Collection[Node], before: float = math.inf) -> bool:
        """Asked for each user of a popular value in turn, it does not walk them all each time."""
        graph, ssa, known = self._graph, self._ssa, self._early_user

        def counts(op: Operation) -> bool:
            return graph.positions[op] < before and graph.node(op) not in nodes

        if known is not None and known.parent and counts(known) and ssa in known._operands:
            return True
        users = filter(counts, (use.operation for use in ssa.uses))
        self._early_user = min(users, key=graph.positions.__getitem__, default=None)
        return self._early_user is not None


class Node:
    """An operation. A rule must ask `args` for every argument that is not at its default."""

    def __init__(self, graph: Graph, op: Operation) -> None:
        self._graph = graph
        self._op = op
        self.key = op.key if isinstance(op, CallOp) else op.name
        self._memo: object = None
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
        return [self._graph.value(operand) for operand in self._op._operands]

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

    def changed(self, /, **changes: Any) -> Call:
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
        if self._memo is not (memo := memo_of(self._op)):
            assert isinstance(self._op, CallOp)
            self._memo, self._selection = memo, None
            self._arguments = self._op.arguments(self._graph.value)
        return self._arguments


class Graph:
    """A block with the facts that passes need. The driver keeps them current as it rewrites."""

    def __init__(self, block: Block, bounds: Bounds, target: Target) -> None:
        """`bounds` are those at the start of the block."""
        self.block = block
        self._binders: dict[str, Operation] = {}
        self.bounds = own_copy(bounds)
        for op in block.ops:
            if name := bind_symbol(op, self.bounds):
                self._binders[name] = op
        self.target = target
        self._values: dict[SSAValue, Value] = {}
        self._nodes: dict[Operation, Node] = {}
        self.positions: dict[Operation, float] = {}
        self.writes_before: dict[Operation, int] = {}

        self.rewired: set[Operation] = set()
        """Those to settle at the end of the sweep."""
        self.end_sweep()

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
        for index, op in enumerate(block.ops):
            self.positions[op], self.writes_before[op] = float(index), writes
            writes += op in self.storage.writers
        for op in self.positions:
            self.refresh(op)

    def end_sweep(self) -> None:
        self.on_selection: Callable[[Operation, Selection], None] | None = None
        self.fast_math = False
        self.root: Operation | None = None
        self.mentions: dict[Operation, set[str]] = {}
        self.blocked: list[Operation] = []
        self.while_at_root: dict[Value, Any] = {}
        """What the patterns that are tried at one root share."""
        while self.rewired:
            settle(self.rewired.pop())

    def release(self) -> None:
        """Breaks the cycles through the graph, so that its memory is free at once."""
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
        """Derives the strides and constancy of the results from those of the operands."""
        if not isinstance(op, CallOp):
            return
        if node := self._nodes.get(op):
            node._selection = None
        results = [self.value(result) for result in op.results]
        operands = [self.value(operand) for operand in op._operands]
        is_constant = (
            self.is_function
            and all(operand._is_constant for operand in operands)
            and self.is_plain(op)
            and not any(self.storage.of(result).is_observed for result in op.results)
            and _is_static(op)
        )
        memo, given = memo_of(op), [operand._strides for operand in operands]
        if (known := memo.get("strides")) is None or known[0] != given:
            known = memo["strides"] = (given, self._predict_strides(op))
        for result, strides in zip(results, known[1], strict=True):
            result._is_constant, result._strides = is_constant, strides

    def _predict_strides(self, op: CallOp) -> list[Strides]:
        if isinstance(op, LaunchOp):
            return list(op.literal("strides")[len(op.operands) :])
        order = literal_attribute(op.attributes, ORDER_ATTRIBUTE) if len(op.results) == 1 else None
        arguments = self.node(op)._bound()
        return [
            layouts.predict_strides(op.schema, arguments, kind.shape, order)
            if isinstance(kind, TensorType)
            else ()
            for kind in op.result_types
        ]

    def runs_at_load(self, op: Operation) -> bool:
        return bool(op.results) and self.value(op.results[0]).is_constant

    def has_known_tensors(self, op: Operation) -> bool:
        """Whether it takes and gives only tensors on the device, with sizes known beforehand."""
        if not (names := _symbols_of_tensors(op)):
            return names is not None
        binders = (self._binders.get(name) for name in names)
        return all(name in self.bounds.ranges for name in names) and not any(
            self.positions[bind] > self.positions[op] for bind in binders if bind
        )

    def is_plain(self, op: Operation) -> bool:
        """Whether a rule may replace it or look through it."""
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
        if self.root is not None and self.is_overwritten_between(op, self.root):
            self.blocked.append(op)
            return None
        return self.node(op)

    def is_overwritten_between(self, op: Operation, later: Operation) -> bool:
        """Whether a write between the two may reach what the first reads or gives."""
        return self.writes_before[op] != self.writes_before[later] and any(
            self.storage.of(x).is_written for x in (*op.operands, *op.results)
        )


@remembered
def _symbols_of_tensors(op: Operation) -> frozenset[str] | None:
    """None unless each operand and result is a tensor on the device."""
    shapes: list[sizes.Size] = []
    for x in (*op._operands, *op.results):
        if not isinstance(kind := x.type, TensorType) or kind.device is not None:
            return None
        shapes += kind.shape
    return sizes.symbols_of(*shapes)


@remembered
def _is_static(op: Operation) -> bool:
    assert isinstance(op, CallOp)
    shapes = [tensor_type(result).shape for result in op.results]
    return not any(isinstance(x, Polynomial) for x in leaves((*shapes, *op.arguments().values())))


def own_copy(bounds: Bounds) -> Bounds:
    """One that `bind_symbol` may extend."""
    return Bounds(dict(bounds.ranges))


def bind_symbol(op: Operation, bounds: Bounds) -> str | None:
    """Adds the symbol that the operation defines, if any, in place: a copy each is quadratic."""
    if name := new_symbol(op, bounds):
        assert isinstance(bounds.ranges, dict)
        bounds.ranges.update(bounds_after(op, Bounds({})).ranges)
    return name


def blocks_of(module: ModuleOp) -> Iterator[tuple[Block, Bounds]]:
    """Each function's body and each region of control flow, outermost first."""
    for function in functions_of(module):
        pending = [(function.body.block, bounds_of(function))]
        while pending:
            block, bounds = pending.pop()
            yield block, bounds
            bounds = own_copy(bounds)
            for op in block.ops:
                if isinstance(op, BindOp):
                    bind_symbol(op, bounds)
                elif isinstance(op, HigherOrderOp):
                    pending += [(region.block, own_copy(bounds)) for region in op.regions]


def graphs_of(module: ModuleOp, target: Target) -> Iterator[Graph]:
    return (Graph(block, bounds, target) for block, bounds in blocks_of(module))
