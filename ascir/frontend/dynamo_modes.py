"""Where a graph of Dynamo's switches inference mode. No tracer to ATen keeps that."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch.fx import GraphModule, Node

from ascir.runtime.calling import Forward
from ascir.runtime.inference_mode import as_made_in
from ascir.runtime.memory import storage_key
from ascir.torch_internals.autograd import set_grad_enabled
from ascir.torch_internals.tracing import enter_inference_mode, exit_inference_mode

_Mode = bool | Literal["caller's"] | None
"""None for an input, or a view of one."""


class InferenceSwitches:
    """Takes them out of the graph, and leaves what they do to the grad mode."""

    def __init__(self, graph: GraphModule) -> None:
        switches = graph.graph.find_nodes(op="call_function", target=enter_inference_mode)
        self._switched_to = {bool(switch.args[0]) for switch in switches}
        self.original = GraphModule(graph, copy.deepcopy(graph.graph)) if switches else graph
        self._result_modes = _result_modes(graph) if switches else []
        if switches:
            _leave_grad_switches(graph)

    def __bool__(self) -> bool:
        return bool(self._switched_to)

    def around(self, run: Forward) -> Forward:
        """Runs it all in the mode if any of it did, and gives each result as eager made it."""
        if not self._switched_to:
            return run

        def run_in_modes(*inputs: Any) -> Sequence[Any]:
            callers = torch.is_inference_mode_enabled()
            with torch.inference_mode(callers or True in self._switched_to), torch.no_grad():
                results = run(*inputs)
            modes = [callers if isinstance(mode, str) else mode for mode in self._result_modes]
            return as_made_in(modes, results, inputs)

        return run_in_modes


def _result_modes(graph: GraphModule) -> list[_Mode]:
    """The mode in which each result's storage was made."""

    def place(node: Any) -> Any:
        return isinstance(node, Node) and (storage_key(node.meta.get("example_value")) or node)

    made: dict[Any, _Mode] = {}
    stack: list[_Mode] = ["caller's"]
    for node in graph.graph.nodes:
        if node.target is enter_inference_mode:
            stack.append(bool(node.args[0]))
        elif node.target is exit_inference_mode:
            stack.pop()
        else:
            made.setdefault(place(node), None if node.op == "placeholder" else stack[-1])
    results: Any = graph.graph.output_node().args[0]
    return [made.get(place(result)) for result in results]


def _leave_grad_switches(graph: GraphModule) -> None:
    stack = [torch.is_grad_enabled()]
    for node in graph.graph.nodes:
        if node.target is enter_inference_mode:
            stack.append(not node.args[0])
        elif node.target is exit_inference_mode:
            stack.pop()
        elif node.target is set_grad_enabled:
            stack[-1] = bool(node.args[0])
        else:
            continue
        node.target, node.args = set_grad_enabled, (stack[-1],)
    graph.recompile()
