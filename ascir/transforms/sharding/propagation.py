"""Spreads a few seeds through the rows, both ways, and settles how each operation is split."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ascir.dialects.torch.collectives import SENDABLE
from ascir.ir import Operation, OpResult, Refusal, SSAValue, require
from ascir.ir.function import Argument
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.links import Axis, Slice, Slot, size_of
from ascir.transforms.sharding.parts import Layout, Part, Tokens
from ascir.transforms.sharding.rows import Row, row_of

Seed = tuple[SSAValue, int, Part]


@dataclass(frozen=True)
class Split:
    """An operation as one rank runs it."""

    row: Row
    parts: Mapping[Axis, Part]

    def layout(self, slot: Slot) -> Layout:
        return {axis: part for (own, axis), part in self.parts.items() if own is slot}

    @property
    def reduces(self) -> bool:
        """Whether each rank has only a partial result."""
        return any(axis in self.parts for axis in self.row.summed)


@dataclass
class Region:
    """The operations that some seeds reach."""

    splits: dict[Operation, Split] = field(default_factory=dict)
    refusals: dict[Operation, Refusal] = field(default_factory=dict)
    """The operations at its edge, which run whole, with the reasons."""
    reached: set[tuple[Hashable, int]] = field(default_factory=set)


def _merged(old: Part | None, new: Part) -> Part:
    return new if old is None or old == new else old.merged(new)


def settle(row: Row, given: Mapping[Axis, Part]) -> Split:
    """Derive the parts of an operation's other axes, and refuse unless its row allows them all."""
    parts, last = dict(given), None
    while parts != last:
        last = dict(parts)
        for link in row.links:
            for axis, part in list(link.implied(parts)):
                parts[axis] = _merged(parts.get(axis), part)
        if parts == last:
            parts = {axis: part.completed() for axis, part in parts.items()}
    parts = {axis: part for axis, part in parts.items() if not part.is_whole}
    require(parts.keys() <= row.axes, "it needs the whole axis")
    for link in row.links:
        source, target = ([parts.get(x) for x in side] for side in (link.source, link.target))
        derived = link.down(source) if any(source) else [None] * len(target)
        is_met = target == [x if x and not x.is_whole else None for x in derived]
        require(is_met, "an axis would be split in two ways")
        if isinstance(link, Slice) and source[0]:
            source[0].local_slice(*link.window)
    for axis, part in parts.items():
        part.local(size_of(axis))
    sequences = [slot for (slot, _), part in parts.items() if isinstance(part, Tokens)]
    require(len(set(sequences)) == len(sequences), "two axes of one tensor would be split")
    split = Split(row, parts)
    if split.reduces:
        # With two split axes, the ranks would hold only the blocks on the diagonal.
        summed, *others = (parts[axis] for axis in row.summed if axis in parts)
        is_plain = summed.is_disjoint and not others and row.results[0].value.dtype in SENDABLE
        require(is_plain and not any(map(split.layout, row.results)), "it needs the whole axis")
    return split


