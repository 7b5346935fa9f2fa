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
from ascir.frontend.subgraphs import trace
from ascir.ir import leaves
from ascir.torch_internals.operators import DispatchKey, OpOverload, is_composite, name_of
from ascir.torch_internals.tracing import enter_autocast, exit_autocast

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_HALVES = (torch.float16, torch.bfloat16)
_NO_PRODUCTS = re.compile(r"norm$|softmax|dropout|pool|upsample|pad|^(cat|stack|index|embedding)")
_MOVES = Fact.KEEPS_LAYOUT | Fact.LIKE | Fact.SELECTS | Fact.VIEW_OR_COPY

_casting: dict[Hashable, bool] = {}


def _outside_regions_of_their_own(module: GraphModule) -> Iterator[Node]:
    """The nodes, with those of control flow, that no `with torch.autocast` in the model covers."""
    depth = 0
    for node in module.graph.nodes:
        depth += (node.target is enter_autocast) - (node.target is exit_autocast)
        if depth or getattr(node.target, "__name__", "") == "wrap_with_autocast":
            continue
        yield node
        for operand in node.all_input_nodes:
            body = getattr(module, str(operand.target), None) if operand.op == "get_attr" else None
            if isinstance(body, GraphModule):
                yield from _outside_regions_of_their_own(body)


def idle_modes(module: GraphModule, around: Autocast | None) -> Iterator[tuple[bool, str]]:
    """Yield the modes under which the model computes what the program does.

    Each is whether it is the CPU's, and its dtype. A device's own list of operators may not be
    loaded, so CUDA's stands in for it too.
    """
    calls = set()
    for node in _outside_regions_of_their_own(module):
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
        """The mode under which export was called. It leaves only results of the wrong dtype."""
        found = None
        for node in _outside_regions_of_their_own(module):
            results = leaves(node.meta.get("val"))
            if not results or not isinstance(result := results[0], torch.Tensor):
                continue
            mode = Autocast(result.device.type, result.dtype)
            if mode.is_eligible(result) and (given := mode._cast_from(node, result.dtype)):
                if result.dtype in _HALVES:
                    return mode
                # Only a result that was narrowed would tell the mode's dtype, or depend on it.
                found = Autocast(mode.device, given)
        return found

    @staticmethod
    def entered(arguments: Sequence[Any], outer: Autocast | None) -> Autocast | None:
        """The mode inside `torch.autocast(*arguments)`."""
        device, dtype, enabled = arguments[:3]
        if enabled:
            return Autocast(device, dtype)
        return outer if outer and outer.device != device else None

    def mode(self, enabled: bool = True) -> torch.autocast:
        return torch.autocast(self.device, self.dtype, enabled, cache_enabled=False)

    def _cast_from(self, node: Node, dtype: torch.dtype) -> torch.dtype | None:
        """The dtype of an operand from which the call could not get this one by itself."""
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
        """Whether the mode may change a call whose floating-point operands have these dtypes."""
        if not isinstance(operator, OpOverload):
            return getattr(operator, "__name__", "") == "flex_attention" and given != {self.dtype}
        facts, name = facts_of(str(operator)), name_of(operator)[0]
        if Fact.AUTOCAST_NARROWS in facts or name == "scaled_dot_product_attention":
            return given != {self.dtype}
        if self._has_policy(operator):
            is_promoted = name.startswith(("cat", "stack", "index_"))
            return len(given) > 1 or not is_promoted
        is_simple = operator.is_view or torch.Tag.pointwise in operator.tags or facts & _MOVES
        return is_composite(operator) and not (is_simple or _NO_PRODUCTS.search(name))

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
        """The node with its casts written out, as a graph of its inputs. None if it has none."""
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
        return None if is_uniform and not self._casts_inside(node) else self._traced(node)

    def _casts_inside(self, node: Node) -> bool:
        """As a recurrent cell does, whose result is as wide as its state again."""
        key = (self, node.target, *self._dtypes(*node.all_input_nodes))
        if key not in _casting:
            graphs = (self._traced(node, enabled).graph for enabled in (False, True))
            _casting[key] = len({len(graph.nodes) for graph in graphs}) > 1
        return _casting[key]

    def _with_cast_inputs(self, node: Node, dtype: torch.dtype) -> GraphModule:
        """Whichever policy an operator has, it runs in the dtype of its result."""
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

    def _traced(self, node: Node, enabled: bool = True) -> GraphModule:
        """A composite operator such as einsum casts somewhere inside, which only tracing shows."""
        inputs = node.all_input_nodes

        def call(*values: Any) -> Any:
            lookup = dict(zip(inputs, values, strict=True)).__getitem__
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lookup)
            with self.mode(enabled):
                return node.target(*args, **kwargs)  # type: ignore[operator]

        return trace(call, [old.meta["val"] for old in inputs], node)
