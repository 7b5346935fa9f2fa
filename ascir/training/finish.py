"""Builds the FX graph that turns what the forward gives into results that autograd knows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.dialects.torch import TorchOp
from ascir.frontend.fx_graph import BlockBuilder
from ascir.ir import Operation, OpResult, SSAValue, effects, sizes, tensor_type
from ascir.training.paths import Paths
from ascir.training.recording import NotCompiled, Recording
from ascir.transforms.autograd.joint import JointFunction


def finish_graph(joint: JointFunction, paths: Paths, recording: Recording) -> GraphModule:
    """Return a graph that takes a call, the inputs, and the forward's roots, others and sizes.

    It has the call `connect` each root to its sources, and makes the results that are views, each
    from the one that eager made it from.
    """
    views = dict(zip(sorted(recording.differentiable), joint.views, strict=True))
    builder = _Builder(joint, paths, views, recording.traced.device)
    for place in paths.order:
        builder.results[place] = builder.make_result(place)
    others, places = iter(builder.others), range(len(recording.results))
    builder.graph.output(tuple(builder.results.get(n) or next(others) for n in places))
    return GraphModule(torch.nn.Module(), builder.graph)


def _view_of(parent: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return parent.as_strided(like.shape, like.stride(), like.storage_offset())


def _before_writes(value: SSAValue) -> SSAValue:
    """Return the first name of a tensor. Each operation that writes it gives it another."""
    while isinstance(value, OpResult) and effects.written_operands(value.op):
        if not (sources := effects.sources_of(value)):
            break
        value = sources[0]
    return value


class _Builder(BlockBuilder):
    def __init__(
        self, joint: JointFunction, paths: Paths, views: dict[int, SSAValue], device: torch.device
    ) -> None:
        super().__init__(device)
        self._paths, self._views = paths, views
        self._connector = self.graph.placeholder("call")
        self._roots = {_before_writes(root): number for number, root in enumerate(joint.roots)}
        self._given = {x: self._placeholder() for x in (*joint.inputs, *self._roots)}
        self.others = [self._placeholder() for _ in joint.others]
        for name in joint.bounds.ranges:
            self.sizes.offer_number(sizes.symbol(name), self._placeholder())
        self.results = {n: self._given[joint.inputs[x]] for n, x in paths.returned.items()}
        self._connected: dict[SSAValue, Node] = {}
        self._splits: dict[tuple[Operation, Node], list[Node]] = {}

    def make_result(self, place: int) -> Node:
        paths = self._paths
        if place in paths.repeats:
            return self.results[paths.repeats[place]]
        views, base = self._chain(place)
        if (parent := paths.parents.get(place)) is None:
            result = self._apply(views, self._connect(base))
            is_root = any(root.result == place for root in paths.roots)
            return result if views or is_root else self._viewed_again(result, result)
        # Canonical views skip one another, and equal ones have become one.
        (above, _), source = self._chain(parent), self.results[parent]
        count = len(views) - len(above)
        if count > 0 and views[count:] == above:
            return self._apply(views[:count], source)
        if tensor_type(self._views[place]).dtype is not tensor_type(self._views[parent]).dtype:
            raise NotCompiled("a result is a view of another in a different dtype")
        return self._viewed_again(source, self._apply(views, self._given[base]))

    def _placeholder(self) -> Node:
        return self.graph.placeholder(f"given_{len(self.graph.nodes)}")

    def _define(self, value: SSAValue, node: Any) -> None:
        self.values[value] = node  # The forward gives every size, so none is read from a tensor.

    def _connect(self, base: SSAValue) -> Node:
        """Return an input as it is, or a root with its node of autograd."""
        if base in self._roots and base not in self._connected:
            number = self._roots[base]
            sources = [self.results[place] for place in self._paths.roots[number].sources]
            operands: Any = self._connector, number, self._given[base], *sources
            self._connected[base] = self.graph.call_method("connect", operands)
        return self._connected.get(base, self._given[base])

    def _chain(self, place: int) -> tuple[list[OpResult], SSAValue]:
        """Return the views that lead back from a result, and the root or input under them."""
        views, value = [], self._views[place]
        while (value := _before_writes(value)) not in self._given:
            assert isinstance(value, OpResult)
            if not (isinstance(value.op, TorchOp) and effects.may_alias(value.op)):
                raise NotCompiled(f"{value.op.name} gives a view whose gradient is not known")
            views.append(value)
            value = value.op.operands[0]
        return views, value

    def _apply(self, views: Sequence[OpResult], source: Node) -> Node:
        """Make the views anew for each result, except that the parts of one split share it."""
        for view in reversed(views):
            if len((op := view.op).results) == 1 or (op, source) not in self._splits:
                self.values[op.operands[0]] = source
                self._operation(op)
                self._splits[op, source] = [self.values[x] for x in op.results]
            source = self._splits[op, source][view.index]
        return source

    def _viewed_again(self, parent: Node, like: Node) -> Node:
        return self.graph.call_function(_view_of, (parent, like))
