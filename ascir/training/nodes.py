"""Turns one call of a compiled step into nodes of torch's autograd.

The nodes have the edges of eager's graph: there is one for each root, and one for each group of
inputs that the same roots reach. So autograd visits only what it would in eager, in that order.
A root's node only notes its tangent, and the first node of inputs runs the whole backward.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ascir.runtime.memory import has_memory
from ascir.runtime.output_layouts import arranged
from ascir.torch_internals.autograd import (
    call_after_backward,
    current_graph_task_id,
    is_checkpoint_valid,
    is_graph_retained,
    will_engine_execute_node,
)
from ascir.training.backward import Backward, Backwards
from ascir.training.held import FREED, Held
from ascir.training.observers import Observers, Probe
from ascir.training.partition import StepParts
from ascir.training.replay import Replay
from ascir.training.rerun import Rerun, Tangents

_SECOND_ORDER = (
    "ascir does not compile a backward that is itself differentiated or batched, as with "
    "create_graph=True, so it runs that step again in eager PyTorch"
)
_OBSERVED = (
    "a hook, retain_grad or torch.autograd.grad takes the gradient of a result that leads to "
    "another result of its graph, so ascir runs that step again in eager PyTorch"
)
_WITHOUT_VALUES = torch.autograd.graph.saved_tensors_hooks(
    lambda x: (x.shape, x.dtype, x.device),
    lambda kind: torch.empty((), dtype=kind[1], device=kind[2]).expand(kind[0]),
)
"""These hooks serve a tensor that is saved only for its place in autograd's graph."""


class StepCall:
    """One call of a step holds what its nodes share."""

    def __init__(
        self, parts: StepParts, backwards: Backwards, saved: Sequence[Any], replay: Replay
    ) -> None:
        self.parts, self.backwards = parts, backwards
        self.replay: Replay | None = replay
        self.held: dict[int, Held] = {
            group: Held([saved[n] for n in places])
            for group, (_, places) in enumerate(self.parts.saved_groups)
        }
        shared = {place: self.where_saved(n) for place, n in self.parts.inputs_saved_at.items()}
        replay.keep_inputs(shared)
        self.observers: dict[int, Observers] = {}
        self.nodes: dict[int, weakref.ref[Any]] = {}
        self.passed: set[int] = set()
        """The roots whose nodes have run without `retain_graph`."""
        self.spent: set[int] = set()
        """The roots whose saved tensors eager would have freed by now."""
        self._passes: dict[int, _BackwardPass] = {}

    def where_saved(self, place: int) -> tuple[Held, int]:
        group, position = self.parts.saved_positions[place]
        if group not in self.held:
            raise RuntimeError(FREED)
        return self.held[group], position

    def current_pass(
        self, root: int | None = None, tangent: torch.Tensor | None = None
    ) -> "_BackwardPass":
        task = current_graph_task_id()
        if task not in self._passes:
            self._passes[task] = _BackwardPass(self, root, tangent)
            call_after_backward(lambda: self._passes.pop(task).close_probes())
        return self._passes[task]

    def results(self) -> dict[int, torch.Tensor]:
        """Return a tensor with the history of each result that the caller can still reach."""
        found = {place: x for place, own in self.observers.items() if (x := own.result) is not None}
        for number, root in enumerate(self.parts.paths.roots):
            node = None if number in self.passed else self.nodes[number]()
            if root.result is not None and node is not None:
                found.setdefault(root.result, node.saved_tensors[0])
        return found

    def free(self, given: Tangents) -> None:
        """Keep only what another loss may need whose graph, in eager, is still whole."""
        self.spent.update(*(self.parts.paths.roots[n].shares for n in given))
        left = {n for n, node in self.nodes.items() if n not in self.spent and node() is not None}
        self.held = {n: x for n, x in self.held.items() if self.parts.saved_groups[n][0] & left}
        if not left:
            self.replay = None


