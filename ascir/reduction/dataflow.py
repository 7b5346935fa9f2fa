"""A program as the reducer sees it, and the edits that make it smaller.

IR, exported programs and the fuzzer's Python are each read into this form and written from it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, eq=False)
class Value:
    source: Any
    """The value that it stands for in the original program."""
    type: Hashable | None
    """Its type, or None if it is no tensor."""
    is_data_dependent: bool = False
    """Whether a size depends on the program's data."""

    @property
    def can_be_argument(self) -> bool:
        return self.type is not None and not self.is_data_dependent


@dataclass(frozen=True)
class Operation:
    source: Any
    """The operation that it stands for in the original program. No two have the same."""
    operands: tuple[Value, ...]
    results: tuple[Value, ...]


@dataclass(frozen=True)
class Graph:
    """A program in which each value that is used, and that no operation defines, is an argument."""

    operations: tuple[Operation, ...]
    results: tuple[Value, ...]
    unused_arguments: tuple[Value, ...] = ()

    @staticmethod
    def of(
        arguments: Iterable[Value], operations: Iterable[Operation], results: Iterable[Value]
    ) -> Graph:
        graph = Graph(tuple(operations), tuple(results))
        used = set(graph.used)
        return replace(graph, unused_arguments=tuple(x for x in arguments if x not in used))

    @property
    def used(self) -> list[Value]:
        operands = (x for operation in self.operations for x in operation.operands)
        return list(dict.fromkeys((*operands, *self.results)))

    @property
    def arguments(self) -> list[Value]:
        defined = {x for operation in self.operations for x in operation.results}
        return [*(x for x in self.used if x not in defined), *self.unused_arguments]

    @property
    def size(self) -> tuple[int, int, int]:
        return len(self.operations), len(self.results), len(self.unused_arguments)


def drop_arguments(graph: Graph, dropped: Collection[Value]) -> Graph:
    kept = tuple(x for x in graph.unused_arguments if x not in dropped)
    return replace(graph, unused_arguments=kept)


def drop_results(graph: Graph, places: Collection[int]) -> Graph:
    """Drop the results, and the operations that only they needed. One result always stays."""
    results = tuple(x for place, x in enumerate(graph.results) if place not in places)
    if not results:
        return graph
    before, live, kept = set(graph.used), set(results), []
    for operation in reversed(graph.operations):
        # One whose results were never used is there for its effect.
        if before.isdisjoint(operation.results) or not live.isdisjoint(operation.results):
            kept.append(operation)
            live.update(operation.operands)
    return replace(graph, operations=tuple(reversed(kept)), results=results)


def cut_operations(graph: Graph, sources: Collection[Hashable]) -> Graph:
    """Cut the operations. Their results become arguments, and what only they used, results."""
    kept: list[Operation] = []
    needed: set[Value] = set()
    for operation in reversed(graph.operations):
        if operation.source not in sources or not needed.isdisjoint(operation.results):
            kept.append(operation)
            needed.update(x for x in operation.operands if not x.can_be_argument)
    kept.reverse()
    gone = {x for operation in set(graph.operations) - set(kept) for x in operation.results}
    rest = Graph(tuple(kept), tuple(x for x in graph.results if x not in gone))
    results = (*rest.results, *_orphans(graph, rest))
    if not results:
        results = tuple(x for x in graph.results if x.can_be_argument)[:1]
    return replace(graph, operations=rest.operations, results=results)


def _orphans(before: Graph, after: Graph) -> list[Value]:
    """Return the values that lost their last use, without which a pass would erase their op."""
    was_used, is_used = set(before.used), set(after.used)
    unread = (x for x in after.operations if is_used.isdisjoint(x.results))
    return [x for op in unread for x in op.results if x in was_used and x.type is not None]


def forward_operands(graph: Graph, sources: Collection[Hashable], which: int) -> Graph:
    """Replace each operation by its first (0) or last (-1) operand of its result's type."""
    replacements: dict[Value, Value] = {}

    def replaced(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(replacements.get(x, x) for x in values)

    kept = []
    for operation in graph.operations:
        operation = replace(operation, operands=replaced(operation.operands))
        if operation.source in sources and (alike := operands_like_result(operation)):
            replacements[operation.results[0]] = alike[which]
        else:
            kept.append(operation)
    return replace(graph, operations=tuple(kept), results=replaced(graph.results))


def operands_like_result(operation: Operation) -> list[Value]:
    if len(operation.results) != 1 or (kind := operation.results[0].type) is None:
        return []
    return [x for x in operation.operands if x.type == kind]
