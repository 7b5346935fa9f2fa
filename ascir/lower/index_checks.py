"""Inserts the checks that Triton kernels and the vendor's operators do not make."""

from collections.abc import Iterator

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.host import (
    CheckedIndexOp,
    CheckFlagsOp,
    CheckRangeOp,
    ReadOnHostOp,
    check_range,
)
from ascir.errors import AscirError
from ascir.ir import Call, ModuleOp, Operation, describe_location
from ascir.rewrite import Edit, EditPass, Insert, PassContext, current_graphs
from ascir.rewrite.graph import Graph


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
                has_flags = isinstance(op, LaunchOp) and op.literal("flags")
                if has_flags and context.target.kernels and context.target.kernels.can_raise:
                    raise AscirError(
                        f"{describe_location(op)}: a launch with flags was made for another "
                        f"target, since no kernel on {context.target} sets them"
                    )
                if has_flags and not (is_checked and op.results[-1].first_use):
                    assert op.next_op is not None
                    yield Insert(Call(CheckFlagsOp, {"flags": op.results[-1]}, []), op.next_op, op)


def _range_checks(graph: Graph, op: Operation) -> Iterator[Call]:
    if isinstance(op, CheckedIndexOp):
        # A bad slot is skipped only under capture, so otherwise it must raise before its write.
        index, lowest, limit, skips = graph.node(op).args("index", "lowest", "limit", "skips")
        yield check_range(index, lowest, limit, blocking=skips)
    elif isinstance(op, LaunchOp):
        for operand, lowest, limit in op.literal("ranges"):
            yield check_range(graph.node(op).operands[operand], lowest, limit)
