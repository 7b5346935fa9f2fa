"""Parts of a graph that only tracing spells out in ATen calls, such as a `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from ascir.errors import AscirError, first_line


@dataclass(frozen=True)
class Expansion:
    """A graph that gives the values of `outputs` from those of `inputs`."""

    module: GraphModule
    inputs: Sequence[Node]
    outputs: Sequence[Node]


def trace(function: Callable[..., Any], examples: Sequence[Any], origin: Node) -> GraphModule:
    """Its nodes get the source line of `origin`."""
    mode: Any = torch._guards.detect_fake_mode([*examples, origin.meta.get("val")])
    with torch.no_grad(), mode, enable_python_dispatcher():
        module: GraphModule = make_fx(lambda *x: function(*x))(*examples)
    for node in module.graph.nodes:
        node.meta["stack_trace"] = origin.meta.get("stack_trace")
    return module


def steps_of(module: GraphModule) -> Iterator[Node | Expansion]:
    """The nodes in order, with each `torch.func` transform as one expansion.

    `run_decompositions` would expand those too, but it also takes the inputs not to overlap.
    """
    nested: list[Node] = []
    depth = 0
    for node in module.graph.nodes:
        if getattr(node.target, "__module__", "") == "torch._functorch.predispatch":
            name = getattr(node.target, "__name__", "")
            depth += name.endswith("_increment_nesting") - name.endswith("_decrement_nesting")
        elif not depth:
            yield node
            continue
        nested.append(node)
        if not depth:
            yield from [_expanded(module, nested)] if any(n.all_input_nodes for n in nested) else ()
            nested = []


def _expanded(module: GraphModule, nodes: Sequence[Node]) -> Expansion:
    inside, graph = set(nodes), Graph()
    inputs = list(dict.fromkeys(x for n in nodes for x in n.all_input_nodes if x not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    origin = next((n for n in reversed(nodes) if "val" in n.meta and n.all_input_nodes), nodes[0])
    run = torch.fx.Interpreter(module, graph=graph).run
    try:
        return Expansion(trace(run, [x.meta["val"] for x in inputs], origin), inputs, outputs)
    except RuntimeError as error:
        raise AscirError(
            f"cannot expand torch.func at '{origin.name}': {first_line(error)}"
        ) from error
