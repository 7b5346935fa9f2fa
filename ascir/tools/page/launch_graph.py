"""The launches of the compiled program as a graph, and the stretches of it that repeat."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.torch import HigherOrderOp
from ascir.ir import TensorType, arguments_of, describe_location, effects, functions_of
from ascir.ir.literals import to_text
from ascir.rewrite import current_graphs, launches_of
from ascir.tools.page.history import History
from ascir.tools.page.lineage import Lineage

_LEAST_FOLDED = 4
_MOST_PERIODS = 64


def launch_graph(
    module: ModuleOp, lineage: Lineage, history: History, launched: Sequence[str]
) -> list[dict[str, Any]]:
    """Nodes in program order. Edges pass through views, and work done at load is left out."""
    builder = _Builder(module, lineage, history, launched)
    for function in functions_of(module):
        builder.function(function)
    for region in _regions(builder.nodes):
        originals = {index for node in region for index in node["origins"]}
        before = sum(lineage.originals[index]["launches"] for index in originals)
        totals = {"before": before, "after": sum(node["launches"] for node in region)}
        for node in region:
            node["region"] = totals
    return builder.nodes


def _regions(nodes: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Launches that share an original belong together, as when 80 products become three calls."""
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
        self, module: ModuleOp, lineage: Lineage, history: History, launched: Sequence[str]
    ) -> None:
        self.nodes: list[dict[str, Any]] = []
        self._lineage = lineage
        self._history = history
        self._launched = iter(launched)
        self._graphs = {graph.block: graph for graph in current_graphs(module, lineage.target)}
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
            node = graph.node(op)
            made = set().union(*(self._makers.get(operand, ()) for operand in op.operands))
            if op.next_op is None:
                values = list(map(_type_of, op.operands))
                name = "yield" if depth else "outputs"
                made = self._add("boundary", name, depth, made, values=values)
            elif isinstance(op, HigherOrderOp):
                made = self._control_flow(op, depth, made)
            elif (launches := launches_of(node)) and not graph.runs_at_load(op):
                made = self._launch(op, node.key, depth, made, launches)
                self._makers.update(dict.fromkeys(effects.written_operands(op), made))
            self._makers.update(dict.fromkeys(op.results, made))
        return made

    def _control_flow(self, op: HigherOrderOp, depth: int, reads: set[int]) -> set[int]:
        name, values = op.name.rpartition(".")[2], list(map(_type_of, op.results))
        head = self._add("boundary", name, depth, reads, values=values, place=describe_location(op))
        ends: set[int] = set()
        for region in op.regions:
            self._makers.update(dict.fromkeys(region.block.args, head))
            ends |= self._block(region.block, depth + 1)
        return ends or head

    def _launch(self, op: Operation, key: str, depth: int, reads: set[int], count: int) -> set[int]:
        descent = self._lineage.of(op)
        if isinstance(op, LaunchOp | EmbeddingBagsOp):
            kind, key = "kernel", next(self._launched, key)
        else:
            kind = "vendor" if key.startswith("torch.npu.") else "aten"
        return self._add(
            kind,
            key,
            depth,
            reads,
            values=list(map(_type_of, op.results)),
            place=describe_location(op),
            launches=count,
            result=self._history.name_of(op.results[0]) if op.results else None,
            origins=sorted(descent.originals),
            remarks=descent.remarks,
        )


def _type_of(value: SSAValue) -> str:
    kind = value.type
    return f"{kind.dtype}{to_text(kind.shape)}" if isinstance(kind, TensorType) else str(kind)


def repeats_in(nodes: Sequence[dict[str, Any]], lineage: Lineage) -> list[tuple[int, int, int]]:
    """The start, period and count of each run of like nodes from like lines. Shapes may differ."""

    def likeness(node: dict[str, Any]) -> Hashable:
        originals = (lineage.originals[index] for index in node.get("origins", ()))
        work = sorted(original["op"] for original in originals if original["launches"])
        name = "kernel" if node["kind"] == "kernel" else node["op"]
        return name, node["depth"], node.get("place"), tuple(work)

    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(likeness(node), len(numbers)) for node in nodes]
    later = collections.defaultdict[int, collections.deque[int]](collections.deque)
    for index, kind in enumerate(kinds):
        later[kind].append(index)
    repeats, end = [], 0
    for start, kind in enumerate(kinds):
        later[kind].popleft()
        if start < end:
            continue
        periods = [index - start for index in itertools.islice(later[kind], _MOST_PERIODS)]
        runs = [(period, _count(kinds, start, period)) for period in periods]
        period, count = max(runs, key=lambda run: run[0] * (run[1] - 1), default=(1, 1))
        if period * (count - 1) >= _LEAST_FOLDED:
            repeats.append((start, period, count))
            end = start + period * count
    return repeats


def _count(kinds: Sequence[int], start: int, period: int) -> int:
    end = start + period
    while end < len(kinds) and kinds[end] == kinds[end - period]:
        end += 1
    return (end - start) // period
