"""Rotary position embedding. A partial one is the same rotation, of a slice."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from ascir.rewrite.matching.expressions import float_cast
from ascir.targets.work import elements
from ascir.transforms.helpers import half_of, viewed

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
    """The two halves that make up the last axis, and whether they interleave."""
    if axis != join.result.rank - 1 or parts[0].shape != parts[1].shape:
        return None
    if join.result.shape[-1] != 2:
        return (
            (list(parts), False)
            if join.key == "aten.cat" and join.result.shape == whole.shape
            else None
        )
    if join.key == "aten.cat":  # A stack, decomposed.
        columns = [part.made_by("aten.reshape") for part in parts]
        parts = [viewed(column) for column in columns if column]
    fits = len(parts) == 2 and all(part.shape == join.result.shape[:-1] for part in parts)
    return (list(parts), True) if fits else None


def _columns(value: Value) -> tuple[Value, sizes.Size, int] | None:
    """The tensor from whose last axis this is a slice, the first column, and the step."""
    if (node := before_widening(value).made_by("aten.slice.Tensor")) is None:
        return None
    source, dim, start, _, step = node.args("self", "dim", "start", "end", "step")
    is_plain = dim == value.rank - 1 and start is not None and node.bounds.at_most(0, start)
    return (before_widening(source), start, step) if is_plain else None


def _paired(one: Value, other: Value) -> _Pairs | None:
    """The pairs of which these are the first and the second elements."""
    width = one.shape[-1] if one.rank else 0
    if not width or one.shape != other.shape:
        return None
    match half_of(one), half_of(other):
        case (whole, 0, interleaved), (same, 1, also) if whole is same and interleaved == also:
            # Reshapes that follow each other are merged, so the source may have another shape.
            rows = build.reshape(whole, shapes.with_size(one.shape, one.rank - 1, 2 * width))
            return _Pairs(rows, interleaved, whole)
    # Slices are merged too, so the halves of a partial rotation are slices of the whole head.
    match _columns(one), _columns(other):
        case (head, start, step), (same, later, stride) if head is same and step == stride:
            if (step, later) in ((1, start + width), (2, start + 1)):
                return _Pairs(
                    build.narrow(head, head.rank - 1, start, 2 * width), step == 2, head, start
                )
    return None


def _is_same(value: Value, pairs: _Pairs) -> bool:
    if value.shape != pairs.x.shape:
        return False
    if pairs.start is not None:
        return _columns(value) == (pairs.source, pairs.start, 1)
    while value is not pairs.source and (reshape := value.made_by("aten.reshape")):
        value = before_widening(viewed(reshape))
    return value is pairs.source


def _ordered(pairs: _Pairs, interleaved: bool) -> Term:
    """The pairs in the order in which the result has them."""
    if pairs.interleaved == interleaved:
        return pairs.x
    *rows, channels = pairs.x.shape
    split = (channels // 2, 2) if pairs.interleaved else (2, channels // 2)
    return build.reshape(build.transpose(build.reshape(pairs.x, (*rows, *split))), pairs.x.shape)


def _pairwise(halves: Sequence[Value], interleaved: bool) -> Iterator[_Rotation]:
    """`(a*cos - b*sin, a*sin + b*cos)`, with a table entry for each pair."""
    for one in bindings_of(a * cos - b * sin, halves[0], casts=True):
        if (found := _paired(one["a"], one["b"])) and one in bindings_of(
            a * sin + b * cos, halves[1], casts=True
        ):
            tables = (one["cos"], one["sin"])
            yield _Rotation(_ordered(found, interleaved), *tables, interleaved, tables)


def _by_turning(
    x: Value, cos: Value, sin: Value, halves: Sequence[Value], interleaved: bool
) -> Iterator[_Rotation]:
    """`x*cos + (-b, a)*sin`."""
    for negated in bindings_of(-b, halves[0], casts=True):
        found = _paired(halves[1], negated["b"])
        if found and _is_same(x, found):
            require(
                found.interleaved == interleaved,
                "the pairs are joined in another order than they were taken",
            )
            require(cos.shape[-1:] == x.shape[-1:], "the tables are not one value a channel")
            yield _Rotation(x, cos, sin, interleaved, (cos, sin))


def _by_complex_product(pairs: Value, turns: Value) -> Iterator[_Rotation]:
    if turns.dtype.kind != "complex" or turns.shape[-1:] != pairs.shape[-2:-1]:
        return
    source = pairs
    while (step := source.made_by("aten.reshape") or (float_cast(source) or (None,))[0]) and (
        viewed(step).dtype.size <= source.dtype.size
    ):
        source = viewed(step)
    whole = build.reshape(source, (*pairs.shape[:-2], sizes.product(pairs.shape[-2:])))
    parts = build.as_real(turns)
    real, imaginary = (build.select(parts, turns.rank, index) for index in (0, 1))
    yield _Rotation(whole, real, imaginary, True, (turns,))


def _last_axis_of(first: Value, second: Value) -> Value | None:
    """The tensor whose last axis holds just these two."""
    picks = [node.all_args() for x in (first, second) if (node := x.made_by("aten.select.int"))]
    if [(pick["dim"], pick["index"]) for pick in picks] != [(first.rank, 0), (first.rank, 1)]:
        return None
    whole: Value = picks[0]["self"]
    return whole if whole is picks[1]["self"] and whole.shape[-1] == 2 else None


def _by_matrices(total: Node) -> Iterator[_Rotation]:
    """A 2 x 2 matrix for each pair: its diagonal is the cosines, and the rest are the sines."""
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
        source = pairs
        while step := source.made_by("aten.reshape"):
            source = viewed(step)
        whole = build.reshape(before_widening(source), (*pairs.shape[:-3], depth))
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
        rotations = _pairwise(*found) if x is None else _by_turning(x, cos, sin, *found)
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
