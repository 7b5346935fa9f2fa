"""This pattern finds rotary position embedding. A partial one is the same rotation, of a slice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ascir.analysis.views import RESHAPE, base_of, view_of
from ascir.dialects.npu.rotary import RotaryOp
from ascir.ir import shapes, sizes
from ascir.patterns import (
    Node,
    Plan,
    Stage,
    Term,
    Value,
    before_widening,
    bindings_of,
    build,
    either,
    fused,
    op,
    pattern,
    require,
    variables,
)
from ascir.rewrite.matching.expressions import CAST
from ascir.targets.work import elements
from ascir.transforms.helpers import columns_of, half_of

x, cos, sin, a, b, first, second = variables("x cos sin a b first second")
axis, shape, pairs, turns = variables("axis shape pairs turns")

joined = either(
    op("aten.cat", (first, second), axis, bind="join"),
    op("aten.reshape", op(("aten.stack", "aten.cat"), (first, second), axis, bind="join"), shape),
)
complex_product = either(
    op("aten.mul.Tensor", op("aten.view_as_complex", pairs), turns),
    op("aten.mul.Tensor", turns, op("aten.view_as_complex", pairs)),
)


by_first, by_second = op("aten.mul.Tensor", a, cos), op("aten.mul.Tensor", b, sin)


@dataclass(frozen=True)
class _Pairs:
    """The tensor that is rotated, with the way in which its last axis holds the pairs."""

    x: Term
    interleaved: bool
    source: Value
    start: sizes.Size | None = None
    """The first column, if they are only a part of the source's last axis."""


@dataclass(frozen=True)
class _Rotation:
    x: Term
    cos: Term
    sin: Term
    interleaved: bool
    tables: Sequence[Value]


def _halves(
    join: Node, axis: int, parts: Sequence[Value], whole: Value
) -> tuple[list[Value], bool] | None:
    """Return the two halves that make up the last axis, and whether they interleave."""
    if axis != join.result.rank - 1 or parts[0].shape != parts[1].shape:
        return None
    if join.result.shape[-1] != 2:
        is_whole = join.key == "aten.cat" and join.result.shape == whole.shape
        return (list(parts), False) if is_whole else None
    if join.key == "aten.cat":  # This is how a stack decomposes.
        parts = [column.source for part in parts if (column := view_of(part, RESHAPE))]
    fits = len(parts) == 2 and all(part.shape == join.result.shape[:-1] for part in parts)
    return (list(parts), True) if fits else None


def _is_lossless(x: Value) -> bool:
    """Return whether the value is anything but a cast that may lose precision."""
    return not x.made_by(CAST) or before_widening(x) is not x


def _paired(one: Value, other: Value) -> _Pairs | None:
    """Return the pairs of which these are the first and the second elements."""
    width = one.shape[-1] if one.rank else 0
    if not width or one.shape != other.shape:
        return None
    match half_of(one), half_of(other):
        case (whole, 0, interleaved), (same, 1, also) if whole is same and interleaved == also:
            # Reshapes that follow each other are merged, so the source may have another shape.
            rows = build.reshape(whole, shapes.with_size(one.shape, one.rank - 1, 2 * width))
            return _Pairs(rows, interleaved, whole)
    # Slices are merged too, so the halves of a partial rotation are slices of the whole head.
    match columns_of(one), columns_of(other):
        case (head, start, step), (same, later, stride) if head is same and step == stride:
            if (step, later) in ((1, start + width), (2, start + 1)):
                part = build.narrow(head, head.rank - 1, start, 2 * width)
                return _Pairs(part, step == 2, head, start)
    return None


def _holds_the_pairs(value: Value, pairs: _Pairs) -> bool:
    if value.shape != pairs.x.shape:
        return False
    if pairs.start is not None:
        return columns_of(value) == (pairs.source, pairs.start, 1)
    base = base_of(value, RESHAPE, CAST, where=lambda x: x is not pairs.source and _is_lossless(x))
    return base is pairs.source


