"""Turns formulas into the segments of a kernel.

Each output element pulls its value through the formulas, so views cost nothing: they only change
the index. Where an index stops being affine the loops are refined and the segment starts again. A
reshape splits a loop, and a concatenation cuts the segment into one for each part.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ascir.dialects.kernel import (
    REDUCTIONS,
    Access,
    Formula,
    KernelFuncOp,
    KernelOp,
    SegmentBuilder,
    SegmentOp,
    formulas,
    kernel_of,
)
from ascir.dialects.kernel.ops import Pick
from ascir.ir import (
    Bounds,
    DType,
    LiteralAttr,
    Size,
    Strides,
    Term,
    layouts,
    represent,
    require,
    sizes,
)
from ascir.lower.kernels import indexing
from ascir.lower.kernels.indexing import CutReduction, Domain, Index, NotAffine, Refine, combine

Point = tuple[Index, ...]
_MAX_SEGMENTS = 20_000
_VIEWS = (formulas.Read, formulas.Reindex, formulas.Reshape, formulas.Concat)
_IDLE = (1 << 30, 1)
"""A loop of one iteration, which no address uses."""
_WIDEST_INTERLEAVE = 4


@dataclass
class Unfusable(Exception):
    """The kernel cannot index through the formula of this term. It has to be an input instead."""

    term: Term


class Built(NamedTuple):
    kernel: KernelFuncOp
    inputs: tuple[Term, ...]
    strides: tuple[Strides, ...]
    """The strides of each buffer: the inputs, then the outputs."""


class _Element(NamedTuple):
    """One element of a formula, at the point of a domain whose lanes are not chosen yet."""

    function: str
    dtype: DType
    parts: tuple[int, ...] = ()
    buffer: int = 0
    address: Index | None = None
    picks: tuple[Pick, ...] = ()
    constant: LiteralAttr | None = None


def build_kernel(
    name: str,
    outputs: Sequence[Term],
    definitions: Mapping[Term, Formula],
    input_strides: Callable[[Term, int], Strides],
    bounds: Bounds,
) -> Built:
    """Build the kernel that computes the outputs, of which those written in place come first.

    A term without a definition becomes an input. Outputs of one shape share their segments.
    """
    shared = _Shared(definitions, input_strides, bounds)
    orders = {output: layouts.order_of(output.shape, output.strides) for output in outputs}
    strides = [layouts.dense_strides(output.shape, orders[output]) for output in outputs]
    shapes, into = [output.shape for output in outputs], 0
    for number, output in enumerate(outputs):
        if isinstance(scatter := definitions[output], formulas.Scatter):
            shapes[number], strides[number] = scatter.parts[0].shape, scatter.into.strides
            orders[output] = tuple(range(len(shapes[number])))
            into += 1
    emitted: list[_Emitter] = []
    # A store that may be skipped shares its segment with no other.
    kinds = [(shape, number < into and ~number) for number, shape in enumerate(shapes)]
    for kind in dict.fromkeys(kinds):
        shape, numbers = kind[0], [number for number, own in enumerate(kinds) if own == kind]
        pending = [Domain.covering(shape, orders[outputs[numbers[0]]])]
        while pending:
            emitter = _Emitter(shared, pending.pop())
            try:
                for number in numbers:
                    emitter.store(outputs[number], ~number, strides[number])
                emitted.append(emitter)
            except Refine as refinement:
                pending += reversed(refinement.domains)
            require(len(emitted) + len(pending) <= _MAX_SEGMENTS, "it would have too many segments")
    for term, lookup in definitions.items():
        # Eager raises for a bad id in a row that nothing uses, and before it writes anything.
        is_unproved = isinstance(lookup, formulas.Lookup) and lookup.may_be_outside
        if is_unproved and (into or not any(lookup in x.read_in_full for x in emitted)):
            raise Unfusable(_nearest_in_use(term, definitions, shared.in_use | {*outputs}))
    segments = _joined_siblings(emitter.finish() for emitter in emitted)
    kernel = kernel_of(name, [x.dtype for x in (*shared.inputs, *outputs)], segments)
    return Built(kernel, tuple(shared.inputs), (*shared.strides, *strides))


def _nearest_in_use(term: Term, definitions: Mapping[Term, Formula], in_use: set[Term]) -> Term:
    """Return the term or its nearest user that the kernel reads. As an input that keeps it."""
    while term not in in_use:
        term = next(
            user
            for user, formula in definitions.items()
            if any(isinstance(x, formulas.Read) and x.term is term for x in formula.walk())
        )
    return term


def _within(part: Formula, point: Point) -> Point:
    """Return the point in an operand that is broadcast."""
    own = zip(part.shape, point[len(point) - len(part.shape) :], strict=True)
    return tuple(Index() if size == 1 else index for size, index in own)


def _row_loads(segment: SegmentOp) -> set[tuple[Access, Size]]:
    return {(op.address, op.width) for op in segment.ops if op.function == "load" and op.width != 1}


def _joined_siblings(segments: Iterable[SegmentOp]) -> list[SegmentOp]:
    """Join the segments over the same loops that load the same rows, such as RoPE's halves."""
    joined: list[SegmentOp] = []

    def is_sibling(earlier: SegmentOp, segment: SegmentOp) -> bool:
        if (earlier.rows, earlier.width) != (segment.rows, segment.width):
            return False
        loads = _row_loads(earlier)
        loads = {load for load in loads if any(load[0].strides[:-1])} or loads
        return len(earlier.stores) < _WIDEST_INTERLEAVE and not loads.isdisjoint(
            _row_loads(segment)
        )

    for segment in segments:
        near = reversed(range(max(len(joined) - _WIDEST_INTERLEAVE, 0), len(joined)))
        if (place := next((n for n in near if is_sibling(joined[n], segment)), None)) is None:
            joined.append(segment)
        else:
            both = SegmentBuilder().copy_all((*joined[place].ops, *segment.ops))
            joined[place] = both.finish(segment.rows, segment.width)
    return joined