class Connector:
    """A connector makes the nodes. They hold the call, which therefore must not hold them."""

    def __init__(self, call: StepCall, inputs: Sequence[Any]) -> None:
        self._call = call
        self._links = {
            roots: _Inputs.apply(call, places, *(inputs[n] for n in places))  # type: ignore[no-untyped-call]
            for roots, places in call.parts.input_groups.items()
        }

    def connect(self, number: int, root: torch.Tensor, *sources: torch.Tensor) -> Any:
        call = self._call
        for place, source in zip(call.parts.paths.roots[number].sources, sources, strict=True):
            if place not in call.observers:
                call.observers[place] = Observers(source)
        links = (link for roots, link in self._links.items() if number in roots)
        with _WITHOUT_VALUES:
            return _Root.apply(call, number, [root], *sources, *links)  # type: ignore[no-untyped-call]


class _Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: StepCall, number: int, root: list[torch.Tensor], *_: Any) -> Any:
        ctx.call, ctx.number, call.nodes[number] = call, number, weakref.ref(ctx)
        ctx.set_materialize_grads(False)
        result = root[0].detach()  # Autograd would forbid a write to a result that is a view.
        if call.parts.reads_results:
            ctx.save_for_backward(result)
        return result

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, tangent: torch.Tensor | None) -> Any:
        current = ctx.call.current_pass(ctx.number, tangent)
        found = current.at_root(ctx.number, tangent, ctx.next_functions)
        return None, None, None, *found, *[None] * (len(ctx.next_functions) - len(found))


class _Inputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: StepCall, places: Sequence[int], *inputs: torch.Tensor) -> Any:
        ctx.call, ctx.places = call, places
        ctx.set_materialize_grads(False)
        return torch.empty(0, device=inputs[0].device)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, _: None) -> Any:
        return None, None, *ctx.call.current_pass().at_inputs(ctx.places)


def _is_plain(tangent: torch.Tensor | None) -> bool:
    return tangent is None or has_memory(tangent) or not tangent.numel()


