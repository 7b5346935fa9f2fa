"""Reshapes segments so that they move whole rows, and take those apart on the chip.

RoPE reads and writes halves, or every other element. As transfers those would be bursts of 128
bytes or of 2, and a norm before it would read each row a second time.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence

from ascir.dialects.kernel import REDUCTIONS, Access, Segment, Step
from ascir.dialects.kernel.launch import cone, extract
from ascir.ir import DType, Size, layouts, sizes

_GRAIN = 8
"""Lanes. The chip's vector unit takes a part of a row from a block's start only."""
_BLOCK = 32
_LONG_BURST = 512
_WIDEST = 8192
_MOST_PARTS = 4


class _Steps:
    """A list of steps in the making, without duplicates."""

    def __init__(self) -> None:
        self.list: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self.list)
            self.list.append(step)
        return self._numbers[step]

    def extend(self, steps: Sequence[Step]) -> list[int]:
        numbers: list[int] = []
        for step in steps:
            numbers.append(self.add(step.renumbered(numbers)))
        return numbers

    def part(self, function: str, whole: int, start: int, width: int) -> int:
        source = self.list[whole]
        if source.width == width:
            return whole
        return self.add(Step(function, source.dtype, width, (whole,), start=start))

    def joined(self, function: str, first: int, second: int) -> int:
        a, b = self.list[first], self.list[second]
        width = a.width + b.width
        if a.function == b.function == "cast" and a.dtype.is_half:  # One cast serves both.
            whole = self.joined(function, a.operands[0], b.operands[0])
            return self.add(a._replace(width=width, operands=(whole,)))
        return self.add(Step(function, a.dtype, width, (first, second)))

    def finished(self) -> tuple[Step, ...]:
        return extract(self.list, *(n for n, s in enumerate(self.list) if s.function == "store"))


def _access(step: Step) -> Access:
    assert step.access is not None
    return step.access


def _with_lanes(step: Step, width: Size, shift: int = 0) -> Step:
    """The load or store of a dense row."""
    access = _access(step)
    moved = access._replace(offset=access.offset + shift, strides=(*access.strides[:-1], 1))
    return step._replace(width=width, access=moved)


def _distance(first: Step, second: Step) -> int | None:
    """In elements, if the two walk the rows of one buffer alike."""
    a, b = _access(first), _access(second)
    gap = b.offset - a.offset
    is_alike = (a.buffer, a.strides[:-1]) == (b.buffer, b.strides[:-1])
    return gap if is_alike and isinstance(gap, int) else None


def _is_plain(segment: Segment) -> bool:
    indices = {index for step in segment.steps for index in step.indices}
    return not segment.table.entries and all(
        isinstance(step.width, int)
        and step.width <= _WIDEST
        and (step.width == 1 or step.width % _GRAIN == 0)
        and step.function not in ("accumulate", "lookup")
        and (step.function != "store" or step.width == segment.width != 1)
        and (step.access is None or step.dtype.is_float or number in indices)
        for number, step in enumerate(segment.steps)
    )


def _with_short_rows(segment: Segment) -> Segment:
    """Pairs in a row that no tile holds, as after its loops were merged, are cut into rows."""
    steps, width = segment.steps, segment.width
    is_long = not isinstance(width, int) or 2 * width > _WIDEST
    has_pairs = any(step.access and step.access.strides[-1] == 2 for step in steps)
    if not (is_long and has_pairs) or segment.reduces or segment.table.entries:
        return segment
    cuts = ((sizes.exact_quotient(width, n), n) for n in range(_LONG_BURST, 0, -_GRAIN))
    count, lanes = next((cut for cut in cuts if cut[0] is not None), (None, 0))
    if count is None or any(step.body or step.function == "lookup" for step in steps):
        return segment

    def cut(step: Step) -> Step:
        if access := step.access:
            *rows, lane = access.strides
            step = step._replace(access=access._replace(strides=(*rows, lane * lanes, lane)))
        return step if step.width == 1 else step._replace(width=lanes)

    return Segment((*segment.rows, count), lanes, tuple(map(cut, steps)))


def _independent_parts(segment: Segment) -> Iterator[Segment]:
    """Outputs that share only a table or a weight would crowd each other out of the buffer."""
    steps = segment.steps
    streams = {n for n, s in enumerate(steps) if s.access and 0 not in s.access.strides[:-1]}
    parts: list[tuple[list[int], set[object]]] = []
    for store in segment.stores:
        buffer = ("written", _access(steps[store]).buffer)
        stores, used = [store], {buffer, *streams.intersection(cone(steps, store))}
        for other in [part for part in parts if not used.isdisjoint(part[1])]:
            parts.remove(other)
            stores, used = [*other[0], *stores], used | other[1]
        parts.append((stores, used))
    for stores, _ in parts:
        yield segment._replace(steps=extract(steps, *stores))


def _with_rows_as_lanes(segment: Segment) -> Segment:
    """A norm over all heads before a RoPE of each: with heads as rows, it runs once a head."""
    steps, count = segment.steps, segment.rows[-1]
    reductions = [n for n, step in enumerate(steps) if step.function in REDUCTIONS]
    if not reductions or not isinstance(count, int) or count == 1 or segment.regroups:
        return segment
    if any(_access(steps[n]).strides[-2] != 0 for step in steps for n in step.indices):
        return segment
    whole_row = set(cone(steps, *reductions))
    span = count * segment.width * _access(steps[segment.stores[0]]).strides[-1]
    if any(steps[steps[n].operands[0]].width != span for n in reductions):
        return segment
    new, rows = _Steps(), segment.rows[:-1] or (1,)
    numbers: list[int] = []
    for number, step in enumerate(steps):
        width = step.width if number in whole_row or step.width == 1 else step.width * count
        step, is_repeated = step.renumbered(numbers), False
        if access := step.access:
            *outer, row, lane = access.strides
            if row != (0 if width == step.width else lane * step.width):
                if row != 0 or step.function == "store":
                    return segment
                is_repeated = True
            step = step._replace(access=access._replace(strides=(*(outer or [0]), lane)))
        if is_repeated:
            step = Step("repeat", step.dtype, operands=(new.add(step),))
        numbers.append(new.add(step._replace(width=width)))
    return Segment(rows, segment.width * count, new.finished())


def _with_joined_stores(segment: Segment) -> Segment:
    """All stores, or none: a segment has one width."""
    steps, width = segment.steps, segment.width
    assert isinstance(width, int)
    new = _Steps()
    numbers = new.extend([s if s.function != "store" else s._replace(function="") for s in steps])
    stores = [steps[number] for number in segment.stores]
    while stores:
        first = min(stores, key=lambda store: sizes.typical(_access(store).offset + 1))
        stores.remove(first)
        stride = _access(first).strides[-1]
        function, gap = ("interleave", 1) if stride == 2 else ("concat", width)
        is_short = stride == 2 or (stride == 1 and width * first.dtype.size < _LONG_BURST)
        alike = (
            s for s in stores if (_access(s).strides[-1], s.indices) == (stride, first.indices)
        )
        second = next((s for s in alike if _distance(first, s) == gap), None)
        if second is None or not is_short:
            return segment
        stores.remove(second)
        whole = new.joined(function, numbers[first.operands[0]], numbers[second.operands[0]])
        indices = (numbers[index] for index in first.indices)
        new.add(_with_lanes(first, 2 * width)._replace(operands=(whole, *indices)))
    return Segment(segment.rows, 2 * width, new.finished())


def _over_rows(segment: Segment, rows: Sequence[Size]) -> Segment | None:
    """With its loops split as those of another segment are."""
    steps = []
    for step in segment.steps:
        if access := step.access:
            strides = layouts.view_strides(segment.rows, access.strides[:-1], tuple(rows))
            if strides is None:
                return None
            step = step._replace(access=access._replace(strides=(*strides, access.strides[-1])))
        steps.append(step)
    return segment._replace(rows=tuple(rows), steps=tuple(steps))


def _side_by_side(left: Segment, right: Segment) -> Segment | None:
    """One segment for two that write neighbouring short parts of a row, as a partial RoPE does."""
    rows = max(left.rows, right.rows, key=len)
    pair = [x for x in (_over_rows(left, rows), _over_rows(right, rows)) if x and _is_plain(x)]
    if len(pair) < 2 or any(len(x.stores) != 1 for x in pair):
        return None
    first, second = (x.steps[x.stores[0]] for x in pair)
    width = left.width + right.width
    assert isinstance(width, int) and isinstance(left.width, int) and isinstance(right.width, int)
    indices = [[x.steps[n] for n in x.steps[x.stores[0]].indices] for x in pair]
    if (
        _distance(first, second) != left.width
        or indices[0] != indices[1]
        or {_access(first).strides[-1], _access(second).strides[-1]} != {1}
        or min(left.width, right.width) * first.dtype.size >= _LONG_BURST
        or width * first.dtype.size > 2 * _LONG_BURST
        or sum(step.function == "concat" for step in left.steps) >= _MOST_PARTS - 1
        # Huawei's compiler crashes on some joins of joins that meet inside a block.
        or (left.regroups and left.width * first.dtype.size % _BLOCK != 0)
    ):
        return None
    new = _Steps()
    values = [new.extend(extract(x.steps, x.steps[x.stores[0]].operands[0]))[-1] for x in pair]
    operands = new.joined("concat", *values), *map(new.add, indices[0])
    new.add(_with_lanes(first, width)._replace(operands=operands))
    return Segment(tuple(rows), width, new.finished())


def _pair_start(load: Step, loads: Sequence[Step], segment: Segment, last: Size) -> int | None:
    """Where the pairs begin of which a load takes one element each, if all of them may be read."""
    access, width = _access(load), load.width
    others = [(_distance(load, x), _access(x).strides[-1], x.width) for x in loads]
    for shift, partner in ((0, 1), (-1, -1)):
        if (partner, 2, width) in others or (shift, 1, 2 * width) in others:
            return shift
    if isinstance(access.offset, int) and access.offset % 2:
        return -1
    extents = zip((*segment.rows, width), access.strides, strict=True)
    room = last - access.offset - sizes.total((n - 1) * stride for n, stride in extents)
    return 0 if isinstance(room, int) and room > 0 else None


def _whole_loads(segment: Segment, lasts: Sequence[Size]) -> dict[Step, tuple[Step, int]]:
    """For a load that is a part of a longer run, the load of that run and its place in there."""
    loads = [s for s in segment.steps if s.function == "load" and s.width != 1]
    families: dict[Step, list[tuple[int, int, Step]]] = collections.defaultdict(list)
    for load in loads:
        stride, shift = _access(load).strides[-1], 0
        if stride == 2:
            found = _pair_start(load, loads, segment, lasts[_access(load).buffer])
            stride, shift = (0, 0) if found is None else (2, found)
        if stride in (1, 2):
            head = next((x for x in families if _distance(x, load) is not None), load)
            start, length = (_distance(head, load) or 0) + shift, stride * load.width
            assert isinstance(length, int)
            families[head].append((start, start + length, load))
    wholes: dict[Step, tuple[Step, int]] = {}
    for head, spans in families.items():
        runs: list[tuple[int, int, list[Step]]] = []
        for start, end, load in sorted(spans, key=lambda span: (span[0], -span[1])):
            low, high, members = runs[-1] if runs else (0, 0, [])
            is_short = min(high - low, end - start) * load.dtype.size < _LONG_BURST
            touches = members and (start < high or (start == high and is_short))
            if touches and (start - low) % _GRAIN == 0 and end - low <= _WIDEST:
                runs[-1] = low, max(high, end), [*members, load]
            else:
                runs.append((start, end, [load]))
        for low, high, members in runs:
            whole = _with_lanes(head, high - low, low)
            wholes |= {load: (whole, _distance(whole, load) or 0) for load in members}
    return {load: found for load, found in wholes.items() if found[0] != load}


def _with_whole_loads(segment: Segment, lasts: Sequence[Size]) -> Segment:
    wholes, new = _whole_loads(segment, lasts), _Steps()
    numbers: list[int] = []

    def taken(load: Step, dtype: DType) -> int:
        (whole, start), width = wholes[load], load.width
        assert isinstance(width, int)
        row = new.add(whole)
        if dtype is not load.dtype:  # One cast serves all the parts.
            row = new.add(Step("cast", dtype, whole.width, (row,)))
        if _access(load).strides[-1] == 1:
            return new.part("slice", row, start, width)
        pairs = new.part("slice", row, start - start % 2, 2 * width)
        return new.part("alternate", pairs, start % 2, width)

    for step in segment.steps:
        source = segment.steps[step.operands[0]] if step.function == "cast" else step
        if source in wholes and step.dtype.is_float:
            numbers.append(taken(source, step.dtype))
            continue
        step = step.renumbered(numbers)
        parts = [new.list[operand] for operand in step.operands]
        is_idle = step.function in ("interleave", "concat") and _undoes(step, *parts)
        is_idle = is_idle and new.list[parts[0].operands[0]].width == step.width
        numbers.append(parts[0].operands[0] if is_idle else new.add(step))
    return segment._replace(steps=new.finished())


def _undoes(join: Step, first: Step, second: Step) -> bool:
    taking, gap = ("alternate", 1) if join.function == "interleave" else ("slice", first.width)
    is_pair = first.function == second.function == taking and first.operands == second.operands
    return is_pair and (first.start, second.start) == (0, gap)


def coalesced(segments: Sequence[Segment], lasts: Sequence[Size]) -> list[Segment]:
    """`lasts` has the highest address of each buffer."""
    found: list[Segment] = []
    for is_plain, run in itertools.groupby(map(_with_short_rows, segments), _is_plain):
        if not is_plain:
            found += run
            continue
        parts = (part for segment in run for part in _independent_parts(segment))
        rows: list[Segment] = []
        for part in map(_with_joined_stores, map(_with_rows_as_lanes, parts)):
            near = range(max(len(rows) - _MOST_PARTS, 0), len(rows))
            pairs = ((n, _side_by_side(rows[n], part)) for n in near)
            place, both = next(((n, x) for n, x in pairs if x), (len(rows), part))
            rows[place : place + 1] = [both]
        found += (_with_whole_loads(segment, lasts) for segment in rows)
    return found
