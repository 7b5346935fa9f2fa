"""Rules see a block as a read-only graph of values and the nodes that produce them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue, Use

from ascir.analysis.content_rules import contents_of
from ascir.analysis.contents import Contents
from ascir.analysis.views import RESHAPE, SLICES, view_chain
from ascir.dialects.host import is_lowered
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch import HigherOrderOp
from ascir.dialects.torch.binding import BindOp, bind_symbol
from ascir.ir import Bounds, Strides, TensorType, effects, is_tensor, layouts, sizes, tensor_type
from ascir.ir.call import CallOp, leaves
from ascir.ir.function import bounds_of, functions_of
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.ir.operands import cached_per_op, operands_of, settle
from ascir.ir.terms import Call, Definition, Result, Term
from ascir.rewrite.block_facts import BlockFacts
from ascir.targets.catalog import Target
from ascir.targets.inventory import Query, Selection

K = TypeVar("K")
V = TypeVar("V")
_IS_CONSTANT = operator.attrgetter("is_constant")
_FACTS = operator.attrgetter("strides", "is_constant")


class Value(Term):
    """A `Term` that is in the program. Each SSA value has one object, so `is` compares them."""

    # The graph keeps these two current.
    strides: Strides = ()
    is_constant: bool = False

    def __init__(self, graph: Graph, ssa: SSAValue) -> None:
        self._graph = graph
        self._ssa = ssa
        self.type = ssa.type
        self._early_use: Use | None = None
        self.serial = next(graph.serials)

    @property
    def definition(self) -> Definition | None:
        graph, op = self._graph, self._ssa.owner
        if isinstance(op, CallOp) and graph.is_plain(op):
            stays = not graph.storage.of(self._ssa).is_written
            return (op.key, graph.node(op)._bound()) if stays else None
        return None

    def match(self, keys: Collection[str]) -> Definition | None:
        node = self.made_by(*keys)
        return None if node is None else (node.key, node.all_args())

    @property
    def contents(self) -> Contents:
        """The facts that are proved of its elements."""
        return contents_of(self, self._graph.bounds)

    @property
    def is_argument(self) -> bool:
        return not isinstance(self._ssa, OpResult)

    @property
    def is_observed(self) -> bool:
        """Whether its storage is returned or written. No view of it is then taken at load."""
        return self._graph.storage.of(self._ssa).is_observed

    @property
    def is_trained(self) -> bool:
        """Whether it is an argument for which the program will be differentiated."""
        return self._ssa in self._graph.trained

    @property
    def is_part(self) -> bool:
        """Whether it is a weight of which each rank has its own part."""
        return self._ssa in self._graph.parts

    @property
    def is_state(self) -> bool:
        storage = self._graph.storage.of(self._ssa)
        return storage.is_argument and storage.is_written

    @property
    def is_fresh_kernel_output(self) -> bool:
        return (
            isinstance(self._ssa.owner, LaunchOp)
            and not self._graph.storage.of(self._ssa).is_written
        )

    def is_apart_from(self, other: Value) -> bool:
        """Return whether the two are proved to have no element in common."""
        storage = self._graph.storage
        if storage.of(self._ssa) is not storage.of(other._ssa):
            return True
        ours, theirs = (_selections(x) for x in (self, other))
        is_steady = not storage.of(self._ssa).is_reshaped
        return is_steady and any(theirs.get(place, n) != n for place, n in ours.items())

    @property
    def position(self) -> float:
        """The position of its producer. Arguments come before all."""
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
        """The `Node` that computes it. It is None for an argument, or if a write is in the way."""
        if not isinstance(self._ssa, OpResult):
            return None
        return self._graph.look_through(self._ssa.op)

    def made_by(self, *keys: str) -> Node | None:
        """Return the producer if it is one of the named operations, and otherwise None."""
        owner = self._ssa.owner
        if isinstance(owner, CallOp) and owner.key in keys:
            return self._graph.look_through(owner)
        return None

    @property
    def users(self) -> list[Node]:
        """The nodes that use it."""
        users = dict.fromkeys(use.operation for use in self._ssa.uses)
        return [self._graph.node(user) for user in users]

    def has_more_uses_than(self, count: int) -> bool:
        return any(itertools.islice(self._ssa.uses, count, None))

    def is_only_used_by(self, *nodes: Node) -> bool:
        allowed = [node._op for node in nodes]
        return all(use.operation in allowed for use in self._ssa.uses)

    def has_user_besides(self, nodes: Collection[Node], before: float = math.inf) -> bool:
        """Return whether another node uses it. The answer is cached, as a value may have many."""
        graph, ssa, known = self._graph, self._ssa, self._early_use

        def counts(use: Use) -> bool:
            op = use.operation
            return graph.positions[op] < before and graph.node(op) not in nodes

        is_current = (
            known and known.operation.parent and known.operation.operands[known.index] is ssa
        )
        if not (known and is_current and counts(known)):
            uses = filter(counts, ssa.uses)
            self._early_use = min(
                uses, key=lambda use: graph.positions[use.operation], default=None
            )
        return self._early_use is not None


def _selections(x: Value) -> dict[tuple[Value, int], int]:
    """Return the index that was selected from each tensor and axis on the way to a view."""

    def despite_writes(y: Value) -> Definition | None:
        op = y._ssa.owner
        return (op.key, y._graph.node(op)._bound()) if isinstance(op, CallOp) else None

    chain = view_chain(x, *SLICES, RESHAPE, "aten.view", read=despite_writes)
    indices = ((view, view.arguments.get("index")) for view in chain.views)
    return {(v.source, v.arguments["dim"]): n for v, n in indices if type(n) is int and n >= 0}


class Node:
    """A read-only view of an operation. Its `key` is its name, such as `aten.add.Tensor`."""

    def __init__(self, graph: Graph, op: Operation) -> None:
        self._graph = graph
        self._op = op
        self.key = op.key if isinstance(op, CallOp) else op.name
        self.results = list(map(graph.value, op.results))
        self._is_plain: bool | None = None
        self._operand_facts: list[Any] | None = None
        """The facts on which the results' strides and the selection rest."""
        self._version: object = None

    def _follow_operands(self) -> None:
        operands = operands_of(self._op)
        self._version = None if isinstance(operands, list) else operands  # A list changes in place.
        self._values = list(map(self._graph.value, operands))
        self._arguments: dict[str, Any] | None = None
        self._selection: Selection | None = None

    @property
    def result(self) -> Value:
        """The first result, as a `Value`."""
        return self.results[0]

    @property
    def operands(self) -> list[Value]:
        """The operands, each as a `Value`."""
        if self._version is not operands_of(self._op):
            self._follow_operands()
        return self._values

    @property
    def position(self) -> float:
        """A number that grows in program order."""
        return self._graph.positions[self._op]

    @property
    def target(self) -> Target:
        return self._graph.target

    @property
    def bounds(self) -> Bounds:
        return self._graph.bounds

    @property
    def fast_math(self) -> bool:
        """Whether the user allows rewrites that change results slightly."""
        return self._graph.fast_math

    @property
    def is_differentiated(self) -> bool:
        """Whether autograd comes next, so that a rewrite must keep gradients as well as values."""
        return bool(self._graph.trained)

    @property
    def has_known_tensors(self) -> bool:
        return self._graph.has_known_tensors(self._op)

    def default_of(self, name: str) -> Any:
        assert isinstance(self._op, CallOp)
        return self._op.schema.defaults[name]

    def preceding(self, count: int) -> Iterator[Node]:
        """Yield the operations just before this one, nearest first, until one has an effect."""
        graph, op = self._graph, self._op.prev_op
        for _ in range(count):
            if op is None or not ((node := graph.node(op))._is_plain or graph.is_plain(op)):
                return
            yield node
            op = op.prev_op

    def last_write(self, within: int) -> Node | None:
        """Return the nearest of so many operations before this one that writes."""
        op = self._op.prev_op
        for _ in range(within):
            if op is None or op in self._graph.storage.writers:
                return None if op is None else self._graph.node(op)
            op = op.prev_op
        return None

    def args(self, *names: str) -> tuple[Any, ...]:
        """Return the named arguments. A rule must read each one that is not at its default."""
        self._graph.mentions.setdefault(self._op, set()).update(names)
        arguments = self._bound()
        return tuple([arguments[name] for name in names])

    def arg(self, name: str) -> Any:
        return self.args(name)[0]

    def all_args(self) -> dict[str, Any]:
        self._graph.mentions.setdefault(self._op, set()).update(arguments := self._bound())
        return dict(arguments)

    def changed(self, gives: Sequence[Any] = (), /, **changes: Any) -> Call:
        """Return the same call with some other arguments, and perhaps other result types."""
        op, arguments = self._op, self.all_args() | changes
        assert isinstance(op, CallOp)
        kept = {key: x for key, x in op.attributes.items() if not gives or key != ORDER_ATTRIBUTE}
        return Call(type(op), arguments, gives or op.result_types, attributes=kept)

    @property
    def block(self) -> Hashable:
        """A value that is equal for the operations of one block."""
        return self._graph.block

    def is_spelled_as(self, term: Term) -> bool:
        """Return whether a planned term is this very call again."""
        if not isinstance(term, Result) or term.call.key != self.key:
            return False
        planned, own = (tuple(a.values()) for a in (term.call.arguments, self.all_args()))
        return repr(planned) == repr(own)  # Unlike `==`, this tells 0 from 0.0 and equates NaNs.

    def implementations(self, call: Call | None = None) -> Selection:
        """Return what the inventory offers for this operation, or for a call to replace it."""
        if call is not None:
            selection = Selection(Query.about(call, self.target, self.bounds))
        else:
            arguments, types = self.all_args(), [result.type for result in self.results]
            if self._selection is None:
                self._selection = Selection(
                    Query(self.key, arguments, types, self.target, self.bounds)
                )
            selection = self._selection
        if self._graph.on_selection:
            self._graph.on_selection(self._op, selection)
        return selection

    def _bound(self) -> dict[str, Any]:
        if self._version is not operands_of(self._op):
            self._follow_operands()
        if self._arguments is None:
            assert isinstance(self._op, CallOp)
            self._arguments = self._op.arguments(self._graph.value)
        return self._arguments


