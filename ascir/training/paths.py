"""Reads the shape of eager's autograd graph, which fusions do not keep.

Merged projections give every weight a gradient, and a fused norm hides that its sum leads to its
result. So what a result reaches is taken from eager's graph, and never from the fused one.
"""

import collections
import functools
import graphlib
import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Edge = tuple[Any, int]
"""An edge is a node of autograd's graph, and the number of one of its outputs."""


@dataclass(frozen=True)
class Root:
    """A root is a tensor whose gradient the backward takes. Inputs and results go by place."""

    place: int
    is_base: bool
    """Whether it is the base of that result, and not the result itself."""
    result: int | None
    """The result that it is, unless the caller sees only views of it."""
    reaches: frozenset[int]
    """The inputs that get a gradient from it."""
    inputs: frozenset[int]
    """The inputs that it reaches by way of no other root."""
    sources: tuple[int, ...]
    """The results that it is computed from, by way of no other root."""
    shares: frozenset[int]
    """The roots whose backward frees a tensor that its own needs."""


@dataclass(frozen=True)
class Paths:
    roots: Sequence[Root]
    order: Sequence[int]
    """The places of the results that have a gradient, each after those that lead to it."""
    parents: Mapping[int, int]
    """The nearest parent of each result that is a view of other results."""
    repeats: Mapping[int, int]
    """The first place of each result that is the same tensor as an earlier one."""
    returned: Mapping[int, int]
    """The input that a result is, if any. Such a result is in none of the fields above."""


def edge_of(x: torch.Tensor) -> Edge:
    """Return the tensor's edge. A leaf stands for itself, since its node is made on demand."""
    return (id(x), 0) if x.grad_fn is None else (x.grad_fn, x.output_nr)


def root_among(results: Sequence[Any], place: int, is_base: bool) -> torch.Tensor:
    x: torch.Tensor = results[place]
    return x._base if is_base and x._base is not None else x


def ancestors(results: Iterable[torch.Tensor], ends: Iterable[Any]) -> Iterator[Any]:
    pending, seen = [x.grad_fn for x in results], set(ends)
    while pending:
        if (function := pending.pop()) is not None and function not in seen:
            seen.add(function)
            yield function
            pending += (earlier for earlier, _ in function.next_functions)


def find_paths(
    inputs: Mapping[int, torch.Tensor],
    results: Mapping[int, torch.Tensor],
    roots: Sequence[tuple[int, bool]],
) -> Paths:
    """Describe the roots, from eager's inputs and results that have a gradient."""
    given = {edge_of(x): place for place, x in inputs.items()}
    returned = {n: given[edge] for n, x in results.items() if (edge := edge_of(x)) in given}
    results = {n: x for n, x in results.items() if n not in returned}
    made: dict[Edge, int] = {}
    repeats = {n: m for n, x in results.items() if (m := made.setdefault(edge_of(x), n)) != n}
    starts = [edge_of(root_among(results, *root)) for root in roots]  # type: ignore[arg-type]
    cuts = made.keys() & starts

    # The roots that reach each edge, at all and by way of no other root.
    reaching = collections.defaultdict[Edge, set[int]](set)
    nearest = collections.defaultdict[Edge, set[int]](set)
    outputs = collections.defaultdict[Any, set[Edge]](set)
    own = {edge: number for number, edge in enumerate(starts)}
    for edge in starts:
        outputs[edge[0]].add(edge)
    sharing = set[frozenset[int]]()
    functions = _last_first(ancestors(results.values(), (x.grad_fn for x in inputs.values())))
    for function in functions:
        edges = outputs[function]
        started = {own[edge] for edge in edges if edge in own}
        every = started.union(*(reaching[edge] for edge in edges))
        direct = started.union(*(nearest[edge] for edge in edges if edge not in cuts))
        if _saves_tensors(function.__class__):
            sharing.add(frozenset(every))
        for edge in next_edges(function):
            outputs[edge[0]].add(edge)
            reaching[edge] |= every
            nearest[edge] |= direct

    def places(edges: Mapping[Edge, int], found: Mapping[Edge, set[int]], root: int) -> list[int]:
        return [place for edge, place in edges.items() if root in found.get(edge, ())]

    described = [
        Root(
            *root,
            made.get(starts[number]),
            frozenset(places(given, reaching, number)),
            frozenset(places(given, nearest, number)),
            tuple(places(made, nearest, number)),
            frozenset({number}.union(*(group for group in sharing if number in group))),
        )
        for number, root in enumerate(roots)
    ]
    parents = {}
    for edge, place in made.items():
        while edge not in own and edge not in given and (earlier := next_edges(edge[0])):
            if (edge := earlier[0]) in made:
                parents[place] = made[edge]
                break
    ranks = {function: rank for rank, function in enumerate(reversed(functions))}
    order = sorted(results, key=lambda n: ranks.get(results[n].grad_fn, -1))
    return Paths(described, order, parents, repeats, returned)


def _last_first(functions: Iterable[Any]) -> list[Any]:
    """Sort the nodes so that each precedes those that it takes from, and otherwise newest first.

    Age alone would not do: a view of a tensor that was written gets new nodes when it is next used.
    """
    nodes = list(functions)
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    places = {function: place for place, function in enumerate(nodes)}
    for place, function in enumerate(nodes):
        sorter.add(place)
        for earlier in (places[f] for f, _ in function.next_functions if f in places):
            sorter.add(earlier, place)
    sorter.prepare()
    ready: list[tuple[int, int]] = []
    found = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, (-nodes[place]._sequence_nr(), place))
        sorter.done(place := heapq.heappop(ready)[1])
        found.append(nodes[place])
    return found


def next_edges(function: Any) -> list[Edge]:
    pairs = getattr(function, "next_functions", ())
    return [(id(f.variable) if hasattr(f, "variable") else f, n) for f, n in pairs if f is not None]


@functools.cache
def _saves_tensors(kind: type) -> bool:
    return any(name.startswith("_raw_saved") for name in dir(kind))
