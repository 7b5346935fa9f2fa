"""Compiles a graph that needs gradients, in pieces if it has calls that autograd must see.

A checkpoint and a custom `autograd.Function` mean more to autograd than the values they give. Each
stays a call, between compiled pieces. A checkpoint's body is compiled too.
"""

import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ascir.frontend.example_inputs import ExampleInputs, as_leaf
from ascir.torch_internals import pytree
from ascir.torch_internals.autograd import set_grad_enabled
from ascir.torch_internals.tracing import (
    LazyGraphModule,
    enable_python_dispatcher,
    enter_autocast,
    exit_autocast,
)
from ascir.training.checkpoints import Run, checkpointed, context_of, in_eager, is_checkpoint
from ascir.training.held import without_callers_hooks
from ascir.training.recording import reason_of
from ascir.training.step import TrainingSettings, TrainingStep

Options = Mapping[str, Any]
_FUNCTION = "autograd_function_apply"
_SWITCHES = (enter_autocast, exit_autocast, set_grad_enabled)


def needs_gradients(graph: GraphModule) -> bool:
    """Return whether a call has an operand that requires them while they are on."""
    is_on = torch.is_grad_enabled()
    for node in graph.graph.nodes:
        if node.target is set_grad_enabled:
            is_on = bool(node.args[0])
        elif is_on and node.op.startswith("call"):
            examples = [x.meta.get("example_value") for x in (node, *node.all_input_nodes)]
            if any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(examples)):
                return True
    return False


def compile_training(
    graph: GraphModule, examples: ExampleInputs, settings: TrainingSettings
) -> Run:
    try:
        with without_callers_hooks():
            if any(map(_is_for_autograd, graph.graph.nodes)):
                return _in_pieces(graph, examples, settings)
            step = TrainingStep(graph, examples, settings)
    except Exception as error:  # Whatever the cause, a program that trains in eager must train.
        settings.compiler.warn(left_to_eager(reason_of(error)))
        return in_eager(graph)
    settings.compiler.announce(step.program)
    return step.run


def left_to_eager(reason: object) -> str:
    return f"a graph needs gradients, and ascir leaves it to eager PyTorch, unoptimised: {reason}"


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", "")


def _is_for_autograd(node: Node) -> bool:
    return is_checkpoint(node.target) or _name(node) == _FUNCTION


def _stays_a_call(node: Node) -> bool:
    if not node.op.startswith("call") or node.target in _SWITCHES:
        return True
    source = node.all_input_nodes[0] if _name(node) == "getitem" else node
    return _is_for_autograd(source)


class _Piece(torch.nn.Module):
    """A piece first runs its graph on fake tensors, and compiles it for those.

    If the graph is the body of a checkpoint, `options` are the keyword arguments of that.
    """

    def __init__(
        self, graph: GraphModule, mode: Any, settings: TrainingSettings, options: Options | None
    ) -> None:
        super().__init__()
        self._given = graph, mode, settings, options
        self.forward = self._compile

    def _compile(self, *inputs: Any) -> Any:
        graph, mode, settings, options = self._given
        tensors = {n: x for n, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        versions = {n: x._version for n, x in tensors.items() if not x.is_inference()}
        if options is not None and context_of(graph):
            # A selective policy decides for each of eager's operators.
            reason = "it is the body of a checkpoint with a context_fn"
            settings.compiler.warn(left_to_eager(reason))
            run = in_eager(graph)
        else:
            leaves = list(map(as_leaf, inputs))
            examples = ExampleInputs(leaves, leaves, mode, is_guarded=True)
            run = compile_training(graph, examples, settings)
        results = _FakeRunner(graph).run(*inputs)
        if options is not None:
            written = {n for n, version in versions.items() if inputs[n]._version != version}
            run = functools.partial(checkpointed, run, graph, options, written)
        self.forward = run
        return results


class _FakeRunner(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if is_checkpoint(target):
            return _FakeRunner(args[0]).run(*args[1:])
        return super().call_function(target, args, kwargs)


def _extract(
    whole: GraphModule, inputs: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]
) -> GraphModule:
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in results))
    return LazyGraphModule(whole, graph)


def _in_pieces(whole: GraphModule, examples: ExampleInputs, settings: TrainingSettings) -> Run:
    graph, pieces = Graph(), dict[str, Any]()
    copies: dict[Node, Any] = {}
    inputs = zip(whole.graph.find_nodes(op="placeholder"), examples.given, strict=True)
    numbers = [node for node, given in inputs if isinstance(given, torch.SymInt)]

    def call(piece: GraphModule, operands: Sequence[Any], options: Options | None = None) -> Node:
        pieces[name := f"piece_{len(pieces)}"] = _Piece(piece, examples.mode, settings, options)
        return graph.call_module(name, torch.fx.node.map_arg(tuple(operands), copies.__getitem__))

    for stays, group in itertools.groupby(list(whole.graph.nodes), _stays_a_call):
        nodes = dict.fromkeys(group)
        if not stays:
            read = (x for node in nodes for x in node.all_input_nodes if x not in nodes)
            operands = dict.fromkeys((*numbers, *read))
            held = [x for x in operands if x.op == "get_attr"]
            given = [x for x in operands if x not in held]
            results = [node for node in nodes if any(user not in nodes for user in node.users)]
            made = call(_extract(whole, given, (*held, *nodes), results), given)
            for place, node in enumerate(results):
                copies[node] = graph.call_function(operator.getitem, (made, place))
            continue
        for node in nodes:
            if is_checkpoint(node.target):
                body: Any = whole.get_submodule(node.args[0].target)
                copies[node] = call(body, node.args[1:], node.kwargs)
                continue
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                pieces[node.target] = functools.reduce(getattr, node.target.split("."), whole)
    if any(_name(node) == _FUNCTION for node in whole.graph.nodes):
        settings.compiler.warn(
            "ascir leaves a custom autograd.Function to eager, and compiles around it"
        )
    outer = GraphModule(pieces, graph)
    with examples.mode, enable_python_dispatcher(), torch.set_grad_enabled(torch.is_grad_enabled()):
        outer.forward(*examples.fakes)
    return outer.forward
