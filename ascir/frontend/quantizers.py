"""PT2E's and torchao's quantize and dequantize operators, as the ATen calls that define them."""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule, Node

from ascir.frontend.subgraphs import trace_call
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


def decompose_quantizer(node: Node) -> GraphModule | None:
    """Return the node as a graph of its inputs, if it calls such an operator."""
    definition = _definition(node.target)
    return None if definition is None else trace_call(node, definition)
