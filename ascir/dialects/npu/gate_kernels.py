"""The kernels of the gates. A tile holds all the experts of a few tokens."""

import math
from collections.abc import Iterator
from typing import Any

from ascir.dialects.kernel import LaunchBuilder, loop_kernel
from ascir.dialects.kernel.builder import Value
from ascir.dialects.npu.gates import Gate, GateOp, SparseMixerOp
from ascir.ir import DType, Term, require, sizes

F32 = DType.f32
_LARGEST = float.fromhex("0x1.fffffep127")
_MOST_EXPERTS = 1024
_TILE_ELEMENTS, _MOST_TOKENS = 1024, 8
_LEAST_LANES = 16
"""The lanes of half precision that fill the 32 bytes to which Ascend aligns a row."""


def _padded(count: sizes.Size) -> int:
    return max(sizes.power_of_two_above(count), _LEAST_LANES)


def _numbers(k: LaunchBuilder, lanes: int) -> Value:
    """Return each lane's number, in f32, since Ascend compares integers one at a time."""
    return k.arange((1, lanes)).to(F32)


class _Contest:
    """Takes a row's largest value again and again. NaN is the largest, and the first tie wins."""

    def __init__(self, k: LaunchBuilder, x: Value, numbers: Value, takes_part: Value) -> None:
        self.k, self.numbers = k, numbers
        ordered = k.where(x.eq(x), k.apply("minimum", x, _LARGEST), math.inf)
        self.values = k.variable(k.where(takes_part, ordered, -math.inf), "values")
        # A value may be -inf itself, so it is the rank that tells whether a lane is left.
        self.ranks = k.variable(
            k.where(takes_part, -numbers, -math.inf).broadcast(x.shape), "ranks"
        )

    def take(self) -> tuple[Value, Value]:
        """Return the largest value that is left, and its number. All lanes of that number leave."""
        k, top = self.k, self.values.reduce("max")
        number = -k.where(self.values.eq(top), self.ranks, -math.inf).reduce("max")
        for variable in (self.values, self.ranks):
            variable.set(k.where(self.numbers.eq(number), -math.inf, variable))
        return top, number


