"""This pass turns a write that nothing else can see into a new value, which rules can match."""

from collections.abc import Iterator, Mapping

from ascir.dialects.registry import operation_class
from ascir.dialects.torch import Fact, TorchOp, collectives, facts_of, is_wait
from ascir.ir import (
    Block,
    Call,
    ModuleOp,
    Operation,
    OpResult,
    SSAValue,
    effects,
    is_tensor,
    shapes,
    sizes,
    tensor_type,
)
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.rewrite import Edit, Erase, Insert, Pass, PassContext, Replace, apply_edits, call_like
from ascir.rewrite.commit import erase_dead
from ascir.rewrite.graph import blocks_of
from ascir.transforms.filled_constants import functionalize_constants
from ascir.transforms.pure_forms import pure_form
from ascir.transforms.slice_updates import slice_updates

_MAX_SLICES = 8


class Functionalize(Pass):
    """Replace an in-place operation on a temporary with its out-of-place form."""

    name = "functionalize"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        functionalize(module)


def functionalize(module: ModuleOp) -> bool:
    """Run the pass, and return whether anything changed."""
    changed = False
    for block, _ in blocks_of(module):
        before = list(block.ops)
        erase_dead(apply_edits(_private_writes(block)))  # Nothing may have read what was written.
        positions = {op: index for index, op in enumerate(block.ops)}
        blanks = (x for x in positions if isinstance(x, TorchOp) and Fact.BLANK in facts_of(x.key))
        apply_edits(edit for blank in blanks for edit in _fill_by_value(blank, positions))
        functionalize_constants(block)
        apply_edits(slice_updates(block))
        changed |= any(op.parent is None for op in before)
    return changed


def _private_writes(block: Block) -> Iterator[Edit]:
    earlier: dict[Operation, bool] = {}
    for op in block.ops:
        edit: Edit | None = None
        if isinstance(op, TorchOp) and _copies_a_result_back(op, earlier):
            edit = Erase(op, [op.operands[1]])
        elif isinstance(op, TorchOp) and (pure := pure_form(op)):
            # The attributes say how the target is laid out, which a later run must know too.
            is_private = _is_private(op, earlier, op.operands[0])
            edit = Replace(op, call_like(op, operation_class(pure))) if is_private else None
        if edit:
            yield edit
        earlier[op] = edit is not None


def _copies_a_result_back(op: TorchOp, earlier: Mapping[Operation, bool]) -> bool:
    """Return whether it is the copy of the sum over `x` that `dist.all_reduce(x)` exports as."""
    if op.key not in ("aten.copy", "aten.copy_") or len(op.operands) != 2:
        return False
    source = op.operands[1]
    return (
        isinstance(source, OpResult)
        and is_wait(source.op)
        and source.type == op.results[0].type
        and ORDER_ATTRIBUTE not in op.attributes
        and source.has_one_use()
        and _is_private(op, earlier, source)
        and (op.key == "aten.copy" or _is_private(op, earlier, op.operands[0]))
    )


def _slice_write(view: Operation) -> tuple[TorchOp, TorchOp] | None:
    """Return the view and the `copy_` into it, if it is a slice that has no other use."""
    if isinstance(view, TorchOp) and view.key == "aten.slice.Tensor" and len(view.operands) == 1:
        copy = view.results[0].get_user_of_unique_use()
        if isinstance(copy, TorchOp) and copy.key == "aten.copy_":
            return (view, copy) if copy.operands[0].owner is view else None
    return None


def _fill_by_value(blank: TorchOp, positions: Mapping[Operation, int]) -> Iterator[Edit]:
    """Turn `out[..., 0::2] = a; out[..., 1::2] = b`, before any other use, into slice_scatter."""
    if len(blank.results) != 1 or not is_tensor(whole := blank.results[0]):
        return
    users = {use.operation: _slice_write(use.operation) for use in whole.uses}
    writes = sorted(filter(None, users.values()), key=lambda write: positions[write[1]])
    shape = tensor_type(whole).shape
    axes = {view.literal("dim") % len(shape) for view, _ in writes}
    if len(axes) != 1 or len(writes) > _MAX_SLICES or not effects.is_pure(blank):
        return
    if any(copy.results[0].first_use for _, copy in writes):
        return
    if any(positions[x] <= positions[writes[-1][1]] for x, write in users.items() if not write):
        return
    pieces = [(x.literal("start") or 0, x.literal("end"), x.literal("step")) for x, _ in writes]
    pieces.sort(key=lambda piece: sizes.typical(piece[0]))
    if not shapes.covers(pieces, shape[axes.pop()]):
        return
    # The writes go to a twin, so that every use of the blank can take the filled tensor.
    twin = call_like(blank)
    yield Insert(twin, blank)
    filled = twin.result
    for view, copy in writes:
        part = call_like(view, self=twin.result)
        source = Call(
            operation_class("aten.copy"),
            copy.arguments() | {"self": part.result},
            copy.result_types,
        )
        place = view.arguments() | {"self": filled, "src": source.result}
        filled = Call(operation_class("aten.slice_scatter"), place, [whole.type]).result
        yield from (Replace(view, part), Insert(filled.call, copy), Erase(copy))
    yield Replace(blank, twin, [filled])


def _is_private(op: TorchOp, earlier: Mapping[Operation, bool], target: SSAValue) -> bool:
    """Return whether the target is a fresh tensor that has no view, and no use after the write.

    `earlier` holds the operations before the write, with whether each is about to become pure.
    """
    while isinstance(target, OpResult):
        users = [use.operation for use in target.uses if use.operation is not op]
        if any(user not in earlier or target in effects.aliased_operands(user) for user in users):
            return False
        producer = target.op
        if not isinstance(producer, TorchOp) or earlier[producer]:
            return earlier[producer]
        waits = is_wait(producer)
        if not (waits or effects.is_pure(producer) or collectives.is_functional(producer.schema)):
            return False
        is_same = producer.key in ("aten.detach", "aten.dropout")
        if not (waits or is_same or Fact.RESHAPES in facts_of(producer.key)):
            return not effects.may_alias(producer)
        op, target = producer, producer.operands[0]
    return False
