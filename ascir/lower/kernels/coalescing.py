"""Reshapes segments so that they move whole rows, and take those apart on the chip.

RoPE reads and writes halves, or every other element. As transfers those would be bursts of 128
bytes or of 2, and a norm before it would read each row a second time.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ascir.dialects.kernel import Access, KernelOp, SegmentBuilder, SegmentOp
from ascir.ir import DType, Shape, Size, layouts, sizes

_GRAIN = 8
"""The lanes in a block. The chip's vector unit takes a part of a row from a block's start only."""
_BLOCK = 32
_LONG_BURST = 512
_WIDEST = 8192
_MOST_PARTS = 4


def _part(new: SegmentBuilder, function: str, whole: KernelOp, start: int, width: Size) -> KernelOp:
    if whole.width == width:
        return whole
    return new.add(function, whole.dtype, width, [whole], literal=start)


def _joined(new: SegmentBuilder, function: str, a: KernelOp, b: KernelOp) -> KernelOp:
    width = a.width + b.width
    if a.function == b.function == "cast" and a.dtype.is_half:  # One cast serves both.
        return new.add("cast", a.dtype, width, [_joined(new, function, *a.inputs, *b.inputs)])
    return new.add(function, a.dtype, width, [a, b])


def _dense(access: Access, shift: int = 0) -> Access:
    return access._replace(offset=access.offset + shift, strides=(*access.strides[:-1], 1))


def _distance(a: Access, b: Access) -> int | None:
    """Return the distance in elements, if the two walk the rows of one buffer alike."""
    gap = b.offset - a.offset
    is_alike = (a.buffer, a.strides[:-1]) == (b.buffer, b.strides[:-1])
    return gap if is_alike and isinstance(gap, int) else None


def _is_plain(segment: SegmentOp) -> bool:
    indices = {index for op in segment.ops for index in op.indices}
    return not segment.table.entries and all(
        isinstance(op.width, int)
        and op.width <= _WIDEST
        and (op.width == 1 or op.width % _GRAIN == 0)
        and op.function not in ("accumulate", "lookup")
        and (op.function != "store" or op.width == segment.width != 1)
        and (op.access is None or op.dtype.is_float or op in indices)
        for op in segment.ops
    )


def _with_short_rows(segment: SegmentOp) -> SegmentOp:
    """Cut pairs into rows where no tile holds them, as after their loops were merged."""
    ops, width = segment.ops, segment.width
    is_long = not isinstance(width, int) or 2 * width > _WIDEST
    has_pairs = any(op.access and op.access.strides[-1] == 2 for op in ops)
    if not (is_long and has_pairs) or segment.reductions or segment.table.entries:
        return segment
    cuts = ((sizes.exact_quotient(width, n), n) for n in range(_LONG_BURST, 0, -_GRAIN))
    count, lanes = next((cut for cut in cuts if cut[0] is not None), (None, 0))
    if count is None or any(op.function in ("accumulate", "lookup") for op in ops):
        return segment

    def cut(op: KernelOp) -> dict[str, Any]:
        if access := op.access:
            *rows, lane = access.strides
            access = access._replace(strides=(*rows, lane * lanes, lane))
        return {"access": access, "width": 1 if op.width == 1 else lanes}

    return SegmentBuilder().copy_all(ops, cut).finish((*segment.rows, count), lanes)


def _independent_parts(segment: SegmentOp) -> Iterator[SegmentOp]:
    """Part outputs that share only a table or a weight, which would crowd the buffer together."""
    streamed = {op for op in segment.ops if op.access and 0 not in op.access.strides[:-1]}
    parts: list[tuple[list[KernelOp], set[object]]] = []
    for store in segment.stores:
        stores, used = [store], {store.address.buffer, *streamed.intersection(segment.cone(store))}
        for other in [part for part in parts if not used.isdisjoint(part[1])]:
            parts.remove(other)
            stores, used = [*other[0], *stores], used | other[1]
        parts.append((stores, used))
    for stores, _ in parts:
        if len(ops := segment.cone(*stores)) == len(segment.ops):
            yield segment
        else:
            yield SegmentBuilder().copy_all(ops).finish(segment.rows, segment.width)


def _with_fills_last(segments: Iterable[SegmentOp]) -> list[SegmentOp]:
    """Part each fill, such as a padding, from the outputs beside it, which it would hold back."""
    others, fills = list[SegmentOp](), list[SegmentOp]()
    for segment in segments:
        stores = [x for x in segment.stores if x.inputs[0].function == "constant"]
        if segment.table.entries or len(stores) in (0, len(segment.stores)):
            others.append(segment)
            continue
        for found, own in (
            (others, [x for x in segment.stores if x not in stores]),
            (fills, stores),
        ):
            found.append(
                SegmentBuilder().copy_all(segment.cone(*own)).finish(segment.rows, segment.width)
            )
    return others + fills


def _with_rows_as_lanes(segment: SegmentOp) -> SegmentOp:
    """Make one row of all heads. Otherwise a norm over them before a RoPE runs once a head."""
    count, reductions = segment.rows[-1], segment.reductions
    if not reductions or not isinstance(count, int) or count == 1 or segment.regroups:
        return segment
    if any(index.address.strides[-2] != 0 for op in segment.ops for index in op.indices):
        return segment
    span = count * segment.width * segment.stores[0].address.strides[-1]
    if any(op.inputs[0].width != span for op in reductions):
        return segment
    new, whole_row = SegmentBuilder(), set(segment.cone(*reductions))
    for op in segment.ops:
        width = op.width if op in whole_row or op.width == 1 else op.width * count
        if not op.access:
            new.copy(op, width=width)
            continue
        *outer, row, lane = op.access.strides
        access = op.access._replace(strides=(*(outer or [0]), lane))
        if row == (0 if width == op.width else lane * op.width):
            new.copy(op, width=width, access=access)
        elif row == 0 and op.function != "store":
            new.copies[op] = new.add("repeat", op.dtype, width, [new.copy(op, access=access)])
        else:
            return segment
    return new.finish(segment.rows[:-1] or (1,), segment.width * count)


def _with_joined_stores(segment: SegmentOp) -> SegmentOp:
    """Join short stores in pairs. That takes all of them or none, since a segment has one width."""
    width, stores, pairs = segment.width, list(segment.stores), []
    assert isinstance(width, int)
    while stores:
        first = min(stores, key=lambda store: sizes.typical(store.address.offset + 1))
        stores.remove(first)
        stride = first.address.strides[-1]
        function, gap = ("interleave", 1) if stride == 2 else ("concat", width)
        is_short = stride == 2 or (stride == 1 and width * first.dtype.size < _LONG_BURST)
        alike = (x for x in stores if (x.address.strides[-1], x.indices) == (stride, first.indices))
        second = next((x for x in alike if _distance(first.address, x.address) == gap), None)
        if second is None or not is_short:
            return segment
        stores.remove(second)
        pairs.append((function, first, second))
    new = SegmentBuilder().copy_all(op for op in segment.ops if op.function != "store")
    for function, first, second in pairs:
        whole = _joined(new, function, new.copies[first.inputs[0]], new.copies[second.inputs[0]])
        inputs = [whole, *(new.copies[index] for index in first.indices)]
        new.copy(first, inputs=inputs, width=2 * width, access=_dense(first.address))
    return new.finish(segment.rows, 2 * width)


def _accesses_over(segment: SegmentOp, rows: Shape) -> dict[KernelOp, Access] | None:
    """Return each access with the segment's loops split into `rows`, if they all allow that."""
    found = {}
    for op in segment.ops:
        if access := op.access:
            if (strides := layouts.view_strides(segment.rows, access.strides[:-1], rows)) is None:
                return None
            found[op] = access._replace(strides=(*strides, access.strides[-1]))
    return found


