"""The driver offers each operation to the rules, checks their plans, and commits them."""

import collections
from collections.abc import Collection, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from ascir.dialects.npu.fused import FusedOp
from ascir.ir import CallOp, Refusal, describe_location
from ascir.ir.operands import operations_in
from ascir.report import Remark
from ascir.rewrite.checks import check_plan, superseded_effects
from ascir.rewrite.commit import commit, erase_dead
from ascir.rewrite.context import PassContext
from ascir.rewrite.graph import Graph, blocks_of
from ascir.rewrite.provenance import attach, is_launched, transfer_provenance
from ascir.rewrite.reuse import current_graph
from ascir.rewrite.rules import NearMiss, Plan, Rule

_MAX_GENERATIONS = 64
_NO_PLAN = Plan()


class RunawayRewrite(RuntimeError):
    """Rules kept rewriting their own results. That is a fault in a rule, not in the program."""


def apply_rules(
    context: PassContext, module: ModuleOp, rules: Sequence[Rule], *, backward: bool = False
) -> None:
    """Sweep the module once. What a rule creates is offered again at once, so that is enough.

    Going backward lets a rule take the largest match, which ends at the last operation.
    """
    by_root = collections.defaultdict(list)
    for rule in rules:
        for root in () if rule.name in context.options.disabled else rule.roots:
            by_root[root].append(rule)
    for block, bounds in blocks_of(module):
        if not any(isinstance(op, CallOp) and op.key in by_root for op in operations_in(block)):
            continue
        graph = current_graph(block, bounds, context.target)
        try:
            _Sweep(context, graph).run(by_root, backward)
        finally:
            graph.end_sweep()


class _Sweep:
    def __init__(self, context: PassContext, graph: Graph) -> None:
        self.context = context
        self.graph = graph
        graph.on_selection, graph.fast_math = context.on_selection, context.options.fast_math
        self.remarks: list[tuple[Remark, Operation, Collection[Operation]]] = []
        """The remarks, each with the operation that it is about and those matched for it."""
        self.near_misses: list[tuple[Rule, NearMiss, Operation]] = []

    def run(self, by_root: Mapping[str, Sequence[Rule]], backward: bool) -> None:
        ops = operations_in(self.graph.block)
        pending = [(op, 0) for op in (ops if backward else reversed(ops))]
        is_stale = False
        while pending:
            op, generation = pending.pop()
            if op.parent is None or not isinstance(op, CallOp):
                continue
            if is_stale and not backward:
                self.graph.refresh(op)
            for rule in by_root.get(op.key, ()):
                if (created := self._attempt(rule, op)) is None:
                    continue
                if generation == _MAX_GENERATIONS:
                    raise RunawayRewrite(f"rule {rule.name} does not stop at {op.key}")
                pending += ((new, generation + 1) for new in created[:: 1 if backward else -1])
                is_stale = True
                break
        self._report(backward)

    def _report(self, backward: bool) -> None:
        for remark, place, matched in self.remarks:
            # A large match may be refused where a part of it is then fused. That is no miss.
            if not backward or all(op.parent for op in matched):
                self.context.record(remark, place)
        for rule, miss, root in self.near_misses:
            if root.parent and miss.node._op.parent:
                line = describe_location(miss.node._op)
                text = f"{line}: {rule.name} stopped at {miss.node.key}: {miss.reason}"
                best = self.context.near_misses.get(rule.name, (-1.0, ""))
                self.context.near_misses[rule.name] = max(best, (miss.progress, text))

    def _attempt(self, rule: Rule, op: CallOp) -> list[Operation] | None:
        """Try the rule, and return the new operations if it applied."""
        context, graph = self.context, self.graph
        is_spent = len(context.rewrites) == context.options.most_rewrites and not rule.is_exact
        if is_spent or not graph.has_known_tensors(op):
            return None
        graph.begin_match(op)
        context.tried.add(rule.name)
        delayed, refusal = [], None
        try:
            plan = rule.plan_for(graph.node(op))
            if isinstance(plan, NearMiss):
                self.near_misses.append((rule, plan, op))
            plan = plan if isinstance(plan, Plan) else _NO_PLAN
            if plan.replacements:
                delayed = check_plan(graph, rule, plan)
        except Refusal as error:
            plan, refusal = _NO_PLAN, str(error)
        applied = [] if rule.is_exact else self._remark(rule, op, plan, refusal)
        if not plan.replacements:
            return None
        if plan.unfuses:
            context.retract(op, plan.unfuses)
        created = self._commit(plan, delayed, applied)
        context.commits[rule.name] += 1
        if context.on_commit is not None:
            context.on_commit(rule, created)
        fused = [new for new in created if isinstance(new, FusedOp)]
        if not rule.is_exact and len(fused) == len(plan.applied) == 1:
            context.claims[fused[0]] = context.rewrites[-1]
        return created

    def _commit(
        self, plan: Plan, delayed: Sequence[Operation], applied: Sequence[Remark]
    ) -> list[Operation]:
        superseded = superseded_effects(self.graph, plan)
        (created, erased), writers = commit(self.graph, plan, delayed), self.graph.storage.writers
        for node in plan.postpones:  # What follows still knows the writes by their old makers.
            writers[superseded[len(plan.postpones)]] += writers[node._op]
        for op in reversed(superseded):
            producers = [x.op for x in op.operands if isinstance(x, OpResult)]
            self.graph.block.erase_op(op)
            erased += (op, *erase_dead(producers))
        transfer_provenance(self.graph, plan, erased, created, applied)
        return created

    def _remark(self, rule: Rule, op: CallOp, plan: Plan, refusal: str | None) -> list[Remark]:
        """Record what the rule said, and return the remarks that say that it applied."""

        def missed(place: Operation, message: str) -> Remark:
            remark = Remark(rule.name, False, message, describe_location(place))
            # A view is no launch, so a miss at one is about the launch that the match was for.
            launched = (x for x in (place, op, *graph.mentions) if is_launched(graph, x))
            attach(next(launched, place), remark)
            return remark

        graph = self.graph
        if refusal is not None:
            self.remarks.append((missed(op, refusal), op, list(graph.mentions)))
        misses = [(miss.node._op, miss.reason) for miss in plan.misses]
        blocked = graph.blocked if refusal is None else []
        if blocked and not (plan.replacements or self._matches_but_for_writes(rule, op)):
            blocked = []
        for hidden in blocked:
            misses.append((hidden, f"a write comes between {graph.node(hidden).key} and {op.key}"))
        self.remarks += ((missed(*miss), miss[0], ()) for miss in dict.fromkeys(misses))
        if not plan.replacements:
            return []
        applied = [Remark(rule.name, True, line, describe_location(op)) for line in plan.applied]
        self.remarks += ((remark, op, ()) for remark in applied)
        self.context.rewrites.append(self.remarks[-1][0])
        return applied

    def _matches_but_for_writes(self, rule: Rule, op: CallOp) -> bool:
        """Return whether only writes stopped the match. A search meets them in other code too."""
        try:
            with self.graph.ignoring_writes():
                return isinstance(rule.plan_for(self.graph.node(op)), Plan)
        except Refusal:
            return True
