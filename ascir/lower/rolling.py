"""Rolls repeated code into loops over tables of offsets.

The Ascend compiler takes about 0.16 s for each unrolled segment, and 0.2 s for any table loop.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence

from ascir.dialects.kernel import REDUCTIONS
from ascir.dialects.kernel.launch import Kernel, Segment, Step, Table, cone, extract
from ascir.dialects.kernel.ops import REGROUPINGS
from ascir.ir import Size, sizes

_FEWEST_SEGMENTS = 3
_FEWEST_SUMMANDS = 4
_WIDEST_SHARED = 1024
"""Wider segments share a loop only with their equals, so that their columns spread over cores."""

_NO_TERMS = ("accumulate", "lookup", *REDUCTIONS, *REGROUPINGS)

TABLE_VARIABLES = ("offset", "width", "summand")
"""How their names begin."""
Namer = Callable[[str], str]


def _constant_part(size: Size) -> int:
    return dict(sizes.terms_of(size)).get((), 0)


def _offsets(steps: Sequence[Step]) -> list[int]:
    return [_constant_part(step.access.offset) for step in steps if step.access]


def _with_offsets(steps: Sequence[Step], offsets: Sequence[Size]) -> tuple[Step, ...]:
    """Replaces the constant part of each offset."""
    remaining = iter(offsets)

    def moved(step: Step) -> Step:
        if step.access is None:
            return step
        offset = step.access.offset - _constant_part(step.access.offset) + next(remaining)
        return step._replace(access=step.access._replace(offset=offset))

    return tuple(map(moved, steps))


def _without_offsets(steps: Sequence[Step]) -> tuple[Step, ...]:
    return _with_offsets(steps, [0] * len(steps))


def _tabulate(entries: Sequence[Sequence[int]], names: Sequence[str]) -> tuple[Table, list[Size]]:
    """A table of the columns that vary, and what stands for each column in the loop's body."""
    varying: dict[tuple[int, ...], str] = {}
    stand_ins: list[Size] = []
    for column, name in zip(zip(*entries, strict=True), names, strict=True):
        is_fixed = len(set(column)) == 1
        stand_ins.append(column[0] if is_fixed else sizes.symbol(varying.setdefault(column, name)))
    rows = tuple(zip(*varying, strict=True)) or ((),) * len(entries)
    return Table(tuple(varying.values()), rows), stand_ins


def _with_width(segment: Segment, width: Size) -> Segment:
    if segment.width == 1:
        return segment
    steps = (s._replace(width=width) if s.width == segment.width else s for s in segment.steps)
    return segment._replace(width=width, steps=tuple(steps))


def _has_free_width(segment: Segment) -> bool:
    return (
        isinstance(segment.width, int)
        and 1 < segment.width <= _WIDEST_SHARED
        and not segment.reduces
    )


def roll_segments(segments: Sequence[Segment], name: Namer) -> list[Segment]:
    """Segments that differ only in their offsets and width become one."""
    groups: dict[Hashable, list[Segment]] = collections.defaultdict(list)
    for number, segment in enumerate(segments):
        blank = segment._replace(steps=_without_offsets(segment.steps))
        is_rolled = segment.table.entries or segment.regroups or any(s.body for s in segment.steps)
        key = _with_width(blank, 0) if _has_free_width(segment) else blank
        groups[number if is_rolled else key].append(segment)
    rolled = []
    for group in groups.values():
        if len(group) < _FEWEST_SEGMENTS:
            rolled += group
            continue
        first, is_free = group[0], _has_free_width(group[0])
        entries = [[*_offsets(s.steps), _constant_part(s.width)] for s in group]
        names = [*(name(f"offset{k}") for k in range(len(entries[0]) - 1)), name("width")]
        table, (*offsets, width) = _tabulate(entries, names)
        segment = first._replace(steps=_with_offsets(first.steps, offsets), table=table)
        rolled.append(_with_width(segment, width) if is_free else segment)
    return rolled


def roll_sums(segment: Segment, name: Namer) -> Segment:
    """In a chain of adds, a run of terms that differ only in their offsets becomes one loop."""
    steps = list(segment.steps)
    uses = collections.Counter(operand for step in steps for operand in step.operands)

    def term_of(number: int) -> tuple[Step, ...] | None:
        step = steps[number]
        if step.function != "add" or steps[step.operands[0]].width != step.width:
            return None
        term = step.operands[1]
        private = (uses[n] == 1 or steps[n].function == "constant" for n in cone(steps, term))
        if steps[term].width != step.width or not all(private):
            return None
        body = extract(steps, term)
        is_simple = all(s.width in (1, step.width) and s.function not in _NO_TERMS for s in body)
        return body if is_simple and _offsets(body) else None

    consumed: set[int] = set()
    for last in reversed(range(len(steps))):
        terms: list[tuple[Step, ...]] = []
        chain, start = [], last
        while (
            start not in consumed and (term := term_of(start)) and (not terms or uses[start] == 1)
        ):
            if terms and _without_offsets(term) != _without_offsets(terms[0]):
                break
            terms.append(term)
            chain.append(start)
            start = steps[start].operands[0]
        if len(terms) < _FEWEST_SUMMANDS:
            continue
        entries = [_offsets(term) for term in reversed(terms)]
        table, offsets = _tabulate(entries, [name(f"summand{k}") for k in range(len(entries[0]))])
        body = _with_offsets(terms[0], offsets)
        steps[last] = steps[last]._replace(
            function="accumulate", operands=(start,), table=table, body=body
        )
        consumed.update(chain)
    stores = (number for number, step in enumerate(steps) if step.function == "store")
    return segment._replace(steps=extract(steps, *stores))


def code_size(kernel: Kernel) -> int:
    """The number of steps that the kernel will have once it is rolled."""
    rolled = (roll_sums(s, "{}#".format) for s in roll_segments(kernel.segments, "{}#".format))
    return sum(1 for segment in rolled for _ in segment.all_steps())
