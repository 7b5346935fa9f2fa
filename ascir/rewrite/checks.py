"""The driver makes these checks of every plan. Once they hold, committing cannot fail."""

from collections.abc import Collection, Iterable

from xdsl.ir import Operation, OpResult, SSAValue

from ascir.analysis.storage import Storage
from ascir.analysis.views import alias_chain
from ascir.dialects.torch import collectives, is_wait
from ascir.ir import Refusal, effects, require
from ascir.ir.call import CallOp, leaves, literal_attribute
from ascir.ir.literals import SLOT
from ascir.ir.operands import operands_of
from ascir.ir.terms import Call, Result, Term
from ascir.rewrite.graph import Graph, Value
from ascir.rewrite.rules import Plan, Rule

_ALWAYS_VIEWS = [f"torch.aten.{x}" for x in ("view", "select.int", "slice.Tensor", "permute")]


def check_plan(graph: Graph, rule: Rule, plan: Plan) -> list[Operation]:
    """Refuse the plan, or return the operations that must move below its replacement."""
    used = [*plan.replacements.values(), *(x for call in plan.calls for x in call.operands)]
    inputs = {term._ssa for term in used if isinstance(term, Value)}
    replaced = {value._ssa for value in plan.replacements}
    require(inputs.isdisjoint(replaced), "the replacement uses a value that it replaces")
    for value, term in plan.replacements.items():
        if term.type != value.type:
            raise Refusal(f"the replacement has type {term.type}, not {value.type}")
        pinned = value._ssa in graph.storage.pinned and not rule.is_mandatory
        require(not pinned, "the program can observe the strides of the result")
    superseded = superseded_effects(graph, plan)
    require(superseded or not _overwritten(graph, plan.calls), "it would overwrite a tensor in use")
    for op in _matched(graph, replaced, ()):
        require(graph.is_plain(op) or op in superseded, f"{graph.node(op).key} has side effects")
        _check_arguments(graph, op)
    bypassed = _matched(graph, replaced, inputs | {value._ssa for value in plan.consulted})
    if not (plan.recomputes or rule.is_exact):
        _check_intermediates(graph, bypassed, replaced, inputs)
    for op in superseded:
        left = (use for x in op.results if x not in replaced for use in x.uses)
        require(all(use.operation in superseded for use in left), "it is read before its wait")
    for node in plan.postpones:
        _check_postponed(graph, node._op)
    _check_storage(graph, plan)
    return _check_placement(graph, plan, bypassed, inputs)


def superseded_effects(graph: Graph, plan: Plan) -> list[Operation]:
    """Return the root and its waits, if the plan has the root's writes or its one collective.

    The plan is built at the root's place, so the effects keep their order.
    """
    root, calls = graph.root, plan.calls
    if not isinstance(root, CallOp) or effects.is_pure(root):
        return []
    communicates = collectives.communicates(root.schema)
    writers = [*(node._op for node in plan.postpones), root]
    written = {graph.storage.of(x) for op in writers for x in effects.written_operands(op)}
    if (
        effects.is_ordered(root) != communicates
        or sum(collectives.communicates(call.schema) for call in calls) != communicates
        or _overwritten(graph, calls) != written
    ):
        return []
    replaced = {value._ssa for value in plan.replacements}
    users = (use.operation for result in root.results for use in result.uses)
    return [*writers, *(op for op in users if is_wait(op) and op.results[0] in replaced)]


def _check_postponed(graph: Graph, write: Operation) -> None:
    written, op = set(map(graph.storage.of, effects.written_operands(write))), write.next_op
    while op is not graph.root:
        assert op is not None
        key = graph.node(op).key
        require(effects.is_pure(op), f"{key} comes between the writes")
        reads = _reads(graph, op, written)
        require(not reads, f"{key} reads the first tensor before the second is written")
        op = op.next_op


def _reads(graph: Graph, op: Operation, storages: set[Storage]) -> bool:
    is_view = op.name in _ALWAYS_VIEWS
    return not is_view and not storages.isdisjoint(map(graph.storage.of, op.operands))


def _overwritten(graph: Graph, calls: Iterable[Call]) -> set[Storage]:
    """Return the program's storage that the calls write. They may do as they like with theirs."""
    sources = (alias_chain(term)[-1] for call in calls for term in call.written)
    return {graph.storage.of(source._ssa) for source in sources if isinstance(source, Value)}


def _matched(
    graph: Graph, replaced: Iterable[SSAValue], inputs: Collection[SSAValue]
) -> list[Operation]:
    """Return the replaced values' producers and the ancestors that the rule read, in order."""
    found = {value.op for value in replaced if isinstance(value, OpResult)}
    pending = list(found)
    while pending:
        for operand in operands_of(pending.pop()):
            op = operand.owner
            if op in graph.mentions and op not in found and operand not in inputs:
                assert isinstance(op, Operation)
                found.add(op)
                pending.append(op)
    return sorted(found, key=graph.positions.__getitem__)


