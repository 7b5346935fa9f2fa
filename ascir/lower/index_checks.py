"""This module inserts the checks that Triton kernels and the vendor's operators do not make."""

from collections.abc import Iterator
from dataclasses import replace

from ascir.analysis.content_rules import is_index_into
from ascir.dialects.kernel import Kernel, LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.npu.host import (
    CheckedIndexOp,
    CheckFlagsOp,
    CheckRangeOp,
    ReadOnHostOp,
    check_range,
)
from ascir.ir import Call, DType, ModuleOp, Operation, TensorType, Term, effects, sizes
from ascir.lower.schedule import items_of
from ascir.rewrite import Edit, EditPass, Insert, Name, PassContext, Replace, current_graphs
from ascir.rewrite.graph import Graph

_GPU_PROGRAMS = 1024
"""The most programs that run a kernel with flags, on a target with no fixed number of cores."""


class CheckIndices(EditPass):
    """Insert a check of each index that the operation which uses it would not report."""

    name = "check-indices"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            ops = graph.block.ops
            is_checked = any(
                isinstance(op, ReadOnHostOp | CheckRangeOp | CheckFlagsOp) for op in ops
            )
            for op in ops:
                if not is_checked:
                    yield from (Insert(check, op) for check in _range_checks(graph, op))
                yield from _flag_checks(graph, op, is_checked)


def _cannot_raise(graph: Graph, op: Operation) -> bool:
    kernels = graph.target.kernels
    return isinstance(op, LaunchOp) and kernels is not None and not kernels.can_raise


def _range_checks(graph: Graph, op: Operation) -> Iterator[Call]:
    if isinstance(op, CheckedIndexOp):
        # A bad slot is skipped only under capture, so otherwise it must raise before its write.
        index, lowest, limit, skips = graph.node(op).args("index", "lowest", "limit", "skips")
        yield check_range(index, lowest, limit, blocking=skips)
    elif _cannot_raise(graph, op) and effects.written_operands(op):
        for segment in graph.node(op).kernel().segments:
            for store in map(segment.steps.__getitem__, segment.stores):
                for load, pick in zip(store.indices, store.picks, strict=True):
                    access = segment.steps[load].access
                    assert access is not None
                    index = graph.node(op).operands[access.buffer]
                    yield check_range(index, pick.lowest, pick.limit)


def _flag_checks(graph: Graph, op: Operation, is_checked: bool) -> Iterator[Edit]:
    """Yield a check of the flags of a lookup. A kernel that may meet bad ids first gets flags."""
    if not (isinstance(op, EmbeddingBagsOp) or _cannot_raise(graph, op)):
        return
    node = graph.node(op)
    flags: Term = node.results[-1]
    if isinstance(op, EmbeddingBagsOp) or node.arg("flags"):
        if flags.shape == (0,) or (is_checked and op.results[-1].first_use):
            return
    elif _may_meet_bad_ids(kernel := node.kernel(), graph):
        outputs = (*kernel.outputs, TensorType.of((_programs(kernel, graph),), DType.i64))
        call = replace(kernel, outputs=outputs, strides=(*kernel.strides, (1,)), flags=True).call()
        *results, flags = call.results
        yield from (Replace(op, call, results), Name(flags, "flags"))
    else:
        return
    assert op.next_op is not None
    yield Insert(Call(CheckFlagsOp, {"flags": flags}, []), op.next_op, op)


def _may_meet_bad_ids(kernel: Kernel, graph: Graph) -> bool:
    for segment in kernel.segments:
        for steps in (segment.steps, *(step.body for step in segment.steps)):
            for lookup in (step for step in steps if step.function == "lookup"):
                load = steps[lookup.operands[0]].access
                assert load is not None
                ids = kernel.inputs[load.buffer]
                if not is_index_into(ids, lookup.picks[0].limit, graph.bounds):
                    return True
    return False


def _programs(kernel: Kernel, graph: Graph) -> int:
    most = graph.target.vector_cores or _GPU_PROGRAMS
    is_tiled = all(segment.tile for segment in kernel.segments)
    items = sizes.total(map(items_of, kernel.segments)) if is_tiled else most
    return max(min(items, most), 1) if isinstance(items, int) else most
