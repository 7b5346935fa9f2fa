"""Turns a write that nothing else can see into a new value, so that rules can match it."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from ascir.dialects import effects
from ascir.dialects.context import operation_class
from ascir.dialects.schema import find_schema
from ascir.dialects.torch import TorchOp, tensors_in
from ascir.dialects.types import is_tensor, tensor_type
from ascir.rewrite.context import PassContext
from ascir.rewrite.graph import blocks_of
from ascir.rewrite.passes import Pass

_ALSO_ELEMENTWISE = ("copy", "detach", "fill", "zero", "masked_fill", "dropout")


@dataclass(frozen=True)
class Functionalize(Pass):
    """Replace an in-place operation on a whole, private temporary by its pure form."""

    name = "functionalize"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for block, _ in blocks_of(module):
            earlier: set[Operation] = set()
            for op in list(block.ops):
                if (
                    isinstance(op, TorchOp)
                    and (pure := _pure_form(op))
                    and _is_private(op, earlier)
                ):
                    replacement = operation_class(pure).call(
                        op.arguments(), op.result_types, location=op.location
                    )
                    block.insert_op_before(replacement, op)
                    op.results[0].replace_all_uses_with(replacement.results[0])
                    block.erase_op(op)
                    op = replacement
                earlier.add(op)


def _pure_form(op: TorchOp) -> str | None:
    schema = op.schema
    if schema.namespace != "aten" or not schema.operator.endswith("_") or len(op.results) != 1:
        return None
    operator = schema.operator.removesuffix("_")
    pure = find_schema(".".join(filter(None, ("aten", operator, schema.overload))))
    if pure is None or list(pure.defaults) != list(schema.defaults):
        return None
    if "pointwise" not in pure.tags and operator not in _ALSO_ELEMENTWISE:
        return None
    if not is_tensor(op.results[0]):
        return None
    # In place, the result is cast to the target's dtype. The pure form must give that by itself.
    dtype = tensor_type(op.results[0]).dtype
    others = {tensor_type(x).dtype for x in tensors_in(tuple(op.operands))} - {dtype}
    keeps_dtype = operator in _ALSO_ELEMENTWISE or not (others or _is_predicate(operator))
    return pure.name if keeps_dtype else None


def _is_predicate(operator: str) -> bool:
    return operator in ("eq", "ne", "lt", "le", "gt", "ge") or operator.startswith(
        ("logical_", "not_equal", "less", "greater")
    )


def _is_private(op: TorchOp, earlier: set[Operation]) -> bool:
    """Whether the target is a fresh tensor that has no view, and no use after the write."""
    target = op.operands[0]
    while isinstance(target, OpResult):
        users = [use.operation for use in target.uses if use.operation is not op]
        if any(user not in earlier or target in effects.aliased_operands(user) for user in users):
            return False
        producer = target.op
        if not isinstance(producer, TorchOp) or not effects.is_pure(producer):
            return False
        if producer.key not in ("aten.detach", "aten.dropout"):
            return not effects.aliased_operands(producer)
        op, target = producer, producer.operands[0]
    return False
