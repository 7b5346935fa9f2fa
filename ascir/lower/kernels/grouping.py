"""Finds the operations that one kernel should take over."""

import heapq
import itertools
from collections.abc import Collection

from ascir.dialects.kernel import Formula, formulas
from ascir.ir import Refusal, Strides, Term, layouts, require, sizes
from ascir.lower.kernels.cost import cost_alone, work_of
from ascir.rewrite import Miss, Node, Value, launches_of, planned_launches
from ascir.targets.inventory import Quality, operations_with
from ascir.targets.timing import Cost

_MAX_DEPTH = 250
"""The deepest nesting of scalar functions. Building a segment recurses once for each."""
_VIEW_DEPTH = 0.25
"""Views take no stack, but each kernel that reads from a long chain of them would repeat it."""
_LOOK_BACK = 32
"""The number of earlier operations that are considered for sharing the launch."""
_MOST_DELAYED = 4
"""The most views, side by side or in a chain, that move behind a kernel to free their source."""
_LONG_ROW = 64
_PASSED = ("aten.where.self", "aten.add.Tensor", "aten._to_copy")


def has_formula(node: Node) -> bool:
    return node.key in operations_with(Quality.KERNEL)


def formula_of(node: Node) -> Formula:
    candidate = node.implementations().require_tier(Quality.KERNEL)
    assert isinstance(candidate.recipe, Formula)
    return candidate.recipe


def _depth(formula: Formula, known: dict[Formula, int]) -> int:
    if formula not in known:
        below = max((_depth(part, known) for part in formula.parts), default=0)
        known[formula] = below + isinstance(formula, formulas.Apply | formulas.Reduce)
    return known[formula]


def _is_a_fill(node: Node | None) -> bool:
    if node is not None and node.key == "aten.expand":
        return _is_a_fill(node.operands[0].producer)
    return node is not None and node.key == "aten.full"


def _is_free_to_repeat(node: Node) -> bool:
    """Return whether a second copy of the operation in another kernel costs nothing."""
    if node.key == "aten._to_copy":
        return node.operands[0].dtype.size <= node.result.dtype.size
    return node.key == "aten.full" or launches_of(node) == 0


def _source_of(term: Term) -> Term:
    """Guess, for a count, the tensor under a few views, casts, sums and selections."""
    for _ in range(8):
        node = term.producer if isinstance(term, Value) else None
        if node is None or not has_formula(node) or not node.operands:
            break
        if not (_is_free_to_repeat(node) or node.key in _PASSED):
            break
        term = node.operands[-1]
    return term


def _is_one_vendor_call(node: Node) -> bool:
    if not node.key.startswith("npu.") or not (way := node.implementations().best_call):
        return False
    calls = planned_launches(way.terms)
    return len(calls) == 1 and calls[0].schema.namespace == "npu"


def has_company(node: Node, views: int = 4) -> bool:
    """Return whether an operand comes, through a few views, from a launch that could be fused."""
    makers = (x.producer for x in node.operands if not x.is_constant and x.is_only_used_once)
    fusable = (maker for maker in makers if maker and has_formula(maker))
    return any(launches_of(n) or (views and has_company(n, views - 1)) for n in fusable)


def _is_worth_a_kernel(node: Node) -> bool:
    """Two of the vendor's calls cost the host no more than one kernel for both."""
    return not _is_one_vendor_call(node) or has_company(node)


def _gains_from_sharing(node: Node) -> bool:
    if _is_worth_a_kernel(node):
        return True
    speeds, alone = node.target.speeds, cost_alone(node, 0)
    return speeds.memory_time(alone.moved) / speeds.kernel_share < alone.us


