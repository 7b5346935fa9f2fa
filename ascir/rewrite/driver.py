"""Offers each operation to the rules, checks their plans, and commits them."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ascir.dialects.call import CallOp
from ascir.dialects.locations import describe_location
from ascir.plans.refusal import Refusal
from ascir.rewrite.checks import check_plan
from ascir.rewrite.commit import commit
from ascir.rewrite.context import PassContext
from ascir.rewrite.graph import Graph, blocks_of
from ascir.rewrite.remarks import Remark
from ascir.rewrite.rule import Rule

_MAX_GENERATIONS = 64


class RunawayRewrite(RuntimeError):
    """Rules kept rewriting their own results. That is a fault in a rule, not in the program."""


def apply_rules(
    context: PassContext, module: ModuleOp, rules: Sequence[Rule], *, backward: bool = False
) -> None:
    """One sweep. What a rule creates is offered again at once, so no second sweep is needed.

    Going backward lets a rule take the largest match, which ends at the last operation.
    """
    by_root = collections.defaultdict(list)
    for rule in rules:
        for root in () if rule.name in context.options.disabled else rule.roots:
            by_root[root].append(rule)
    for block, bounds in blocks_of(module):
        if not any(isinstance(op, CallOp) and op.key in by_root for op in block.ops):
            continue
        graph = Graph(block, bounds, context.target)
        graph.on_selection = context.on_selection
        pending = [(op, 0) for op in (block.ops if backward else reversed(block.ops))]
        is_stale = False
        while pending:
            op, generation = pending.pop()
            if op.parent is None or not isinstance(op, CallOp):
                continue
            if is_stale and not backward:
                graph.refresh(op)
            for rule in by_root.get(op.key, ()):
                if (created := _attempt(context, graph, rule, op)) is None:
                    continue
                if generation == _MAX_GENERATIONS:
                    raise RunawayRewrite(f"rule {rule.name} does not stop at {op.key}")
                pending += ((new, generation + 1) for new in created[:: 1 if backward else -1])
                is_stale = True
                break


def _attempt(context: PassContext, graph: Graph, rule: Rule, op: CallOp) -> list[Operation] | None:
    """Returns the new operations if the rule applied."""

    def remark(place: Operation, message: str, applied: bool = False) -> None:
        if not rule.is_exact:
            context.remarks.append(Remark(rule.name, applied, message, describe_location(place)))

    is_spent = len(context.rewrites) == context.options.most_rewrites and not rule.is_exact
    if is_spent or not graph.has_known_tensors(op):
        return None
    graph.begin_match(op)
    try:
        plan = rule.plan_for(graph.node(op))
        if plan is not None and plan.replacements:
            check_plan(graph, rule, plan)
    except Refusal as refusal:
        remark(op, str(refusal))
        return None
    if plan is None:
        return None
    for miss in plan.misses:
        remark(miss.node._op, miss.reason)
    for hidden in dict.fromkeys(graph.blocked):
        remark(hidden, f"a write comes between {graph.node(hidden).key} and {op.key}")
    if not plan.replacements:
        return None
    for line in plan.applied:
        remark(op, line, applied=True)
    if not rule.is_exact:
        context.rewrites.append(context.remarks[-1])
    return commit(graph, plan)
