"""PT2E's and torchao's quantize and dequantize operators, as the ATen calls that define them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.frontend.subgraphs import trace
from ascir.torch_internals.operators import OpOverload, is_composite, name_of, quantizer_definition

_GRANULARITIES = ("tensor", "channel", "token", "channel_group")
_NAMES = {f"{way}quantize_per_{x}" for way in ("", "de") for x in _GRANULARITIES}


def _definition(operator: Any) -> Callable[..., Any] | None:
    if not isinstance(operator, OpOverload):
        return None
    if operator.namespace == "torchao" and is_composite(operator):
        return operator
    name, overload = name_of(operator)
    if operator.namespace != "quantized_decomposed" or name not in _NAMES:
        return None
    function: Callable[..., Any] = quantizer_definition(name)
    if overload != "tensor":
        return function if overload == "default" else None
    # Its own definition reads these two on the host. With no axis they promote as numbers do.
    return lambda x, scale, zero, *rest, **options: function(
        x, scale.reshape(()), zero.reshape(()), *rest, **options
    )


def written_out(node: Node) -> GraphModule | None:
    """A graph of the node's inputs, if it is such an operator."""
    if (definition := _definition(node.target)) is None:
        return None
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        lookup = dict(zip(inputs, values, strict=True)).__getitem__
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lookup)
        return definition(*args, **kwargs)

    return trace(call, [x.meta["val"] for x in inputs], node)
