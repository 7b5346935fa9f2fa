"""Gives each layer that repeats one function.

It runs after the decisions that look across layers, so the calls that run are exactly those of the
unrolled program.
"""

import collections
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from ascir.analysis.liveness import Liveness, operands_within
from ascir.analysis.repeats import MIN_COUNT, Repeat, common_numbering, numbering_of, repeats_in
from ascir.dialects import host
from ascir.dialects.torch import BindOp
from ascir.ir import ModuleOp, Operation, SSAValue, describe_location
from ascir.ir.function import is_private
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.lower.host.stages import Stages, editable_functions
from ascir.rewrite import Pass, PassContext
from ascir.rewrite.functions import Occurrence, outline

_STARTS_TRIED = 24


class OutlineLayers(Pass):
    """Outline each layer that repeats three times or more, with its work at load, to a function."""

    name = "outline-layers"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for function in itertools.filterfalse(is_private, editable_functions(module, self)):
            program = _Program(Stages(function))
            stacks = sorted(program.stacks(), key=lambda stack: -stack[0].start)
            # The last goes first, since its arguments may be the results of an earlier one.
            for stack in [_Stack(layers) for layers in stacks]:
                outline(function, stack.name, stack.occurrences, stack.weights)


class _Program:
    def __init__(self, stages: Stages) -> None:
        self.stages, self.ops = stages, list(stages.forward.body.ops)
        self.liveness = Liveness(self.ops)
        self._kinds: dict[Hashable, int] = {}
        self._known: dict[Operation, int] = {}

    def kind_of(self, op: Operation) -> int:
        """Return a number that is equal for operations which differ only in their operands."""
        if op not in self._known:
            signature = tuple(map(_signature, op.walk()))
            self._known[op] = self._kinds.setdefault(signature, len(self._kinds))
        return self._known[op]

    @cached_property
    def loads(self) -> dict[int, list[tuple[int, Operation, int]]]:
        """The work at load by the first place that needs it, with its order and the last place."""
        spans: dict[object, tuple[int, int]] = {}

        def need(op: Operation, first: int, last: int) -> None:
            for value in operands_within(op):
                low, high = spans.get(value.owner, (first, last))
                spans[value.owner] = min(low, first), max(high, last)

        for place, op in enumerate(self.ops):
            need(op, place, place)
        found = collections.defaultdict(list)
        *at_load, _, _ = self.stages.function.body.block.ops
        for order, op in reversed(list(enumerate(at_load))):
            first, last = spans.get(op, (0, len(self.ops)))  # An unused one belongs to no layer.
            need(op, first, last)
            found[first].append((order, op, last))
        return found

    def stacks(self) -> Iterator[list["LayerInstance"]]:
        taken: list[range] = []
        for repeat in repeats_in([self.kind_of(op) for op in self.ops]):
            for other in taken:  # Two stacks of layers may share some operations at their seam.
                if repeat.start in other:
                    repeat = repeat._replace(start=other.stop)
                elif repeat.start < other.start < repeat.end:
                    repeat = repeat._replace(end=other.start)
            if repeat.periods >= MIN_COUNT and len(layers := self._layers(repeat)) >= MIN_COUNT:
                taken.append(range(layers[0].start, layers[-1].end))
                yield layers

    def _layers(self, repeat: Repeat) -> list["LayerInstance"]:
        """Return the longest run of equal layers, cut where the fewest values pass between them."""
        period, slack = repeat.period, (repeat.end - repeat.start) % repeat.period
        starts = range(repeat.start, repeat.start + slack + 1)[:_STARTS_TRIED]
        start = min(starts, key=lambda n: len(LayerInstance(self, n, n + period).live_out))
        firsts = range(start, repeat.end - period + 1, period)
        layers = [LayerInstance(self, first, first + period) for first in firsts]
        before, middle = layers[len(layers) // 2 - 1 :][:2]
        if set(before.results).isdisjoint(x for op in middle.forward for x in operands_within(op)):
            return []  # Branches side by side are no layers.
        return max((list(run) for _, run in itertools.groupby(layers, lambda x: x.form)), key=len)


def _signature(op: Operation) -> Hashable:
    if isinstance(op, BindOp | host.FunctionCallOp):  # A symbol would not outlive its function.
        return op
    attributes = [item for item in op.attributes.items() if item[0] != ORDER_ATTRIBUTE]
    # An assertion's message names its source line.
    place = describe_location(op) if op.name == "torch.aten._assert_scalar" else None
    return op.name, *op.properties.items(), *attributes, op.operand_types, op.result_types, place


class LayerInstance:
    """One layer's operations in `host.forward`, and those at load that only it needs."""

    def __init__(self, program: _Program, start: int, end: int) -> None:
        self.program, self.start, self.end = program, start, end
        self.forward = program.ops[start:end]
        self.results = [result for op in self.forward for result in op.results]

    @property
    def live_out(self) -> list[int]:
        """The numbers of the results that are used after the layer."""
        last_use = self.program.liveness.last_use
        return [n for n, result in enumerate(self.results) if last_use[result] >= self.end]

    @cached_property
    def load(self) -> list[Operation]:
        loads = (x for n in range(self.start, self.end) for x in self.program.loads.get(n, ()))
        return [op for _, op, last in sorted(loads) if last < self.end]

    @cached_property
    def _wiring(self) -> tuple[list[SSAValue], list[int]]:
        """The values that come from outside, and a number for each operand of each operation."""
        numbers: dict[SSAValue, int] = {}
        arguments, wiring = [], []
        for op in (inner for outer in (*self.load, *self.forward) for inner in outer.walk()):
            for operand in op.operands:
                if operand not in numbers:
                    numbers[operand] = len(numbers)
                    arguments.append(operand)
                wiring.append(numbers[operand])
            made = (*op.results, *(x for region in op.regions for x in region.block.args))
            numbers.update(zip(made, itertools.count(len(numbers))))
        return arguments, wiring

    @property
    def arguments(self) -> list[SSAValue]:
        return self._wiring[0]

    @cached_property
    def form(self) -> object:
        """A description that is equal for layers which one function can run."""
        is_known = list(map(self.program.stages.is_known_at_load, self.arguments))
        return list(map(self.program.kind_of, self.load)), self._wiring[1], is_known


class _Stack:
    """The function that stands for some equal layers, and its calls."""

    def __init__(self, layers: Sequence[LayerInstance]) -> None:
        stages = layers[0].program.stages
        live_out = sorted({number for layer in layers for number in layer.live_out})
        self.occurrences = [
            Occurrence(x.load, x.forward, x.arguments, [x.results[n] for n in live_out])
            for x in layers
        ]
        paths: dict[SSAValue, str] = {x.ssa: x.name for x in stages.arguments if x.is_weight}
        columns = list(zip(*(layer.arguments for layer in layers), strict=True))
        names = [[paths.get(x) or x.name_hint or "value" for x in column] for column in columns]
        self.weights = [
            _within_layer(own) if stages.is_known_at_load(column[0]) else None
            for column, own in zip(columns, names, strict=True)
        ]
        weights = [own for column, own in zip(columns, names, strict=True) if column[0] in paths]
        words = re.findall(r"\w+", common_numbering(weights).head.rstrip("_"), re.ASCII)
        self.name = (words[-1].removesuffix("s") if words else "") or "layer"


def _within_layer(names: Sequence[str]) -> str:
    """Return `mlp.weight` for `layers.0.mlp.weight` and its like."""
    numbering = numbering_of(names)
    return (numbering and (numbering.tail.lstrip("._") or numbering.head)) or names[0]
