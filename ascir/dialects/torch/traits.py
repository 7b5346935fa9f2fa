"""These traits derive the effects and layouts of torch calls from their schemas and `facts`."""

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Operation, SSAValue

from ascir.dialects.torch import collectives
from ascir.dialects.torch.facts import Fact, facts_of
from ascir.ir import Schema, Shape, TorchName, is_tensor, layouts, tensor_type
from ascir.ir.call import CallOp, tensors_in
from ascir.ir.effects import SchemaEffects, UnknownEffects, written_operands
from ascir.ir.layouts import LayoutRule, Strided, Strides
from ascir.ir.shapes import with_size

# Each of these draws random numbers or updates running statistics only if the argument is set.
_SWITCHES = ("train", "training", "use_input_stats", "dropout_p")
_SEEDED = "nondeterministic_seeded"
_STATISTICS = ("running_mean", "running_var")


def _is_switched_on(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    switches = [arguments[name] for name in _SWITCHES if name in arguments]
    switches += [arguments["keep_prob"] != 1] if "keep_prob" in arguments else []
    if schema.operator == "dropout" and arguments["p"] == 0:
        return False
    return not switches or any(value is None or bool(value) for value in switches)


def uses_rng(op: CallOp) -> bool:
    return _SEEDED in op.schema.tags and _is_switched_on(op.schema, op.arguments())


def depends_on_strides(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    """A foreign operator may count on eager's strides, and random numbers come in stored order."""
    if schema.is_foreign:
        return not collectives.is_wait(schema)
    return _SEEDED in schema.tags and _is_switched_on(schema, arguments)


def is_wait(op: Operation) -> bool:
    return isinstance(op, CallOp) and collectives.is_wait(op.schema)


class TorchEffects(SchemaEffects):
    def writes(self, op: CallOp) -> list[SSAValue]:
        schema = op.schema
        if collectives.receives_in_place(schema):
            return tensors_in(tuple(op.operands))
        tracks = _STATISTICS[0] in schema.defaults and "no_training" not in schema.operator
        if tracks and _is_switched_on(op.schema, op.arguments()):
            return op.tensors_named([*schema.written, *_STATISTICS])
        return super().writes(op)

    def aliases(self, op: CallOp) -> list[SSAValue]:
        if (schema := op.schema).operator in ("to", "type_as") and op.operands:
            ends = (op.operands[0], *op.results)
            if all(map(is_tensor, ends)):
                return [ends[0]] if len({tensor_type(x).dtype for x in ends}) == 1 else []
        if schema.operator == "dropout":
            rate, is_on = op.literal("p"), op.literal("train")
            if is_on is True and type(rate) is float and rate > 0:
                return []
        is_hidden = (
            Fact.ALIASES in facts_of(schema.name)
            or ("maybe_aliasing_or_mutating" in schema.tags and "norm" not in schema.operator)
            or collectives.is_wait(schema)
            or collectives.receives_in_place(schema)
        )
        if is_hidden and not (schema.operator == "einsum" and len(op.operands) > 1):
            return tensors_in(tuple(op.operands))
        return super().aliases(op)

    def is_ordered(self, op: CallOp) -> bool:
        schema = op.schema
        if schema.is_foreign and op.SCHEMA is None:
            return True  # A custom operator may keep state or communicate.
        return (
            collectives.communicates(schema) or Fact.CHECKS in facts_of(schema.name) or uses_rng(op)
        )


class RegionEffects(UnknownEffects):
    def writes(self, op: CallOp) -> list[SSAValue]:
        inner = (nested for region in op.regions for nested in region.block.ops)
        wraps_a_call = not op.regions and "auto_functionalized" not in op.name
        return self.aliases(op) if wraps_a_call or any(map(written_operands, inner)) else []


def follows_operands(schema: Schema) -> bool:
    """Return whether the result is laid out like the operands."""
    return "pointwise" in schema.tags or Fact.KEEPS_LAYOUT in facts_of(schema.name)


def strides_of_view(
    key: str, x: Strided, arguments: Mapping[str, Any], shape: Shape
) -> Strides | None:
    if Fact.RESHAPES in facts_of(key):
        return layouts.view_strides(x.shape, x.strides, shape)
    if Fact.SPLITS in facts_of(key):
        return tuple(x.strides)
    if any(hasattr(arguments.get(name), "type") for name in ("dim", "step")):
        return None
    match key:
        case "aten.permute":
            return tuple(x.strides[axis] for axis in arguments["dims"])
        case "aten.slice.Tensor":
            axis = arguments["dim"] % len(shape)
            return with_size(x.strides, axis, x.strides[axis] * arguments["step"])
        case "aten.select.int":
            return with_size(x.strides, arguments["dim"] % len(x.shape))
        case "aten.expand":
            return layouts.broadcast_strides(x, shape)
    return None


class TorchLayout(LayoutRule):
    def strides(self, schema: Schema, arguments: Mapping[str, Any], shape: Shape) -> Strides | None:
        tensors = tensors_in(tuple(arguments.values()))
        is_asked_for = arguments.get("memory_format") not in (None, TorchName("preserve_format"))
        if not tensors or is_asked_for:
            return None
        if schema.name == "aten.as_strided":
            given = tuple(arguments["stride"])
            return given if all(type(step) is int for step in given) else None
        if (viewed := strides_of_view(schema.name, tensors[0], arguments, shape)) is not None:
            return viewed
        if schema.parameters[0].is_written and tensors[0].shape == shape:
            return tuple(tensors[0].strides)
        followed = tensors if "pointwise" in schema.tags else tensors[:1]
        return layouts.strides_like(shape, *followed) if follows_operands(schema) else None
