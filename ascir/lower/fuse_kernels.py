"""Gathers the operations that have a formula into `kernel.launch` operations."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects import layouts, sizes
from ascir.dialects.layouts import Strides
from ascir.lower.rolling import code_size
from ascir.lower.segments import Unfusable, build_kernel
from ascir.plans import formulas
from ascir.plans.formulas import Formula
from ascir.plans.kernels import Kernel
from ascir.plans.refusal import Refusal, require, required
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node, Value
from ascir.rewrite.launches import launches_of
from ascir.rewrite.passes import RulePass
from ascir.rewrite.rule import Miss, Plan, Rule, rule
from ascir.targets.inventory import Quality, operations_with

_COSTLY = frozenset({"exp", "log", "erf", "sin", "cos"})
_MAX_DEPTH = 300
"""Of nested scalar functions. Building a segment recurses once for each."""
_LONG_ROW = 64


@dataclass(frozen=True)
class FuseKernels(RulePass):
    """Generate one kernel for each tree of elementwise operations, views and concatenations."""

    name = "fuse-kernels"
    backward = True

    def rules(self) -> Sequence[Rule]:
        return [generated_kernel.at(operations_with(Quality.KERNEL))]


def _formula_of(node: Node) -> Formula:
    recipe = node.implementations().require(Quality.KERNEL).recipe
    require(isinstance(recipe, Formula), "the target's library runs it better")
    assert isinstance(recipe, Formula)
    return recipe


def _depth(formula: Formula) -> int:
    own = isinstance(formula, formulas.Apply)
    return own + max(map(_depth, formula.parts), default=0)


def _is_free_to_repeat(node: Node) -> bool:
    """Whether a second copy of it in another kernel costs nothing."""
    if node.key == "aten._to_copy":
        return node.operands[0].dtype.size <= node.result.dtype.size
    return node.key == "aten.full" or launches_of(node) == 0


class _Group:
    """The operations of one kernel: the root, and what only it needs, found last to first."""

    def __init__(self, root: Node, excluded: set[Term], most_members: int) -> None:
        self.root = root
        self.support = required(root.target.kernels, f"{root.target} has no kernel compiler")
        self.definitions: dict[Term, Formula] = {}
        self.replaced: set[Node] = set()
        self.misses: list[Miss] = []
        self._depths: dict[Term, int] = {root.result: 0}
        self._broadcast: set[Term] = set()
        self._inputs: set[Term] = set()
        self._pending: list[tuple[float, int, Node]] = []
        self._serials = itertools.count()

        self._absorb(root, _formula_of(root), is_replaced=True)
        while self._pending and len(self.definitions) < most_members:
            node = heapq.heappop(self._pending)[2]
            if node.result not in excluded:
                self._consider(node)

    def _consider(self, node: Node) -> None:
        value = node.result
        if not _has_formula(node) or (value.is_constant and node.key != "aten.full"):
            return
        is_replaced = all(user in self.replaced for user in value.users)
        if not (is_replaced or _is_free_to_repeat(node)):
            return
        try:
            formula = _formula_of(node)
            costly = any(getattr(part, "function", "") in _COSTLY for part in formula.walk())
            require(not (costly and value in self._broadcast), "a broadcast would repeat its work")
            self._absorb(node, formula, is_replaced)
        except Refusal as refusal:
            if launches_of(node):
                self.misses.append(Miss(node, f"{node.key}: {refusal}"))

    def _absorb(self, node: Node, formula: Formula, is_replaced: bool) -> None:
        value = node.result
        reads = dict.fromkeys(p.term for p in formula.walk() if isinstance(p, formulas.Read))
        depth = self._depths[value] + _depth(formula)
        require(depth <= _MAX_DEPTH, "the chain is too long for one kernel")
        # Slices of one tensor, or work on them, need one operand between them.
        sources = {_source_of(term) for term in reads}
        inputs = len(self._inputs) + len(sources - self._inputs) - (value in self._inputs)
        limit = self.support.max_operands
        require(inputs <= limit, f"a kernel would need more than {limit} operands")
        self._inputs.discard(value)
        self._inputs |= sources
        self.definitions[value] = formula
        if is_replaced:
            self.replaced.add(node)
        spreads = node.key == "aten.expand" or isinstance(formula, formulas.Apply)
        for term in reads:
            assert isinstance(term, Value)
            if value in self._broadcast or (spreads and _elements(term) != _elements(value)):
                self._broadcast.add(term)
            if term not in self._depths and (producer := term.producer):
                heapq.heappush(self._pending, (-producer.position, next(self._serials), producer))
            self._depths[term] = max(depth, self._depths.get(term, 0))

    @property
    def launches(self) -> int:
        """How many launches the kernel stands in for."""
        return sum(
            2 if node.key.startswith("npu.") else launches_of(node)
            for node in self.replaced
            if not node.result.is_constant
        )

    def input_strides(self, term: Term, number: int) -> Strides:
        """Long rows gain nothing from being adjacent, so a matrix may come with any row pitch."""
        is_matrix = isinstance(term, Value) and term.is_argument and term.rank == 2
        if not is_matrix or term.is_constant or not layouts.is_contiguous(term):
            return term.strides
        if term.shape[0] == 1 or sizes.typical(term.shape[1]) < _LONG_ROW:
            return term.strides
        return (sizes.symbol(self.root.bounds.unused_name(f"pitch{number}")), 1)


def _has_formula(node: Node) -> bool:
    return node.key in operations_with(Quality.KERNEL)


def _elements(term: Term) -> sizes.Size:
    return sizes.product(term.shape)


def _source_of(term: Term) -> Term:
    """The tensor under a few views, casts and selections. It only guesses at the operand count."""
    for _ in range(4):
        node = term.producer if isinstance(term, Value) else None
        if node is None or not _has_formula(node) or not node.operands:
            break
        if not (_is_free_to_repeat(node) or node.key == "aten.where.self"):
            break
        term = node.operands[-1]
    return term


def _fitting_kernel(root: Node) -> tuple[_Group, Kernel | None]:
    """Shrinks the group until it can be indexed, and is small enough to build quickly."""
    excluded: set[Term] = set()
    most_members = 1 << 30
    while True:
        group = _Group(root, excluded, most_members)
        if group.launches < 2:
            return group, None
        try:
            kernel = build_kernel(
                [root.result], group.definitions, group.input_strides, root.bounds
            )
        except Unfusable as failure:
            require(failure.term is not root.result, "its indices are not affine")
            excluded.add(failure.term)
            continue
        support = group.support
        if (
            len(kernel.inputs) <= support.max_operands
            and code_size(kernel) <= support.max_operations
        ):
            return group, kernel
        require(len(group.definitions) > 1, "the kernel would be too large")
        most_members = len(group.definitions) // 2


@rule()
def generated_kernel(root: Node) -> Plan | None:
    if root.result.is_constant or root.target.kernels is None or not launches_of(root):
        return None
    try:
        _formula_of(root)
    except Refusal as refusal:
        # Alone it would not be fused anyway, and a user's group has already said why.
        makers = (operand.producer for operand in root.operands if not operand.is_constant)
        has_company = any(n and _has_formula(n) and launches_of(n) for n in makers)
        return Plan(misses=[Miss(root, f"{root.key}: {refusal}")] if has_company else [])
    group, kernel = _fitting_kernel(root)
    if kernel is None:
        return Plan(misses=group.misses)
    count = sum(not node.result.is_constant and launches_of(node) > 0 for node in group.replaced)
    summary = f"{count} operation{'s' * (count != 1)} in one launch"
    return Plan({root.result: kernel.call().result}, [summary], group.misses, recomputes=True)