class _Tiles:
    """The loop over the tokens, with the loads and stores of each of its tiles."""

    def __init__(self, k: LaunchBuilder, logits: Term, picks: int) -> None:
        self.k, (self.tokens, self.experts), self.picks = k, logits.shape, picks
        require(sizes.typical(self.experts) <= _MOST_EXPERTS, "a row may not fit on the chip")
        self.lanes, self.slots = _padded(self.experts), _padded(picks)
        self.rows = min(_TILE_ELEMENTS // self.lanes, _MOST_TOKENS)
        self.source = k.input(logits, "logits")
        self.outputs = k.output("weights"), k.output("ids")

    def by_expert(self, x: Term, name: str) -> Value:
        return self.k.input(x, name).load(0, (1, self.lanes), bounds=(None, self.experts)).to(F32)

    def __iter__(self) -> Iterator[Value]:
        """Yield the logits in f32. What lies beyond the tokens or the experts is undefined."""
        for item in self.k.parallel((self.tokens + self.rows - 1) // self.rows):
            self.first = item * self.rows
            self.left = self.k.index(self.tokens) - self.first
            shape, width = (self.rows, self.lanes), self.experts
            yield self.source.load(self.first * width, shape, (width, 1), (self.left, width)).to(
                F32
            )

    def blank(self, name: str) -> Any:
        """Return a variable with a lane for each pick."""
        return self.k.variable(self.k.full((self.rows, self.slots), 0.0), name)

    def store(self, *results: Value) -> None:
        for out, x in zip(self.outputs, results, strict=True):
            place = self.first * self.picks
            out.store(x.to(out.dtype), place, (self.picks, 1), (self.left, self.picks))


def _activated(k: LaunchBuilder, x: Value, activation: str, exists: Value) -> Value:
    if activation == "softmax":
        x = k.where(exists, x, -math.inf)
        powers = k.apply("exp", x - x.reduce("max"))
        return powers / powers.reduce("sum")
    return 1.0 / (1.0 + k.apply("exp", -x)) if activation == "sigmoid" else x


def _at(k: LaunchBuilder, x: Value, numbers: Value, number: Value) -> Value:
    return k.where(numbers.eq(number), x, 0.0).reduce("sum")


def _in_kept_groups(k: LaunchBuilder, choice: Value, numbers: Value, gate: Gate) -> Value:
    """Return whether each lane belongs to one of the best groups."""
    size = gate.logits.shape[1] // gate.groups
    group_of = k.apply("floor", (numbers + 0.5) / size)
    merits = k.variable(k.full(choice.shape, 0.0), "merits")
    for group in k.range(gate.groups, name="group"):
        is_member = group_of.eq(group.to(F32))
        members = _Contest(k, choice, numbers, is_member)
        first, *others = (members.take()[0] for _ in range(gate.best))
        merit = sum(others, first)
        merit = merit.to(gate.bias.dtype).to(F32) if gate.bias else merit
        merits.set(k.where(is_member, merit, merits))
    groups = _Contest(k, merits, group_of, group_of < gate.groups)
    for _ in k.range(gate.kept):
        groups.take()
    return groups.ranks.eq(-math.inf)


@loop_kernel(GateOp)
def gate(k: LaunchBuilder, *arguments: Any) -> None:
    given = Gate(*arguments)
    tiles = _Tiles(k, given.logits, given.k)
    bias = given.bias and tiles.by_expert(given.bias, "bias")
    gains = given.gains and tiles.by_expert(given.gains, "gains")
    numbers, slots = _numbers(k, tiles.lanes), _numbers(k, tiles.slots)
    exists, is_picked = numbers < tiles.experts, slots < given.k
    for logits in tiles:
        choice = scores = _activated(k, logits, given.scoring, exists)
        if bias is not None:
            choice = (scores + bias).to(given.bias.dtype).to(F32)
        if given.kept < given.groups:
            fill = -math.inf if given.fill is None else given.fill
            choice = k.where(_in_kept_groups(k, choice, numbers, given), choice, fill)
        experts = _Contest(k, choice, numbers, exists)
        ids, picked, picked_gains = map(tiles.blank, ("ids", "picked", "picked_gains"))
        for slot in k.range(given.k, name="slot"):
            number, is_here = experts.take()[1], slots.eq(slot.to(F32))
            ids.set(k.where(is_here, number, ids))
            picked.set(k.where(is_here, _at(k, scores, numbers, number), picked))
            if gains is not None:
                picked_gains.set(k.where(is_here, _at(k, gains, numbers, number), picked_gains))
        weights = _activated(k, picked, given.weighting, is_picked)
        if given.renormalises:
            total = k.where(is_picked, weights, 0.0).reduce("sum") + given.eps
            weights /= total if given.floor is None else k.apply("maximum", total, given.floor)
        weights *= given.factor
        tiles.store(weights if gains is None else weights * picked_gains, ids)


@loop_kernel(SparseMixerOp)
def sparse_mixer(k: LaunchBuilder, given: Term, threshold: float) -> None:
    def rounded(x: Value) -> Value:
        return x.to(given.dtype).to(F32)  # Whether an expert is near must not change with that.

    tiles = _Tiles(k, given, 2)
    numbers, slots = _numbers(k, tiles.lanes), _numbers(k, tiles.slots)
    exists, limit = numbers < tiles.experts, rounded(k.full((1, 1), threshold))
    for logits in tiles:
        left, weights, ids = logits, tiles.blank("weights"), tiles.blank("ids")
        for slot in range(2):
            top, number = _Contest(k, left, numbers, exists).take()
            gap = rounded(rounded(top - logits) / k.apply("maximum", k.apply("abs", logits), top))
            shares = _activated(k, k.where(gap > limit, -math.inf, left), "softmax", exists)
            weights.set(k.where(slots.eq(slot), _at(k, shares, numbers, number), weights))
            ids.set(k.where(slots.eq(slot), number, ids))
            left = k.where(numbers.eq(number), -math.inf, left)
        tiles.store(weights, ids)