class Programs:
    """Functions that share their weights by name, and so are split together."""

    def __init__(
        self, graphs: Sequence[Graph], rows: Callable[[Graph, Operation], Row] = row_of
    ) -> None:
        self.graphs, self._make_row = graphs, rows
        self._graph_of: dict[object, Graph] = {graph.block: graph for graph in graphs}
        self._rows: dict[Operation, Row] = {}
        self.weights: dict[SSAValue, Argument] = {
            x.ssa: x for graph in graphs for x in graph.arguments if x.is_weight
        }
        self._twins = collections.defaultdict[Hashable, list[SSAValue]](list)
        for ssa, weight in self.weights.items():
            self._twins[weight.name].append(ssa)

    def graph(self, op: Operation) -> Graph:
        return self._graph_of[op.parent]

    def row(self, op: Operation) -> Row:
        if op not in self._rows:
            self._rows[op] = self._make_row(self.graph(op), op)
        return self._rows[op]

    def key(self, ssa: SSAValue) -> Hashable:
        return self.weights[ssa].name if ssa in self.weights else ssa

    def twins(self, ssa: SSAValue) -> Sequence[SSAValue]:
        """Return the value, as each of the functions has it."""
        return self._twins[self.weights[ssa].name] if ssa in self.weights else [ssa]

    def is_written(self, ssa: SSAValue) -> bool:
        blocks = ((x, x.op.parent if isinstance(x, OpResult) else x.owner) for x in self.twins(ssa))
        return any(self._graph_of[block].storage.of(x).is_written for x, block in blocks)

    def neighbours(self, ssa: SSAValue) -> Iterator[Operation]:
        if isinstance(ssa, OpResult):
            yield ssa.op
        yield from (use.operation for twin in self.twins(ssa) for use in twin.uses)

    def spread(
        self, seeds: Iterable[Seed], passes: Callable[[Slot], bool] = lambda slot: True
    ) -> Region:
        """Return the region of the seeds. It goes on only through the tensors that pass."""
        spreading = _Spreading(self, passes)
        for seed in seeds:
            spreading.learn(*seed)
        spreading.run()
        region = Region(reached=set(spreading.parts))
        for op in spreading.visited:
            try:
                region.splits[op] = spreading.settled(self.row(op))
            except Refusal as refusal:
                region.refusals[op] = refusal
        region.splits = {op: split for op, split in region.splits.items() if split.parts}
        return region


class _Spreading:
    """A search for the fixed point. It may guess, since `settle` checks each operation after it."""

    def __init__(self, programs: Programs, passes: Callable[[Slot], bool]) -> None:
        self._programs, self._passes = programs, passes
        self.parts: dict[tuple[Hashable, int], Part] = {}
        self.visited: dict[Operation, None] = {}
        self._incomplete: dict[tuple[SSAValue, int], None] = {}
        # A part that several ranks hold says less of its neighbours, so it waits for the others.
        self._first: collections.deque[Operation] = collections.deque()
        self._later: collections.deque[Operation] = collections.deque()

    def learn(self, ssa: SSAValue, axis: int, part: Part) -> None:
        old = self.parts.get(key := (self._programs.key(ssa), axis))
        if (new := _merged(old, part)) == old:
            return
        self.parts[key] = new
        if not new.is_complete:
            self._incomplete[ssa, axis] = None
        elif not new.is_whole:
            (self._first if new.is_disjoint else self._later).extend(self._programs.neighbours(ssa))

    def run(self) -> None:
        while self._first or self._later or self._incomplete:
            if queue := self._first or self._later:
                self.visited[op := queue.popleft()] = None
                with contextlib.suppress(Refusal):  # `settled` gives the reason.
                    self._step(self._programs.row(op))
            else:
                # A slice of a slice completes the inner one first, and that comes later.
                ssa, axis = max(self._incomplete, key=lambda pair: self._position(pair[0]))
                del self._incomplete[ssa, axis]
                self.learn(ssa, axis, self.parts[self._programs.key(ssa), axis].completed())

    def _position(self, ssa: SSAValue) -> float:
        return self._programs.graph(ssa.op).positions[ssa.op] if isinstance(ssa, OpResult) else -1

    def _known(self, slots: Iterable[Slot]) -> dict[Axis, Part]:
        axes = ((slot, axis) for slot in slots for axis in range(slot.rank))
        found = ((x, self.parts.get((self._programs.key(x[0].ssa), x[1]))) for x in axes)
        return {axis: part for axis, part in found if part}

    def _step(self, row: Row) -> None:
        known = {axis: x for axis, x in self._known(row.slots).items() if not x.is_whole}
        for link in row.links:
            with contextlib.suppress(Refusal):
                for (slot, axis), part in list(link.implied(known)):
                    known.setdefault((slot, axis), part)
                    if self._passes(slot) and part.fits(slot.shape[axis]):
                        self.learn(slot.ssa, axis, part)

    def settled(self, row: Row) -> Split:
        """Split the operation as all its tensors are, or else as one of them is."""
        try:
            return settle(row, self._known(row.slots))
        except Refusal:
            for slot in (*row.results, *row.operands):
                with contextlib.suppress(Refusal):
                    if known := self._known([slot]):
                        return settle(row, known)
            raise
