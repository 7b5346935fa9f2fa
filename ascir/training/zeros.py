"""A backward without the tangents of results that the loss does not use."""

import collections
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.training.graphs import aten, behind, extract, size_in, storage_of, written_by


def readers_of(backward: GraphModule, roots: int) -> list[set[int]]:
    """Returns, for each input after the tangents, the roots whose part of the backward reads it."""
    inputs, nodes = backward.graph.find_nodes(op="placeholder"), list(backward.graph.nodes)[:-1]
    reached = collections.defaultdict[Node, set[int]](set)
    reached.update((node, {number}) for number, node in enumerate(inputs[:roots]))
    for node in nodes:
        reached[node].update(*(reached[x] for x in node.all_input_nodes))
        for x in written_by(node):
            reached[x] |= reached[node]
    for node in reversed(nodes):
        if not reached[node]:
            reached[node].update(*(reached[user] for user in node.users))
    return [reached[x] if _is_tensor(x) else set(range(roots)) for x in inputs[roots:]]


def without_tangents(
    backward: GraphModule, is_given: Sequence[bool], reached: Collection[int]
) -> tuple[GraphModule, list[int]]:
    """Returns a backward that gives None to each input that is not `reached` in eager.

    It takes the given tangents, and then the saved values whose places are the second result.
    """
    graph = backward.graph
    inputs = graph.find_nodes(op="placeholder")
    gradients: Any = graph.output_node().args[0]
    wanted = [x if place in reached else None for place, x in enumerate(gradients)]
    module = extract(backward, inputs, list(graph.nodes)[:-1], wanted)
    graph = module.graph
    inputs, (*nodes, end) = graph.find_nodes(op="placeholder"), graph.nodes
    written = {storage_of(x) for node in nodes for x in written_by(node)}
    linear = set(inputs[: len(is_given)])
    zero = {node for node, given in zip(inputs, is_given, strict=False) if not given}
    standing_for: dict[Node, Any] = {}
    for node in nodes:
        if not (operands := linear.intersection(node.all_input_nodes)):
            continue
        linear.add(node)
        if operands <= zero and storage_of(node) not in written:
            zero.add(node)
        elif operands & zero and (addend := _other_addend(node, zero, written)):
            standing_for[node] = addend
        else:
            for operand in operands & zero:
                node.replace_input_with(operand, _zeros(operand, node))
    standing_for |= dict.fromkeys(zero)
    effects = (node for node in nodes if written_by(node))
    live = behind((end, *effects), lambda x: x not in zero)
    saved = inputs[len(is_given) :]
    reads = [n for n, x in enumerate(saved) if x in live or not _is_tensor(x)]
    kept = [*(x for x in inputs[: len(is_given)] if x not in zero), *(saved[n] for n in reads)]
    steps = (node for node in graph.nodes if node in live and node is not end)
    return extract(module, kept, steps, end.args[0], standing_for), reads


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta["val"], torch.Tensor)


def _other_addend(node: Node, zero: set[Node], written: set[int | None]) -> Node | None:
    others = [x for x in node.all_input_nodes if x not in zero]
    if node.target is not aten.add.Tensor or node.kwargs or len(others) != 1:
        return None
    total, addend = (x.meta["val"] for x in (node, *others))
    is_same = (str(total.shape), total.dtype) == (str(addend.shape), addend.dtype)
    return others[0] if is_same and written.isdisjoint(map(storage_of, (node, *others))) else None


def _zeros(like: Node, user: Node) -> Node:
    value: torch.Tensor = like.meta["val"]
    with like.graph.inserting_before(user):
        options: dict[str, Any] = {"dtype": value.dtype, "device": value.device}
        shape = [size_in(like.graph, size) for size in value.shape]
        node = like.graph.call_function(aten.zeros.default, (shape,), options)
    node.meta.update(val=value, stack_trace=user.meta.get("stack_trace"))
    return node
