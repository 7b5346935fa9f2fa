"""The torch dialect: every ATen or custom overload, by its schema.

ATen and torch_npu schemas come from `ascir.schemas`. Any other operation carries its own in a
`torch.schema` attribute, so that its text opens without the library that defines it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, cast

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator
from xdsl.utils.exceptions import VerifyException

from ascir import schemas
from ascir.errors import suggestion
from ascir.ir import shapes
from ascir.ir.call import CallOp, check, leaves, literal_attribute, map_leaves
from ascir.ir.literals import NextRegion
from ascir.ir.schema import Schema, find_schema, parse_schema
from ascir.ir.sizes import Polynomial, Shape, Size
from ascir.ir.types import ObjectType, TensorType, is_tensor, tensor_type

SCHEMA_ATTRIBUTE = "torch.schema"
ORDER_ATTRIBUTE = "torch.order"
"""The axes, outermost first, of a tensor that was not contiguous when it was exported."""

GUARDS_ATTRIBUTE = "torch.guards"
"""Sizes that must be other than zero: on a function for it to run at all, and on a torch_npu call
for the vendor's operator to be used rather than its equivalent in ATen."""

_OVERLOAD_NAME = re.compile(r"torch(\.[A-Za-z_]\w*){2,3}", re.ASCII)

SCALAR_FUNCTIONS = {
    **{
        name: f"{{}} {sign} {{}}"
        for name, sign in {
            "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%",
            "pow": "**", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
            "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
        }.items()
    },
    **{name: f"{name}({{}})" for name in ("abs", "float", "int", "round", "sum")},
    **{name: f"{name}({{}}, {{}})" for name in ("min", "max")},
    **{
        name: f"math.{name}({{}})"
        for name in (
            "trunc", "floor", "ceil", "sqrt", "log2",
            "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan",
        )
    },
    "round_to": "round({}, {})",
    "neg": "-{}",
    "pos": "+{}",
    "not": "not {}",
    "ite": "({1} if {0} else {2})",
}  # fmt: skip
"""Arithmetic on Python numbers, with its meaning as a Python expression."""


def scalar_function_named(name: str) -> str:
    """From Python's or torch's name for it, such as `and_` or `sym_float`."""
    return name.removeprefix("sym_").removeprefix("_sym_").rstrip("_")


def order_hint(attributes: Mapping[str, Attribute], rank: int) -> tuple[int, ...] | None:
    order = literal_attribute(attributes, ORDER_ATTRIBUTE)
    valid = order is None or (
        isinstance(order, tuple) and len(order) == rank and set(order) == set(range(rank))
    )
    check(valid, f"'{ORDER_ATTRIBUTE}' is not a permutation of {rank} axes")
    return cast("tuple[int, ...] | None", order)


def guards_in(attributes: Mapping[str, Attribute]) -> tuple[Size, ...]:
    guards = literal_attribute(attributes, GUARDS_ATTRIBUTE, ())
    valid = isinstance(guards, tuple) and all(isinstance(g, int | Polynomial) for g in guards)
    check(valid, f"'{GUARDS_ATTRIBUTE}' is not a list of sizes")
    return tuple(guards)


def infer_shape(schema: Schema, arguments: Mapping[str, Any]) -> Shape | None:
    """The result's shape where it is known. A tensor argument is anything with a tensor `type`."""
    values = list(arguments.values())
    if "pointwise" in schema.tags and schema.namespace == "aten" and "out" not in arguments:
        return shapes.broadcast(*(x.type.shape for x in leaves(values) if is_tensor(x)))
    function = shapes.SHAPE_FUNCTIONS.get(schema.name)
    if function is None or any(hasattr(x, "type") and not is_tensor(x) for x in leaves(values)):
        return None
    for parameter, value in zip(schema.parameters, values, strict=True):
        wanted = parameter.type.startswith("Tensor") and schema.name != "aten.copy"
        if wanted and not all(x is None or is_tensor(x) for x in leaves(value)):
            raise shapes.ShapeError(f"argument '{parameter.name}' is not a tensor")
    return function(*map_leaves(lambda x: x.type.shape if is_tensor(x) else x, values))