class _BackwardPass:
    """A pass is one run of autograd's engine through the nodes of a call."""

    def __init__(self, call: StepCall, first: int | None, tangent: torch.Tensor | None) -> None:
        self._call, self._roots = call, call.parts.paths.roots
        self._tangents: dict[int, torch.Tensor] = {}
        self._visited: set[int] = set()
        self._gradients: dict[int, torch.Tensor | None] | None = None
        self._probes: dict[int, Probe] = {}
        self._unpacked: dict[Held, Sequence[Any]] = {}
        self._rerun: Rerun | None = None
        self._keeps_graph = is_graph_retained()
        self._why_eager = None
        """The reason, if any, why each gradient goes from result to result through autograd."""
        if torch.is_grad_enabled() or not _is_plain(tangent):
            self._why_eager = _SECOND_ORDER
        elif any(
            self._has_observed_source(n) and (n == first or self._is_pending(n)) for n in call.nodes
        ):
            self._why_eager = _OBSERVED

    def at_root(
        self, number: int, tangent: torch.Tensor | None, edges: Sequence[tuple[Any, int]]
    ) -> Sequence[torch.Tensor | None]:
        """Return the gradients of its sources."""
        self._visited.add(number)
        if not self._keeps_graph:
            self._call.passed.add(number)
        sources = self._roots[number].sources
        if tangent is not None:
            self._tangents[number], self._gradients = tangent, None
        if self._why_eager and tangent is not None and sources:
            rerun = self._run_again(self._why_eager)
            targets = [rerun.results[place] for place in sources]
            return rerun.gradients({number: tangent}, targets, stops_at_results=True)
        is_for_leaves = is_checkpoint_valid()  # As in a plain `backward()`.
        if self._why_eager or is_for_leaves or not self._tangents:
            return ()
        return [self._probe(place, *edge) for place, edge in zip(sources, edges, strict=False)]

    def at_inputs(self, places: Sequence[int]) -> list[torch.Tensor | None]:
        if self._gradients is None:
            self._gradients = self._run_backward() if self._tangents else {}
        # Autograd copies a gradient that anything else still holds.
        return [self._gradients.pop(place, None) for place in places]

    def close_probes(self) -> None:
        """Add the gradient from inside the step to each that `torch.autograd.grad` returns."""
        while self._probes:
            place, probe = self._probes.popitem()
            if (returned := probe.close()) is not None:
                rerun = self._run_again(_OBSERVED)
                later = {n: x for n, x in self._tangents.items() if self._roots[n].result != place}
                (inside,) = rerun.gradients(later, [rerun.results[place]], stops_at_results=False)
                returned.data = returned.clone() if inside is None else returned + inside

    def _probe(self, place: int, node: Any, output: int) -> torch.Tensor | None:
        if place in self._probes or not will_engine_execute_node(node):
            return None
        self._probes[place] = probe = Probe(self._call.observers[place], node, output)
        return probe.zeros

    def _run_backward(self) -> dict[int, torch.Tensor | None]:
        call, tangents = self._call, self._tangents
        if call.replay:
            call.replay.eager.note_writes(call.replay.written())
        # With a thread for each device, a root may come after the inputs that it does not reach.
        is_last = not any(map(self._is_pending, call.nodes))
        is_last &= all(probe.arrived is not None for probe in self._probes.values())
        if is_last:
            self.close_probes()
        reason = self._why_eager or (
            None if all(map(_is_plain, tangents.values())) else _SECOND_ORDER
        )
        backward = None if reason else call.backwards.for_roots(frozenset(tangents))
        run: Callable[[], Sequence[Any]]
        if backward:
            run = functools.partial(backward.program, self._operands_of(backward))
        else:
            run = functools.partial(self._in_eager, self._run_again(reason), dict(tangents))
        if is_last:
            # The program then has the last hold on each saved tensor, and frees it when it can.
            if not self._keeps_graph:
                call.free(tangents)
            tangents.clear()
            self._unpacked, self._rerun = {}, None
        return dict(enumerate(run()))

    def _operands_of(self, backward: Backward) -> list[Any]:
        # Tracing dropped each `contiguous` that was idle for the layout that it assumed.
        tangents = [arranged(self._tangents[n], order) for n, order in backward.orders.items()]
        where = map(self._call.where_saved, backward.reads)
        return [*tangents, *(self._unpack(held)[position] for held, position in where)]

    def _has_observed_source(self, number: int) -> bool:
        return any(self._call.observers[place] for place in self._roots[number].sources)

    def _is_pending(self, number: int) -> bool:
        node = None if number in self._visited else self._call.nodes[number]()
        return node is not None and bool(will_engine_execute_node(node))

    def _in_eager(self, rerun: Rerun, tangents: Tangents) -> list[torch.Tensor | None]:
        places = sorted(frozenset().union(*(self._roots[n].reaches for n in tangents)))
        targets = [rerun.inputs[place] for place in places]
        found = rerun.gradients(tangents, targets, stops_at_results=bool(self._why_eager))
        return list(map(dict(zip(places, found, strict=True)).get, range(len(rerun.inputs))))

    def _run_again(self, reason: str | None) -> Rerun:
        if self._call.replay is None:
            raise RuntimeError(FREED)
        if reason:
            self._call.backwards.warn(reason)
        if self._rerun is None:
            is_wanted = torch.is_grad_enabled() and self._call.parts.reads_results
            self._rerun = self._call.replay.run(
                self._unpack, self._call.results() if is_wanted else {}
            )
        return self._rerun

    def _unpack(self, held: Held) -> Sequence[Any]:
        """Unpack the values once, since a checkpoint gives each only once in a backward."""
        if held not in self._unpacked:
            self._unpacked[held] = held.unpack()
        return self._unpacked[held]
