"""Chooses the seeds of tensor parallelism.

A matmul that sums over a split axis needs an all-reduce. Where that axis leads back to the columns
of other matmuls, as in attention and feed-forward layers, one all-reduce pays for the whole block.
Blocks are always split, first those that communicate least for the bytes that they spare.
Any other weight needs a collective of its own, and is split only if that is estimated to save time.
"""

import contextlib
from collections.abc import Hashable, Iterator

from ascir.errors import AscirError
from ascir.ir import Operation, OpResult, Refusal, describe_location, require
from ascir.report import in_bytes
from ascir.rewrite.costs import cost_of_node
from ascir.transforms.sharding.candidates import Candidate, described
from ascir.transforms.sharding.links import Axis, size_of
from ascir.transforms.sharding.partition import Sharding
from ascir.transforms.sharding.parts import Indices, Indivisible
from ascir.transforms.sharding.projections import projections_of
from ascir.transforms.sharding.propagation import Programs, Region
from ascir.utils.paths import shorten_place

RULE = "tensor_parallel"
_RANKS_TO_SUGGEST = range(2, 17)
_LOOKUP = "torch.aten.embedding"


class _NoBlock(Refusal):
    """The region is no block, whatever its operations allow."""


class TensorParallel:
    def __init__(self, programs: Programs, sharding: Sharding) -> None:
        self._programs, self._sharding = programs, sharding
        self._ranks = sharding.ranks
        self._projections = dict(
            x for graph in programs.graphs for x in projections_of(programs, graph)
        )
        self._reasons: dict[Operation, str] = {}
        self._without_block: list[Operation] = []

    def choose(self) -> None:
        for block in sorted(self._blocks(), key=self._price):
            self._take(block)
        self._check_sizes()
        for time, candidate in sorted(self._lone_weights(), key=lambda pair: -pair[0]):
            if time > 0:
                self._take(candidate)
        for op in self._projections:
            if op not in self._sharding.splits:
                reason = self._reasons.get(op, "splitting it would take a collective of its own")
                self._sharding.miss(RULE, op, f"the weight stays replicated: {reason}")

    def _region(self, axis: Axis, ranks: int, is_alone: bool = False) -> Region:
        require(isinstance(size := size_of(axis), int), "its size is symbolic")
        seeds = [(axis[0].ssa, axis[1], Indices.even(size, ranks))]
        region = self._programs.spread(seeds, lambda x: x.value.is_constant or not is_alone)
        for op, refusal in region.refusals.items():
            if isinstance(refusal, Indivisible):
                raise Indivisible(described(op, refusal))
        return region

    def _block(self, region: Region, ranks: int) -> Candidate:
        reduces = {split.reduces for op, split in region.splits.items() if op in self._projections}
        # A region that starts at the embedding is the residual stream.
        if len(reduces) < 2 or any(op.name == _LOOKUP for op in region.splits):
            raise _NoBlock
        block = Candidate(self._programs, region, ranks)
        if block.gathers:
            raise Refusal(block.why_whole(block.gathers[0]))
        return block

    def _blocks(self) -> Iterator[Candidate]:
        reached = set[tuple[Hashable, int]]()
        for op, own in sorted(self._projections.items(), key=lambda pair: pair[1].plan != "rows"):
            if (self._programs.key(own.rows[0].ssa), own.rows[1]) in reached:
                continue
            region = Region()
            try:
                reached |= (region := self._region(own.rows, self._ranks)).reached
                yield self._block(region, self._ranks)
            except Refusal as refusal:
                self._without_block.append(op)
                if not isinstance(refusal, _NoBlock):
                    self._reasons |= dict.fromkeys((op, *region.splits), str(refusal))

    def _price(self, block: Candidate) -> float:
        """Return the time of communication for each byte of the layers that a rank is spared."""
        heads = (self._projections.get(op) for op in block.region.splits)
        skipped = {name for x in heads if x and x.is_head for name in x.weights}
        spared = sum(size for name, size in block.spared.items() if name not in skipped)
        return block.communication_us / max(spared, 1)

    def _take(self, candidate: Candidate) -> None:
        splits, sharding = candidate.region.splits, self._sharding
        if any(op in sharding.splits or op in sharding.rewrites for op in splits):
            return
        sharding.splits |= splits
        sharding.weights |= candidate.weights
        size, graphs = in_bytes(sum(candidate.spared.values())), set()
        for op in (op for op in splits if op in self._projections or op.name == _LOOKUP):
            if op.parent not in graphs:
                graphs.add(op.parent)
                self._sharding.note(RULE, op, f"a rank is spared {size} of weights")
        for edge in candidate.region.refusals:
            feeding = (x.op for x in edge.operands if isinstance(x, OpResult))
            self._reasons |= dict.fromkeys(feeding, candidate.why_whole(edge))

    def _check_sizes(self) -> None:
        """Raise for a block that stays whole only because of the number of ranks."""
        tried, splits = set[Hashable](), self._sharding.splits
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
            self._block(self._region(axis, ranks), ranks)
        except Refusal:
            return False
        return True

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
            if op in self._sharding.splits:
                continue
            try:
                region = self._region(axis, self._ranks, is_alone=True)
                candidate = Candidate(self._programs, region, self._ranks)
                require(candidate.weights, "the program also needs it whole")
            except Refusal as refusal:
                self._reasons.setdefault(op, str(refusal))
                continue
            saved = self._saved_us(candidate)
            times = f"{saved:.0f} us, and communicate for {candidate.communication_us:.0f} us"
            self._reasons |= dict.fromkeys(region.splits, f"it would save an estimated {times}")
            yield saved - candidate.communication_us, candidate

    def _saved_us(self, candidate: Candidate) -> float:
        """Return the time saved. A table is barely read, so its memory counts as one reading."""
        matmuls = [op for op in candidate.region.splits if op in self._projections]
        whole = sum(cost_of_node(self._programs.graph(op).node(op)).device_us for op in matmuls)
        reading = self._programs.graphs[0].target.speeds.memory_time(sum(candidate.spared.values()))
        return max(whole * (1 - 1 / self._ranks), reading * len(self._programs.graphs))
