"""Works out what splitting a region would do to the weights, and what it would communicate."""

from collections.abc import Iterator, Sequence

from ascir.ir import Operation, OpResult, SSAValue, describe_location, require
from ascir.ir.function import Argument
from ascir.rewrite.costs import bytes_of
from ascir.transforms.sharding.links import Slot
from ascir.transforms.sharding.partial_sums import scales_a_rounding
from ascir.transforms.sharding.parts import Indices, Layout
from ascir.transforms.sharding.propagation import Programs, Region
from ascir.transforms.sharding.rows import ATTENTION

_RECURRENCES = ("causal_conv", "delta_rule", "selective_scan")
_MIXERS = (ATTENTION, "aten.softmax.int", *(f"torch.ascir.{name}" for name in _RECURRENCES))


def described(op: Operation, reason: object) -> str:
    return f"{getattr(op, 'key', op.name)} at {describe_location(op)}: {reason}"


class Candidate:
    """A region of heads, channels or experts. Making one refuses a region that cannot be split."""

    def __init__(self, programs: Programs, region: Region, ranks: int) -> None:
        self._programs, self.region, self._ranks = programs, region, ranks
        self.weights: dict[str, tuple[int, Indices]] = {}
        self.spared: dict[str, int] = {}
        """The bytes of each weight that a rank would not hold."""
        self.gathers: dict[SSAValue, Operation] = {}
        """The split tensors that an operation needs whole, each with such an operation."""
        self.can_gather = True
        self.mixes_tokens = any(getattr(op, "key", None) in _MIXERS for op in region.splits)
        """Whether it splits attention or a recurrence, and so any cache of its heads."""
        self.communication_us = 0.0
        self._links = programs.graphs[0].target.speeds.links
        slots: dict[object, Slot] = {}
        for split in region.splits.values():
            slots |= {programs.key(slot.ssa): slot for slot in split.row.slots}
            if split.reduces and not scales_a_rounding(result := split.row.results[0].value):
                self.communication_us += self._links.all_reduce(bytes_of(result), ranks)
        for slot in slots.values():
            self._weigh(slot)

    @property
    def spared_bytes(self) -> int:
        return sum(self.spared.values())

    def why_whole(self, op: Operation) -> str:
        return described(op, self.region.refusals.get(op, "it needs the whole axis"))

    def _needs(self, ssa: SSAValue) -> Iterator[tuple[Operation, Layout]]:
        for use in (use for twin in self._programs.twins(ssa) for use in twin.uses):
            split = self.region.splits.get(use.operation)
            yield use.operation, split.layout(split.row.operands[use.index]) if split else {}

    def _weigh(self, slot: Slot) -> None:
        needs, ssa = list(self._needs(slot.ssa)), slot.ssa
        held: Layout = {}
        if weight := self._programs.weights.get(ssa):
            held = self._split_weight(weight, bytes_of(slot.value), [x for _, x in needs])
        elif isinstance(ssa, OpResult) and (split := self.region.splits.get(ssa.op)):
            held = split.layout(split.row.results[ssa.index])
        if not (others := [op for op, layout in needs if layout != held]):
            return
        require(not self._programs.is_written(ssa), "the program writes a tensor that stays whole")
        if held:
            (axis, part), *more = held.items()
            is_even = isinstance(part, Indices) and part.is_even and part.period == slot.shape[axis]
            self.can_gather &= is_even and not more and not slot.value.is_constant
            self.gathers[ssa] = others[0]
            share = bytes_of(slot.value) // self._ranks
            self.communication_us += self._links.all_gather(share, self._ranks)

    def _split_weight(self, weight: Argument, size: int, needs: Sequence[Layout]) -> Layout:
        """Return the weight's layout. It stays whole unless all its uses take the same part."""
        first, *others = needs
        is_entangled = not weight.has_own_storage and self._programs.is_written(weight.ssa)
        is_free = weight.seed != "whole" and not is_entangled
        if not is_free or len(first) != 1 or any(layout != first for layout in others):
            return {}
        ((axis, part),) = first.items()
        assert isinstance(part, Indices)
        self.weights[weight.name] = axis, part
        self.spared[weight.name] = size - size * len(part.held[0]) // part.period
        return first
