"""Gives any `GraphModule` the form of Dynamo's graphs: no state, and a flat tuple of results."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ascir.frontend.call_guards import guarding
from ascir.runtime.calling import Forward


class FlatGraph:
    def __init__(self, original: GraphModule) -> None:
        self._original, self._graph = original, Graph()
        self._state: dict[str, Node] = {}
        copies: dict[Node, Node] = {}
        *nodes, self._output = original.graph.nodes
        for node in nodes:
            copies[node] = self._copy(node, copies.__getitem__)
        self._graph.output(tuple(copies[x] for x in self._output.all_input_nodes))
        self.module = GraphModule(original, self._graph)
        """The graph that takes the original's parameters and buffers, and then its inputs."""

    def with_state(self, inputs: Sequence[Any]) -> list[Any]:
        return [*(operator.attrgetter(x)(self._original) for x in reversed(self._state)), *inputs]

    def called_as_original(self, run: Forward) -> Callable[..., Any]:
        """Wrap what runs the flat graph. The original's code generator takes the inputs apart."""
        calls = (node for node in self._original.graph.nodes if node.op == "call_module")
        called = [x for node in calls for x in self._original.get_submodule(node.target).modules()]
        run = guarding(run, "each module's training flag", lambda: [x.training for x in called])
        graph = Graph()
        graph.set_codegen(self._original.graph._codegen)
        inputs = tuple(map(graph.node_copy, self._original.graph.find_nodes(op="placeholder")))
        call = graph.call_function(lambda *given: run(*self.with_state(given)), inputs)
        places = {node: place for place, node in enumerate(self._output.all_input_nodes)}
        graph.node_copy(
            self._output, lambda x: graph.call_function(operator.getitem, (call, places[x]))
        )
        return GraphModule(torch.nn.Module(), graph).forward

    def _copy(self, node: Node, copy_of: Callable[[Node], Node]) -> Node:
        if node.op not in ("get_attr", "call_module"):
            return self._graph.node_copy(node, copy_of)
        held = operator.attrgetter(path := str(node.target))(self._original)
        if node.op == "call_module":
            names = itertools.chain(held.named_parameters(), held.named_buffers())
            state = {name: self._input_for(f"{path}.{name}") for name, _ in names}
            given = map_arg((node.args, node.kwargs), copy_of)
            call = self._graph.call_function(_stateless(held), (state, *given))
            call.meta.update(node.meta)
            return call
        is_literal = all(x.target is torch.ops.aten.lift_fresh_copy.default for x in node.users)
        if isinstance(held, torch.Tensor) and not is_literal:
            return self._input_for(path)
        return self._graph.node_copy(node)

    def _input_for(self, path: str) -> Node:
        if path not in self._state:
            with self._graph.inserting_before(None):
                node = self._state[path] = self._graph.placeholder(path)
            node.target = node.name  # FX makes only the name legal, but prints the target.
        return self._state[path]


def _stateless(module: torch.nn.Module) -> Callable[..., Any]:
    return lambda state, args, kwargs: torch.func.functional_call(module, dict(state), args, kwargs)
