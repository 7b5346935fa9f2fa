"""The launches of the compiled program as a graph, and the layers that repeat in it."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from ascir.compiler.estimate import cost_of_operation
from ascir.dialects.host import FunctionCallOp
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch import HigherOrderOp
from ascir.ir import TensorType, arguments_of, describe_location, effects, functions_of
from ascir.ir.literals import to_text
from ascir.rewrite import current_graphs, launches_of
from ascir.rewrite.graph import Graph
from ascir.rewrite.provenance import (
    Provenance,
    is_launched,
    lines_of,
    provenance_of,
    set_provenance,
)
from ascir.targets.catalog import Target
from ascir.tools.page.excerpts import Excerpts
from ascir.tools.page.history import History


def launch_graph(
    module: ModuleOp,
    target: Target,
    originals: Sequence[dict[str, Any]],
    history: History,
    excerpts: Excerpts,
) -> list[dict[str, Any]]:
    """Return the nodes in program order. Edges pass through views, and work at load is left out.

    Afterwards the originals of each operation are its nodes, so `layers_in` can find a layer's.
    """
    builder = _Builder(module, target, history, excerpts)
    for function in functions_of(module):
        builder.function(function)
    for region in _regions(builder.nodes):
        replaced = {index for node in region for index in node["origins"]}
        before = sum(originals[index]["launches"] for index in replaced)
        totals = {"before": before, "after": sum(node["launches"] for node in region)}
        for node in region:
            node["region"] = totals
    return builder.nodes


def _regions(nodes: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Group the launches that share an original, as when 80 matmuls become three calls."""
    launches = {index: node for index, node in enumerate(nodes) if "origins" in node}
    sets, first_heir = DisjointSet(list(launches)), dict[int, int]()
    for index, node in launches.items():
        for original in node["origins"]:
            sets.union(index, first_heir.setdefault(original, index))
    regions = collections.defaultdict(list)
    for index, node in launches.items():
        regions[sets.find(index)].append(node)
    return list(regions.values())


class _Builder:
    def __init__(
        self, module: ModuleOp, target: Target, history: History, excerpts: Excerpts
    ) -> None:
        self.nodes: list[dict[str, Any]] = []
        self._history, self._excerpts = history, excerpts
        self._graphs = {graph.block: graph for graph in current_graphs(module, target)}
        self._makers: dict[SSAValue, set[int]] = {}

    def function(self, function: FuncOp) -> None:
        inputs = [argument for argument in arguments_of(function) if not argument.is_weight]
        values = [f"{argument.name}: {_type_of(argument.ssa)}" for argument in inputs]
        start = self._add("boundary", "inputs", 0, set(), values=values)
        self._makers.update((argument.ssa, start) for argument in inputs)
        self._block(function.body.block, 0)

    def _add(self, kind: str, op: str, depth: int, reads: set[int], **more: Any) -> set[int]:
        self.nodes.append({"kind": kind, "op": op, "depth": depth, "reads": sorted(reads), **more})
        return {len(self.nodes) - 1}

    def _block(self, block: Block, depth: int) -> set[int]:
        graph, made = self._graphs[block], set[int]()
        for op in block.ops:
            first = len(self.nodes)
            made = set().union(*(self._makers.get(operand, ()) for operand in op.operands))
            if op.next_op is None:
                values = list(map(_type_of, op.operands))
                name = "yield" if depth else "outputs"
                made = self._add("boundary", name, depth, made, values=values)
            elif isinstance(op, HigherOrderOp):
                made = self._control_flow(op, depth, made)
            elif is_launched(graph, op):
                made = self._launch(op, graph, depth, made)
                self._makers.update(dict.fromkeys(effects.written_operands(op), made))
            self._makers.update(dict.fromkeys(op.results, made))
            set_provenance(op, Provenance(originals=frozenset(range(first, len(self.nodes)))))
        return made

    def _control_flow(self, op: HigherOrderOp, depth: int, reads: set[int]) -> set[int]:
        name, values = op.name.rpartition(".")[2], list(map(_type_of, op.results))
        place = self._excerpts.add(describe_location(op))
        head = self._add("boundary", name, depth, reads, values=values, place=place)
        ends: set[int] = set()
        for region in op.regions:
            self._makers.update(dict.fromkeys(region.block.args, head))
            ends |= self._block(region.block, depth + 1)
        return ends or head

    def _launch(self, op: Operation, graph: Graph, depth: int, reads: set[int]) -> set[int]:
        provenance, key = provenance_of(op), graph.node(op).key
        shares = sorted(lines_of(op).items(), key=lambda pair: -round(pair[1], 6))
        lines = [(self._excerpts.add(line), share) for line, share in shares]
        if isinstance(op, LaunchOp):
            kind, key = "kernel", op.kernel.symbol
        else:
            kind = "vendor" if key.startswith("torch.npu.") else "aten"
        return self._add(
            kind,
            key,
            depth,
            reads,
            values=list(map(_type_of, op.results)),
            place=lines[0][0],
            lines=lines,
            us=cost_of_operation(op, graph).device_us,
            launches=launches_of(graph.node(op)),
            result=self._history.name_of(op.results[0]) if op.results else None,
            origins=sorted(provenance.originals),
            remarks=provenance.remarks,
        )


def _type_of(value: SSAValue) -> str:
    kind = value.type
    return f"{kind.dtype}{to_text(kind.shape)}" if isinstance(kind, TensorType) else str(kind)


def layers_in(module: ModuleOp) -> list[tuple[int, int, int]]:
    """Return the first node, the nodes of one call and the number of calls, for each layer."""
    calls = collections.defaultdict(list)
    for op in module.walk():
        if isinstance(op, FunctionCallOp) and (nodes := provenance_of(op).originals):
            calls[op.callee].append(nodes)
    return [(min(own[0]), len(own[0]), len(own)) for own in calls.values()]
