"""The casts that an enabled autocast region leaves implicit, as export's device decided them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_PRODUCTS = frozenset(
    {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum"}
    | {f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}
)


@dataclass(frozen=True)
class Autocast:
    device: str
    dtype: torch.dtype | None

    @staticmethod
    def around(module: GraphModule) -> Autocast | None:
        """The mode under which export was called. It leaves only products of the wrong dtype."""
        for node in module.graph.nodes:
            schema, result = getattr(node.target, "_schema", None), node.meta.get("val")
            if schema is None or schema.name.removeprefix("aten::") not in _PRODUCTS:
                continue
            if isinstance(result, torch.Tensor) and result.dtype in (torch.float16, torch.bfloat16):
                mode = Autocast(result.device.type, result.dtype)
                if set(mode._dtypes(*node.all_input_nodes)) - {result.dtype}:
                    return mode
        return None

    def is_eligible(self, example: Any) -> bool:
        return (
            isinstance(example, torch.Tensor)
            and example.is_floating_point()
            and example.dtype is not torch.float64
            and example.device.type == self.device
        )

    def _dtypes(self, *nodes: Node) -> list[torch.dtype]:
        examples = tree_leaves([node.meta.get("val") for node in nodes])
        return [example.dtype for example in examples if self.is_eligible(example)]

    def explicit(self, node: Node) -> GraphModule | None:
        """The node with its casts written out, as a graph of its inputs. None if it has none."""
        operator, inputs = node.target, node.all_input_nodes
        if not isinstance(operator, torch._ops.OpOverload) or operator.is_view:
            return None
        results = self._dtypes(node)
        if not results or set(self._dtypes(*inputs)) <= {results[0]}:
            return None
        key = getattr(torch._C.DispatchKey, _KEYS.get(self.device, "AutocastPrivateUse1"))
        if operator.has_kernel_for_dispatch_key(key):
            return self._with_cast_inputs(node, results[0])
        return self._traced(node) if operator._can_decompose() else None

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

    def _traced(self, node: Node) -> GraphModule:
        """A composite operator such as einsum casts somewhere inside, which only tracing shows."""
        inputs = node.all_input_nodes

        def call(*values: Any) -> Any:
            lookup = dict(zip(inputs, values, strict=True)).__getitem__
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lookup)
            with torch.autocast(self.device, self.dtype, cache_enabled=False):
                return node.target(*args, **kwargs)  # type: ignore[operator]

        examples = [old.meta["val"] for old in inputs]
        with torch.no_grad(), torch._guards.detect_fake_mode(examples):  # type: ignore[union-attr]
            traced: GraphModule = make_fx(call)(*examples)
        for inner in traced.graph.nodes:
            inner.meta["stack_trace"] = node.meta.get("stack_trace")
        return traced
