"""Cuts Dynamo's graph at vLLM's own operators, and compiles each distinct piece once.

Attention, experts and collectives have effects that their schemas do not declare, so they stay in
the graph, in their order. A piece reaches from one layer's attention to the next one's, so a
residual add still fuses with the next layer's norm.
"""

import itertools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ascir.compiler.graph_compiler import GraphCompiler
from ascir.frontend.example_inputs import (
    ExampleInputs,
    as_leaf,
    fake_mode_of,
    hint,
    on_meta,
    recorded_example,
)
from ascir.frontend.tracing import NotPlain
from ascir.import_fx import CannotImport
from ascir.runtime.calling import Forward
from ascir.runtime.memory import extent, storage_key
from ascir.torch_internals.dispatch import unset_fake_temporarily
from ascir.torch_internals.pytree import tree_leaves
from ascir.vllm.operators import is_foreign

_FLAT: Any = torch.Tensor | torch.SymInt | int


def compile_pieces(
    module: GraphModule, inputs: Sequence[Any], compiler: GraphCompiler, warms_up: bool
) -> int:
    """Replace each piece by a call of its program, and return the number of programs.

    `warms_up` runs each once on zeros, since Triton builds a kernel at its first launch.
    """
    graph, kept = module.graph, _kept(module.graph)
    given = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    runs = itertools.groupby(graph.nodes, kept.__contains__)
    pieces = [list(nodes) for is_kept, nodes in runs if not is_kept]
    compiled: dict[Hashable, Forward | None] = {}
    for piece in map(_Piece, pieces):
        if piece.computes:
            if (key := piece.structure()) not in compiled:
                compiled[key] = _compile(piece, given, compiler, warms_up)
            if run := compiled[key]:
                piece.replace_by(run)
    module.recompile()
    return sum(map(bool, compiled.values()))


def _kept(graph: Graph) -> set[Node]:
    """Return the nodes that stay in the graph."""
    nodes = list(graph.nodes)
    places = {node: place for place, node in enumerate(nodes)}
    kept = {node for node in nodes if not node.op.startswith("call") or is_foreign(node)}
    for node in nodes:
        if isinstance(recorded_example(node), _FLAT) or not node.users:
            continue
        # No program takes or gives a tuple, an object or an open autocast.
        if node in kept:
            kept.update(node.users)
        elif kept.intersection(
            span := nodes[places[node] : max(map(places.__getitem__, node.users)) + 1]
        ):
            kept.update(span)
    return kept


class _Piece:
    """Consecutive nodes, with the values that they take from other nodes and give to them."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, own = nodes, set(nodes)
        read = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
        self.inputs = [x for x in read if x not in own]
        self.outputs = [x for x in nodes if not own.issuperset(x.users)]

    @property
    def computes(self) -> bool:
        """Whether it makes a tensor, and not only views."""
        given = set(map(storage_key, _tensors(self.inputs)))
        return not given.issuperset(map(storage_key, _tensors(self.nodes)))

    def structure(self) -> Hashable:
        """Return all that decides the piece's program."""
        numbers = {node: f"%{n}" for n, node in enumerate((*self.inputs, *self.nodes))}
        calls = (
            (x.op, x.target, repr(map_arg((x.args, x.kwargs), lambda y: [numbers[y]])))
            for x in self.nodes
        )
        kinds = (_type_of(recorded_example(x)) for x in self.inputs)
        return (*kinds, *calls, *(numbers[x] for x in self.outputs))

    def as_module(self) -> GraphModule:
        graph = Graph()
        copies = {x: graph.placeholder(x.name) for x in self.inputs}
        for original, copy in copies.items():
            copy.meta["example_value"] = recorded_example(original)
        for node in self.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[x] for x in self.outputs))
        return GraphModule(torch.nn.Module(), graph)

    def replace_by(self, run: Forward) -> None:
        graph = self.nodes[0].graph

        def piece(*inputs: Any) -> Sequence[Any]:  # FX wants a function with a name.
            return run(*inputs)

        with graph.inserting_before(self.nodes[0]):
            call = graph.call_function(piece, tuple(self.inputs))
            for place, output in enumerate(self.outputs):
                result = graph.call_function(operator.getitem, (call, place), name=output.name)
                output.replace_all_uses_with(result, propagate_meta=True)
        for node in reversed(self.nodes):
            graph.erase_node(node)


def _tensors(nodes: Sequence[Node]) -> list[torch.Tensor]:
    examples = tree_leaves([recorded_example(node) for node in nodes])
    return [x for x in examples if isinstance(x, torch.Tensor)]


def _type_of(example: Any) -> str:
    if not isinstance(example, torch.Tensor):
        return repr(example)
    return repr((example, example.stride(), example.storage_offset()))


def _compile(
    piece: _Piece, given: dict[Node, Any], compiler: GraphCompiler, warms_up: bool
) -> Forward | None:
    """Compile in Dynamo's shape environment, so that it guards what compiling assumes."""
    mode = fake_mode_of(_tensors(piece.nodes)[0])
    with mode:  # Two inputs may be one tensor in this layer, and not in the next.
        fakes = [as_leaf(recorded_example(node)) for node in piece.inputs]
    real = [given.get(node, fake) for node, fake in zip(piece.inputs, fakes, strict=True)]
    try:
        run = compiler.compile_flat_graph(piece.as_module(), ExampleInputs(real, fakes, mode, True))
    except (NotPlain, CannotImport) as cause:
        compiler.warn(f"ascir leaves a part of the model to eager PyTorch, unoptimised: {cause}")
        return None
    if warms_up:
        with unset_fake_temporarily():
            run(*map(_scratch, real))
    return run


def _scratch(example: Any) -> Any:
    """Return a weight as it is, and otherwise a value like the example that may be written."""
    if not isinstance(example, torch.Tensor):
        return hint(example)
    if isinstance(example, torch.nn.Parameter) and not fake_mode_of(example):
        return example
    layout = on_meta(example)
    room = torch.zeros(extent(layout), dtype=example.dtype, device=example.device)
    return room.as_strided(layout.shape, layout.stride())
