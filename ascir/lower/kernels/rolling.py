"""Rolls repeated code into loops over tables of offsets.

The Ascend compiler takes about 0.16 s for each unrolled segment, and 0.2 s for any table loop.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ascir.dialects.kernel import KernelFuncOp, KernelOp, SegmentBuilder, SegmentOp, Table
from ascir.dialects.kernel.ops import ApplyOp, ConstantOp, LoadOp, LookupOp
from ascir.dialects.kernel.segment_builder import Changes
from ascir.ir import Size, sizes

_FEWEST_SEGMENTS = 3
_FEWEST_SUMMANDS = 4
_IN_TERMS = LoadOp, LookupOp, ApplyOp
_WIDEST_SHARED = 1024
"""Wider segments share a loop only with their equals, so that their columns spread over cores."""

Namer = Callable[[str], str]
"""A function that makes the name of a table's variable out of a stem."""


def _constant_part(size: Size) -> int:
    return dict(sizes.terms_of(size)).get((), 0)


def _offsets(ops: Sequence[KernelOp]) -> list[int]:
    return [_constant_part(op.access.offset) for op in ops if op.access]


def _pattern(ops: Sequence[KernelOp], free_width: Size | None = None) -> Hashable:
    """Return a value that is equal for code that differs only in its offsets and in one width."""
    numbers = {op: number for number, op in enumerate(ops)}
    return tuple(
        (
            *(op.function, op.dtype, None if op.width == free_width else op.width),
            op.access and op.access._replace(offset=op.access.offset - _offsets([op])[0]),
            op.LITERAL and op.properties[op.LITERAL],
            *map(numbers.__getitem__, op.inputs),
        )
        for op in ops
    )


def _moving(ops: Sequence[KernelOp], offsets: Sequence[Size], widths: dict[Size, Size]) -> Changes:
    """Return the changes that replace the constant part of each offset, and some widths."""
    parts = dict(zip((op for op in ops if op.access), offsets, strict=True))

    def changes(op: KernelOp) -> dict[str, Any]:
        access = op.access
        if access:
            access = access._replace(offset=access.offset - _offsets([op])[0] + parts[op])
        return {"access": access, "width": widths.get(op.width, op.width)}

    return changes


def _tabulate(entries: Sequence[Sequence[int]], names: Sequence[str]) -> tuple[Table, list[Size]]:
    """Return a table of the columns that vary, and what stands for each column in the loop."""
    varying: dict[tuple[int, ...], str] = {}
    stand_ins: list[Size] = []
    for column, name in zip(zip(*entries, strict=True), names, strict=True):
        is_fixed = len(set(column)) == 1
        stand_ins.append(column[0] if is_fixed else sizes.symbol(varying.setdefault(column, name)))
    rows = tuple(zip(*varying, strict=True)) or ((),) * len(entries)
    return Table(tuple(varying.values()), rows), stand_ins


def _free_width(segment: SegmentOp) -> Size | None:
    """Return the segment's width, if it may differ from those of the others in its loop."""
    is_narrow = isinstance(segment.width, int) and 1 < segment.width <= _WIDEST_SHARED
    return segment.width if is_narrow and not segment.reductions else None


def roll_segments(segments: Sequence[SegmentOp], name: Namer) -> list[SegmentOp]:
    """Make one segment of those that differ only in their offsets and width."""
    if len(segments) < _FEWEST_SEGMENTS:
        return list(segments)
    groups: dict[Hashable, list[SegmentOp]] = collections.defaultdict(list)
    for segment in segments:
        key: Hashable = segment
        if not (segment.table.entries or segment.regroups or any(op.regions for op in segment.ops)):
            free = _free_width(segment)
            width = segment.width if free is None else None
            key = segment.rows, width, segment.literal("tile"), _pattern(segment.ops, free)
        groups[key].append(segment)
    rolled = []
    for group in groups.values():
        if len(group) < _FEWEST_SEGMENTS:
            rolled += group
            continue
        first = group[0]
        entries = [[*_offsets(x.ops), _constant_part(x.width)] for x in group]
        names = [*(name(f"offset{k}") for k in range(len(entries[0]) - 1)), name("width")]
        table, (*offsets, width) = _tabulate(entries, names)
        widths = {first.width: width if _free_width(first) else first.width}
        new = SegmentBuilder().copy_all(first.ops, _moving(first.ops, offsets, widths))
        rolled.append(new.finish(first.rows, widths[first.width], table))
    return rolled


def _sums(segment: SegmentOp) -> dict[KernelOp, tuple[KernelOp, list[list[KernelOp]]]]:
    """Return, by its last add, the start and the terms of each chain that is worth a loop."""
    uses = collections.Counter(x for op in segment.ops for x in op.inputs)

    def term_of(op: KernelOp) -> list[KernelOp] | None:
        if op.function != "add" or any(x.width != op.width for x in op.inputs):
            return None
        term = segment.cone(op.inputs[1])
        is_simple = all(
            isinstance(x, ConstantOp)
            or (isinstance(x, _IN_TERMS) and uses[x] == 1 and x.width in (1, op.width))
            for x in term
        )
        return term if is_simple and _offsets(term) else None

    found, consumed = {}, set[KernelOp]()
    for last in reversed(segment.ops):
        terms: list[list[KernelOp]] = []
        chain, start = [], last
        while (
            start not in consumed and (term := term_of(start)) and (not terms or uses[start] == 1)
        ):
            if terms and _pattern(term) != _pattern(terms[0]):
                break
            terms.append(term)
            chain.append(start)
            start = start.inputs[0]
        if len(terms) >= _FEWEST_SUMMANDS:
            found[last] = start, terms[::-1]
            consumed.update(chain)
    return found


def roll_sums(segment: SegmentOp, name: Namer) -> SegmentOp:
    """In a chain of adds, make one loop of a run of terms that differ only in their offsets."""
    if not (sums := _sums(segment)):
        return segment
    new = SegmentBuilder()
    for op in segment.ops:
        if op not in sums:
            new.copy_all([op])
            continue
        start, terms = sums[op]
        entries, body = list(map(_offsets, terms)), terms[-1]
        table, offsets = _tabulate(entries, [name(f"summand{k}") for k in range(len(entries[0]))])
        changes = _moving(body, offsets, {})
        new.copies[op] = new.accumulate(new.copies[start], table, body, body[-1], changes)
    return new.finish(segment.rows, segment.width, segment.table)


def is_within(kernel: KernelFuncOp, most_operations: int) -> bool:
    """Return whether the kernel has at most so many operations once it is rolled."""
    if sum(len(segment.all_ops) for segment in kernel.segments) <= most_operations:
        return True
    rolled = (roll_sums(x, "{}#".format) for x in roll_segments(kernel.segments, "{}#".format))
    return sum(len(segment.all_ops) for segment in rolled) <= most_operations
