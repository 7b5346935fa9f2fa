"""What an operation does besides computing: writes, randomness, communication and aliasing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Operation, SSAValue

from ascir.dialects.torch import collectives
from ascir.dialects.torch.ops import HigherOrderOp, TorchOp, tensors_in
from ascir.ir.call import CallOp
from ascir.ir.operands import remembered
from ascir.ir.schema import Schema
from ascir.ir.types import is_tensor, tensor_type

# These can return an operand or a view of one, though their schemas do not say so.
_UNDECLARED_ALIASES = frozenset(
    {
        "set_", "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "type_as", "einsum",
        "data", "set_data",
        "broadcast_tensors", "meshgrid", "sum_to_size", "to_dense", "dequantize", "lift",
        "_to_cpu", "set", "resize", "resize_as", "atleast_1d", "atleast_2d", "atleast_3d",
        "histogramdd", "flatten_dense_tensors", "unflatten_dense_tensors", "_remove_batch_dim",
        *(f"_cast_{name}" for name in ("Byte", "Char", "Short", "Int", "Long")),
        *(f"_cast_{name}" for name in ("Half", "Float", "Double")),
    }
)  # fmt: skip
# Each of these draws random numbers or updates running statistics only if the argument is set.
_SWITCHES = ("train", "training", "use_input_stats", "dropout_p")
_STATISTICS = ("running_mean", "running_var")
RESHAPES_IN_PLACE = frozenset(
    {
        "as_strided_", "resize_", "resize_as_", "set_", "set_data",
        "unsqueeze_", "squeeze_", "t_", "transpose_", "swapaxes_", "swapdims_",
    }
)  # fmt: skip
"""Each changes its operand itself, and no view of it: its shape, its strides or its storage."""
_CHECKS = ("_assert", "_functional_assert", "sym_constrain", "_print", "_linalg_check", "record_")


def _is_switched_on(arguments: Mapping[str, Any]) -> bool:
    switches = [arguments[name] for name in _SWITCHES if name in arguments]
    switches += [arguments["keep_prob"] != 1] if "keep_prob" in arguments else []
    return not switches or any(value is None or bool(value) for value in switches)


def draws(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    return "nondeterministic_seeded" in schema.tags and _is_switched_on(arguments)


def takes_memory_as_it_lies(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    """A foreign operator may count on eager's strides, and random numbers come in stored order."""
    return not collectives.is_wait(schema) if schema.is_foreign else draws(schema, arguments)


@remembered
def written_operands(op: Operation) -> list[SSAValue]:
    if isinstance(op, HigherOrderOp):
        inner = (nested for region in op.regions for nested in region.block.ops)
        wraps_a_call = not op.regions and "auto_functionalized" not in op.name
        return (
            tensors_in(tuple(op.operands))
            if wraps_a_call or any(map(written_operands, inner))
            else []
        )
    if not isinstance(op, TorchOp):
        return []
    schema = op.schema
    if collectives.receives_in_place(schema):
        return tensors_in(tuple(op.operands))
    names = [parameter.name for parameter in schema.parameters if parameter.is_written]
    if _STATISTICS[0] in schema.defaults and "no_training" not in schema.operator:
        names += _STATISTICS if _is_switched_on(op.arguments()) else ()
    if not names:
        return []
    arguments = op.arguments()
    return tensors_in([arguments.get(name) for name in names])


def reshaped_operands(op: Operation) -> list[SSAValue]:
    """Those whose shape, strides or storage may be another afterwards. `out=` resizes too."""
    written = written_operands(op)
    if isinstance(op, TorchOp) and op.schema.operator in RESHAPES_IN_PLACE:
        return written
    return [x for x in written if x.type not in op.result_types] if op.results else []


def communicates(op: Operation) -> bool:
    return isinstance(op, CallOp) and collectives.communicates(op.schema)


def is_wait(op: Operation) -> bool:
    return isinstance(op, CallOp) and collectives.is_wait(op.schema)


@remembered
def is_pure(op: Operation) -> bool:
    """Whether the operation may be erased, merged with its like, or run at load."""
    if not isinstance(op, CallOp) or not op.results or isinstance(op, HigherOrderOp):
        return False
    if communicates(op):
        return False
    if not isinstance(op, TorchOp):
        return True
    schema = op.schema
    if schema.is_foreign and op.SCHEMA is None:
        return False  # A custom operator may keep state or communicate.
    if schema.operator.startswith(_CHECKS) or written_operands(op):
        return False
    return not draws(schema, op.arguments())


@remembered
def aliased_operands(op: Operation) -> list[SSAValue]:
    """The operands whose storage a result may share."""
    if isinstance(op, HigherOrderOp):
        return tensors_in(tuple(op.operands))
    if not isinstance(op, TorchOp) or not op.operands:
        return []
    schema = op.schema
    if collectives.is_wait(schema) or collectives.receives_in_place(schema):
        return tensors_in(tuple(op.operands))
    if schema.operator in ("to", "type_as") and all(map(is_tensor, (op.operands[0], *op.results))):
        kept = tensor_type(op.operands[0]).dtype is tensor_type(op.results[0]).dtype
        return [op.operands[0]] if kept else []
    if schema.operator in _UNDECLARED_ALIASES or (
        "maybe_aliasing_or_mutating" in schema.tags and "norm" not in schema.operator
    ):
        several = schema.operator == "einsum" and len(op.operands) > 1
        return [] if several else tensors_in(tuple(op.operands))
    if not any(result.alias for result in schema.returns):
        return []
    arguments = op.arguments()
    return tensors_in([arguments[p.name] for p in schema.parameters if p.alias])
