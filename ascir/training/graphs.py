"""Questions about the nodes of a traced graph, and the making of a graph from some of them."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ascir.ir import leaves
from ascir.runtime.memory import storage_key
from ascir.torch_internals.operators import OpOverload, schema_of
from ascir.torch_internals.tracing import LazyGraphModule

aten = torch.ops.aten


def storage_of(node: Any) -> int | None:
    return storage_key(node.meta.get("val")) if isinstance(node, Node) else None


def is_view(node: Node) -> bool:
    """Whether it is the same view of its first operand whatever strides that has."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    is_one = getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default
    return is_one and node.target is not aten.as_strided.default


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, for a call of an operator."""
    if not isinstance(node.target, OpOverload):
        return {}
    names = (argument.name for argument in schema_of(node.target).arguments)
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def updated_statistics(node: Node) -> list[Node]:
    """Those of a norm in training. Not each such operator's schema says that it writes them."""
    given = arguments_of(node)
    names = ("running_mean", "running_var") if given.get("training") else ()
    return [given[name] for name in names if given.get(name) is not None]


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload):
        return []
    given, parameters = arguments_of(node), schema_of(node.target).arguments
    names = (p.name for p in parameters if p.alias_info and p.alias_info.is_write)
    written = leaves(list(map(given.get, names)))
    return [*filter(None, written), *updated_statistics(node)]


def draws(node: Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if is_seeded and any(p.name == "dropout_p" for p in schema_of(node.target).arguments):
        return bool(arguments_of(node).get("dropout_p"))
    return is_seeded


def behind(roots: Iterable[Any], goes_on: Callable[[Node], bool]) -> set[Node]:
    """The nodes that the roots need, as far back as `goes_on` lets."""
    found, pending = set(), [root for root in roots if isinstance(root, Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if goes_on(node) else ()
    return found


def size_in(graph: Graph, size: Any) -> Any:
    """A node that reads nothing, for a symbolic size. The importer takes it from its example."""
    if not isinstance(size, torch.SymInt):
        return size
    node = graph.call_function(int)
    node.meta["val"] = size
    return node


def extract(
    owner: GraphModule,
    inputs: Sequence[Node],
    nodes: Iterable[Node],
    results: Sequence[Any],
    standing_for: Mapping[Node, Any] = {},
) -> GraphModule:
    """`standing_for` gives a literal or another node in place of some."""
    graph = Graph()
    copies: dict[Node, Any] = {}

    def copy_of(node: Node) -> Any:
        while isinstance(node, Node) and node in standing_for and node not in copies:
            node = standing_for[node]
        return copies[node] if isinstance(node, Node) else size_in(graph, node)

    for node in inputs:
        copies[node] = own = graph.placeholder(node.name)
        own.target, own.meta = own.name, {"val": node.meta.get("val")}
    for node in nodes:
        if node not in copies and node not in standing_for:
            copies[node] = graph.node_copy(node, copy_of)
    graph.output(tuple(map_arg(tuple(results), copy_of)))
    return LazyGraphModule(owner, graph)
