"""This pass advances the counters of all layers together, so that none has a launch of its own.

transformers keeps the length of each layer's cache in a tensor, which the layer reads and then
adds to. Here they are stacked at the start, and written back at the end.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import (
    Call,
    CallOp,
    ModuleOp,
    SSAValue,
    TensorType,
    Term,
    ancestor_calls,
    effects,
    is_tensor,
    sizes,
    tensor_type,
)
from ascir.rewrite import (
    Edit,
    EditPass,
    Insert,
    PassContext,
    Replace,
    call_like,
    current_graphs,
)
from ascir.rewrite.graph import Graph

_SUMS = [f"aten.{name}.{kind}" for name in ("add", "sub") for kind in ("Tensor", "Scalar")]
_STEPS = {key.replace(".T", "_.T").replace(".S", "_.S"): key for key in _SUMS}
_LARGEST = 4096
_Operands = dict[CallOp, dict[SSAValue, Term]]
"""The new operands of each reader, which may read the counters of several groups."""


class _Read(NamedTuple):
    op: CallOp
    place: int
    steps: int
    """The number of the counter's steps that come before it."""


class _Counter(NamedTuple):
    argument: SSAValue
    steps: list[CallOp]
    reads: list[_Read]


class BatchCounters(EditPass):
    """Update the position counters of all layers' caches together, once a call."""

    name = "batch-counters"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            if not any(isinstance(op, CacheWriteOp) for op in graph.block.ops):
                continue
            groups: dict[Hashable, list[_Counter]] = collections.defaultdict(list)
            for argument in graph.arguments:
                if argument.has_own_storage and (counter := _counter(graph, argument.ssa)):
                    key = argument.ssa.type, *map(_spelling, counter.steps)
                    groups[key].append(counter)
            operands: _Operands = collections.defaultdict(dict)
            for counters in groups.values():
                yield from _batch(graph, counters, operands)
            for op, new in operands.items():
                arguments = op.arguments(({x: x for x in op.operands} | new).__getitem__)
                yield Replace(op, call_like(op, **arguments))


def _spelling(op: CallOp) -> Hashable:
    return op.key, frozenset(op.properties.items())


def _counter(graph: Graph, argument: SSAValue) -> _Counter | None:
    """Read the argument as a counter, which only moves by numbers where nothing can see it."""
    value = graph.value(argument)
    if not (is_tensor(argument) and value.is_state and value.dtype.is_integer):
        return None
    if sizes.symbols_of(*value.shape) or sizes.typical(sizes.product(value.shape)) > _LARGEST:
        return None
    steps, uses, pending = [], [], [argument]
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            if not isinstance(op, CallOp):
                return None
            if op.key in _STEPS and len(op.operands) == 1 and graph.has_known_tensors(op):
                steps.append(op)
                pending += op.results
            elif graph.is_plain(op) and not effects.may_alias(op):
                uses.append((op, use.index))
            else:
                return None
    at = graph.positions.__getitem__
    if len(steps) > 4 or not all(_is_known_at_entry(graph, step) for step in steps):
        return None
    reads = [_Read(op, place, sum(at(step) < at(op) for step in steps)) for op, place in uses]
    return _Counter(argument, sorted(steps, key=at), reads)


def _is_known_at_entry(graph: Graph, step: CallOp) -> bool:
    """Return whether the sizes of the inputs define each symbol that the step uses."""
    used = sizes.symbols_of(*step.arguments().values())
    return not used or used <= sizes.symbols_of(*(n for x in graph.arguments for n in x.sizes))


def _unbind(stacked: Term) -> Call:
    count, kind = stacked.shape[0], TensorType.of(stacked.shape[1:], stacked.dtype)
    assert isinstance(count, int)
    return Call(overload_class("torch.aten.unbind.int"), {"self": stacked}, [kind] * count)


def _batch(graph: Graph, counters: Sequence[_Counter], operands: _Operands) -> Iterator[Edit]:
    """Yield the edits for one group. Note in `operands` the readers that stay apart."""
    first, end, origin = graph.block.first_op, graph.block.last_op, counters[0].steps[0]
    assert first is not None and end is not None
    each = tuple(graph.value(counter.argument) for counter in counters)
    states = [build.aten("stack", each, 0)]
    for step in counters[0].steps:
        numbers = {name: x for name, x in step.arguments().items() if name != "self"}
        states.append(build.aten(_STEPS[step.key].removeprefix("aten."), states[-1], **numbers))
    parts, sums = list(map(_unbind, states)), list(_common_sums(graph, counters))

    summed, needed = {read.op for reads in sums for read in reads}, {len(states) - 1}
    for number, counter in enumerate(counters):
        for op, place, steps in counter.reads:
            if op not in summed:
                operands[op][op.operands[place]] = parts[steps].results[number]
                needed.add(steps)
    calls = ancestor_calls(states)
    yield from (
        Insert(call, first, origin) for call in (*calls, *(parts[n] for n in sorted(needed)))
    )
    for counter in counters:
        for step, call in zip(counter.steps, calls[1:], strict=True):
            yield Replace(step, call, [None])
    for reads in sums:
        yield from _sum_together(graph, states[reads[0].steps], reads)
    arguments = {"self": each, "src": parts[-1].results}
    yield Insert(Call(overload_class("torch.aten._foreach_copy_"), arguments, []), end, origin)


def _common_sums(graph: Graph, counters: Sequence[_Counter]) -> Iterator[list[_Read]]:
    """Yield lists of sums, one for each counter, that have the same other operand."""
    groups: dict[Hashable, dict[int, _Read]] = collections.defaultdict(dict)
    for number, counter in enumerate(counters):
        for read in counter.reads:
            if (op := read.op).key not in _SUMS:
                continue
            others = [x for place, x in enumerate(op.operands) if place != read.place]
            storages = list(map(graph.storage.of, (*others, *op.results)))
            dtypes = {tensor_type(x).dtype for x in (*op.operands, *op.results)}
            if len(dtypes) == 1 and not any(storage.is_observed for storage in storages):
                groups[_spelling(op), read[1:], tuple(others)].setdefault(number, read)
    return (list(reads.values()) for reads in groups.values() if len(reads) == len(counters))


def _sum_together(graph: Graph, state: Term, reads: Sequence[_Read]) -> Iterator[Edit]:
    op, place, _ = min(reads, key=lambda read: graph.positions[read.op])
    result = graph.value(op.results[0])
    padding = (1,) * (result.rank + 1 - state.rank)
    column = build.reshape(state, (state.shape[0], *padding, *state.shape[1:]))
    own = op.operands[place]
    arguments = op.arguments(lambda x: column if x is own else graph.value(x))
    together = Call(type(op), arguments, [TensorType.of((len(reads), *result.shape), result.dtype)])
    yield Insert(parts := _unbind(together.result), op)
    for read, part in zip(reads, parts.results, strict=True):
        yield Replace(read.op, parts, [part])
