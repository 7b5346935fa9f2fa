"""Where a graph of Dynamo's switches inference mode. Tracing it to ATen loses that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.grad_mode import _enter_inference_mode, _exit_inference_mode
from torch.fx import GraphModule, Node

from ascir.runtime.calling import Forward
from ascir.runtime.inference_mode import as_made_in
from ascir.runtime.memory import storage_key


def in_the_models_modes(run: Forward, graph: GraphModule) -> Forward:
    """Runs it all in the mode if any of it does, and gives each result as eager made it."""
    switches = graph.graph.find_nodes(op="call_function", target=_enter_inference_mode)
    if not switches:
        return run
    enters, modes = any(switch.args[0] for switch in switches), _result_modes(graph)

    def run_in_modes(*inputs: Any) -> Sequence[Any]:
        callers = torch.is_inference_mode_enabled()
        with torch.inference_mode(enters or callers), torch.no_grad():
            results = run(*inputs)
        return as_made_in([callers if m == "caller" else m for m in modes], results, inputs)

    return run_in_modes


def _result_modes(graph: GraphModule) -> list[Any]:
    """The mode in which each result's storage was made. None for an input's."""

    def place(node: Any) -> Any:
        return (
            (storage_key(node.meta.get("example_value")) or node)
            if isinstance(node, Node)
            else None
        )

    made: dict[Any, Any] = {}
    stack: list[Any] = ["caller"]
    for node in graph.graph.nodes:
        if node.target is _enter_inference_mode:
            stack.append(bool(node.args[0]))
        elif node.target is _exit_inference_mode:
            stack.pop()
        elif node.op != "output":
            made.setdefault(place(node), None if node.op == "placeholder" else stack[-1])
    results: Any = graph.graph.output_node().args[0]
    return [made.get(place(result)) for result in results]
