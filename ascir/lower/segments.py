"""Turns formulas into the segments of a kernel.

Each output element pulls its value through the formulas, so views cost nothing: they only change
the index. Where an index stops being affine the loops are refined and the segment starts again. A
reshape splits a loop, and a concatenation cuts the segment into one for each part.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from ascir.dialects import layouts
from ascir.dialects.dtypes import DType, represent
from ascir.dialects.layouts import Strides
from ascir.dialects.sizes import Bounds, Size
from ascir.dialects.types import TensorType
from ascir.lower import indexing
from ascir.lower.indexing import Domain, Index, NotAffine, Refine, combine
from ascir.plans import formulas
from ascir.plans.formulas import Formula
from ascir.plans.kernels import Access, Kernel, Segment, Step, extract
from ascir.plans.refusal import require
from ascir.plans.terms import Term

Point = tuple[Index, ...]
_MAX_SEGMENTS = 20_000


@dataclass
class Unfusable(Exception):
    """The kernel cannot index through the formula of this term. It has to be an input instead."""

    term: Term


def build_kernel(
    outputs: Sequence[Term],
    definitions: Mapping[Term, Formula],
    input_strides: Callable[[Term, int], Strides],
    bounds: Bounds,
) -> Kernel:
    """A kernel for outputs of one shape. A term without a definition becomes an input."""
    shape = outputs[0].shape
    orders = [layouts.order_of(shape, output.strides) for output in outputs]
    output_strides = [layouts.dense_strides(shape, order) for order in orders]
    shared = _Shared(definitions, input_strides, bounds)
    pending, emitted = [Domain.covering(shape, orders[0])], []
    while pending:
        emitter = _Emitter(shared, pending.pop())
        try:
            for number, (output, strides) in enumerate(zip(outputs, output_strides, strict=True)):
                emitter.store(output, ~number, strides)
            emitted.append(emitter)
        except Refine as refinement:
            pending += reversed(refinement.domains)
        require(len(emitted) + len(pending) <= _MAX_SEGMENTS, "it would have too many segments")
    segments = tuple(emitter.finish() for emitter in emitted)
    types = tuple(TensorType.of(shape, output.dtype) for output in outputs)
    return Kernel(tuple(shared.inputs), types, (*shared.strides, *output_strides), segments)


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
    """One segment. Outputs are numbered -1, -2, ... until the inputs have been counted."""

    def __init__(self, shared: _Shared, domain: Domain) -> None:
        self.shared = shared
        self.domain = domain
        self.steps: list[Step] = []
        self.addresses: dict[int, tuple[int, Index]] = {}
        self.numbers: dict[tuple[Step, tuple[int, Index] | None], int] = {}
        self.values: dict[tuple[Formula, Point], int] = {}

    def store(self, output: Term, buffer: int, strides: Strides) -> None:
        point = self.domain.point
        value = self._value(self.shared.definitions[output], point, output)
        address = combine(zip(point, strides, strict=True))
        self._add(Step("store", output.dtype, operands=(value,)), (buffer, address))

    def _add(self, step: Step, address: tuple[int, Index] | None = None) -> int:
        number = self.numbers.setdefault((step, address), len(self.steps))
        if number == len(self.steps):
            self.steps.append(step)
            if address is not None:
                self.addresses[number] = address
        return number

    def _value(self, formula: Formula, point: Point, owner: Term) -> int:
        # Views only change the point, so they loop here and take no stack.
        while not isinstance(formula, formulas.Apply | formulas.Constant):
            if not isinstance(formula, formulas.Read):
                try:
                    formula, point = self._through_view(formula, point)
                except NotAffine:
                    raise Unfusable(owner) from None
            elif formula.term in self.shared.definitions:
                owner = formula.term
                formula = self.shared.definitions[owner]
            else:
                buffer = self.shared.buffer_of(formula.term)
                address = combine(zip(point, self.shared.strides[buffer], strict=True))
                return self._add(Step("load", formula.dtype), (buffer, address))
        if isinstance(formula, formulas.Constant):
            return self._add(Step("constant", formula.dtype, constant=repr(formula.value)))
        if (formula, point) not in self.values:
            operands = []
            for part in formula.parts:
                own = zip(part.shape, point[len(point) - len(part.shape) :], strict=True)
                at = tuple(Index() if size == 1 else index for size, index in own)
                operands.append(self._value(part, at, owner))
            self.values[formula, point] = self._apply(formula.function, formula.dtype, operands)
        return self.values[formula, point]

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
        first = self.steps[operands[0]]
        if function == "cast" and first.function == "constant":
            if (value := represent(first.value, dtype)) is not None:
                return self._add(Step("constant", dtype, constant=repr(value)))
        elif function == first.function == "cast":
            original = first.operands[0]
            if dtype.is_half and self.steps[original].dtype is dtype:
                return original  # Widened and narrowed again.
        return self._add(Step(function, dtype, operands=tuple(operands)))

    def _merged_loops(self) -> list[tuple[int, Size]]:
        """The loops with their extents, after merging neighbours that every access walks as one."""
        loops: list[tuple[int, Size]] = []
        for loop, extent in self.domain.extents.items():
            if loops and all(
                address.scale_of(loops[-1][0]) == address.scale_of(loop) * extent
                for _, address in self.addresses.values()
            ):
                extent = extent * loops.pop()[1]
            loops.append((loop, extent))
        return loops

    def finish(self) -> Segment:
        loops, idle = self._merged_loops(), (-1, 1)
        stores = [number for number, step in enumerate(self.steps) if step.function == "store"]
        if not loops or self.addresses[stores[0]][1].scale_of(loops[-1][0]) != 1:
            loops.append(idle)  # Lanes are adjacent in the output.
        if len(loops) == 1:
            loops.insert(0, idle)
        width = loops[-1][1]
        steps: list[Step] = []
        for number, step in enumerate(self.steps):
            widths = [steps[operand].width for operand in step.operands]
            if number in self.addresses:
                buffer, address = self.addresses[number]
                buffer = buffer if buffer >= 0 else len(self.shared.inputs) + ~buffer
                strides = tuple(address.scale_of(loop) for loop, _ in loops)
                step = replace(step, access=Access(buffer, address.offset, strides))
                widths += [width] if step.function == "load" and strides[-1] != 0 else []
            steps.append(replace(step, width=max(widths, key=lambda w: w != 1, default=1)))
        return Segment(tuple(extent for _, extent in loops[:-1]), width, extract(steps, *stores))