def _side_by_side(left: SegmentOp, right: SegmentOp) -> SegmentOp | None:
    """Join two segments that write neighbouring short parts of a row, as a partial RoPE does."""
    if len(left.stores) != 1 or len(right.stores) != 1:
        return None
    rows, (first,), (second,) = max(left.rows, right.rows, key=len), left.stores, right.stores
    ours, theirs = _accesses_over(left, rows), _accesses_over(right, rows)
    if not (ours and theirs and _is_plain(left) and _is_plain(right)):
        return None
    accesses, width = ours | theirs, left.width + right.width
    assert isinstance(width, int) and isinstance(left.width, int) and isinstance(right.width, int)
    if (
        _distance(accesses[first], accesses[second]) != left.width
        or [ours[x] for x in first.indices] != [theirs[x] for x in second.indices]
        or {accesses[first].strides[-1], accesses[second].strides[-1]} != {1}
        or min(left.width, right.width) * first.dtype.size >= _LONG_BURST
        or width * first.dtype.size > 2 * _LONG_BURST
        or sum(op.function == "concat" for op in left.ops) >= _MOST_PARTS - 1
        # Huawei's compiler crashes on some joins of joins that meet inside a block.
        or (left.regroups and left.width * first.dtype.size % _BLOCK != 0)
    ):
        return None
    ops = (*left.cone(first.inputs[0]), *right.cone(second.inputs[0]))
    new = SegmentBuilder().copy_all(ops, lambda op: {"access": accesses.get(op)})
    whole = _joined(new, "concat", new.copies[first.inputs[0]], new.copies[second.inputs[0]])
    inputs = [whole, *(new.copy(index, access=accesses[index]) for index in first.indices)]
    new.copy(first, inputs=inputs, width=width, access=_dense(accesses[first]))
    return new.finish(rows, width)