class TorchOp(CallOp):
    """A call of one overload. `overload_class` makes a subclass for each on first use."""

    @classmethod
    def schema_given(cls, attributes: Mapping[str, Attribute]) -> Schema:
        if (text := literal_attribute(attributes, SCHEMA_ATTRIBUTE)) is not None:
            try:
                schema = parse_schema(str(text))
            except ValueError as error:
                raise VerifyException(f"its schema is malformed: {error}") from None
            check(f"torch.{schema.name}" == cls.name, f"its schema is that of {schema.name}")
            return schema
        if cls.SCHEMA is None:
            known = (f"torch.{key.replace('::', '.')}" for key in schemas.table("aten"))
            raise VerifyException(
                f"unknown operation, and it has no '{SCHEMA_ATTRIBUTE}' attribute"
                + suggestion(cls.name, known)
            )
        return cls.SCHEMA

    def verify_call(self, *arguments: Any) -> None:
        schema = self.schema
        guards_in(self.attributes)
        if all(result.type.startswith("Tensor") for result in schema.returns):
            allowed = TensorType | ObjectType  # An object is None, or a tensor without strides.
            check(all(isinstance(t, allowed) for t in self.result_types), "a result is no tensor")
        if len(self.results) != 1 or not is_tensor(self.results[0]):
            return
        declared = tensor_type(self.results[0]).shape
        order_hint(self.attributes, len(declared))
        try:
            shape = infer_shape(schema, dict(zip(schema.defaults, arguments, strict=True)))
        except shapes.ShapeError as error:
            raise VerifyException(str(error)) from None
        if shape is not None and shapes.shapes_differ(shape, declared):
            raise VerifyException(f"the result has shape {list(shape)}, not {list(declared)}")


class ConstantOp(CallOp):
    """A literal as a value, for a program that returns one."""

    name = "torch.constant"
    SCHEMA = parse_schema("torch::constant(Any value) -> Any")

    def verify_call(self, *arguments: Any) -> None:
        check(not is_tensor(self.results[0]), "a constant is no tensor; weights are arguments")


class ScalarOp(CallOp):
    """Arithmetic on Python numbers that a size cannot express."""

    name = "torch.scalar"
    SCHEMA = parse_schema("torch::scalar(str function, Any[] operands) -> Any")

    def verify_call(self, *arguments: Any) -> None:
        function, operands = arguments
        if function not in SCALAR_FUNCTIONS:
            raise VerifyException(f"unknown function{suggestion(function, SCALAR_FUNCTIONS)}")
        arity = SCALAR_FUNCTIONS[function].count("{")
        check(len(operands) == arity, f"'{function}' takes {arity} operands")


class HigherOrderOp(CallOp):
    """`cond`, `while_loop` and their kin. Each function argument is a region."""

    traits = traits_def(IsolatedFromAbove())
    SCHEMA = parse_schema("torch::higher_order(Any[] arguments, Any[] keywords=[]) -> Any[]")
    REGIONS = None

    def verify_call(self, *arguments: Any) -> None:
        wanted = sum(isinstance(leaf, NextRegion) for leaf in leaves(arguments))
        check(wanted == len(self.regions), f"names {wanted} regions but has {len(self.regions)}")
        check(
            all(isinstance(region.block.last_op, YieldOp) for region in self.regions),
            "a region does not end in torch.yield",
        )
        check(
            all(isinstance(k, tuple) and len(k) == 2 and type(k[0]) is str for k in arguments[1]),
            "a keyword is not a [name, value] pair",
        )


class YieldOp(CallOp):
    """What a region returns: one value, or a list."""

    name = "torch.yield"
    traits = traits_def(IsTerminator())
    SCHEMA = parse_schema("torch::yield(Any value) -> ()")


@cache
def overload_class(name: str) -> type[CallOp] | None:
    """The class of `torch.<namespace>.<operator>[.<overload>]`."""
    if not _OVERLOAD_NAME.fullmatch(name):
        return None
    if name.startswith("torch.higher_order."):
        return type(name, (HigherOrderOp,), {"name": name})
    return type(name, (TorchOp,), {"name": name, "SCHEMA": find_schema(name[6:])})


def tensors_in(tree: Any) -> list[SSAValue]:
    return [leaf for leaf in leaves(tree) if is_tensor(leaf)]


OPERATIONS: tuple[type[CallOp], ...] = (ConstantOp, ScalarOp, YieldOp)
