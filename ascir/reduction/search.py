"""Delta debugging: try an edit on everything, then on halves, quarters and so on."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ascir.reduction import dataflow
from ascir.reduction.dataflow import Graph

T = TypeVar("T", bound=Hashable)


def _chunks(current: Callable[[], Sequence[T]]) -> Iterator[frozenset[T]]:
    """Yield ever smaller runs of the items, the last first. Items may go between two yields."""
    width = len(current())
    while width:
        end = len(current())
        while (end := min(end, len(items := current()))) > 0:
            yield frozenset(items[max(end - width, 0) : end])
            end -= width
        width = min(-(-width // 2), width - 1, len(current()))


def reduce_list(items: Iterable[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Return as few of the items as still fail. Each list that fails is shorter than the last."""
    kept = list(items)
    for chunk in _chunks(lambda: kept):
        if fails(rest := [item for item in kept if item not in chunk]):
            kept[:] = rest
    return kept


def _operations(graph: Graph) -> list[Hashable]:
    return [operation.source for operation in graph.operations]


def _forwardable(graph: Graph) -> list[Hashable]:
    return [op.source for op in graph.operations if dataflow.operands_like_result(op)]


_Edit = Callable[[Graph, Collection[Any]], Graph]
_EDITS: tuple[tuple[Callable[[Graph], Sequence[Hashable]], _Edit], ...] = (
    (lambda graph: graph.unused_arguments, dataflow.drop_arguments),
    (_operations, dataflow.cut_operations),
    (lambda graph: range(len(graph.results)), dataflow.drop_results),
    (_forwardable, functools.partial(dataflow.forward_operands, which=0)),
    (_forwardable, functools.partial(dataflow.forward_operands, which=-1)),
)
"""The items that each edit may be applied to, and the edit."""


def reduce_graph(graph: Graph, fails: Callable[[Graph], bool]) -> Graph:
    """Return a graph that no single edit makes smaller without losing the failure.

    Each graph that fails is smaller than the last, so a caller may save it as the best so far.
    """
    fails = functools.cache(fails)
    previous = None
    while graph is not previous:
        previous = graph
        for items_of, edit in _EDITS:
            for chunk in _chunks(lambda: items_of(graph)):  # noqa: B023
                candidate = edit(graph, chunk)
                if candidate.size < graph.size and fails(candidate):
                    graph = candidate
    return graph