def _pair_start(
    load: KernelOp, loads: Sequence[KernelOp], rows: Shape, last: Size | None
) -> int | None:
    """Return where the pairs begin of which a load takes one element each, if all may be read."""
    access, width = load.address, load.width
    others = [(_distance(access, x.address), x.address.strides[-1], x.width) for x in loads]
    for shift, partner in ((0, 1), (-1, -1)):
        if (partner, 2, width) in others or (shift, 1, 2 * width) in others:
            return shift
    if isinstance(access.offset, int) and access.offset % 2:
        return -1
    extents = zip((*rows, width), access.strides, strict=True)
    reach = access.offset + sizes.total((n - 1) * stride for n, stride in extents)
    return 0 if last is not None and isinstance(room := last - reach, int) and room > 0 else None


def _whole_loads(
    segment: SegmentOp, lasts: Sequence[Size | None]
) -> dict[KernelOp, tuple[Access, int]]:
    """Return, for each load that is a part of a longer run, that run's access and width."""
    loads = [op for op in segment.ops if op.function == "load" and op.width != 1]
    families: dict[Access, list[tuple[int, int, KernelOp]]] = collections.defaultdict(list)
    for load in loads:
        access = load.address
        stride, shift = access.strides[-1], 0
        if stride == 2:
            found = _pair_start(load, loads, segment.rows, lasts[access.buffer])
            stride, shift = (0, 0) if found is None else (2, found)
        if stride in (1, 2):
            head = next((x for x in families if _distance(x, access) is not None), access)
            start, length = (_distance(head, access) or 0) + shift, stride * load.width
            assert isinstance(length, int)
            families[head].append((start, start + length, load))
    wholes: dict[KernelOp, tuple[Access, int]] = {}
    for head, spans in families.items():
        runs: list[tuple[int, int, list[KernelOp]]] = []
        for start, end, load in sorted(spans, key=lambda span: (span[0], -span[1])):
            low, high, members = runs[-1] if runs else (0, 0, [])
            is_short = min(high - low, end - start) * load.dtype.size < _LONG_BURST
            touches = members and (start < high or (start == high and is_short))
            if touches and (start - low) % _GRAIN == 0 and end - low <= _WIDEST:
                runs[-1] = low, max(high, end), [*members, load]
            else:
                runs.append((start, end, [load]))
        for low, high, members in runs:
            wholes |= dict.fromkeys(members, (_dense(head, low), high - low))
    return {load: whole for load, whole in wholes.items() if whole != (load.access, load.width)}


def _with_whole_loads(segment: SegmentOp, lasts: Sequence[Size | None]) -> SegmentOp:
    wholes, new = _whole_loads(segment, lasts), SegmentBuilder()
    if not (wholes or segment.regroups):
        return segment

    def taken(load: KernelOp, dtype: DType) -> KernelOp:
        access, width = wholes[load]
        row, start = (
            new.add("load", load.dtype, width, (), access),
            _distance(access, load.address) or 0,
        )
        if dtype is not load.dtype:  # One cast serves all the parts.
            row = new.add("cast", dtype, width, [row])
        if load.address.strides[-1] == 1:
            return _part(new, "slice", row, start, load.width)
        pairs = _part(new, "slice", row, start - start % 2, 2 * load.width)
        return _part(new, "alternate", pairs, start % 2, load.width)

    for op in segment.ops:
        source = op.inputs[0] if op.function == "cast" else op
        parts = [new.copies[x] for x in op.inputs]
        if source in wholes and op.dtype.is_float:
            new.copies[op] = taken(source, op.dtype)
        elif op.function in ("interleave", "concat") and _undoes(op, *parts):
            new.copies[op] = parts[0].inputs[0]
        else:
            new.copy(op)
    return new.finish(segment.rows, segment.width)


def _undoes(join: KernelOp, first: KernelOp, second: KernelOp) -> bool:
    """Return whether the join gives back the row that its two parts were taken from."""
    taking, gap = ("alternate", 1) if join.function == "interleave" else ("slice", first.width)
    if not (first.function == second.function == taking and first.inputs == second.inputs):
        return False
    starts = first.literal("start"), second.literal("start")
    return starts == (0, gap) and first.inputs[0].width == join.width


def coalesced(segments: Sequence[SegmentOp], lasts: Sequence[Size | None]) -> list[SegmentOp]:
    """Return segments with longer transfers. `lasts` has the highest address of each buffer."""
    found: list[SegmentOp] = []
    for is_plain, run in itertools.groupby(
        map(_with_short_rows, _with_fills_last(segments)), _is_plain
    ):
        if not is_plain:
            found += run
            continue
        parts = (part for segment in run for part in _independent_parts(segment))
        rows: list[SegmentOp] = []
        for part in map(_with_joined_stores, map(_with_rows_as_lanes, parts)):
            near = range(max(len(rows) - _MOST_PARTS, 0), len(rows))
            pairs = ((n, _side_by_side(rows[n], part)) for n in near)
            place, both = next(((n, x) for n, x in pairs if x), (len(rows), part))
            rows[place : place + 1] = [both]
        found += (_with_whole_loads(segment, lasts) for segment in rows)
    return found
