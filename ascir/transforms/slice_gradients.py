"""Turns the gradients of a tensor's slices into one `cat`.

Autograd pads each with zeros to the size of the whole, and adds those up.
"""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ascir.dialects.torch import build
from ascir.ir import Size, Term, require, shapes, sizes
from ascir.rewrite import Node, Plan, Value, rule, rule_pass

_PADDINGS = ("aten.slice_backward", "aten.select_backward")
_MOST_OVERLAP = 16
"""The number of parts into which the other slices may cut a slice, on average."""


class _Piece(NamedTuple):
    gradient: Term
    axis: int
    start: Size
    end: Size


def _addends(root: Node) -> Iterator[Value]:
    pending = [root.result]
    while pending:
        value = pending.pop()
        add = (value is root.result or value.is_only_used_once) and value.made_by("aten.add.Tensor")
        if add and [x.type for x in add.operands] == [value.type] * 2 and add.arg("alpha") == 1:
            pending += add.args("other", "self")
        else:
            yield value


def _piece(value: Value, root: Node) -> _Piece | None:
    if (padding := value.made_by(*_PADDINGS)) is None:
        return None
    given, at_most = padding.all_args(), root.bounds.at_most
    gradient, axis = given["grad_output"], given["dim"] % value.rank
    size, start = value.shape[axis], given["index" if "index" in given else "start"]
    if "index" in given:
        gradient = build.reshape(gradient, shapes.with_size(value.shape, axis, 1))
    start = start + size if at_most(start, -1) else start
    end = start + gradient.shape[axis]
    is_run = given.get("step", 1) == 1 and at_most(0, start) and at_most(end, size)
    return _Piece(gradient, axis, start, end) if is_run else None


def _total(terms: Sequence[Term]) -> Term:
    if len(terms) == 1:
        return terms[0]
    dtype = terms[0].dtype
    wide = (build.cast(x, dtype if len(terms) == 2 else dtype.arithmetic) for x in terms)
    return build.cast(functools.reduce(functools.partial(build.aten, "add.Tensor"), wide), dtype)


def _joined(pieces: Sequence[_Piece], root: Node) -> Term:
    whole, axis = root.result, pieces[0].axis
    ends = (end for piece in pieces for end in (piece.start, piece.end))
    cuts = sorted(dict.fromkeys((0, *ends, whole.shape[axis])), key=sizes.typical)
    runs = list(itertools.pairwise(cuts))
    require(all(root.bounds.at_most(*run) for run in runs), "the order of the slices is unproved")
    places = {cut: place for place, cut in enumerate(cuts)}
    covered = [range(places[piece.start], places[piece.end]) for piece in pieces]
    require(sum(map(len, covered)) <= _MOST_OVERLAP * len(pieces), "the slices overlap too much")
    layers: list[list[Term]] = [[] for _ in runs]
    for piece, own in zip(pieces, covered, strict=True):
        for place in own:
            start, end = runs[place]
            layers[place].append(
                build.narrow(piece.gradient, axis, start - piece.start, end - start)
            )
    zero = build.full((), 0, whole.dtype)
    parts = [
        _total(own) if own else build.expand(zero, shapes.with_size(whole.shape, axis, end - start))
        for own, (start, end) in zip(layers, runs, strict=True)
    ]
    return build.cat(parts, axis)


@rule("aten.add.Tensor", *_PADDINGS)
def slice_gradients(root: Node) -> Plan | None:
    """Concatenate the gradients of a tensor's slices, instead of padding and adding them."""
    by_axis, others = collections.defaultdict(list), list[Term]()
    if not root.result.dtype.is_float or 0 in root.result.shape:
        return None
    for value in _addends(root):
        if piece := _piece(value, root):
            by_axis[piece.axis].append(piece)
        else:
            others.append(value)
    if not by_axis:
        return None
    total = _total([*(_joined(pieces, root) for pieces in by_axis.values()), *others])
    count = sum(map(len, by_axis.values()))
    note = f"{count} gradients in one copy" if count > 1 else "one gradient, padded in one copy"
    return Plan({root.result: total}, [note], recomputes=True)


FuseSliceGradients = rule_pass(
    "fuse-slice-gradients", slice_gradients, backward=True, only_with=frozenset(_PADDINGS)
)