def _check_arguments(graph: Graph, op: Operation) -> None:
    assert isinstance(op, CallOp)
    for name in op.properties:
        if name not in graph.mentions.get(op, ()):
            value = literal_attribute(op.properties, name)
            has = f"the operand '{name}'" if SLOT in leaves((value,)) else f"{name}={value}"
            raise Refusal(f"{op.key} has {has}, which the rule does not account for")


def _check_intermediates(
    graph: Graph, bypassed: list[Operation], replaced: set[SSAValue], inputs: set[SSAValue]
) -> None:
    gone: set[Operation] = set()
    for op in reversed(bypassed):
        kept = (result for result in op.results if result not in replaced)
        user = next((u.operation for r in kept for u in r.uses if u.operation not in gone), None)
        if user is None:
            gone.add(op)
        elif not _may_stay(graph, op, inputs):
            raise Refusal(f"{graph.node(op).key} has another user, {graph.node(user).key}")


def _may_stay(graph: Graph, op: Operation, inputs: set[SSAValue]) -> bool:
    """Return whether a matched operation with another user leaves no work to be done twice."""
    node = graph.node(op)
    casts_an_input = node.key == "aten._to_copy" and op.operands[0] in inputs
    return casts_an_input or node.result.is_constant or effects.may_alias(op)


def _dying(plan: Plan, bypassed: list[Operation]) -> set[Operation]:
    """Return the matched operations that nothing will use once the plan is made."""
    replaced, gone = {value._ssa for value in plan.replacements}, set[Operation]()
    for op in reversed(bypassed):
        uses = (use for result in op.results if result not in replaced for use in result.uses)
        if all(use.operation in gone for use in uses):
            gone.add(op)
    return gone


def _check_placement(
    graph: Graph, plan: Plan, bypassed: list[Operation], inputs: set[SSAValue]
) -> list[Operation]:
    root, positions, inside = graph.root, graph.positions, _dying(plan, bypassed)
    assert root is not None
    anchor = positions[root]
    late = any(isinstance(x, OpResult) and positions[x.op] >= anchor for x in inputs)
    require(not late, "an operand is computed after the place of the replacement")
    early, written = set[Operation](), _overwritten(graph, plan.calls)
    pending = [value._ssa for value in plan.replacements if value._ssa.owner is not root]
    while pending:
        for user in (use.operation for use in pending.pop().uses):
            if positions[user] < anchor and user not in inside and user not in early:
                movable = graph.is_plain(user) and not graph.is_overwritten_between(user, root)
                require(plan.delays_users and movable, "a result is needed too early")
                require(not _reads(graph, user, written), "a user reads what it would overwrite")
                require(inputs.isdisjoint(user.results), "an operand depends on a result")
                early.add(user)
                pending += user.results
    return sorted(early, key=positions.__getitem__)


def _is_copied(term: Term, replaced: SSAValue) -> bool:
    """Return whether a view gives way to `contiguous`, which its schema calls a view too."""
    if not isinstance(replaced, OpResult) or not effects.may_alias(replaced.op):
        return False
    if isinstance(replaced.op, CallOp) and replaced.op.key == "aten.contiguous":
        return False
    return any(isinstance(x, Result) and x.call.key == "aten.contiguous" for x in alias_chain(term))


def _check_storage(graph: Graph, plan: Plan) -> None:
    claimed: set[Term] = set()
    for value, term in plan.replacements.items():
        source = alias_chain(term)[-1]
        existing = source._ssa if isinstance(source, Value) else None
        storage = graph.storage.of(value._ssa)
        is_copied = storage.is_shared and _is_copied(term, value._ssa)
        shares_alike = may_take_storage(graph, value._ssa, existing) and not is_copied
        require(shares_alike, "the result would share storage differently")
        is_needed = isinstance(term, Value) and has_observable_identity(graph, value._ssa)
        require(not is_needed, "one tensor would stand for two")
        if existing is not None and storage.is_observed:
            require(graph.storage.of(existing) is storage, "the result might not be a new tensor")
        elif storage.is_observed:
            require(source not in claimed, "two results would share storage")
            claimed.add(source)


def has_observable_identity(graph: Graph, value: SSAValue) -> bool:
    """Return whether autograd or `t_` could tell even a no-op view from its source."""
    storage = graph.storage.of(value)
    if storage.is_reshaped:
        return True
    if not (storage.outputs and storage.is_shared):
        return False
    if storage.is_argument and isinstance(value.owner, CallOp) and value.owner.key == "aten.detach":
        return True
    return any(use.operation is graph.block.last_op for use in value.uses)


def may_take_storage(graph: Graph, value: SSAValue, source: SSAValue | None) -> bool:
    """Return whether a value may live in the storage of `source`, or with None in a fresh one."""
    storage = graph.storage.of(value)
    other = None if source is None else graph.storage.of(source)
    if other is storage:
        return True
    if isinstance(value, OpResult) and is_wait(value.op):
        value = value.op.operands[0]
    if storage.is_shared and isinstance(value, OpResult) and effects.sources_of(value):
        return False
    if other is None:
        return True
    if storage.is_written or other.is_written:
        return False
    return not storage.outputs or not (other.outputs or other.is_argument)
