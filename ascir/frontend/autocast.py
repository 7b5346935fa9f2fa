"""The casts that an enabled autocast region leaves implicit, as export's device decided them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.dialects.torch import Fact, facts_of
from ascir.frontend.subgraphs import trace_call
from ascir.ir import leaves
from ascir.torch_internals.operators import DispatchKey, OpOverload, is_composite, name_of
from ascir.torch_internals.tracing import enter_autocast, exit_autocast

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_HALVES = (torch.float16, torch.bfloat16)
_NO_MATMULS = re.compile(r"norm$|softmax|dropout|pool|upsample|pad|^(cat|stack|index|embedding)")
_MOVES = Fact.KEEPS_LAYOUT | Fact.LIKE | Fact.SELECTS | Fact.VIEW_OR_COPY

_casts_inside_cache: dict[Hashable, bool] = {}


def _nodes_outside_autocast(module: GraphModule) -> Iterator[Node]:
    """Yield the nodes, with those in control flow, that no `with torch.autocast` covers."""
    depth = 0
    for node in module.graph.nodes:
        depth += (node.target is enter_autocast) - (node.target is exit_autocast)
        if depth or getattr(node.target, "__name__", "") == "wrap_with_autocast":
            continue
        yield node
        for operand in node.all_input_nodes:
            body = getattr(module, str(operand.target), None) if operand.op == "get_attr" else None
            if isinstance(body, GraphModule):
                yield from _nodes_outside_autocast(body)


def neutral_modes(module: GraphModule, around: Autocast | None) -> Iterator[tuple[bool, str]]:
    """Yield the modes under which the model computes what the program does.

    Each is whether it is the CPU's, and its dtype. A device's own list of operators may not be
    loaded, so CUDA's stands in for it too.
    """
    calls = set()
    for node in _nodes_outside_autocast(module):
        examples = leaves([operand.meta.get("val") for operand in node.all_input_nodes])
        dtypes = {getattr(example, "dtype", None) for example in examples}
        if floats := frozenset(dtypes & {*_HALVES, torch.float32}):
            calls.add((node.target, floats))
    for devices, dtype in itertools.product((("cpu",), ("cuda", "npu")), _HALVES):
        modes = [Autocast(device, dtype) for device in devices]
        may_cast = (mode.may_cast(*call) for mode in modes for call in calls)
        if around.dtype is dtype if around else not any(may_cast):
            yield devices == ("cpu",), str(dtype)


@dataclass(frozen=True)
class Autocast:
    device: str
    dtype: torch.dtype | None

    @staticmethod
    def around(module: GraphModule) -> Autocast | None:
        """Infer the mode under which export ran, from results that have an unexpected dtype."""
        found = None
        for node in _nodes_outside_autocast(module):
            results = leaves(node.meta.get("val"))
            if not results or not isinstance(result := results[0], torch.Tensor):
                continue
            mode = Autocast(result.device.type, result.dtype)
            if mode.is_eligible(result) and (given := mode._cast_from(node, result.dtype)):
                if result.dtype in _HALVES:
                    return mode
                # Only a result that was narrowed would reveal the mode's dtype, or depend on it.
                found = Autocast(mode.device, given)
        return found

    @staticmethod
    def entered(arguments: Sequence[Any], outer: Autocast | None) -> Autocast | None:
        """Return the mode inside `torch.autocast(*arguments)`."""
        device, dtype, enabled = arguments[:3]
        if enabled:
            return Autocast(device, dtype)
        return outer if outer and outer.device != device else None

    def mode(self, enabled: bool = True) -> torch.autocast:
        return torch.autocast(self.device, self.dtype, enabled, cache_enabled=False)

    def _cast_from(self, node: Node, dtype: torch.dtype) -> torch.dtype | None:
        """Return an operand's dtype from which the call could not get `dtype` without a cast."""
        operator, given = node.target, set(self._dtypes(*node.all_input_nodes))
        if not isinstance(operator, OpOverload) or not given - {dtype}:
            return None
        if Fact.AUTOCAST_NARROWS in facts_of(str(operator)) and dtype in _HALVES:
            return (given - {dtype}).pop()
        is_asked = any(isinstance(x, torch.dtype) for x in (*node.args, *node.kwargs.values()))
        may_cast = operator.namespace == "aten" and (
            self._has_policy(operator) or is_composite(operator)
        )
        return given.pop() if may_cast and len(given) == 1 and not is_asked else None

    def may_cast(self, operator: Any, given: frozenset[Any]) -> bool:
        """Return whether the mode may change a call whose floating operands have these dtypes."""
        if not isinstance(operator, OpOverload):
            return getattr(operator, "__name__", "") == "flex_attention" and given != {self.dtype}
        facts, name = facts_of(str(operator)), name_of(operator)[0]
        if Fact.AUTOCAST_NARROWS in facts or name == "scaled_dot_product_attention":
            return given != {self.dtype}
        if self._has_policy(operator):
            is_promoted = name.startswith(("cat", "stack", "index_"))
            return len(given) > 1 or not is_promoted
        is_simple = operator.is_view or torch.Tag.pointwise in operator.tags or facts & _MOVES
        return is_composite(operator) and not (is_simple or _NO_MATMULS.search(name))

    def _has_policy(self, operator: Any) -> bool:
        key = getattr(DispatchKey, _KEYS.get(self.device, "AutocastPrivateUse1"))
        return bool(operator.has_kernel_for_dispatch_key(key))

    def is_eligible(self, example: Any) -> bool:
        return (
            isinstance(example, torch.Tensor)
            and example.is_floating_point()
            and example.dtype is not torch.float64
            and example.device.type == self.device
        )

    def _dtypes(self, *nodes: Node) -> list[torch.dtype]:
        examples = leaves([node.meta.get("val") for node in nodes])
        return [example.dtype for example in examples if self.is_eligible(example)]

    def explicit(self, node: Node) -> GraphModule | None:
        """Return the node as a graph of its inputs with explicit casts, or None if it has none."""
        operator, inputs = node.target, node.all_input_nodes
        if not isinstance(operator, OpOverload) or operator.is_view:
            return None
        results, given = self._dtypes(node), self._dtypes(*inputs)
        if not results or not given:
            return None
        is_uniform = set(given) == {results[0]}
        if self._has_policy(operator):
            return None if is_uniform else self._with_cast_inputs(node, results[0])
        if not is_composite(operator):
            return None
        if is_uniform and not self._casts_inside(node):
            return None
        # Only a trace shows where a composite such as einsum casts.
        return trace_call(node, self.mode()(operator))

    def _casts_inside(self, node: Node) -> bool:
        """Return whether a composite casts down and up again, as a recurrent cell does."""
        key = (self, node.target, *self._dtypes(*node.all_input_nodes))
        if key not in _casts_inside_cache:
            graphs = (trace_call(node, self.mode(on)(node.target)).graph for on in (False, True))
            _casts_inside_cache[key] = len({len(graph.nodes) for graph in graphs}) > 1
        return _casts_inside_cache[key]

    def _with_cast_inputs(self, node: Node, dtype: torch.dtype) -> GraphModule:
        """Cast the node's inputs to its result's dtype, in which it runs under any policy."""
        graph = torch.fx.Graph()
        given = {old: graph.placeholder(old.name) for old in node.all_input_nodes}
        for old, new in list(given.items()):
            example: Any = old.meta.get("val")
            new.meta["val"] = example
            if self.is_eligible(example) and example.dtype is not dtype:
                cast = graph.call_function(
                    torch.ops.aten._to_copy.default, (new,), {"dtype": dtype}
                )
                cast.meta.update(node.meta, val=example.to(dtype))
                given[old] = cast
        graph.output(graph.node_copy(node, given.__getitem__))
        return GraphModule({}, graph)
