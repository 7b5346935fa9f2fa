"""Chooses the seeds of tensor parallelism.

A matmul that sums over a split axis needs an all-reduce. Where that axis leads back to the columns
of other matmuls, as in attention and feed-forward layers, one all-reduce pays for the whole block.
Blocks are split for their memory, first those that communicate least for the bytes that they spare.
A minor block, or a weight that is in none, is split only if that is estimated to save time.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator

from ascir.errors import AscirError
from ascir.ir import Operation, OpResult, Refusal, SSAValue, describe_location, require
from ascir.report import in_bytes
from ascir.rewrite.costs import cost_of_node
from ascir.transforms.sharding.candidates import Candidate, described
from ascir.transforms.sharding.links import Axis, Slot, size_of
from ascir.transforms.sharding.partition import Decisions
from ascir.transforms.sharding.parts import Indices, Indivisible
from ascir.transforms.sharding.projections import projections_of
from ascir.transforms.sharding.propagation import Programs, Region
from ascir.utils.paths import shorten_place

RULE = "tensor_parallel"
_RANKS_TO_SUGGEST = range(2, 17)
_MOST_TRIES = 4
_MINOR = 0.05
"""The share of a usual block below which a block must save time to be split."""
_ALONE = "splitting it would take a collective of its own"
_LOOKUP = "torch.aten.embedding"


class TensorParallel:
    def __init__(self, programs: Programs, decisions: Decisions) -> None:
        self._programs, self._decisions = programs, decisions
        self._ranks = decisions.ranks
        self._projections = dict(
            x for graph in programs.graphs for x in projections_of(programs, graph)
        )
        self._reasons: dict[Operation, str] = {}
        self._without_block: list[Operation] = []
        self._usual = 0
        """The bytes that an attention block spares, or else the largest block."""

    def choose(self) -> None:
        blocks = sorted(self._blocks(), key=self._price)
        attending = (block.spared_bytes for block in blocks if block.mixes_tokens)
        self._usual = min(attending, default=max((x.spared_bytes for x in blocks), default=0))
        for block in filter(self._is_wanted, blocks):
            self._take(block)
        self._check_sizes()
        for time, candidate in sorted(self._lone_weights(), key=lambda pair: -pair[0]):
            if time > 0:
                self._take(candidate)
        for op in self._projections:
            if op not in self._decisions.splits:
                reason = self._reasons.get(op, _ALONE)
                self._decisions.miss(RULE, op, f"the weight stays replicated: {reason}")

    def _region(self, axis: Axis, ranks: int, passes: Callable[[Slot], bool]) -> Region:
        require(isinstance(size := size_of(axis), int), "its size is symbolic")
        region = self._programs.spread([(axis[0].ssa, axis[1], Indices.even(size, ranks))], passes)
        for op, refusal in region.refusals.items():
            if isinstance(refusal, Indivisible):
                raise Indivisible(described(op, refusal))
        return region

    def _block(self, rows: Axis, ranks: int, tried: Region) -> Candidate:
        """Return the block that ends in these rows, or refuse. Add what it reaches to `tried`.

        What another operation needs whole, such as a bias by position, is computed whole.
        """
        whole, reason = set[SSAValue](), None
        for _ in range(_MOST_TRIES):
            region = self._region(rows, ranks, lambda slot: slot.ssa not in whole)
            tried.reached |= region.reached
            tried.splits |= region.splits
            sums = {x.reduces for op, x in region.splits.items() if op in self._projections}
            # A region that starts at the embedding is the residual stream.
            if len(sums) < 2 or any(op.name == _LOOKUP for op in region.splits):
                break
            block = Candidate(self._programs, region, ranks)
            if not block.gathers:
                return block
            reason = reason or block.why_whole(next(iter(block.gathers.values())))
            whole.update(block.gathers)
        raise Refusal(reason or _ALONE)

    def _blocks(self) -> Iterator[Candidate]:
        reached = set[tuple[Hashable, int]]()
        for op, own in sorted(self._projections.items(), key=lambda pair: pair[1].plan != "rows"):
            if (self._programs.key(own.rows[0].ssa), own.rows[1]) in reached:
                continue
            tried = Region(reached=reached)
            try:
                yield self._block(own.rows, self._ranks, tried)
            except Refusal as refusal:
                self._without_block.append(op)
                if str(refusal) != _ALONE:
                    self._reasons |= dict.fromkeys((op, *tried.splits), str(refusal))

    def _is_wanted(self, block: Candidate) -> bool:
        is_major = block.mixes_tokens or block.spared_bytes >= _MINOR * self._usual
        return is_major or self._gain(block) > 0

    def _price(self, block: Candidate) -> tuple[bool, float]:
        """Rank a block: attention first, and then by communication for each byte spared."""
        heads = (self._projections.get(op) for op in block.region.splits)
        skipped = {name for x in heads if x and x.is_head for name in x.weights}
        spared = sum(size for name, size in block.spared.items() if name not in skipped)
        return not block.mixes_tokens, block.communication_us / max(spared, 1)

    def _take(self, candidate: Candidate) -> None:
        splits, decisions = candidate.region.splits, self._decisions
        if any(op in decisions.splits or op in decisions.own_order for op in splits):
            return
        decisions.splits |= splits
        decisions.weights |= candidate.weights
        size, graphs = in_bytes(candidate.spared_bytes), set()
        for op in (op for op in splits if op in self._projections or op.name == _LOOKUP):
            if op.parent not in graphs:
                graphs.add(op.parent)
                self._decisions.note(RULE, op, f"a rank is spared {size} of weights")
        for edge in candidate.region.refusals:
            feeding = (x.op for x in edge.operands if isinstance(x, OpResult))
            self._reasons |= dict.fromkeys(feeding, candidate.why_whole(edge))

    def _check_sizes(self) -> None:
        """Raise for a block that stays whole only because of the number of ranks."""
        tried, splits = set[Hashable](), self._decisions.splits
        for op in self._without_block:
            rows, place = self._projections[op].rows, shorten_place(describe_location(op))
            if op in splits or (place, size_of(rows)) in tried:
                continue
            tried.add((place, size_of(rows)))
            if fitting := [str(n) for n in _RANKS_TO_SUGGEST if self._divides(rows, n)]:
                raise AscirError(
                    f"cannot split the heads or channels of the matmul at {place} among "
                    f"{self._ranks} ranks; they divide among {' or '.join(fitting)}"
                )

    def _divides(self, axis: Axis, ranks: int) -> bool:
        try:
            return self._is_wanted(self._block(axis, ranks, Region()))
        except Refusal:
            return False

    def _lone_axes(self) -> Iterator[tuple[Operation, Axis]]:
        """Yield the axes of heads, of tables, and of what the model's plan names."""
        for op, own in self._projections.items():
            if own.is_head or own.plan == "columns":
                yield op, own.columns
            if own.plan == "rows":
                yield op, own.rows
        for graph in self._programs.graphs:
            for op in (op for op in graph.block.ops if op.name == _LOOKUP):
                with contextlib.suppress(Refusal):
                    yield op, (self._programs.row(op).operands[0], 1)

    def _lone_weights(self) -> Iterator[tuple[float, Candidate]]:
        for op, axis in self._lone_axes():
            if op in self._decisions.splits:
                continue
            try:
                region = self._region(axis, self._ranks, lambda slot: slot.value.is_constant)
                candidate = Candidate(self._programs, region, self._ranks)
                is_fit = candidate.weights and candidate.can_gather
                require(is_fit, "the program also needs it whole")
            except Refusal as refusal:
                self._reasons.setdefault(op, str(refusal))
                continue
            yield self._gain(candidate), candidate

    def _gain(self, candidate: Candidate) -> float:
        """Return the time saved. A table is barely read, so its memory counts as one reading."""
        graphs, splits = self._programs.graphs, candidate.region.splits
        nodes = (self._programs.graph(op).node(op) for op in splits if op in self._projections)
        working = sum(cost_of_node(node).device_us for node in nodes) * (1 - 1 / self._ranks)
        reading = graphs[0].target.speeds.memory_time(candidate.spared_bytes)
        saved, spent = max(working, reading * len(graphs)), candidate.communication_us
        reason = f"it would save an estimated {saved:.0f} us, and communicate for {spent:.0f} us"
        self._reasons |= dict.fromkeys(splits, reason)
        return saved - spent