class Group:
    """The root and what feeds it, found last to first so that each user is decided beforehand.

    A value that is also needed after the root becomes one more output. If it `shares`
    the launch, so does one that the root does not need at all, as q and k do beside v.
    """

    def __init__(
        self, root: Node, excluded: Collection[Term], most_members: int, shares: bool
    ) -> None:
        self.root = root
        assert root.target.kernels is not None
        self.support = root.target.kernels
        self.definitions: dict[Term, Formula] = {}
        self.outputs: list[Value] = list(root.results)
        self.costs: dict[Node, Cost] = {}
        """The cost of each operation that the kernel does away with."""
        self.work = 0.0
        self.unrelated: list[Node] = []
        """The outputs that the root does not need, and that only share its launch."""
        self.misses: list[Miss] = []
        self._depths: dict[Term, float] = {root.result: 0}
        self._inputs: set[Term] = set()
        self._pending: list[tuple[float, int, Node]] = []
        self._offered: set[Node] = set()
        self._serials = itertools.count()

        self._absorb(root, formula_of(root), is_replaced=True)
        if shares and self.support.shares_launches and _is_worth_a_kernel(root):
            for node in root.preceding(_LOOK_BACK):
                if has_formula(node) and node.result.producer:
                    self._offer(node)
        while self._pending and len(self.definitions) < most_members:
            node = heapq.heappop(self._pending)[2]
            if node.result not in excluded:
                self._consider(node)

    @property
    def cost_apart(self) -> Cost:
        return sum(self.costs.values(), Cost())

    def _offer(self, node: Node) -> None:
        if node not in self._offered and has_formula(node):
            self._offered.add(node)
            heapq.heappush(self._pending, (-node.position, next(self._serials), node))

    def _consider(self, node: Node) -> None:
        value = node.result
        if value.is_constant and not _is_a_fill(node):
            return
        if any(x.has_user_besides(self.costs) for x in node.results[1:]):
            return  # It would stay for that user, and need what the kernel does away with.
        is_read = value in self._depths
        has_others = value.has_user_besides(self.costs)
        is_output = (
            has_others
            and not (value.is_pinned or value.is_constant)
            and launches_of(node) > 0
            and not self._is_needed_early(value)
        )
        is_repeated = has_others and not is_output
        if (is_repeated and not _is_free_to_repeat(node)) or not (is_read or is_output):
            return
        if not is_read and self.root.result.is_state and not value.dtype.is_float:
            return  # The host reads masks and indices before a cache is written.
        try:
            formula = formula_of(node)
            if not is_read and not _gains_from_sharing(node):
                return
            self._absorb(node, formula, not is_repeated, is_output)
            if not is_read:
                self.unrelated.append(node)
        except Refusal as refusal:
            if is_read and launches_of(node):
                self.misses.append(Miss(node, f"{node.key}: {refusal}"))

    def _is_needed_early(self, value: Value, views: int = _MOST_DELAYED) -> bool:
        """Return whether anything before the root uses the value, but for views that can move.

        Such a view stays behind when a later kernel takes over the user that it was sunk to.
        """
        place = self.root.position
        if not value.has_user_besides(self.costs, before=place):
            return False
        if not views or value.has_more_uses_than(_MOST_DELAYED):
            return True
        early = (x for x in value.users if x.position < place and x not in self.costs)
        return not all(self._can_wait(user, views - 1) for user in early)

    def _can_wait(self, node: Node, views: int) -> bool:
        is_view = has_formula(node) and not launches_of(node) and node.result.producer is not None
        # The kernel reads through a view that it has a definition for, and so does not need it.
        is_apart = is_view and (node.result not in self._depths or node.result in self.definitions)
        return is_apart and not self._is_needed_early(node.result, views)

    def _absorb(
        self, node: Node, formula: Formula, is_replaced: bool, is_output: bool = False
    ) -> None:
        value = node.result
        reads = dict.fromkeys(p.term for p in formula.walk() if isinstance(p, formulas.Read))
        depth = self._depths.get(value, 0) + (_depth(formula, {}) or _VIEW_DEPTH)
        require(depth <= _MAX_DEPTH, "the chain is too long for one kernel")
        # Slices of one tensor, or work on them, need one operand between them.
        sources = {_source_of(term) for term in reads}
        inputs = len(self._inputs) + len(sources - self._inputs) - (value in self._inputs)
        limit = self.support.max_operands
        fits = inputs + len(self.outputs) + is_output <= limit
        require(fits, f"a kernel would need more than {limit} operands")
        self._inputs.discard(value)
        self._inputs |= sources
        each = formula.parts if isinstance(formula, formulas.Several) else [formula]
        self.definitions.update(zip(node.results, each, strict=True))
        if is_output:
            self.outputs.append(value)
        if is_replaced:
            work = work_of(formula)
            self.costs[node], self.work = cost_alone(node, work), self.work + work
        for term in reads:
            assert isinstance(term, Value)
            self._depths[term] = max(depth, self._depths.get(term, 0))
            if producer := term.producer:
                self._offer(producer)

    def input_strides(self, term: Term, number: int) -> Strides:
        """Return the strides to assume. A matrix of long rows may come with any row pitch."""
        if term.is_constant and not {0, 1}.intersection(term.strides):
            return layouts.dense_strides(term.shape)  # Its gaps are closed once, at load.
        is_matrix = isinstance(term, Value) and term.is_argument and term.rank == 2
        if not is_matrix or term.is_constant or not layouts.is_contiguous(term):
            return term.strides
        if term.shape[0] == 1 or sizes.typical(term.shape[1]) < _LONG_ROW:
            return term.strides
        return (sizes.symbol(self.root.bounds.unused_name(f"pitch{number}")), 1)
