"""Which values may share storage, and whether the program can tell."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.analysis.liveness import Liveness
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.dialects.torch.traits import depends_on_strides, follows_operands
from ascir.ir import ObjectType, effects, is_tensor, layouts, tensor_type
from ascir.ir.call import CallOp, tensors_in
from ascir.ir.function import Argument, arguments_of
from ascir.ir.operands import cached_per_op


@dataclass(eq=False)
class Storage:
    """One allocation, or several that may be the same."""

    is_argument: bool = False
    is_written: bool = False
    is_reshaped: bool = False
    """Whether one of its tensors changes in place, as by `t_`, while the others do not."""
    outputs: int = 0
    merged_into: Storage | None = None

    @property
    def is_observed(self) -> bool:
        """Whether anything but its values matters: it is returned, or written in place."""
        return self.is_written or self.outputs > 0

    @property
    def is_shared(self) -> bool:
        """Whether the program could tell a view of it from a copy."""
        return self.is_written or self.outputs + self.is_argument > 1


class StorageAnalysis:
    def __init__(self, block: Block, arguments: list[Argument]) -> None:
        self._storages: dict[SSAValue, Storage] = {}
        self.pinned: set[SSAValue] = set()
        """The values whose strides the program can observe. They keep their producers."""
        self.undecided: set[Operation] = set()
        """The operations that observably give a view or a copy. No rule skips one."""
        self.writers: dict[Operation, list[SSAValue]] = {}
        """The operations that write, with what each writes."""

        # A caller may pass one tensor twice, so a write to any input may reach every other.
        separate = {a.ssa for a in arguments if a.has_own_storage}
        weights = {a.ssa for a in arguments if a.is_weight}
        inputs, tied = Storage(is_argument=True), Storage(is_argument=True)
        for argument in [described.ssa for described in arguments] or block.args:
            own = Storage(is_argument=True) if argument in separate else None
            self._storages[argument] = own or (tied if argument in weights else inputs)
        for described in arguments:
            self.of(described.ssa).is_written |= described.is_state
        involved = list(filter(_is_involved, block.ops))
        for op in involved:
            self.add(op)
        assert block.last_op is not None
        for value in dict.fromkeys(block.last_op.operands):
            self.of(value).outputs += 1
        lifetimes = _AliasLifetimes(block, self)
        for op in filter(_may_pin, involved):
            self._pin_operands(op, lifetimes)
        for op in reversed(block.ops) if self.pinned else ():
            self._pin_sources(op)

    def of(self, value: SSAValue) -> Storage:
        if (storage := self._storages.get(value)) and storage.merged_into is None:
            return storage
        storage = storage or Storage()
        while (parent := storage.merged_into) is not None:
            storage.merged_into = parent.merged_into or parent
            storage = parent
        self._storages[value] = storage
        return storage

    def add(self, op: Operation) -> None:
        operands = op.operands
        for number, place in _places_of_sources(op):
            result = op.results[number]
            if result in self._storages:
                self.merge(operands[place], result)
            else:
                self._storages[result] = self.of(operands[place])
        for value in effects.written_operands(op):
            assert isinstance(op, CallOp)
            self.writers.setdefault(op, []).append(value)
            storage = self.of(value)
            storage.is_written = True
            # `out=` resizes too.
            is_resized = bool(op.results) and value.type not in op.result_types
            storage.is_reshaped |= is_resized or Fact.CHANGES_METADATA in facts_of(op.key)

    def merge(self, kept: SSAValue, other: SSAValue) -> None:
        into, storage = self.of(kept), self.of(other)
        if into is not storage:
            into.is_argument |= storage.is_argument
            into.is_written |= storage.is_written
            into.is_reshaped |= storage.is_reshaped
            into.outputs += storage.outputs
            storage.merged_into = into

    def _pin_operands(self, op: Operation, lifetimes: _AliasLifetimes) -> None:
        assert isinstance(op, TorchOp)
        if not effects.is_pure(op) and depends_on_strides(op.schema, op.arguments()):
            # The importer has seen to the other operands. For these, no copy would do.
            self.pinned.update(effects.written_operands(op), effects.aliased_operands(op))
        if Fact.READS_STRIDES in facts_of(op.schema.name):
            self.pinned.update(op.operands)
        elif (
            self.of(op.operands[0]).is_shared
            and _may_copy(op)
            and lifetimes.is_alias_observable(op)
        ):
            self.pinned.update((op.operands[0], *op.results))
            self.undecided.add(op)

    def _pin_sources(self, op: Operation) -> None:
        if isinstance(op, TorchOp) and not self.pinned.isdisjoint(op.results):
            follows = follows_operands(op.schema) or Fact.LIKE in facts_of(op.schema.name)
            sources = effects.aliased_operands(op)
            self.pinned.update(sources or (tensors_in(tuple(op.operands)) if follows else ()))


class _AliasLifetimes:
    """The writes that happen while a value, or any view of it, is live."""

    def __init__(self, block: Block, storage: StorageAnalysis) -> None:
        self._block, self._storage = block, storage

    @cached_property
    def _liveness(self) -> Liveness:
        """What is returned or written counts as live for ever."""
        *_, end = ops = list(self._block.ops)
        pairs = ((op, pair) for op in ops for pair in _places_of_sources(op))
        aliases = [(op.results[number], op.operands[place]) for op, (number, place) in pairs]
        return Liveness(
            ops, aliases, itertools.chain(end.operands, *self._storage.writers.values())
        )

    @cached_property
    def _writes(self) -> dict[Storage, list[int]]:
        writes: dict[Storage, list[int]] = {}
        for op, written in self._storage.writers.items():
            for value in written:
                writes.setdefault(self._storage.of(value), []).append(self._liveness.places[op])
        return writes

    def is_alias_observable(self, op: Operation) -> bool:
        """Return whether a result that is a view would act otherwise than one that is a copy."""
        places, last_use = self._liveness.places, self._liveness.last_use
        end = max((last_use[result] for result in op.results), default=0)
        writes = self._writes.get(self._storage.of(op.operands[0]), [])
        start = bisect.bisect_right(writes, places[op])
        return end == len(places) or (start < len(writes) and writes[start] <= end)


def with_separate_arguments(function: FuncOp) -> StorageAnalysis:
    """Analyse the function as if no two of its arguments overlapped."""
    arguments = [replace(argument, has_own_storage=True) for argument in arguments_of(function)]
    return StorageAnalysis(function.body.block, arguments)


@cached_per_op
def _places_of_sources(op: Operation) -> Sequence[tuple[int, int]]:
    """Pair each result's number with the place of an operand whose storage it may share."""
    # A sparse tensor, for one, may wrap another's storage.
    # But among the several results of a known operator, it is a gradient that was not asked for.
    is_known = isinstance(op, TorchOp) and op.SCHEMA is not None and len(op.SCHEMA.returns) > 1
    values = (*op.operands, *(() if is_known else op.results))
    if isinstance(op, TorchOp) and any(isinstance(x.type, ObjectType) for x in values):
        return list(itertools.product(range(len(op.results)), range(len(op.operands))))
    sources = effects.aliased_operands(op)
    if effects.pairs_results(type(op)):
        return list(enumerate(map(list(op.operands).index, sources)))
    places = [place for place, x in enumerate(op.operands) if x in sources] if sources else ()
    return list(itertools.product(range(len(op.results)), places))


@cached_per_op
def _is_involved(op: Operation) -> bool:
    """Most operations give new tensors and see only values, and cost the analysis nothing."""
    return bool(_places_of_sources(op) or _may_pin(op) or effects.written_operands(op))


@cached_per_op
def _may_pin(op: Operation) -> bool:
    if not isinstance(op, TorchOp) or not op.operands:
        return False
    facts = facts_of(op.schema.name)
    sees_strides = bool(facts & (Fact.READS_STRIDES | Fact.VIEW_OR_COPY))
    return sees_strides or op.schema.operator == "to" or not effects.is_pure(op)


def _may_copy(op: TorchOp) -> bool:
    facts, ends = facts_of(op.schema.name), (op.operands[0], *op.results)
    if Fact.RESHAPES in facts and all(map(is_tensor, ends)):
        # One that only splits axes is a view at any strides.
        groups = layouts.matching_axes(*(tensor_type(x).shape for x in ends))
        if groups is not None and all(len(before) == 1 for before, _ in groups):
            return False
    if op.schema.operator == "to":
        return bool(op.literal("memory_format"))
    return Fact.VIEW_OR_COPY in facts
