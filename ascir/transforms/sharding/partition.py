"""Rewrites a function into what one rank runs, with collectives where two layouts meet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ascir.dialects.torch import build
from ascir.ir import (
    Call,
    CallOp,
    DType,
    FuncOp,
    Operation,
    SSAValue,
    TensorType,
    Term,
    map_leaves,
)
from ascir.ir.function import PART, WEIGHT
from ascir.rewrite import Edit, Erase, PassContext, Redirect, apply_edits
from ascir.rewrite.functions import add_weight, erase_arguments
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.links import Slice, Slot
from ascir.transforms.sharding.partial_sums import (
    READS_NO_ELEMENT,
    SUMS,
    carried_partials,
    scales_a_rounding,
    table_of,
)
from ascir.transforms.sharding.parts import Indices, Layout, local_shape
from ascir.transforms.sharding.propagation import Split
from ascir.transforms.sharding.reshard import Resharder
from ascir.transforms.sharding.rows import Row, blank_row

INDICES = "ascir.indices_"
"""The prefix of a weight that the pass adds. Its whole is `arange`."""


@dataclass(frozen=True)
class Local:
    """What a rank has of a tensor."""

    term: Term
    layout: Layout = field(default_factory=dict)
    is_partial: bool = False
    """Whether the tensor is the sum of this over the ranks."""


@dataclass
class Decisions:
    """The decisions for some functions. Any other operation and weight stays whole."""

    ranks: int
    contexts: Mapping[object, PassContext]
    """The context that takes the remarks of each function's block."""
    splits: dict[Operation, Split] = field(default_factory=dict)
    weights: dict[str, tuple[int, Indices]] = field(default_factory=dict)
    rewrites: dict[Operation, Callable[[Partitioner, Row], Sequence[Local]]] = field(
        default_factory=dict
    )
    """The operations that need more than smaller operands, each with a function that plans it."""
    sums: set[SSAValue] = field(default_factory=set)
    """The results of such operations for which each rank computes a partial sum."""
    own_order: set[Operation] = field(default_factory=set)
    """The operations on rows that each rank has sorted in its own way. They cannot be split."""
    indices: dict[Indices, str] = field(default_factory=dict)
    """The names of the weights that the pass has added."""

    def note(self, rule: str, op: Operation, message: str) -> None:
        self.contexts[op.parent].note(rule, op, message)

    def miss(self, rule: str, op: Operation, reason: str) -> None:
        self.contexts[op.parent].miss(rule, op, reason)

    def reasons(self, rule: str) -> Iterator[str]:
        remarks = (x for context in self.contexts.values() for x in context.remarks)
        return (x.message for x in remarks if x.rule == rule and not x.applied)


def _part_attribute(axis: int, part: Indices) -> tuple[Any, ...]:
    return axis, part.period, tuple(part.ranges())