def _ordered(pairs: _Pairs, interleaved: bool) -> Term:
    """Return the pairs in the order in which the result has them."""
    if pairs.interleaved == interleaved:
        return pairs.x
    *rows, channels = pairs.x.shape
    split = (channels // 2, 2) if pairs.interleaved else (2, channels // 2)
    return build.reshape(build.transpose(build.reshape(pairs.x, (*rows, *split))), pairs.x.shape)


def _pairwise(halves: Sequence[Value], interleaved: bool) -> Iterator[_Rotation]:
    """Read `(a*cos - b*sin, a*sin + b*cos)`, which has a table entry for each pair."""
    for one in bindings_of(a * cos - b * sin, halves[0], casts=True):
        if (found := _paired(one["a"], one["b"])) and one in bindings_of(
            a * sin + b * cos, halves[1], casts=True
        ):
            tables = (one["cos"], one["sin"])
            yield _Rotation(_ordered(found, interleaved), *tables, interleaved, tables)


def _by_rotated_copy(
    x: Value, cos: Value, sin: Value, halves: Sequence[Value], interleaved: bool
) -> Iterator[_Rotation]:
    """Read `x*cos + (-b, a)*sin`."""
    for negated in bindings_of(-b, halves[0], casts=True):
        found = _paired(halves[1], negated["b"])
        if found and _holds_the_pairs(x, found):
            is_in_order = found.interleaved == interleaved
            require(is_in_order, "the pairs are joined in another order than they were taken")
            require(cos.shape[-1:] == x.shape[-1:], "the tables are not one value a channel")
            yield _Rotation(x, cos, sin, interleaved, (cos, sin))


def _by_complex_product(pairs: Value, turns: Value) -> Iterator[_Rotation]:
    if turns.dtype.kind != "complex" or turns.shape[-1:] != pairs.shape[-2:-1]:
        return
    source = base_of(pairs, RESHAPE, CAST, where=_is_lossless)
    whole = build.reshape(source, (*pairs.shape[:-2], sizes.product(pairs.shape[-2:])))
    parts = build.as_real(turns)
    real, imaginary = (build.select(parts, turns.rank, index) for index in (0, 1))
    yield _Rotation(whole, real, imaginary, True, (turns,))


def _last_axis_of(first: Value, second: Value) -> Value | None:
    """Return the tensor whose last axis holds just these two."""
    picks = [node.all_args() for x in (first, second) if (node := x.made_by("aten.select.int"))]
    if [(pick["dim"], pick["index"]) for pick in picks] != [(first.rank, 0), (first.rank, 1)]:
        return None
    whole: Value = picks[0]["self"]
    return whole if whole is picks[1]["self"] and whole.shape[-1] == 2 else None


def _by_matrices(total: Node) -> Iterator[_Rotation]:
    """Read a 2 x 2 matrix for each pair, with cosines on its diagonal and sines off it."""
    factors = [node.operands for x in total.operands if (node := x.made_by("aten.mul.Tensor"))]
    if [len(pair) for pair in factors] != [2, 2]:
        return
    for table, pairs in itertools.permutations(map(_last_axis_of, *factors)):
        if not (table and pairs and (table.shape[-2:], pairs.shape[-2:]) == ((2, 2), (1, 2))):
            continue
        if table.rank < 3 or pairs.rank < 3 or table.shape[-3] != pairs.shape[-3]:
            continue
        axis, depth = table.rank - 2, 2 * table.shape[-3]
        rows = [build.select(table, axis, row) for row in (0, 1)]
        (c0, s0), (s1, c1) = ([build.select(row, axis, n) for n in (0, 1)] for row in rows)
        cos, sin = (
            build.reshape(build.aten("stack", both, axis), (*table.shape[:-3], depth))
            for both in ((c0, c1), (build.aten("neg", s0), s1))
        )
        whole = build.reshape(before_widening(base_of(pairs, RESHAPE)), (*pairs.shape[:-3], depth))
        yield _Rotation(whole, cos, sin, True, (table,))


@pattern(
    either(
        x * cos + joined * sin,
        joined,
        op("aten.reshape", op("aten.view_as_real", complex_product), shape),
        op("aten.reshape", op("aten.add.Tensor", by_first, by_second, bind="matrices"), shape),
    ),
    casts=True,
    stage=Stage.RECOGNISE,
)
def rope(
    root: Node,
    x: Value | None,
    cos: Value,
    sin: Value,
    join: Node | None,
    axis: int,
    first: Value,
    second: Value,
    pairs: Value,
    turns: Value,
    matrices: Node | None,
) -> Plan | None:
    """Recognise rotary embedding (RoPE), on halves or on interleaved pairs.

    It may be written with a rotated copy, pair by pair, with matrices or with complex numbers.
    """
    result = root.result
    if matrices is not None:
        rotations = _by_matrices(matrices)
    elif join is None:
        rotations = _by_complex_product(pairs, turns)
    elif (found := _halves(join, axis, (first, second), result)) is None:
        return None
    else:
        rotations = _pairwise(*found) if x is None else _by_rotated_copy(x, cos, sin, *found)
    # A table of (cos, sin) pairs can be read as the rotated tensor too.
    for rotation in sorted(rotations, key=lambda found: -elements(found.x)):
        same_size = sizes.product(rotation.x.shape) == sizes.product(result.shape)
        require(same_size, "the tables enlarge the result")
        call = RotaryOp.plan(
            *(rotation.x, rotation.cos, rotation.sin),
            interleaved=rotation.interleaved,
            unit_tables=all(abs(end) <= 1 for x in rotation.tables for end in x.contents.range),
            dtype=result.dtype,
        )
        return fused(root, call)
    return None
