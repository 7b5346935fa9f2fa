"""Replaces groups of operations by `kernel.launch` operations, where the cost model agrees."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ascir.analysis import specialization
from ascir.dialects.kernel import Formula, KernelFuncOp, LaunchOp, formulas
from ascir.ir import Call, ModuleOp, Refusal, Strides, TensorType, Term, layouts, require
from ascir.lower.kernels.cost import cost_of, is_costly, needed_bytes
from ascir.lower.kernels.grouping import Group, formula_of, has_formula
from ascir.lower.kernels.rolling import is_within
from ascir.lower.kernels.segments import Unfusable, build_kernel
from ascir.lower.kernels.tiling import last_addresses, tiled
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
        return [generated_kernel.at(operations_with(Quality.KERNEL)).given({})]


class _Candidate(NamedTuple):
    """The kernel of a group, and of every group with the same formulas."""

    kernel: KernelFuncOp
    inputs: tuple[int, ...]
    """The place of each input among the group's terms."""
    strides: tuple[Strides, ...]
    cost: Cost | None
    """The cost once it is tiled, or None if it is too large."""
    needed_bytes: int = 0


_Candidates = dict[Hashable, _Candidate | int]
"""The outcome for each structure: a candidate, or the place of a term that cannot be fused."""


def _structure(group: Group) -> tuple[Hashable, list[Term]]:
    """Return all that decides the group's kernel, with its terms numbered, and those terms."""
    terms = {term: number for number, term in enumerate(group.definitions)}
    numbers: dict[Formula, int] = {}
    parts: list[Hashable] = []

    def plain(field: Any) -> Hashable:
        if isinstance(field, Term):
            return terms.setdefault(field, len(terms))
        # Unlike its value, a float's `repr` tells 0.0 from -0.0 and equates NaNs.
        return repr(field) if type(field) is float else field

    def number(formula: Formula) -> int:
        if formula not in numbers:
            fields = [plain(x) for name, x in vars(formula).items() if name != "parts"]
            parts.append((type(formula), *fields, *[number(part) for part in formula.parts]))
            numbers[formula] = len(numbers)
        return numbers[formula]

    roots = tuple(map(number, group.definitions.values()))
    outputs = tuple((terms[x], x.strides) for x in group.outputs)
    inputs = ((x.strides, group.input_strides(x, 0)) for x in list(terms)[len(roots) :])
    return (group.root.block, roots, outputs, *inputs, *parts), list(terms)


def _candidate(group: Group, terms: Sequence[Term]) -> _Candidate | int:
    target, support = group.root.target, group.support
    try:
        kernel, inputs, strides = build_kernel(
            _purpose(group),
            group.outputs,
            group.definitions,
            group.input_strides,
            group.root.bounds,
        )
    except Unfusable as failure:
        return terms.index(failure.term)
    places = tuple(map(terms.index, inputs))
    if len(strides) > support.max_operands or not is_within(kernel, support.max_operations):
        return _Candidate(kernel, places, strides, None)
    shapes = [x.shape for x in (*inputs, *group.outputs)]
    cost = cost_of(tiled(kernel, last_addresses(shapes, strides), target), target)
    return _Candidate(kernel, places, strides, cost, min(needed_bytes(kernel, shapes), cost.moved))


def _written(group: Group) -> tuple[Term, ...]:
    made = (group.definitions[output] for output in group.outputs)
    return tuple(formula.into for formula in made if isinstance(formula, formulas.Scatter))


def _wasteful_member(group: Group, cost: Cost, needed: int) -> Miss | None:
    """Return a member to leave out, if the kernel wastes more than a second one would cost."""
    speeds, written = group.root.target.speeds, len(_written(group))
    least = speeds.kernel(needed, speeds.memory_time(max(needed, group.work)))
    made = (*group.outputs[written:], *(group.root.operands[written:] if written else ()))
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
    """Return whether the axis that is dense in the result is not so in the source."""
    if source.rank != result.rank or not result.rank:
        return False
    axis = layouts.order_of(result.shape, result.strides)[-1]
    return source.shape[axis] != 1 and source.strides[axis] not in (0, 1)


def _purpose(group: Group) -> str:
    """Name the group by its operations in their order, or by only the fused ones if it has some."""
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


def _plan(root: Node, known: _Candidates, shares: bool = True) -> Plan:
    """Shrink the group until it can be indexed, wastes little, and is quick to build."""
    excluded: set[Term] = set()
    misses: list[Miss] = []
    most_members = 1 << 30
    while True:
        group = Group(root, excluded, most_members, shares)
        apart = group.cost_apart
        if apart.launches < 2:
            return Plan(misses=[*misses, *group.misses])
        structure, terms = _structure(group)
        if (found := known.get(structure)) is None:  # A model's layers repeat their kernels.
            found = known[structure] = _candidate(group, terms)
        if isinstance(found, int):
            require(terms[found] not in root.results, "its indices are not affine")
            excluded.add(terms[found])
        elif (cost := found.cost) is None:
            require(len(group.definitions) > len(root.results), "the kernel would be too large")
            most_members = len(group.definitions) // 2
        elif miss := _wasteful_member(group, cost, found.needed_bytes):
            excluded.add(miss.node.result)
            misses.append(miss)
        else:
            break
    if cost.us >= apart.us and group.unrelated:
        return _plan(root, known, shares=False)
    require(cost.us < apart.us, f"{cost} costs more than {apart} {UNFUSED}")
    inputs = tuple(terms[place] for place in found.inputs)
    given = {
        "kernel": found.kernel,
        "inputs": inputs,
        "into": _written(group),
        "strides": found.strides,
    }
    results = Call(
        LaunchOp, given, [TensorType.of(x.shape, x.dtype) for x in group.outputs]
    ).results
    replacements = dict(zip(group.outputs, results, strict=True))
    applied, missed = [f"{cost} in place of {apart} {UNFUSED}"], [*misses, *group.misses]
    return Plan(replacements, applied, missed, recomputes=True, delays_users=True)


@rule()
def generated_kernel(root: Node, known: _Candidates) -> Plan | None:
    if root.result.is_constant or root.target.kernels is None or not launches_of(root):
        return None
    try:
        formula_of(root)
    except Refusal as refusal:
        # Alone it would not be fused anyway, and a user's group has already said why.
        makers = (operand.producer for operand in root.operands if not operand.is_constant)
        is_missed = any(n and has_formula(n) and launches_of(n) for n in makers)
        return Plan(misses=[Miss(root, f"{root.key}: {refusal}")] if is_missed else [])
    return _plan(root, known)