class _MadeOnDemand(dict[K, V]):
    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        return self.setdefault(key, self._make(key))


class Graph(BlockFacts):
    """A block's values and nodes, and their facts. The driver keeps them current as it rewrites."""

    def __init__(self, block: Block, bounds: Bounds, target: Target) -> None:
        self.target = target
        self._values = _MadeOnDemand[SSAValue, Value](functools.partial(Value, self))
        self._nodes = _MadeOnDemand[Operation, Node](functools.partial(Node, self))
        self.value: Callable[[SSAValue], Value] = self._values.__getitem__
        self.node: Callable[[Operation], Node] = self._nodes.__getitem__
        self.rewired: set[Operation] = set()
        """The operations whose operands must be settled at the end of the sweep."""
        super().__init__(block, bounds)

    def analyse(self, bounds: Bounds) -> None:
        self.end_sweep()
        super().analyse(bounds)
        self.serials = itertools.count()
        for op in self._nodes.keys() - self.positions.keys():
            for value in self._nodes.pop(op).results:
                del self._values[value._ssa]

        described = {argument.ssa: argument for argument in self.arguments}
        for ssa in self.block.args:
            value, argument = self.value(ssa), described.get(ssa)
            value.serial = next(self.serials)
            if isinstance(value.type, TensorType) and not value.strides:
                value.strides = layouts.dense_strides(value.shape, getattr(argument, "order", None))
            is_weight = argument is not None and argument.is_weight
            value.is_constant = is_weight and not self.storage.of(ssa).is_written
        for node in map(self.node, self.positions):
            node._is_plain = None
            for value in node.results:
                value.serial = next(self.serials)
            self.refresh(node._op)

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
        vars(self).clear()

    def refresh(self, op: Operation) -> None:
        """Derive the strides and constancy of the results from those of the operands."""
        if not isinstance(op, CallOp):
            return
        operands = (node := self.node(op)).operands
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
                result.strides = strides
        for result in node.results:
            result.is_constant = is_constant

    def _predict_strides(self, op: CallOp) -> list[Strides]:
        if isinstance(op, LaunchOp):
            return list(op.literal("strides")[-len(op.results) :])
        node = self.node(op)
        return [
            layouts.predict_strides(type(op), op, node._bound(), x.shape) if is_tensor(x) else ()
            for x in node.results
        ]

    def runs_at_load(self, op: Operation) -> bool:
        return bool(op.results) and self.node(op).result.is_constant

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


@cached_per_op
def _is_static(op: Operation) -> bool:
    assert isinstance(op, CallOp)
    literals = leaves([op.literal(name) for name in op.properties])
    return not (sizes.symbols_of(*literals) or any(tensor_type(x).symbols for x in op.results))


def blocks_of(module: ModuleOp) -> Iterator[tuple[Block, Bounds]]:
    """Yield each function's body and each region of control flow, unless the module is lowered."""
    for function in () if is_lowered(module) else functions_of(module):
        yield from blocks_within(function.body.block, bounds_of(function))


def blocks_within(block: Block, bounds: Bounds) -> Iterator[tuple[Block, Bounds]]:
    """Yield the block and its regions of control flow, outermost first, with their first bounds."""
    pending = [(block, bounds)]
    while pending:
        block, bounds = pending.pop()
        yield block, bounds
        bounds = bounds.copy()
        for op in block.ops:
            if isinstance(op, BindOp):
                bind_symbol(op, bounds)
            elif isinstance(op, HigherOrderOp):
                pending += [(region.block, bounds.copy()) for region in op.regions]
