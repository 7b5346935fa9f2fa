"""This module finds the pure operation that returns what an in-place one would write."""

from ascir.dialects.torch import Fact, TorchOp, facts_of, find_schema
from ascir.ir import DType, Schema, is_tensor, tensor_type
from ascir.ir.call import tensors_in

_FILLING = {"aten.index_copy_": "empty", "aten.scatter_.value": "zeros"}


def _signature(schema: Schema) -> list[tuple[str, bool]]:
    return [(p.name, p.type.startswith("Tensor")) for p in schema.parameters]


def pure_form(op: TorchOp) -> str | None:
    schema = op.schema
    if schema.namespace != "aten" or not schema.operator.endswith("_") or len(op.results) != 1:
        return None
    operator = schema.operator.removesuffix("_")
    pure = find_schema(".".join(filter(None, ("aten", operator, schema.overload))))
    # `pow.Scalar` has the names of `pow_.Scalar`, with the tensor and the number swapped.
    if pure is None or _signature(pure) != _signature(schema):
        return None
    facts = facts_of(pure.name)
    if op.key in _FILLING:  # The pure form copies its target, which a blank one can afford.
        maker = op.operands[0].owner
        return pure.name if isinstance(maker, TorchOp) and _FILLING[op.key] in maker.key else None
    if "pointwise" not in pure.tags and Fact.ELEMENTWISE not in facts:
        return None
    if not is_tensor(op.results[0]):
        return None
    # In place, the result is cast to the target's dtype. The pure form must give that by itself.
    dtype = tensor_type(op.results[0]).dtype
    others = {tensor_type(x).dtype for x in tensors_in(tuple(op.operands))} - {dtype}
    if dtype is DType.f32 and tensor_type(op.results[0]).shape:
        others -= {DType.f16, DType.bf16}
    keeps_dtype = Fact.ELEMENTWISE in facts or not (others or Fact.PREDICATE in facts)
    return pure.name if keeps_dtype else None