class Partitioner:
    def __init__(self, graph: Graph, decisions: Decisions) -> None:
        function = graph.block.parent_op()
        assert isinstance(function, FuncOp)
        self._program, self._function, self._decisions = graph, function, decisions
        self.reshard = Resharder(decisions.ranks, self.own_indices)
        self._held: dict[SSAValue, Local] = {}
        self._converted: dict[tuple[SSAValue, Any], Term] = {}
        self._indices: dict[Indices, Term] = {}

    def run(self) -> None:
        graph, replaced = self._program, []
        for weight in graph.arguments:
            if weight.is_weight and (cut := self._decisions.weights.get(weight.name)):
                value, layout = graph.value(weight.ssa), dict([cut])
                kind = TensorType.of(local_shape(value.shape, layout), value.dtype)
                own = add_weight(self._function, kind, {PART: _part_attribute(*cut)}, weight.ssa)
                self._held[weight.ssa] = Local(graph.value(own), layout)
                replaced.append(weight.ssa)
        apply_edits(self._edits())
        erase_arguments(self._function, replaced)

    def own_indices(self, part: Indices) -> Term:
        if part not in self._indices:
            names = self._decisions.indices
            name = names.setdefault(part, f"{INDICES}{len(names)}")
            kind = TensorType.of((part.local(part.period),), DType.i64)
            attributes = {WEIGHT: name, PART: _part_attribute(0, part)}
            self._indices[part] = self._program.value(add_weight(self._function, kind, attributes))
        return self._indices[part]

    def operand(self, ssa: SSAValue, layout: Layout | None = None) -> Term:
        """Plan the rank's part of a tensor in this layout, or else the whole."""
        value, layout = self._program.value(ssa), layout or {}
        held = self._held.get(ssa, Local(value))
        assert not held.is_partial
        if held.layout == layout:
            return held.term
        # A copy of what the program writes would go stale.
        is_written, key = self._program.storage.of(ssa).is_written, (ssa, frozenset(layout.items()))
        if layout and is_written:
            return self.reshard.selected(self.operand(ssa), layout)
        if key not in self._converted:
            if layout:
                self._converted[key] = self.reshard.selected(self.operand(ssa), layout)
            else:
                ((axis, part),) = held.layout.items()
                self._converted[key] = self.reshard.gathered(held.term, axis, part)
                self._held[ssa] = Local(self._converted[key]) if is_written else held
        return self._converted[key]

    def call(
        self,
        row: Row,
        /,
        *types: Any,
        operand: Callable[[Slot], Term] | None = None,
        **changes: Any,
    ) -> Call:
        """Plan the operation anew. Its operands are whole, unless `operand` gives them."""
        op, operand = row.op, operand or (lambda slot: self.operand(slot.ssa))
        assert isinstance(op, CallOp)

        def local(leaf: Any) -> Any:
            return operand(leaf) if isinstance(leaf, Slot) else leaf

        kept = {name: x for name, x in row.arguments.items() if name not in changes}
        arguments = {name: map_leaves(local, x) for name, x in kept.items()} | changes
        return Call(type(op), arguments, types or op.result_types, attributes=op.attributes)

    def _edits(self) -> Iterator[Edit]:
        graph, decisions = self._program, self._decisions
        summing = (
            x for op, x in decisions.splits.items() if op.parent is graph.block and x.reduces
        )
        starts = {x.row.results[0].ssa for x in summing if x.row.reduction == "sum"}
        carried = carried_partials(graph, starts | decisions.sums, decisions.splits)
        for op in list(graph.block.ops):
            if op in decisions.rewrites:
                results = decisions.rewrites[op](self, blank_row(graph, op))
            elif op in decisions.splits:
                results = self._split(decisions.splits[op])
            elif any(map(self._is_partial, op.operands)):
                results = self._on_partials(blank_row(graph, op))
            else:
                if changed := {x: self.operand(x) for x in op.operands if x in self._held}:
                    yield Redirect([op], changed, op)
                continue
            for ssa, local in zip(op.results, results, strict=True):
                is_due = local.is_partial and ssa not in carried
                self._held[ssa] = Local(build.all_reduce(local.term)) if is_due else local
            # A write is built even if nothing uses its result.
            yield Erase(op, [self._held[ssa].term for ssa in op.results])

    def _is_partial(self, ssa: SSAValue) -> bool:
        return ssa in self._held and self._held[ssa].is_partial

    def _as_partial(self, slot: Slot) -> Term:
        if self._is_partial(slot.ssa):
            return self._held[slot.ssa].term
        if (table := table_of(slot.value)) is None or slot.ssa in self._held:
            return self.reshard.on_first_rank(self.operand(slot.ssa))
        lookup = slot.ssa.owner
        assert isinstance(lookup, Operation)
        return self.call(
            blank_row(self._program, lookup), self=self.reshard.on_first_rank(table)
        ).result

    def _on_partials(self, row: Row) -> list[Local]:
        def operand(slot: Slot) -> Term:
            is_partial = self._is_partial(slot.ssa) or getattr(row.op, "key", None) in SUMS
            return self._as_partial(slot) if is_partial else self.operand(slot.ssa)

        return [
            Local(
                self.call(row, operand=operand).result, is_partial=row.op.name != READS_NO_ELEMENT
            )
        ]

    def _split(self, split: Split) -> list[Local]:
        row, changes = split.row, dict[str, Any]()
        layouts = list(map(split.layout, row.results))
        shapes = [local_shape(x.shape, own) for x, own in zip(row.results, layouts, strict=True)]
        for name in {"shape", "size"} & row.arguments.keys():
            changes[name] = shapes[0]
        for link in row.links if "step" in row.arguments else ():
            if isinstance(link, Slice) and (part := split.parts.get(link.source[0])):
                (start, step), length = part.local_slice(*link.window), shapes[0][link.target[0][1]]
                end = start if length == 0 else start + (length - 1) * step + 1
                changes |= {"start": start, "end": end, "step": step}

        def operand(slot: Slot) -> Term:
            own = self.operand(slot.ssa, split.layout(slot))
            return self.reshard.on_first_rank(own) if split.reduces and slot in row.addends else own

        types = (TensorType.of(s, x.value.dtype) for s, x in zip(shapes, row.results, strict=True))
        results = self.call(row, *types, operand=operand, **changes).results
        if not split.reduces:
            return list(map(Local, results, layouts))
        if row.reduction == "sum":
            return [Local(results[0], is_partial=True)]
        if row.reduction == "mean":
            share = build.aten("mul.Tensor", results[0], 1 / self._decisions.ranks)
            return [Local(build.all_reduce(share))]
        if scales_a_rounding(row.results[0].value):
            return [Local(results[0])]
        # The backends' own maximum may drop a NaN.
        each = build.all_gather(build.reshape(results[0], (1, *shapes[0])), self._decisions.ranks)
        return [Local(build.aten(f"a{row.reduction}", each, (0,)))]
