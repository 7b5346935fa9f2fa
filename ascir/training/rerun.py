"""Takes gradients from eager's autograd graph of a call that was run again."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ascir.torch_internals.autograd import is_graph_retained
from ascir.training.held import FREED
from ascir.training.paths import Edge, Paths, edge_of, next_edges, root_among
from ascir.utils.graphs import reachable

Tangents = Mapping[int, torch.Tensor]
"""Tangents are keyed by the numbers of their roots."""
Gradients = Sequence[torch.Tensor | None]
Twins = Sequence[tuple[torch.Tensor, torch.Tensor]]
"""Each pair is a tensor of the second graph and the one that stands for it in the caller's."""


class Rerun:
    """The caller's autograd knows nothing of this graph.

    `originals` are the results of the first run, by their places, as far as they are still there.
    """

    def __init__(
        self,
        paths: Paths,
        inputs: Sequence[Any],
        results: Sequence[Any],
        originals: Mapping[int, torch.Tensor],
    ) -> None:
        self.inputs, self.results, self._paths = inputs, results, paths
        self._twins = [(results[place], x) for place, x in originals.items()]

    def gradients(
        self, tangents: Tangents, targets: Sequence[torch.Tensor], stops_at_results: bool
    ) -> Gradients:
        """Return the targets' gradients, which have gradients themselves if the grad mode is on.

        With `stops_at_results`, what reaches a result goes no further. The caller's autograd has
        then carried it on from there, so that it is part of the tangents.
        """
        paths, roots = self._paths, [self._paths.roots[n] for n in tangents]
        outputs = [root_among(self.results, root.place, root.is_base) for root in roots]
        seeds = [seed.reshape(x.shape) for seed, x in zip(tangents.values(), outputs, strict=True)]
        stops = [self.results[n] for n in paths.order if stops_at_results]
        inputs = [(x, x) for x in self.inputs if getattr(x, "requires_grad", False)]
        twins = [*self._twins, *inputs] if self._twins else []
        return _gradients(outputs, seeds, targets, stops, twins)


def _gradients(
    outputs: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor],
    targets: Sequence[torch.Tensor],
    stops: Sequence[torch.Tensor],
    twins: Twins,
) -> Gradients:
    """Return the targets' gradients, whose own gradients pass at `twins` to the caller's graph."""
    has_graph = torch.is_grad_enabled()
    if is_detour := has_graph and bool(twins):
        own = [x.detach().requires_grad_() if x.requires_grad else x for x in seeds]
        twins = [*twins, *((x, y) for x, y in zip(own, seeds, strict=True) if x.requires_grad)]
        seeds = own
    passing = dict(zip(map(edge_of, outputs), seeds, strict=True))
    with contextlib.ExitStack() as hooks:
        for edge in {edge_of(x) for x in stops if x.grad_fn is not None}:
            hooks.enter_context(_replacing(edge, passing.get(edge)))
        found = torch.autograd.grad(outputs, targets, seeds, True, has_graph, allow_unused=True)
    if not is_detour:
        return found
    curved = {n: x for n, x in enumerate(found) if x is not None and x.requires_grad}
    reached = _first_reached(curved.values(), twins)
    ends = (original for _, original in reached)
    joined = _Detour.apply(list(curved.values()), reached, twins, *ends) if curved else ()  # type: ignore[no-untyped-call]
    return [*{**dict(enumerate(found)), **dict(zip(curved, joined, strict=True))}.values()]


def _replacing(edge: Edge, gradient: torch.Tensor | None) -> Any:
    """Have autograd go on from the edge with this gradient, and not with what arrives there."""
    node, number = edge
    return node.register_prehook(lambda own: (*own[:number], gradient, *own[number + 1 :]))


def _first_reached(tensors: Iterable[torch.Tensor], twins: Twins) -> Twins:
    ends = {edge_of(pair[0]): pair for pair in twins}
    seen = reachable(map(edge_of, tensors), lambda x: () if x in ends else next_edges(x[0]))
    return [pair for edge, pair in ends.items() if edge in seen]


class _Detour(torch.autograd.Function):
    """A detour leads the gradients of gradients through the caller's results and their hooks."""

    @staticmethod
    def forward(ctx: Any, found: list[torch.Tensor], reached: Twins, twins: Twins, *_: Any) -> Any:
        ctx.found, ctx.reached, ctx.twins = found, reached, twins
        ctx.set_materialize_grads(False)
        return tuple(x.detach() for x in found)

    @staticmethod
    def backward(ctx: Any, *tangents: torch.Tensor | None) -> Any:
        if ctx.found is None:
            raise RuntimeError(FREED)
        found, reached, twins = ctx.found, ctx.reached, ctx.twins
        if not is_graph_retained():
            ctx.found = ctx.reached = ctx.twins = None
        pairs = [(x, given) for x, given in zip(found, tangents, strict=True) if given is not None]
        if not pairs:
            return (None,) * len(ctx.needs_input_grad)
        outputs, seeds = zip(*pairs, strict=True)
        ends = [x for x, _ in reached]
        return None, None, None, *_gradients(outputs, seeds, ends, ends, twins)
