"""Replaces groups of operations by `kernel.launch` operations, where the cost model agrees."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from ascir.analysis import specialization
from ascir.dialects.kernel import Kernel
from ascir.ir import Refusal, Term, describe_location, require
from ascir.lower.bind_numbers import bind_numbers
from ascir.lower.cost import Cost, bytes_of, cost_of, is_costly
from ascir.lower.grouping import Group, formula_of, has_formula
from ascir.lower.rolling import code_size
from ascir.lower.segments import Unfusable, build_kernel
from ascir.report import Remark
from ascir.rewrite import Node, PassContext, RulePass, current_graphs, launches_of
from ascir.rewrite.rules import Miss, Plan, Rule, rule
from ascir.targets.inventory import Quality, operations_with


class FuseKernels(RulePass):
    """Generate kernels for elementwise operations, views, row reductions and concatenations."""

    name = "fuse-kernels"
    backward = True

    def run(self, context: PassContext, module: ModuleOp) -> None:
        if context.target.kernels is not None:
            bind_numbers(module)
        super().run(context, module)
        for graph in current_graphs(module, context.target):
            for op in dict.fromkeys(op for x, op in graph.specialized.items() if x.owner is not op):
                message = f"{graph.node(op).key}: {specialization.REASON}"
                context.remarks.append(
                    Remark(generated_kernel.name, False, message, describe_location(op))
                )

    def rules(self) -> Sequence[Rule]:
        return [generated_kernel.at(operations_with(Quality.KERNEL))]


def _wasteful_member(group: Group, cost: Cost) -> Node | None:
    """A member to leave out, if the kernel repeats or pads more than a second kernel would cost."""
    waste = cost.work - group.cost_apart.work + cost.padding
    if waste <= group.support.launch_cost + 2 * sum(map(bytes_of, group.outputs)):
        return None
    for node in group.costs:
        parts = group.definitions[node.result].walk()
        if node is not group.root and any(map(is_costly, parts)):
            return node
    return None


def _is_too_large(group: Group, kernel: Kernel) -> bool:
    support = group.support
    return len(kernel.strides) > support.max_operands or code_size(kernel) > support.max_operations


def _plan(root: Node) -> Plan:
    """Shrinks the group until it can be indexed, wastes little, and is quick to build."""
    excluded: set[Term] = set()
    misses: list[Miss] = []
    most_members = 1 << 30
    while True:
        group = Group(root, excluded, most_members)
        apart = group.cost_apart
        if apart.launches < 2:
            return Plan(misses=[*misses, *group.misses])
        try:
            kernel = build_kernel(
                group.outputs, group.definitions, group.input_strides, root.bounds
            )
        except Unfusable as failure:
            require(failure.term is not root.result, "its indices are not affine")
            excluded.add(failure.term)
            continue
        if _is_too_large(group, kernel):
            require(len(group.definitions) > 1, "the kernel would be too large")
            most_members = len(group.definitions) // 2
            continue
        cost = cost_of(kernel, root.target)
        if (member := _wasteful_member(group, cost)) is None:
            break
        excluded.add(member.result)
        misses.append(Miss(member, f"{member.key}: its user's kernel would compute it many times"))
    require(cost.on(root.target) < apart.on(root.target), f"{cost} costs more than {apart}")
    replacements = dict(zip(group.outputs, kernel.call().results, strict=True))
    return Plan(
        replacements, [f"{cost} in place of {apart}"], [*misses, *group.misses], recomputes=True
    )


@rule()
def generated_kernel(root: Node) -> Plan | None:
    if root.result.is_constant or root.target.kernels is None or not launches_of(root):
        return None
    try:
        formula_of(root)
    except Refusal as refusal:
        # Alone it would not be fused anyway, and a user's group has already said why.
        makers = (operand.producer for operand in root.operands if not operand.is_constant)
        has_company = any(n and has_formula(n) and launches_of(n) for n in makers)
        return Plan(misses=[Miss(root, f"{root.key}: {refusal}")] if has_company else [])
    return _plan(root)
