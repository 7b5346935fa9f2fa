"""`flex_attention` as ATen calls, so that the passes know it as they know any attention.

The meaning is eager's, which asks `mask_mod` about every key and ignores the tables of blocks.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ascir.frontend.subgraphs import trace_call
from ascir.torch_internals.dispatch import disable_current_modes
from ascir.torch_internals.operators import HigherOrderOperator

aten = torch.ops.aten


class _Modifier(torch.fx.Interpreter):
    """An interpreter of a `score_mod` or `mask_mod`, whose constant tensors become fills."""

    def __init__(self, attribute: Node) -> None:
        super().__init__(getattr(attribute.graph.owning_module, str(attribute.target)))
        self.parameters = self.graph.find_nodes(op="placeholder")
        self.result = self.graph.output_node().args[0]

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        if not isinstance(value, Tensor):
            return value
        with disable_current_modes():
            numbers = value.flatten().tolist()
        fills = [torch.full((), x, dtype=value.dtype, device=value.device) for x in numbers]
        return torch.stack(fills).reshape(value.shape) if value.dim() else fills[0]

    @property
    def keeps_all(self) -> bool:
        """Return whether this is the `mask_mod` that stands for no mask."""
        return getattr(self.result, "target", None) in (aten.new_ones.default, aten.ones.default)

    @property
    def keeps_the_score(self) -> bool:
        return self.result is self.parameters[0]

    @property
    def adds_a_bias(self) -> bool:
        """Return whether the score only has terms added to it, or taken from it."""
        node = self.parameters[0]
        while node is not self.result:
            if len(node.users) != 1:
                return False
            (user,) = node.users
            is_sum = user.target is aten.add.Tensor and user.args.count(node) == 1
            is_difference = user.target is aten.sub.Tensor and user.args[1] is not node
            if user.kwargs or not (is_sum or is_difference):
                return False
            node = user
        return True

    def over(
        self, shape: Sequence[int], device: torch.device, score: Sequence[Tensor], *buffers: Any
    ) -> Tensor:
        """Evaluate at each [batch, head, query, key]. An axis that is not read has size 1."""
        asked = [bool(node.users) for node in self.parameters[len(score) :]]
        is_whole = any(x.dim() for x in score)
        lengths = (size if is_whole or asked[a] else 1 for a, size in enumerate(shape))
        indices = [torch.arange(length, device=device) for length in lengths]
        function: Callable[..., Tensor] = lambda *scalars: self.run(*scalars, *buffers)  # noqa: E731
        for axis in reversed(range(4)):
            mapped = [0 if is_whole else None] * len(score) + [None] * 4
            mapped[len(score) + axis] = 0
            function = torch.vmap(function, tuple(mapped))
        return function(*score, *indices)


def expand_flex_attention(node: Node) -> GraphModule | None:
    """Expand the node, to `scaled_dot_product_attention` if it only masks or biases scores."""
    if not isinstance(node.target, HigherOrderOperator) or node.target.name() != "flex_attention":
        return None
    arguments: Any = node.args
    _, _, _, score_graph, (*_, mask_graph), scale, *_ = arguments
    score_mod, mask_mod, examples = _Modifier(score_graph), _Modifier(mask_graph), node.meta["val"]
    dtype = examples[0].dtype
    wide = torch.promote_types(dtype, torch.float32)
    wants_statistics = any(
        user.target is not operator.getitem or (user.args[1] and user.users) for user in node.users
    )
    # Not every device's attention takes a bias that is wider than the query.
    is_plain = score_mod.keeps_the_score or (score_mod.adds_a_bias and dtype is wide)
    is_plain = is_plain and not wants_statistics and isinstance(scale, float | int)

    def spelled_out(*given: Any) -> Any:
        q, k, v, _, _, factor, _, score_buffers, mask_buffers, *_ = *given, (), ()
        q, k, v = (x.to(dtype) for x in (q, k, v))  # As autocast does.
        shape, device = (*q.shape[:3], k.shape[2]), q.device
        kept = None if mask_mod.keeps_all else mask_mod.over(shape, device, (), *mask_buffers)

        def modified(scores: Tensor) -> Tensor:
            scores = score_mod.over(shape, device, [scores], *score_buffers)
            return scores if kept is None else torch.where(kept, scores, -math.inf)

        k, v = (x.expand(q.shape[0], *x.shape[1:]) for x in (k, v))
        if not is_plain:
            return _explicit_attention(q, k, v, factor, modified, wide)[: len(examples)]
        zero = q.new_zeros((), dtype=wide)
        return q, k, v, kept if score_mod.keeps_the_score else modified(zero).to(wide)

    module = trace_call(node, spelled_out)
    if is_plain:
        _end_in_sdpa(module, node, scale)
    return module


def _explicit_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    modified: Callable[[Tensor], Tensor],
    wide: torch.dtype,
) -> tuple[Tensor, ...]:
    """Return the result, and each query's log-sum-exp and highest score, both to base 2."""
    k, v = (x[:, :, None].expand(-1, -1, q.shape[1] // x.shape[1], -1, -1) for x in (k, v))
    k, v = k.flatten(1, 2), v.flatten(1, 2)
    scores = modified(q.to(wide) @ k.to(wide).mT * scale).to(wide)
    has_a_key = (scores != -math.inf).any(-1, keepdim=True)
    weights = torch.where(has_a_key, scores.softmax(-1), 0.0)
    statistics = (x / math.log(2) for x in (scores.logsumexp(-1), scores.amax(-1)))
    return weights.to(q.dtype) @ v, *statistics


def _end_in_sdpa(module: GraphModule, origin: Node, scale: float) -> None:
    """Append the call of attention by hand, since tracing would decompose it."""
    output = module.graph.output_node()
    operands: Any = output.args[0]
    q, k = (x.meta["val"] for x in operands[:2])
    options: dict[str, Any] = {"scale": float(scale), "enable_gqa": bool(q.shape[1] != k.shape[1])}
    with module.graph.inserting_before(output):
        call = module.graph.call_function(
            aten.scaled_dot_product_attention.default, tuple(operands), options
        )
    call.meta.update(val=origin.meta["val"][0], stack_trace=origin.meta.get("stack_trace"))
    output.args = ((call, None, None),)
