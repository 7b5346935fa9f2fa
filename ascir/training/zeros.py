"""A backward without the tangents of results that the loss does not use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.training.graphs import aten, extract, size_in, storage_of, written_by


def without_tangents(backward: GraphModule, is_given: Sequence[bool]) -> GraphModule:
    """It takes the given ones only. As in eager, a gradient that none of them reaches is None."""
    graph = backward.graph
    inputs = graph.find_nodes(op="placeholder")
    module = extract(backward, inputs, list(graph.nodes)[:-1], graph.output_node().args[0])  # type: ignore[arg-type]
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
    kept = [node for node in inputs if node not in zero]
    return extract(module, kept, list(graph.nodes)[:-1], end.args[0], standing_for)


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
