"""Carries out a checked plan. Nothing here can refuse."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue

from ascir.analysis.views import alias_chain
from ascir.dialects.kernel.functions import KernelFuncOp, KernelTable
from ascir.ir import CallOp, effects, map_leaves
from ascir.ir.operands import rewire
from ascir.ir.terms import Body, Call, Overwritten, Result, Term, ancestor_calls
from ascir.rewrite.graph import Graph, Value
from ascir.rewrite.rules import Plan

_LEAST_GAP = 1e-7
_WIDE = 64
"""The number of operands from which setting them all for each one that changes is too slow."""


class Builder:
    """Turns planned calls into operations."""

    def __init__(self, origin: Operation | None = None) -> None:
        self.origin = origin
        """The operation whose location they take, and whose module gets the kernels they launch."""
        self.built: dict[Term, SSAValue] = {}

    def ssa(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return leaf._ssa
        if isinstance(leaf, Overwritten):
            return self.ssa(leaf.source)
        if isinstance(leaf, KernelFuncOp):
            assert self.origin is not None
            return KernelTable.around(self.origin).define(leaf, self.origin)
        return self.built[leaf] if isinstance(leaf, Term) else leaf

    def operation(self, call: Call) -> CallOp:
        defaults = call.schema.defaults
        op = call.kind.call(
            {k: map_leaves(self.ssa, x) for k, x in call.arguments.items() if x is not defaults[k]},
            [result.type for result in call.results],
            attributes=call.attributes,
            location=self.origin.location if self.origin else None,
            regions=[self.region(call.body)] if call.body else (),
        )
        self.built.update(zip(call.results, op.results, strict=True))
        return op

    def region(self, body: Body) -> Region:
        block = Block(arg_types=[parameter.type for parameter in body.parameters])
        self.built.update(zip(body.parameters, block.args, strict=True))
        block.add_ops(map(self.operation, body.calls))
        return Region(block)


def commit(
    graph: Graph, plan: Plan, delayed: Sequence[Operation]
) -> tuple[list[Operation], list[Operation]]:
    """Build the plan's calls before the root. Return the created and the erased operations."""
    root = graph.root
    assert root is not None
    builder = Builder(root)
    created = [builder.operation(call) for call in plan.calls]
    for op in created:
        graph.storage.add(op)
    for user in delayed:
        graph.block.detach_op(user)
    _insert(graph, [*created, *delayed], root)
    replacements = {value._ssa: builder.ssa(term) for value, term in plan.replacements.items()}
    redirect(graph, replacements)
    for old, term in plan.replacements.items() if plan.names_sources else ():
        for source in alias_chain(term)[1:]:
            if isinstance(source, Result):
                builder.ssa(source).name_hint = old._ssa.name_hint
    for op in created:
        graph.refresh(op)
        name_results(op)
    for user in delayed:
        graph.refresh(user)
    erased = erase_dead(value.op for value in replacements if isinstance(value, OpResult))
    return [*created], erased


def name_results(op: CallOp) -> None:
    for result in op.results:
        result.name_hint = result.name_hint or op.schema.operator.strip("_")


def _insert(graph: Graph, created: list[Operation], root: Operation) -> None:
    last_write = graph.last_write[root]
    for op in created:
        graph.block.insert_op_before(op, root)
        graph.last_write[op] = last_write
        last_write = op if op in graph.storage.writers else last_write
    # Where positions are too dense, ever more neighbours are spread out along with the new ones.
    spread, positions, gap = collections.deque(created), graph.positions, _LEAST_GAP
    while spread:
        before, high = spread[0].prev_op, positions[root]
        low = high - len(spread) - 1 if before is None else positions[before]
        if (step := (high - low) / (len(spread) + 1)) >= gap:
            positions.update((op, low + index * step) for index, op in enumerate(spread, 1))
            return
        for _ in range(len(spread)):
            if (neighbour := spread[0].prev_op) is not None:
                spread.appendleft(neighbour)
        gap = min(2 * gap, 1)


def redirect(graph: Graph, replacements: Mapping[SSAValue, SSAValue]) -> None:
    users: dict[Operation, None] = {}
    for use, new in [(use, new) for old, new in replacements.items() for use in old.uses]:
        if len(use.operation.operands) > _WIDE:
            rewire(use, new)
            graph.rewired.add(use.operation)
        else:
            users[use.operation] = None
    for user in users:
        user.operands = [replacements.get(operand, operand) for operand in user.operands]
    for old, new in replacements.items():
        graph.storage.merge(new, old)
        if new.name_hint is None:
            new.name_hint = old.name_hint


def erase_dead(candidates: Iterable[Operation]) -> list[Operation]:
    """Erase those that are pure and unused, then whatever only they used. Return them all."""
    pending, erased = list(candidates), []
    while pending:
        op = pending.pop()
        if op.parent is None or any(result.first_use for result in op.results):
            continue
        if effects.is_pure(op):
            pending += (x.op for x in op.operands if isinstance(x, OpResult))
            op.parent.erase_op(op)
            erased.append(op)
    return erased


def module_of(
    parameters: Sequence[Term], results: Sequence[Term], kept: Sequence[Term] = ()
) -> ModuleOp:
    """Return a program of its own that gives the results, and also makes the calls of `kept`."""
    builder = Builder()
    region = builder.region(Body(parameters, ancestor_calls((*results, *kept))))
    region.block.add_op(ReturnOp(*map(builder.ssa, results)))
    kind = (region.block.arg_types, [result.type for result in results])
    return ModuleOp([FuncOp("main", kind, region)])
