"""Makes the graph that turns what the forward gives into results that autograd knows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ascir.training import graphs
from ascir.training.differentiation import Joint
from ascir.training.graphs import aten, storage_of
from ascir.training.paths import Paths
from ascir.training.recording import NotCompiled


def finish_graph(
    joint: Joint, paths: Paths, inputs: Sequence[Node]
) -> tuple[GraphModule, list[Node]]:
    """Returns the graph, and the values other than roots that it needs of the forward.

    It takes a call, the inputs, the roots and those values. It has the call `connect` each root
    to its sources, and makes the results that are views, each from the one that eager made it from.
    """
    builder = _Builder(joint, paths, inputs)
    builder.results |= {n: builder.value(inputs[place]) for n, place in paths.returned.items()}
    for place in paths.order:
        builder.add_result(place)
    results = [builder.results.get(n) or builder.value(x) for n, x in enumerate(joint.results)]
    builder.graph.output(tuple(results))
    return GraphModule(torch.nn.Module(), builder.graph), builder.others


def _view_of(parent: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return parent.as_strided(like.shape, like.stride(), like.storage_offset())


class _Builder:
    def __init__(self, joint: Joint, paths: Paths, inputs: Sequence[Node]) -> None:
        self.graph, self.results = Graph(), dict[int, Node]()
        self.others: list[Node] = []
        self._joint, self._paths = joint, paths
        self._call = self._last = self.graph.placeholder("call")
        self._given: dict[Node, Node] = {}
        self._connected: dict[Node, Node] = {}
        self._views: dict[tuple[Node, Node], Node] = {}
        self._roots = {storage_of(node): node for node in joint.roots}
        self._ends = {*inputs, *joint.roots}
        for node in (*inputs, *joint.roots):
            self._take(node)

    def value(self, node: Any) -> Any:
        """Returns the placeholder for a value that the caller or the forward gives."""
        if not isinstance(node, Node):
            return node
        if node not in self._given:
            self.others.append(node)
            self._take(node)
        return self._given[node]

    def add_result(self, place: int) -> None:
        paths = self._paths
        if place in paths.repeats:
            self.results[place] = self.results[paths.repeats[place]]
            return
        *views, end = self._chain(self._joint.results[place])
        if (parent := paths.parents.get(place)) is None:
            result = self._apply(views, self._end(end))
            is_root = any(root.result == place for root in paths.roots)
            self.results[place] = result if views or is_root else self._viewed_again(result, result)
            return
        # Canonical views skip one another, and equal ones have become one.
        above, source = self._chain(self._joint.results[parent])[:-1], self.results[parent]
        count = len(views) - len(above)
        if count > 0 and views[count:] == above:
            self.results[place] = self._apply(views[:count], source)
            return
        if len({self._joint.results[n].meta["val"].dtype for n in (place, parent)}) > 1:
            raise NotCompiled("a result is a view of another in a different dtype")
        self.results[place] = self._viewed_again(source, self._apply(views, self._given[end]))

    def _take(self, node: Node) -> None:
        with self.graph.inserting_after(self._last):
            self._given[node] = self._last = self.graph.placeholder(f"given_{len(self._given)}")

    def _end(self, node: Node) -> Node:
        """Returns an input as it is, or a root with its node of autograd."""
        if node in self._joint.roots and node not in self._connected:
            number = self._joint.roots.index(node)
            sources = [self.results[place] for place in self._paths.roots[number].sources]
            operands: Any = self._call, number, self._given[node], *sources
            self._connected[node] = self.graph.call_method("connect", operands)
        return self._connected.get(node, self._given[node])

    def _chain(self, node: Node) -> list[Node]:
        """Returns the views that lead back from a result, and last the root or input under them."""
        views = []
        while node not in self._ends:
            if graphs.is_view(node) or node.target is aten.as_strided.default:
                views.append(node)
                node = node.all_input_nodes[0]
            elif written := graphs.written_by(node):
                node = written[0]
            elif _is_laid_out_as(node, self._roots.get(storage_of(node))):
                node = self._roots[storage_of(node)]
            else:
                raise NotCompiled(f"{node.target} gives a view whose gradient is not known")
        return [*views, node]

    def _apply(self, views: Sequence[Node], source: Node) -> Node:
        """Each result gets views of its own, but for the parts of one split."""
        for view in reversed(views):
            is_split = not isinstance(view.meta["val"], torch.Tensor)
            if not is_split or (view, source) not in self._views:
                rest = torch.fx.node.map_arg((view.args[1:], view.kwargs), self.value)
                made = self.graph.create_node(view.op, view.target, (source, *rest[0]), rest[1])
                self._views[view, source] = made
            source = self._views[view, source]
        return source

    def _viewed_again(self, parent: Node, like: Node) -> Node:
        return self.graph.call_function(_view_of, (parent, like))


def _is_laid_out_as(node: Node, root: Node | None) -> bool:
    """Says whether the two lie alike, as a tensor does before and after a write to it."""
    values = (n.meta["val"] for n in (node, root or node))
    return bool(root) and len({str((x.dtype, x.shape, x.stride())) for x in values}) == 1
