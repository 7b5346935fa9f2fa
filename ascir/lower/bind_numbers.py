"""This pass turns run-time scalar arguments into symbols, which kernels can take."""

import itertools
from collections.abc import Iterator

from ascir.dialects.torch import BindOp, Fact, TorchOp, facts_of
from ascir.ir import Block, Call, ModuleOp, SSAValue, sizes
from ascir.ir.types import FloatType, IntType, is_tensor, tensor_type
from ascir.rewrite import Edit, EditPass, Insert, PassContext, Replace, call_like
from ascir.rewrite.graph import blocks_of
from ascir.targets.inventory import Quality, operations_with


class BindNumbers(EditPass):
    """Name each run-time number that a fusible operation takes, so that a kernel can take it.

    Only kernel fusion may come next, since other rules take every symbol for an integer.
    """

    name = "bind-numbers"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        if context.target.kernels is None:
            return
        ops = (op for block, _ in blocks_of(module) for op in block.ops)
        users = [op for op in ops if isinstance(op, TorchOp) and _takes_a_scalar(op)]
        numbers = {x: op for op in users for x in op.operands if _is_number(x)}
        symbols = dict(zip(numbers, map(sizes.symbol, _unused_names(module)), strict=False))
        for number, user in numbers.items():
            owner = number.owner
            place = owner.first_op if isinstance(owner, Block) else owner.next_op
            bind = Call(BindOp, {"number": number, "size": symbols[number]}, [])
            yield Insert(bind, place or user, user)
        for op in users:
            yield Replace(op, call_like(op, **op.arguments(lambda x: symbols.get(x, x))))


def _unused_names(module: ModuleOp) -> Iterator[str]:
    taken = {name for _, bounds in blocks_of(module) for name in bounds.ranges}
    values = (value for op in module.walk() for value in op.results if is_tensor(value))
    taken.update(*(sizes.symbols_of(*tensor_type(value).shape) for value in values))
    yield from (name for n in itertools.count() if (name := f"scalar{n}") not in taken)


def _is_number(value: SSAValue) -> bool:
    return isinstance(value.type, IntType | FloatType)


def _takes_a_scalar(op: TorchOp) -> bool:
    """Return whether a fusible operation takes numbers, each of which stands for an element."""
    count = sum(map(_is_number, op.operands))
    if not count or op.key not in operations_with(Quality.KERNEL):
        return False
    arguments, parameters = op.arguments(), op.schema.parameters
    if Fact.KEEPS_LAYOUT in facts_of(op.key):
        parameters = parameters[1:]  # The first gives the result its shape and strides.
    elements = (arguments[p.name] for p in parameters if p.type.rstrip("?") in ("Scalar", "Tensor"))
    return count == sum(isinstance(x, SSAValue) and _is_number(x) for x in elements)
