"""Advances the counters of all layers together, so that no layer has a launch for its own.

transformers keeps the length of each layer's cache in a tensor, which the layer reads and then
adds to. Here they are stacked at the start, and written back at the end.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, CallOp, TensorType, Term, effects, is_tensor, sizes, tensor_type
from ascir.rewrite import Pass, PassContext, current_graphs
from ascir.rewrite.commit import build_before, erase_dead
from ascir.rewrite.graph import Graph

_SUMS = [f"aten.{name}.{kind}" for name in ("add", "sub") for kind in ("Tensor", "Scalar")]
_STEPS = {key.replace(".T", "_.T").replace(".S", "_.S"): key for key in _SUMS}
_LARGEST = 4096


class _Read(NamedTuple):
    op: CallOp
    place: int
    steps: int
    """How many come before it."""


class _Counter(NamedTuple):
    argument: SSAValue
    steps: list[CallOp]
    reads: list[_Read]


class BatchCounters(Pass):
    """Update the position counters of all layers' caches together, once a call."""

    name = "batch-counters"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            if not any(isinstance(op, CacheWriteOp) for op in graph.block.ops):
                continue
            groups: dict[Hashable, list[_Counter]] = collections.defaultdict(list)
            for argument in graph.arguments:
                if argument.has_own_storage and (counter := _counter(graph, argument.ssa)):
                    key = argument.ssa.type, *map(_spelling, counter.steps)
                    groups[key].append(counter)
            for counters in groups.values():
                _batch(graph, counters)


def _spelling(op: CallOp) -> Hashable:
    return op.key, frozenset(op.properties.items())


def _counter(graph: Graph, argument: SSAValue) -> _Counter | None:
    """None unless it only ever moves by numbers, and nothing can see when it does."""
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
    is_early = all(_inputs_define(graph, step) for step in steps)
    reads = [_Read(op, place, sum(at(step) < at(op) for step in steps)) for op, place in uses]
    return (
        _Counter(argument, sorted(steps, key=at), reads) if is_early and len(steps) <= 4 else None
    )


def _inputs_define(graph: Graph, step: CallOp) -> bool:
    numbers = [x for x in step.arguments().values() if isinstance(x, sizes.Polynomial)]
    given = (
        sizes.symbols_of(*(size for argument in graph.arguments for size in argument.sizes))
        if numbers
        else ()
    )
    return sizes.symbols_of(*numbers).issubset(given)


def _unbound(stacked: Term) -> Sequence[Term]:
    count, kind = stacked.shape[0], TensorType.of(stacked.shape[1:], stacked.dtype)
    assert isinstance(count, int)
    return Call(overload_class("torch.aten.unbind.int"), {"self": stacked}, [kind] * count).results


def _batch(graph: Graph, counters: Sequence[_Counter]) -> None:
    first, end = graph.block.first_op, graph.block.last_op
    assert first is not None and end is not None
    each = tuple(graph.value(counter.argument) for counter in counters)
    states = [build.aten("stack", each, 0)]
    for step in counters[0].steps:
        numbers = {name: x for name, x in step.arguments().items() if name != "self"}
        states.append(build.aten(_STEPS[step.key].removeprefix("aten."), states[-1], **numbers))
    built = list(map(graph.value, build_before(first, states, counters[0].steps[0].location)))
    parts = [build_before(first, _unbound(state)) for state in built]

    for reads in _alike(graph, counters):
        _read_together(graph, built[reads[0].steps], reads)
    for number, counter in enumerate(counters):
        for op, place, steps in counter.reads:
            if op.parent is not None:
                op.operands[place] = parts[steps][number]
        for step in reversed(counter.steps):
            graph.block.erase_op(step)
    arguments = {"self": [x.argument for x in counters], "src": parts[-1]}
    write_back = overload_class("torch.aten._foreach_copy_").call(
        arguments, location=counters[0].steps[0].location
    )
    graph.block.insert_op_before(write_back, end)
    erase_dead(part[0].op for part in parts if isinstance(part[0], OpResult))


def _alike(graph: Graph, counters: Sequence[_Counter]) -> Iterator[list[_Read]]:
    """Sums of each counter, one apiece, with the same other operand."""
    groups: dict[Hashable, dict[int, _Read]] = collections.defaultdict(dict)
    for number, counter in enumerate(counters):
        for read in counter.reads:
            if (op := read.op).parent is None or op.key not in _SUMS:
                continue
            others = [x for place, x in enumerate(op.operands) if place != read.place]
            storages = list(map(graph.storage.of, (*others, *op.results)))
            dtypes = {tensor_type(x).dtype for x in (*op.operands, *op.results)}
            if len(dtypes) == 1 and not any(storage.is_observed for storage in storages):
                groups[_spelling(op), read[1:], tuple(others)].setdefault(number, read)
    return (list(reads.values()) for reads in groups.values() if len(reads) == len(counters))


def _read_together(graph: Graph, state: Term, reads: Sequence[_Read]) -> None:
    op, place, _ = min(reads, key=lambda read: graph.positions[read.op])
    result = graph.value(op.results[0])
    padding = (1,) * (result.rank + 1 - state.rank)
    column = build.reshape(state, (state.shape[0], *padding, *state.shape[1:]))
    own = op.operands[place]
    arguments = op.arguments(lambda x: column if x is own else graph.value(x))
    together = Call(type(op), arguments, [TensorType.of((len(reads), *result.shape), result.dtype)])
    for read, part in zip(reads, build_before(op, _unbound(together.result)), strict=True):
        read.op.results[0].replace_all_uses_with(part)
    for read in reads:
        graph.block.erase_op(read.op)
