"""Chooses what the forward saves, and what the backward computes again from that."""

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.norm_gradients import AddLayerNormForwardOp, AddRmsNormForwardOp
from ascir.dialects.registry import operation_class
from ascir.frontend.operators import fused_call
from ascir.training.graphs import aten, draws, is_view, storage_of, written_by
from ascir.training.recording import hint, storage_bytes

_NORMS: dict[Any, Any] = {
    AddRmsNormForwardOp.name: aten.rms_norm.default,
    AddLayerNormForwardOp.name: aten.layer_norm.default,
}
_ONE_PASS = (
    *(aten._to_copy, aten.clone, aten.cat, aten.stack),
    *(aten.layer_norm, aten.native_layer_norm, aten.rms_norm),
)
_DEEPEST = 4


def _is_cheap(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_cheap(node.all_input_nodes[0])
    if node.target is fused_call:
        kind = operation_class(str(node.args[0]))
        return issubclass(kind, FusedOp) and kind.FORMULA is not None
    is_listed = getattr(node.target, "overloadpacket", None) in _ONE_PASS
    return is_listed or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _from_the_sum(node: Node) -> Node:
    """For the norm of a sum, a new node that needs only that sum, which is saved anyway."""
    call, graph = node.all_input_nodes[:1], node.graph
    if node.target is not operator.getitem or node.args[1] != 0 or call[0].target is not fused_call:
        return node
    name, *arguments = call[0].args
    if name not in _NORMS:
        return node
    (_, _, *parameters, eps), value = arguments, node.meta["val"]
    if not isinstance(value.shape[-1], int):
        return node
    total = next(user for user in call[0].users if user.args[1] == 1)
    with graph.inserting_after(total):
        same = graph.call_function(_NORMS[name], (total, [value.shape[-1]], *parameters, eps))
    same.meta.update(node.meta)
    return same


def _elements(node: Node) -> int:
    value = node.meta["val"]
    return hint(value.numel()) if isinstance(value, torch.Tensor) else 1 << 62


class Saving:
    """`unguarded` are the storages that the caller sees and eager does not save. The caller may
    write to those before backward, so the step saves a copy instead.
    """

    def __init__(
        self, forward: Sequence[Node], known: Collection[Node], unguarded: Collection[int | None]
    ) -> None:
        self.saved: dict[Node, None] = {}
        self.recomputed: set[Node] = set()
        self.standing_for: dict[Node, Node] = {}
        """Other ways to some values, which the backward takes."""
        self._known, self._unguarded = known, unguarded
        self._inputs = {storage_of(node) for node in forward if node.op == "placeholder"}
        self._written = {storage_of(x) for node in forward for x in written_by(node)}
        self._constant: set[Node] = set()
        for node in forward:
            operands = (x in known or x in self._constant for x in node.all_input_nodes)
            is_own = node.op == "get_attr" or getattr(node.target, "namespace", "") == "aten"
            if is_own and all(operands) and self._is_repeatable(node):
                self._constant.add(node)

    def need(self, nodes: Iterable[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node in self._known or node in self.recomputed or node in self.standing_for:
                continue
            if node in self._constant or self._is_viewed_again(node):
                self.recomputed.add(node)
                pending += node.all_input_nodes
            else:
                self.saved[node] = None

    def is_copied(self, node: Node) -> bool:
        return storage_of(node) in self._unguarded

    def bytes_of(self, node: Node) -> int:
        value: Any = node.meta.get("val")
        if self.is_copied(node):
            return _elements(node) * int(value.itemsize)
        return 0 if storage_of(node) in self._inputs else sum(storage_bytes([value]).values())

    @property
    def bytes(self) -> int:
        places = {node if self.is_copied(node) else storage_of(node): node for node in self.saved}
        return sum(map(self.bytes_of, places.values()))

    def shrink_to(self, budget: int) -> None:
        """Gives up the largest values that follow cheaply from the rest, until it is within."""
        excess = self.bytes - budget
        for node in sorted(self.saved, key=self.bytes_of, reverse=True):
            if excess <= 0:
                break
            same = _from_the_sum(node)
            if steps := self._steps_to(same, _DEEPEST):
                self.standing_for |= {node: same} if same is not node else {}
                excess -= self.bytes_of(node)
                del self.saved[node]
                self.recomputed.update(steps)
                self.need(x for step in steps for x in step.all_input_nodes)

    def _is_viewed_again(self, node: Node) -> bool:
        """So that the backward sees how a tensor lies. Of a copy, only the part in use is made."""
        if not is_view(node):
            return False
        return not self.is_copied(node) or _elements(node) >= _elements(node.all_input_nodes[0])

    def _is_repeatable(self, node: Node) -> bool:
        touched = {storage_of(x) for x in (node, *node.all_input_nodes)} - {None}
        return not draws(node) and self._written.isdisjoint(touched)

    def _steps_to(self, node: Node, depth: int) -> list[Node] | None:
        """The nodes that give its value from what costs nothing more. None if there are none."""
        is_cheap = _is_cheap(node) and self._is_repeatable(node)
        if not (is_view(node) or (depth and is_cheap)):
            return None
        steps = [node]
        for x in node.all_input_nodes:
            is_input = x.op == "placeholder" and not self.is_copied(x)
            there = (self.saved, self.recomputed, self.standing_for, self._known, self._constant)
            if is_input or any(x in nodes for nodes in there):
                continue
            if (earlier := self._steps_to(x, depth - is_cheap)) is None:
                return None
            steps += earlier
        return steps
