"""This module turns `x[:, n:] = f(x[:, n:])` into a concatenation, which a kernel can write."""

from collections.abc import Iterator, Mapping

from ascir.dialects.registry import operation_class
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.ir import Block, Call, Operation, OpResult, SSAValue, effects, sizes, tensor_type
from ascir.rewrite import Edit, Erase, Redirect
from ascir.utils.graphs import reachable


def slice_updates(block: Block) -> Iterator[Edit]:
    """Yield the edits that give the later users of an updated temporary a new tensor."""
    positions = {op: index for index, op in enumerate(block.ops)}
    updated: set[SSAValue] = set()
    for write in positions:
        if not (isinstance(write, TorchOp) and write.key == "aten.copy_"):
            continue
        view = write.operands[0].owner
        if not (isinstance(view, TorchOp) and view.key == "aten.slice.Tensor"):
            continue
        whole = view.operands[0]
        if not updated.isdisjoint((whole, write.operands[1])) or not _is_worth_a_copy(write, view):
            continue
        if _is_temporary(whole, positions) and _has_no_live_view(whole, write, positions):
            updated.add(whole)  # What else uses it waits for the next run.
            place = view.arguments() | {"src": write.operands[1]}
            joined = Call(operation_class("aten.slice_scatter"), place, [whole.type]).result
            later = [x.operation for x in whole.uses if positions[x.operation] > positions[write]]
            yield from (Redirect(later, {whole: joined}, write), Erase(write))


def _is_worth_a_copy(write: TorchOp, view: TorchOp) -> bool:
    """Return whether a kernel makes the new part, and so saves more than copying the rest costs."""
    part, source = write.operands[:2]
    maker = source.owner
    if len(view.operands) != 1 or view.literal("step") != 1 or source.type != part.type:
        return False
    if not isinstance(maker, TorchOp) or not _is_elementwise(maker):
        return False
    written, whole = (sizes.product(tensor_type(x).shape) for x in (part, view.operands[0]))
    return written != whole and 2 * sizes.typical(written) >= sizes.typical(whole)


def _is_elementwise(op: TorchOp) -> bool:
    return "pointwise" in op.schema.tags or op.key == "aten._to_copy"


def _is_temporary(x: SSAValue, positions: Mapping[Operation, int]) -> bool:
    """Return whether the block makes the tensor, and reaches its storage only through `x`."""
    if not isinstance(x, OpResult) or x.op not in positions or not effects.is_pure(x.op):
        return False
    if not effects.may_alias(x.op):
        return True
    key = x.op.key if isinstance(x.op, TorchOp) else ""
    is_whole = key == "aten.permute" or Fact.RESHAPES in facts_of(key)
    return (
        is_whole and x.op.operands[0].has_one_use() and _is_temporary(x.op.operands[0], positions)
    )


def _has_no_live_view(x: SSAValue, write: Operation, positions: Mapping[Operation, int]) -> bool:
    """Return whether all views from before the write are only read, and only before it."""
    if any(use.operation not in positions for use in x.uses) or write.results[0].first_use:
        return False

    def users(value: SSAValue) -> list[Operation]:
        found = (use.operation for use in value.uses if use.operation is not write)
        return [op for op in found if value is not x or positions[op] < positions[write]]

    def views(value: SSAValue) -> list[SSAValue]:
        viewers = (op for op in users(value) if value in effects.aliased_operands(op))
        return [result for op in viewers for result in op.results]

    aliases = reachable([x], views)
    readers = {op for value in aliases for op in users(value)}
    is_early = (positions.get(op, len(positions)) < positions[write] for op in readers)
    return write.operands[1] not in aliases and all(is_early) and all(map(effects.is_pure, readers))
