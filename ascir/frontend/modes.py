"""Keeps what an FX graph does with torch's modes, which no tracer to ATen records."""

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
"""The inference mode in which a tensor was made. It is None for an input, or a view of one."""


class InferenceSwitches:
    """The switches are taken out of the graph. What they do to the grad mode stays in it."""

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
        """Run it all in inference mode if any part was, and give each result as eager made it."""
        if not self._switched_to:
            return run

        def run_in_modes(*inputs: Any) -> Sequence[Any]:
            callers = torch.is_inference_mode_enabled()
            with torch.inference_mode(callers or True in self._switched_to), torch.no_grad():
                results = run(*inputs)
            modes = [callers if isinstance(mode, str) else mode for mode in self._result_modes]
            return as_made_in(modes, results, inputs)

        return run_in_modes


def switching_grad_mode(run: Forward) -> Forward:
    """Make each call leave the grad mode that is not the present one."""
    leaves_gradients_on = not torch.is_grad_enabled()

    def run_and_switch(*inputs: Any) -> Sequence[Any]:
        results = run(*inputs)
        set_grad_enabled(leaves_gradients_on)
        return results

    return run_and_switch


def autocast_dtype(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _result_modes(graph: GraphModule) -> list[_Mode]:
    """Return the mode in which each result's storage was made."""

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
