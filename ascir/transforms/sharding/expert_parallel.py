"""Gives each rank whole experts.

Every rank routes all tokens, with the ids rotated so that its own experts come first. It multiplies
only their rows, and leaves the others out of its partial sum. So no tokens move.
"""

import functools
from collections.abc import Sequence

from ascir.dialects.npu.experts import CombineOp, ExpertMatmulOp, Int8ExpertMatmulOp, RouteOp
from ascir.dialects.torch import build
from ascir.errors import AscirError
from ascir.ir import DType, Operation, Refusal, Term, describe_location, require
from ascir.report import in_bytes
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.candidates import Candidate
from ascir.transforms.sharding.partition import Decisions, Local, Partitioner
from ascir.transforms.sharding.parts import Indices
from ascir.transforms.sharding.propagation import Programs, Split
from ascir.transforms.sharding.rows import Row, blank_row, row_of
from ascir.utils.graphs import reachable
from ascir.utils.paths import shorten_place

RULE = "expert_parallel"
_MATMULS = (ExpertMatmulOp, Int8ExpertMatmulOp)
_BY_EXPERT = ("weight", "scale", "zero", "bias")


def _row(graph: Graph, op: Operation) -> Row:
    if not isinstance(op, _MATMULS):
        return row_of(graph, op)
    row = blank_row(graph, op)
    for slot in filter(None, map(row.arguments.get, _BY_EXPERT)):
        row.label(slot, ["experts", *[None] * (slot.rank - 1)])
    return row


class _Mixture:
    """The rewrites of the operations around one routing."""

    def __init__(self, route: RouteOp, ranks: int) -> None:
        self._route, self._count = route, route.literal("experts")
        self._own = self._count // ranks

    def _first(self, partitioner: Partitioner) -> Term:
        first = build.aten("mul.Tensor", partitioner.reshard.rank, self._own)
        return build.cast(first, DType.i32)

    def route(self, partitioner: Partitioner, row: Row) -> Sequence[Local]:
        ids = build.aten(
            "sub.Tensor", partitioner.operand(row.arguments["ids"].ssa), self._first(partitioner)
        )
        wrapped = build.aten("add.Tensor", ids, self._count)
        self._ids = build.where(build.compare("lt", ids, 0), wrapped, ids, DType.i32)
        return list(map(Local, partitioner.call(row, ids=self._ids).results))

    def matmul(self, split: Split, partitioner: Partitioner, _: Row) -> Sequence[Local]:
        counts = build.narrow(partitioner.operand(self._route.results[2]), 0, 0, self._own)
        call = partitioner.call(
            split.row, operand=lambda x: partitioner.operand(x.ssa, split.layout(x)), counts=counts
        )
        return [Local(call.result)]

    def owners(self, partitioner: Partitioner, row: Row) -> Sequence[Local]:
        """Rotate what is repeated for each row of an expert."""
        order = build.aten(
            "add.Tensor", build.arange(self._count, DType.i32), self._first(partitioner)
        )
        order = build.aten("remainder.Scalar", order, self._count)
        rotated = build.index_select(partitioner.operand(row.operands[0].ssa), 0, order)
        return [Local(partitioner.call(row, self=rotated).result)]

    def combine(self, partitioner: Partitioner, row: Row) -> Sequence[Local]:
        kept = build.compare("lt", self._ids, self._own)
        return [Local(partitioner.call(row, kept=kept).result, is_partial=True)]


def split_experts(graphs: Sequence[Graph], decisions: Decisions) -> None:
    routes = [op for graph in graphs for op in graph.block.ops if isinstance(op, RouteOp)]
    if not routes:
        missed = next(decisions.reasons("experts"), None)
        cause = f" that ascir can fuse: {missed}" if missed else ""
        raise AscirError(f"expert parallelism needs a mixture of experts{cause}")
    programs = Programs(graphs, _row)
    for route in routes:
        try:
            _split(programs, route, decisions)
        except Refusal as refusal:
            count, place = route.literal("experts"), shorten_place(describe_location(route))
            raise AscirError(f"cannot split the {count} experts at {place}: {refusal}") from None


def _split(programs: Programs, route: RouteOp, decisions: Decisions) -> None:
    part = Indices.even(route.literal("experts"), decisions.ranks)
    mixture = _Mixture(route, decisions.ranks)
    users = [use.operation for result in route.results[1:] for use in result.uses]
    seeds = [(op.arguments()["weight"], 0, part) for op in users if isinstance(op, _MATMULS)]
    region = programs.spread(seeds, lambda slot: slot.value.is_constant)
    candidate = Candidate(programs, region, decisions.ranks)
    require(candidate.weights, "the program also needs their weights whole")
    decisions.splits |= {op: x for op, x in region.splits.items() if not isinstance(op, _MATMULS)}
    decisions.weights |= candidate.weights
    decisions.rewrites[route] = mixture.route
    for op in users:
        if isinstance(op, _MATMULS):
            decisions.rewrites[op] = functools.partial(mixture.matmul, region.splits[op])
        elif isinstance(op, CombineOp):
            decisions.rewrites[op] = mixture.combine
            decisions.sums.add(op.results[0])
        elif op.name == "torch.aten.repeat_interleave.self_Tensor":
            decisions.rewrites[op] = mixture.owners
    sorted_ops: set[Operation] = reachable([route], _users_before_the_sum)
    is_returned = not all(op.results for op in sorted_ops)
    is_summed = not is_returned and any(isinstance(op, CombineOp) for op in users)
    require(is_summed, "their rows do not all end in one weighted sum of their own dtype")
    decisions.own_order |= sorted_ops
    decisions.note(RULE, route, f"a rank is spared {in_bytes(candidate.spared_bytes)} of weights")


def _users_before_the_sum(op: Operation) -> list[Operation]:
    results = () if isinstance(op, CombineOp) else op.results
    return [use.operation for result in results for use in result.uses]