class _Shared:
    def __init__(
        self,
        definitions: Mapping[Term, Formula],
        input_strides: Callable[[Term, int], Strides],
        bounds: Bounds,
    ) -> None:
        self.definitions = definitions
        self.input_strides = input_strides
        self.bounds = bounds
        self.inputs: dict[Term, int] = {}
        self.strides: list[Strides] = []
        self.ends: dict[Formula, list[Size]] = {}
        self.in_use: set[Term] = set()
        """The terms whose definitions a segment has followed."""

    def buffer_of(self, term: Term) -> int:
        if term not in self.inputs:
            self.strides.append(self.input_strides(term, len(self.inputs)))
            self.inputs[term] = len(self.inputs)
        return self.inputs[term]

    def ends_of(self, concat: formulas.Concat) -> list[Size]:
        if concat not in self.ends:
            lengths = (part.shape[concat.axis] for part in concat.parts)
            self.ends[concat] = list(itertools.accumulate(lengths, initial=0))
        return self.ends[concat]


class _Emitter:
    """Builds one segment. Outputs are numbered -1, -2, ... until the inputs have been counted."""

    def __init__(self, shared: _Shared, domain: Domain) -> None:
        self.shared = shared
        self.domain = domain
        self.elements: list[_Element] = []
        self.numbers: dict[_Element, int] = {}
        self.values: dict[tuple[Formula, Point], int] = {}
        self.reduction_loops: dict[Size, int] = {}
        self.read_in_full: set[Formula] = set()
        """The lookups of which this segment reads every id."""

    def store(self, output: Term, buffer: int, strides: Strides) -> None:
        point, formula = self.domain.point, self.shared.definitions[output]
        if isinstance(formula, formulas.Scatter):
            self._scatter(formula, output, buffer, strides)
            return
        value = self._value(formula, point, output)
        address = combine(zip(point, strides, strict=True))
        self._add(_Element("store", output.dtype, (value,), buffer, address))

    def _scatter(
        self, formula: formulas.Scatter, owner: Term, buffer: int, strides: Strides
    ) -> None:
        (rows, *indices), point = formula.parts, self.domain.point
        value, rank = self._value(rows, point, owner), len(indices[0].shape)
        loaded = [self._index(index, _within(index, point[:rank]), owner) for index in indices]
        for index, load in zip(indices, loaded, strict=True):
            assert isinstance(index, formulas.Read)
            source, address = (
                list(self.shared.inputs)[self.elements[load].buffer],
                self.elements[load].address,
            )
            assert address is not None
            if source is not index.term and not self._covers([address], source.shape):
                raise Unfusable(index.term)  # The host checks all of an operand.
        shape = formula.shape
        picks = (
            Pick(strides[a], -shape[a] if formula.wraps else 0, shape[a]) for a in formula.axes
        )
        walked = (stride for axis, stride in enumerate(strides) if axis not in formula.axes)
        address = combine(zip(point[rank:], walked, strict=True))
        self._add(_Element("store", formula.dtype, (value, *loaded), buffer, address, tuple(picks)))

    def _index(self, indices: Formula, point: Point, owner: Term) -> int:
        assert isinstance(indices, formulas.Read)
        index = self._value(indices, point, owner)
        if self.elements[index].function != "load":
            raise Unfusable(indices.term)
        return index

    def _covers(self, point: Sequence[Index], shape: Sequence[Size]) -> bool:
        """Return whether the loops that a point follows visit each element of the shape."""
        loops = {loop for index in point for loop, _ in index.scales}
        return sizes.product(self.domain.extents[loop] for loop in loops) == sizes.product(shape)

    def _add(self, element: _Element) -> int:
        number = self.numbers.setdefault(element, len(self.elements))
        if number == len(self.elements):
            self.elements.append(element)
        return number

    def _constant(self, value: object, dtype: DType) -> int:
        return self._add(_Element("constant", dtype, constant=LiteralAttr.of(value)))

    def _value(self, formula: Formula, point: Point, owner: Term) -> int:
        # Views only change the point, so they loop here and take no stack.
        while isinstance(formula, _VIEWS):
            if not isinstance(formula, formulas.Read):
                try:
                    formula, point = self._through_view(formula, point)
                except NotAffine:
                    raise Unfusable(owner) from None
            elif formula.term in self.shared.definitions:
                self.shared.in_use.add(owner := formula.term)
                formula = self.shared.definitions[owner]
            else:
                buffer = self.shared.buffer_of(formula.term)
                address = combine(zip(point, self.shared.strides[buffer], strict=True))
                return self._add(_Element("load", formula.dtype, (), buffer, address))
        if isinstance(formula, formulas.Constant):
            return self._constant(formula.value, formula.dtype)
        if (formula, point) in self.values:
            return self.values[formula, point]
        if isinstance(formula, formulas.Reduce):
            value = self._reduce(formula, point, owner)
        elif isinstance(formula, formulas.Lookup):
            value = self._lookup(formula, point, owner)
        else:
            assert isinstance(formula, formulas.Apply)
            operands = []
            for part in formula.parts:  # A comprehension would take a frame of the stack.
                operands.append(self._value(part, _within(part, point), owner))
            value = self._apply(formula.function, formula.dtype, operands)
        self.values[formula, point] = value
        return value

    def _reduce(self, formula: formulas.Reduce, point: Point, owner: Term) -> int:
        if any(loop < 0 for index in point for loop, _ in index.scales):
            raise Unfusable(owner)  # It would run once for each lane of another reduction.
        width, function, dtype = formula.parts[0].shape[-1], formula.function, formula.dtype
        try:
            return self._reduce_run(function, formula, point, owner, 0, width)
        except CutReduction as cut:
            runs = (0, cut.point), (cut.point, width - cut.point)
        # A row of two parts, as RoPE gives it to a norm, is reduced part by part.
        each, merge = ("max", "maximum") if function == "max" else ("sum", "add")
        try:
            parts = [self._reduce_run(each, formula, point, owner, *run) for run in runs]
        except CutReduction:
            raise Unfusable(owner) from None
        total = self._apply(merge, dtype, parts)
        if REDUCTIONS[function].averages:
            return self._apply(
                "div", dtype, [total, self._constant(represent(width, dtype), dtype)]
            )
        return total

    def _reduce_run(
        self, function: str, formula: Formula, point: Point, owner: Term, start: int, width: Size
    ) -> int:
        """Reduce `width` elements of the formula's row, from `start` on."""
        loop = self.reduction_loops.setdefault(width, -1 - len(self.reduction_loops))
        self.domain = self.domain.reducing(loop, width)
        row = self._value(formula.parts[0], (*point[:-1], Index(start, ((loop, 1),))), owner)
        if not self._walks(loop, row):
            raise Unfusable(owner)
        return self._add(_Element(function, formula.dtype, (row,)))

    def _lookup(self, formula: formulas.Lookup, point: Point, owner: Term) -> int:
        table, indices = formula.parts
        assert isinstance(table, formulas.Read)
        if table.term in self.shared.definitions:
            raise Unfusable(table.term)
        if any(loop < 0 for index in point[:-1] for loop, _ in index.scales):
            raise Unfusable(owner)
        index = self._index(indices, point[:-1], owner)
        if self._covers(point[:-1], indices.shape):
            self.read_in_full.add(formula)
        buffer = self.shared.buffer_of(table.term)
        scale, stride = self.shared.strides[buffer]
        address, picks = combine([(point[-1], stride)]), (Pick(scale, 0, table.shape[0]),)
        return self._add(_Element("lookup", formula.dtype, (index,), buffer, address, picks))

    def _walks(self, loop: int, *roots: int) -> bool:
        """Return whether the values depend on a loop's counter."""
        needed = set(roots)
        for number in range(max(roots), -1, -1):
            if number in needed:
                needed.update((element := self.elements[number]).parts)
                if element.address and element.address.scale_of(loop) != 0:
                    return True
        return False

    def _through_view(self, view: Formula, point: Point) -> tuple[Formula, Point]:
        source, domain, bounds = view.parts[0], self.domain, self.shared.bounds
        if isinstance(view, formulas.Reindex):
            return source, tuple(
                combine([] if a.follows is None else [(point[a.follows], a.step)], a.start)
                for a in view.axes
            )
        if isinstance(view, formulas.Concat):
            axis, ends = view.axis, self.shared.ends_of(view)
            part = indexing.part_holding(point[axis], ends, domain, bounds)
            inner = combine([(point[axis], 1)], -ends[part])
            return view.parts[part], (*point[:axis], inner, *point[axis + 1 :])
        return source, indexing.before_reshape(point, source.shape, view.shape, domain, bounds)

    def _apply(self, function: str, dtype: DType, operands: list[int]) -> int:
        first = self.elements[operands[0]]
        if function == "cast" and first.constant:
            if (value := represent(first.constant.value, dtype)) is not None:
                return self._constant(value, dtype)
        elif function == first.function == "cast":
            original = first.parts[0]
            if dtype.is_half and self.elements[original].dtype is dtype:
                return original  # It is widened and narrowed again.
        return self._add(_Element(function, dtype, tuple(operands)))

    def _merged_loops(self) -> list[tuple[int, Size]]:
        """Return the loops and their extents, with neighbours merged if every access allows."""
        loops: list[tuple[int, Size]] = []
        addresses = [element.address for element in self.elements if element.address]
        for loop, extent in self.domain.extents.items():
            if loop < 0:
                continue
            if loops and all(
                x.scale_of(loops[-1][0]) == x.scale_of(loop) * extent for x in addresses
            ):
                extent = extent * loops.pop()[1]
            loops.append((loop, extent))
        return loops

    def _suits_the_lanes(self, loop: int) -> bool:
        once_a_row = [x.parts[0] for x in self.elements if x.function in REDUCTIONS]
        once_a_row += (
            index for x in self.elements if x.picks for index in x.parts[-len(x.picks) :]
        )
        if once_a_row:
            return not self._walks(loop, *once_a_row)
        address = next(x.address for x in self.elements if x.function == "store" and x.address)
        return isinstance(stride := address.scale_of(loop), int) and stride <= _WIDEST_INTERLEAVE

    def finish(self) -> SegmentOp:
        loops = self._merged_loops()
        if not loops or not self._suits_the_lanes(loops[-1][0]):
            loops.append(_IDLE)
        *rows, lanes = loops if len(loops) > 1 else [_IDLE, *loops]
        candidates = [lanes, *((loop, width) for width, loop in self.reduction_loops.items())]
        # Once every lane loop is just "the lanes", a reduction and the rest share their loads.
        new, ops = SegmentBuilder(), list[KernelOp]()
        for function, dtype, parts, buffer, address, picks, constant in self.elements:
            inputs, access = [ops[part] for part in parts], None
            width = next((x.width for x in inputs if x.width != 1), 1)
            width = 1 if function in REDUCTIONS else width
            if address:
                buffer = buffer if buffer >= 0 else len(self.shared.inputs) + ~buffer
                lane, extent = next((c for c in candidates if address.scale_of(c[0]) != 0), _IDLE)
                strides = tuple(address.scale_of(loop) for loop, _ in (*rows, (lane, extent)))
                access = Access(buffer, address.offset, strides, picks)
                width = width if function == "store" else extent
            ops.append(new.add(function, dtype, width, inputs, access, constant and constant.value))
        return new.finish(tuple(extent for _, extent in rows), lanes[1])
