"""The time and the memory that one call of a program is estimated to take."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from ascir.analysis.liveness import Liveness
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.dialects.npu.quantized import UnlessAllOp
from ascir.ir import effects, is_tensor, main_function, sizes
from ascir.ir.function import bounds_of
from ascir.lower.host.weights import joins_weights
from ascir.lower.kernels.cost import cost_of
from ascir.report import Estimate
from ascir.rewrite import current_graphs, launches_of
from ascir.rewrite.costs import bytes_of, cost_of_node
from ascir.rewrite.graph import Graph
from ascir.rewrite.provenance import lines_of
from ascir.targets.catalog import Target
from ascir.targets.timing import Cost


@dataclass(frozen=True)
class Example:
    """What the IR does not say of the exported model. It bears on the estimate alone."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    weight_bytes: int = 0


def estimate(module: ModuleOp, target: Target, example: Example, *, is_eager: bool) -> Estimate:
    """Estimate one call. A region of control flow counts once, and eager does nothing at load."""
    graphs = list(current_graphs(module, target))
    total, by_line = Cost(), collections.defaultdict[str, float](float)
    with sizes.guessing(example.sizes):
        for graph in graphs:
            for op in graph.block.ops:
                if is_eager or not graph.runs_at_load(op):
                    total += (cost := cost_of_operation(op, graph))
                    for line, share in lines_of(op).items() if cost.launches else ():
                        by_line[line] += share * cost.device_us
        held, peak = _memory(graphs[0], is_eager)
        names = sorted(bounds_of(main_function(module)).ranges)
        taken = tuple((name, sizes.typical(sizes.symbol(name))) for name in names)
    held += example.weight_bytes
    lines = () if is_eager else tuple(sorted(by_line.items(), key=lambda pair: -pair[1]))
    return Estimate(total.device_us, total.host_us, held, held + peak, lines, taken)


def cost_of_operation(op: Operation, graph: Graph) -> Cost:
    node, speeds = graph.node(op), graph.target.speeds
    if isinstance(op, LaunchOp):
        allocations = Cost(host_us=speeds.view_us * len(op.results))
        if not (recorded := op.literal("cost")):
            return cost_of(op.kernel, graph.target) + allocations
        moved, device_us = recorded
        return Cost(1, moved, device_us, speeds.kernel_us) + allocations
    cost = cost_of_node(node)
    if cost.launches:
        return cost
    return Cost(host_us=speeds.view_us) if any(map(is_tensor, op.results)) else Cost()


def _memory(graph: Graph, is_eager: bool) -> tuple[int, int]:
    """Return the bytes that are derived at load and kept, and the most that a call adds at once."""
    ops = [op for op in graph.block.ops if is_eager or not graph.runs_at_load(op)]
    # What `npu.unless_all` leaves for `npu.corrected` is nothing, for usual weights.
    free: set[SSAValue] = {
        x for op in graph.block.ops if isinstance(op, UnlessAllOp) for x in op.results
    }
    views = (pair for op in graph.block.ops for pair in _views(op, graph, is_eager))
    aliases = [(view, source) for view, source in views if view not in free]
    liveness = Liveness(ops, aliases)
    free.update(view for view, _ in aliases)
    free.update(argument.ssa for argument in graph.arguments if argument.is_weight)
    packing = (op for op in ops if isinstance(op, PackedLinearOp) and op.literal("packs"))
    held = sum(bytes_of(graph.value(x)) for x in {op.arguments()["weight"] for op in packing})
    changes = [0] * (len(ops) + 1)
    for ssa, last in liveness.last_use.items():
        if not is_tensor(ssa) or ssa in free:
            continue
        value = graph.value(ssa)
        if value.is_constant and not is_eager:
            held += bytes_of(value)
        elif isinstance(ssa, OpResult):
            changes[liveness.places[ssa.op]] += bytes_of(value)
            changes[last + 1] -= bytes_of(value)
        else:
            changes[0] += bytes_of(value)
    return held, max(itertools.accumulate(changes))


def _views(op: Operation, graph: Graph, is_eager: bool) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Yield each result that takes no memory of its own, with the operand in which it lies."""
    if not is_eager and graph.runs_at_load(op) and joins_weights(op):
        yield op.results[0], op.operands[0]
    elif effects.may_alias(op) and (
        effects.written_operands(op) or not launches_of(graph.node(op))
    ):
        yield from ((result, x) for result in op.results for x in effects.sources_of(result)[:1])
