"""PT2E's and torchao's quantize and dequantize operators, as the ATen calls that define them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.frontend.subgraphs import trace

_GRANULARITIES = ("tensor", "channel", "token", "channel_group")
_NAMES = {f"{way}quantize_per_{x}" for way in ("", "de") for x in _GRANULARITIES}


def _definition(operator: Any) -> Callable[..., Any] | None:
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    if operator.namespace == "torchao" and operator._can_decompose():
        return operator
    if operator.namespace != "quantized_decomposed" or operator._opname not in _NAMES:
        return None
    from torch.ao.quantization.fx import _decomposed

    function: Callable[..., Any] = getattr(_decomposed, operator._opname)
    if operator._overloadname != "tensor":
        return function if operator._overloadname == "default" else None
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
