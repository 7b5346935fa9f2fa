"""Looks the same rows of a table up once in a step, where each layer would do so again.

vLLM's RoPE looks up its cosines and sines by position. Besides a launch, each lookup on Ascend
would make the host wait for the device, to check the positions.
"""

import operator
from collections.abc import Hashable

import torch
from torch.fx import Graph, Node, map_arg

from ascir.frontend.example_inputs import recorded_example
from ascir.runtime.memory import storage_key
from ascir.torch_internals.autograd import version_of
from ascir.vllm.operators import is_foreign

_PURE = {operator.getitem, torch.index_select, "index_select", "flatten", "view", "reshape", "to"}
"""The lookups, and what prepares their operands."""


def share_lookups(graph: Graph) -> None:
    """Merge equal lookups that read only the graph's inputs, if nothing writes to either."""
    escaping = (
        x for n in graph.nodes if is_foreign(n) or n.op == "output" for x in n.all_input_nodes
    )
    exposed = {storage_key(recorded_example(node)) for node in escaping} - {None}

    def is_stable(node: Node) -> bool:
        if not isinstance(example := recorded_example(node), torch.Tensor):
            return isinstance(example, torch.SymInt | int)
        return storage_key(example) not in exposed and version_of(example) == 0

    first = {node: node for node in graph.find_nodes(op="placeholder") if is_stable(node)}
    seen: dict[Hashable, Node] = {}
    for node in list(graph.nodes):
        operands = node.all_input_nodes
        if node.target in _PURE and all(x in first for x in operands) and is_stable(node):
            key = node.target, repr(map_arg((node.args, node.kwargs), lambda x: [first[x]]))
            first[node] = earlier = seen.setdefault(key, node)
            is_view = storage_key(recorded_example(node)) == storage_key(
                recorded_example(operands[0])
            )
            if earlier is not node and not is_view:
                node.replace_all_uses_with(earlier)
                graph.erase_node(node)
