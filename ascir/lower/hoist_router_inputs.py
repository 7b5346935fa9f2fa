"""This pass gathers the work on a mixture's input, so that the kernel of its norm does it all.

A model casts or scales the hidden states for its router after the shared expert has run, and
those matmuls would split the work into several launches.
"""

from collections.abc import Iterator

from ascir.dialects.npu.experts import RouteOp
from ascir.ir import ModuleOp, Operation, OpResult
from ascir.lower.kernels.grouping import has_formula
from ascir.rewrite import Edit, EditPass, Move, PassContext, current_graphs, launches_of
from ascir.rewrite.graph import Graph

_LOOK_BACK = 96


class HoistRouterInputs(EditPass):
    """Move the casts and scalings of a router's input above the calls that do not need them."""

    name = "hoist-router-inputs"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target) if context.target.kernels else ():
            moved: dict[Operation, dict[Operation, None]] = {}
            for route in (op for op in graph.block.ops if isinstance(op, RouteOp)):
                for op, end in _hoisted(graph, route):
                    cone = dict.fromkeys((*_constants(graph, op, end), op))
                    moved.setdefault(end, {}).update(cone)
            # A constant that two moves share must end up before the earlier of them.
            for end in sorted(moved, key=graph.positions.__getitem__, reverse=True):
                yield Move(list(moved[end]), end)


def _hoisted(graph: Graph, route: Operation) -> Iterator[tuple[Operation, Operation]]:
    """Yield each operation that can join the run of its operand, and the call that ends the run."""
    window, needed, op = list[Operation](), {route}, route
    while len(window) < _LOOK_BACK and op.prev_op is not None and graph.is_plain(op.prev_op):
        window.insert(0, op := op.prev_op)
        if any(use.operation in needed for result in op.results for use in result.uses):
            needed.add(op)
    # Each fusible operation belongs to the run of them that ends at the next library call.
    run: list[Operation] = []
    ends: dict[Operation, Operation] = {}
    for op in window:
        if graph.runs_at_load(op):
            continue
        if not has_formula(graph.node(op)):
            if launches_of(graph.node(op)):
                ends |= dict.fromkeys(run, op)
                run = []
        elif op in needed and (source := _only_source(graph, op)) in ends:
            ends[op] = ends[source]
            yield op, ends[op]
        elif launches_of(graph.node(op)) or _only_source(graph, op) in run:
            run.append(op)


def _only_source(graph: Graph, op: Operation) -> Operation | None:
    """Return the producer of the operation's one operand that is no constant, if it has one."""
    match [x for x in op.operands if not graph.value(x).is_constant]:
        case [OpResult() as source] if graph.value(source).dtype.is_float:
            return source.op
    return None


def _constants(graph: Graph, op: Operation, end: Operation) -> Iterator[Operation]:
    """Yield the work at load that the operation needs and that comes after `end`, in order."""
    for x in op.operands:
        is_constant = isinstance(x, OpResult) and graph.runs_at_load(x.op)
        if isinstance(x, OpResult) and is_constant and graph.positions[x.op] > graph.positions[end]:
            yield from _constants(graph, x.op, end)
            yield x.op
