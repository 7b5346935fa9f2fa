"""Replaces groups of operations by `kernel.launch` operations, where the cost model agrees."""

from collections.abc import Sequence
from dataclasses import replace

from ascir.analysis import specialization
from ascir.dialects.kernel import Kernel, formulas
from ascir.ir import ModuleOp, Refusal, Term, layouts, require
from ascir.lower.cost import cost_of, is_costly, needed_bytes
from ascir.lower.grouping import Group, formula_of, has_formula
from ascir.lower.rolling import code_size
from ascir.lower.segments import Unfusable, build_kernel
from ascir.lower.tiling import tiled
from ascir.rewrite import Node, PassContext, RulePass, current_graphs, launches_of
from ascir.rewrite.costs import UNFUSED, traffic
from ascir.rewrite.rules import Miss, Plan, Rule, rule
from ascir.targets.inventory import Quality, operations_with
from ascir.targets.timing import Cost

_COPIES = ("aten._to_copy", "aten.clone", "aten.contiguous", "aten.reshape")


class FuseKernels(RulePass):
    """Generate kernels for elementwise operations, views, row reductions and concatenations."""

    name = "fuse-kernels"
    backward = True

    def run(self, context: PassContext, module: ModuleOp) -> None:
        super().run(context, module)
        for graph in current_graphs(module, context.target):
            for op in dict.fromkeys(op for x, op in graph.specialized.items() if x.owner is not op):
                message = f"{graph.node(op).key}: {specialization.REASON}"
                context.miss(generated_kernel.name, op, message)

    def rules(self) -> Sequence[Rule]:
        return [generated_kernel.at(operations_with(Quality.KERNEL))]


def _wasteful_member(group: Group, kernel: Kernel, cost: Cost) -> Miss | None:
    """A member to leave out, if the kernel repeats or gathers more than a second one would cost."""
    speeds = group.root.target.speeds
    needed = min(needed_bytes(kernel), cost.moved)
    least = speeds.kernel(needed, speeds.memory_time(max(needed, group.work)))
    made = (
        *group.outputs[len(kernel.into) :],
        *(group.root.operands[len(kernel.into) :] if kernel.into else ()),
    )
    second = speeds.kernel(0, speeds.memory_time(2 * traffic(made)))
    if cost.us <= least.us + second.us:
        return None
    others = [node for node in group.costs if node is not group.root]
    for node in others:
        if launches_of(node) and any(_is_gathered(x, node.result) for x in node.operands):
            return Miss(node, f"{node.key}: a kernel would gather it element by element")
    for node in others:
        parts = list(group.definitions[node.result].walk())
        if any(isinstance(part, formulas.Lookup) for part in parts):
            return Miss(node, f"{node.key}: a kernel would look its rows up one by one")
        if any(map(is_costly, parts)):
            return Miss(node, f"{node.key}: its user's kernel would compute it many times")
    return None


def _is_gathered(source: Term, result: Term) -> bool:
    """Whether the axis that is dense in the result is not so in the source."""
    if source.rank != result.rank or not result.rank:
        return False
    axis = layouts.order_of(result.shape, result.strides)[-1]
    return source.shape[axis] != 1 and source.strides[axis] not in (0, 1)


def _purpose(group: Group) -> str:
    """Its operations in their order, or only the fused ones if it has some."""
    members = sorted(
        (n for n, cost in group.costs.items() if cost.launches), key=lambda n: n.position
    )
    named = [
        n
        for n in members
        if any(map(is_costly, group.definitions[n.result].walk())) or n.key.startswith("npu.")
    ]
    named = named or [node for node in members if node.key not in _COPIES]
    names = (node.key.split(".")[1].strip("_") for node in named or members)
    return "_".join(list(dict.fromkeys(names))[:3])


def _is_too_large(group: Group, kernel: Kernel) -> bool:
    support = group.support
    return len(kernel.strides) > support.max_operands or code_size(kernel) > support.max_operations


def _plan(root: Node, shares: bool = True) -> Plan:
    """Shrinks the group until it can be indexed, wastes little, and is quick to build."""
    excluded: set[Term] = set()
    misses: list[Miss] = []
    most_members, target = 1 << 30, root.target
    while True:
        group = Group(root, excluded, most_members, shares)
        apart = group.cost_apart
        if apart.launches < 2:
            return Plan(misses=[*misses, *group.misses])
        try:
            kernel = build_kernel(
                group.outputs, group.definitions, group.input_strides, root.bounds
            )
        except Unfusable as failure:
            require(failure.term not in root.results, "its indices are not affine")
            excluded.add(failure.term)
            continue
        if _is_too_large(group, kernel):
            require(len(group.definitions) > len(root.results), "the kernel would be too large")
            most_members = len(group.definitions) // 2
            continue
        cost = cost_of(tiled(kernel, target, root.bounds), target)
        if (miss := _wasteful_member(group, kernel, cost)) is None:
            break
        excluded.add(miss.node.result)
        misses.append(miss)
    if cost.us >= apart.us and group.guests:
        return _plan(root, shares=False)
    require(cost.us < apart.us, f"{cost} costs more than {apart} {UNFUSED}")
    results = replace(kernel, purpose=_purpose(group)).call().results
    replacements = dict(zip(group.outputs, results, strict=True))
    applied, missed = [f"{cost} in place of {apart} {UNFUSED}"], [*misses, *group.misses]
    return Plan(replacements, applied, missed, recomputes=True, delays_users=True)


@rule()
def generated_kernel(root: Node) -> Plan | None:
    if root.result.is_constant or root.target.kernels is None or not launches_of(root):
        return None
    try:
        formula_of(root)
    except Refusal as refusal:
        # Alone it would not be fused anyway, and a user's group has already said why.
        makers = (operand.producer for operand in root.operands if not operand.is_constant)
        is_missed = any(n and has_formula(n) and launches_of(n) for n in makers)
        return Plan(misses=[Miss(root, f"{root.key}: {refusal}")] if is_missed else [])
    return _plan(root)
