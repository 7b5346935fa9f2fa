"""Turns a write that nothing else can see into a new value, so that rules can match it."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from ascir.dialects.registry import operation_class
from ascir.dialects.torch import Fact, TorchOp, collectives, facts_of, is_wait
from ascir.ir import effects, is_tensor, shapes, sizes, tensor_type
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.rewrite import Pass, PassContext
from ascir.rewrite.commit import erase_dead
from ascir.rewrite.graph import blocks_of
from ascir.transforms.filled_constants import functionalize_constants
from ascir.transforms.pure_forms import pure_form


class Functionalize(Pass):
    """Replace an in-place operation on a temporary with its out-of-place form."""

    name = "functionalize"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        functionalize(module)


def functionalize(module: ModuleOp) -> bool:
    """Returns whether anything changed."""
    changed = False
    for block, _ in blocks_of(module):
        before = list(block.ops)
        earlier: set[Operation] = set()
        made = []
        for op in before:
            if isinstance(op, TorchOp) and _copies_a_result_back(op, earlier):
                op.results[0].replace_all_uses_with(op.operands[1])
                block.erase_op(op)
                continue
            if (
                isinstance(op, TorchOp)
                and (pure := pure_form(op))
                and _is_private(op, earlier, op.operands[0])
            ):
                # The attributes say how the target is laid out, which a later run must know too.
                replacement = operation_class(pure).call(
                    op.arguments(), op.result_types, attributes=op.attributes, location=op.location
                )
                block.insert_op_before(replacement, op)
                op.results[0].replace_all_uses_with(replacement.results[0])
                block.erase_op(op)
                made.append(op := replacement)
            earlier.add(op)
        erase_dead(made)  # Nothing may have read what was written.
        positions = {op: index for index, op in enumerate(block.ops)}
        for op in list(positions):
            if isinstance(op, TorchOp) and Fact.BLANK in facts_of(op.key):
                _fill_by_value(op, positions)
        functionalize_constants(block)
        changed |= any(op.parent is None for op in before)
    return changed


def _copies_a_result_back(op: TorchOp, earlier: set[Operation]) -> bool:
    """`dist.all_reduce(x)` exports as a copy of the sum over `x`. The sum itself can be `x` now."""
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


def _fill_by_value(blank: TorchOp, positions: dict[Operation, int]) -> None:
    """`out[..., 0::2] = a; out[..., 1::2] = b`, before any other use, becomes slice_scatter."""
    if (
        len(blank.results) != 1
        or not is_tensor(whole := blank.results[0])
        or not effects.is_pure(blank)
    ):
        return
    writes: list[tuple[TorchOp, TorchOp]] = []
    others = []
    for user in (use.operation for use in whole.uses):
        is_slice = isinstance(user, TorchOp) and user.key == "aten.slice.Tensor"
        copy = (
            user.results[0].get_user_of_unique_use()
            if is_slice and len(user.operands) == 1
            else None
        )
        if (
            isinstance(copy, TorchOp)
            and copy.key == "aten.copy_"
            and copy.operands[0].owner is user
        ):
            assert isinstance(user, TorchOp)
            writes.append((user, copy))
        else:
            others.append(user)
    shape = tensor_type(whole).shape
    axes = {view.literal("dim") % len(shape) for view, _ in writes}
    pieces = [
        (view.literal("start") or 0, view.literal("end"), view.literal("step"))
        for view, _ in writes
    ]
    if len(axes) != 1 or len(writes) > 8 or any(copy.results[0].first_use for _, copy in writes):
        return
    writes.sort(key=lambda pair: positions[pair[1]])
    if any(positions.get(user, -1) < positions[writes[-1][1]] for user in others):
        return
    if not shapes.covers(
        sorted(pieces, key=lambda piece: sizes.typical(piece[0])), shape[axes.pop()]
    ):
        return
    filled: SSAValue = whole
    for view, copy in writes:
        pure = operation_class("aten.copy").call(
            copy.arguments(), copy.result_types, location=copy.location
        )
        place = view.arguments() | {"self": filled, "src": pure.results[0]}
        scatter = operation_class("aten.slice_scatter").call(
            place, [whole.type], location=copy.location
        )
        assert copy.parent is not None
        copy.parent.insert_ops_before([pure, scatter], copy)
        positions.update(dict.fromkeys((pure, scatter), positions[copy]))
        copy.parent.erase_op(copy)
        filled = scatter.results[0]
    whole.replace_uses_with_if(filled, lambda use: use.operation in others)


def _is_private(op: TorchOp, earlier: set[Operation], target: SSAValue) -> bool:
    """Whether the target is a fresh tensor that has no view, and no use after the write."""
    while isinstance(target, OpResult):
        users = [use.operation for use in target.uses if use.operation is not op]
        if any(user not in earlier or target in effects.aliased_operands(user) for user in users):
            return False
        producer = target.op
        if not isinstance(producer, TorchOp):
            return False
        waits = is_wait(producer)
        if not (waits or effects.is_pure(producer) or collectives.is_functional(producer.schema)):
            return False
        is_same = producer.key in ("aten.detach", "aten.dropout")
        if not (waits or is_same or Fact.RESHAPES in facts_of(producer.key)):
            return not effects.may_alias(producer)
        op, target = producer, producer.operands[0]
    return False
