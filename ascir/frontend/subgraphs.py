"""Parts of a graph that only tracing spells out in ATen calls, such as a `vmap`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ascir.errors import AscirError, first_line
from ascir.torch_internals import tracing
from ascir.torch_internals.operators import OpOverload, is_composite, name_of, quantizer_definition

_GRANULARITIES = ("tensor", "channel", "token", "channel_group")
_QUANTIZERS = {f"{way}quantize_per_{x}" for way in ("", "de") for x in _GRANULARITIES}


def trace(function: Callable[..., Any], examples: Sequence[Any], origin: Node) -> GraphModule:
    """Trace the function on fake examples. Its nodes get the source line of `origin`."""
    mode: Any = tracing.detect_fake_mode([*examples, origin.meta.get("val")])
    with torch.no_grad(), mode, tracing.enable_python_dispatcher():
        module: GraphModule = tracing.make_fx(lambda *x: function(*x))(*examples)
    for node in module.graph.nodes:
        node.meta["stack_trace"] = origin.meta.get("stack_trace")
    return module


def trace_call(node: Node, function: Callable[..., Any]) -> GraphModule:
    """Trace the function on the node's arguments, to a graph of the node's inputs."""
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        lookup = dict(zip(inputs, values, strict=True)).__getitem__
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lookup)
        return function(*args, **kwargs)

    return trace(call, [x.meta.get("val") for x in inputs], node)


def expand_quantizer(node: Node) -> GraphModule | None:
    """Trace the definition of a quantize or dequantize operator of PT2E's or torchao's."""
    if not isinstance(operator := node.target, OpOverload):
        return None
    if operator.namespace == "torchao" and is_composite(operator):
        return trace_call(node, operator)
    name, overload = name_of(operator)
    if operator.namespace != "quantized_decomposed" or name not in _QUANTIZERS:
        return None
    definition = quantizer_definition(name)

    def with_tensors(x: Any, scale: Any, zero: Any, *rest: Any, **options: Any) -> Any:
        # Its own definition reads these two on the host. With no axis they promote as numbers do.
        return definition(x, scale.reshape(()), zero.reshape(()), *rest, **options)

    function = {"default": definition, "tensor": with_tensors}.get(overload)
    return trace_call(node, function) if function else None


def grouped_nodes(module: GraphModule) -> Iterator[Node | list[Node]]:
    """Yield the nodes in order, with those of each `torch.func` transform as one list.

    `run_decompositions` would expand those too, but it also takes the inputs not to overlap.
    """
    marked = [node for node in module.graph.nodes if _transform_marker(node)]
    # In a region of control flow, export drops the nodes that open and close a transform.
    is_bare = not any(_transform_marker(node).endswith("_nesting") for node in marked)
    nested: list[Node] = []
    depth = 0
    for node in module.graph.nodes:
        if name := _transform_marker(node):
            depth += name.endswith("_increment_nesting") - name.endswith("_decrement_nesting")
            depth = int(node is not marked[-1]) if is_bare else depth
        elif not depth:
            yield node
            continue
        nested.append(node)
        if not depth:
            yield from [nested] if any(n.all_input_nodes for n in nested) else ()
            nested = []


def _transform_marker(node: Node) -> str:
    is_one = getattr(node.target, "__module__", "") == tracing.VMAP_MODULE
    return getattr(node.target, "__name__", "") if is_one else ""


def expand_transform(
    module: GraphModule, nodes: Sequence[Node], mode: AbstractContextManager[Any]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """Trace the nodes. Return the graph, and the nodes that it takes and that it gives."""
    inside, graph = set(nodes), Graph()
    inputs = list(dict.fromkeys(x for n in nodes for x in n.all_input_nodes if x not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    origin = next((n for n in reversed(nodes) if "val" in n.meta and n.all_input_nodes), nodes[0])
    # Where export dropped the nodes that open the levels, each node names its own batch size.
    is_open = any(_transform_marker(node).endswith("_nesting") for node in nodes)
    levels: list[Any] = [n.args[2] for n in nodes if _transform_marker(n) == "_add_batch_dim"]

    def run(*inputs: Any) -> Any:
        with mode, ExitStack() as stack:
            for _ in range(0 if is_open else max(levels, default=0)):
                stack.enter_context(tracing.vmap_increment_nesting(1, "error"))
            return torch.fx.Interpreter(module, graph=graph).run(*inputs)

    try:
        return trace(run, [x.meta["val"] for x in inputs], origin), inputs, outputs
    except RuntimeError as error:
        raise AscirError(
            f"cannot expand torch.func at '{origin.name}': {first_line(error)}"
        ) from error
