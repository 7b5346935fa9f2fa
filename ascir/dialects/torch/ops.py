"""The torch dialect has an operation for every ATen or custom overload, by its schema.

ATen's and torch_npu's schemas are in `schemas`. Any other operation carries its own in a
`torch.schema` attribute, so that its text opens without the library that defines it.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator
from xdsl.utils.exceptions import VerifyException

from ascir import own_operators
from ascir.dialects.torch.facts import Fact, facts_of
from ascir.dialects.torch.schemas import (
    VendorOperator,
    aten_table,
    find_schema,
    schema_in_effect,
    vendor_operator,
)
from ascir.dialects.torch.shape_functions import infer_shape
from ascir.dialects.torch.traits import RegionEffects, TorchEffects, TorchLayout
from ascir.errors import suggestion
from ascir.ir import DType, Polynomial, SchemaEffects, guards_in, shapes
from ascir.ir.call import CallOp, check, leaves, literal_attribute
from ascir.ir.layouts import order_hint
from ascir.ir.literals import NextRegion
from ascir.ir.schema import Parameter, Schema, parse_schema
from ascir.ir.types import ObjectType, TensorType, is_tensor, tensor_type

SCHEMA_ATTRIBUTE = "torch.schema"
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
"""The functions of Python numbers, each with its meaning as a Python expression."""


def scalar_function_named(name: str) -> str:
    """Return the function that Python or torch calls by a name such as `and_` or `sym_float`."""
    return name.removeprefix("sym_").removeprefix("_sym_").rstrip("_")


class TorchOp(CallOp):
    """A call of one overload. `overload_class` makes a subclass for each on first use."""

    traits = traits_def(TorchEffects(), TorchLayout())

    @classmethod
    def schema_given(cls, attributes: Mapping[str, Attribute]) -> Schema:
        if (text := literal_attribute(attributes, SCHEMA_ATTRIBUTE)) is not None:
            try:
                schema = schema_in_effect(str(text))
            except ValueError as error:
                raise VerifyException(f"its schema is malformed: {error}") from None
            check(f"torch.{schema.name}" == cls.name, f"its schema is that of {schema.name}")
            return schema
        if cls.SCHEMA is None:
            known = (f"torch.{key}" for key in aten_table())
            raise VerifyException(
                f"unknown operation, and it has no '{SCHEMA_ATTRIBUTE}' attribute"
                + suggestion(cls.name, known)
            )
        return cls.SCHEMA

    def accepts(self, parameter: Parameter, value: Any) -> bool:
        """Reject what a schema's type lets through only for the sake of a few operators."""
        schema, fits = self.schema, super().accepts(parameter, value)
        if fits and schema.namespace == own_operators.NAMESPACE and value is not None:
            ranks = own_operators.RANKS.get(schema.operator, {}).get(parameter.name)
            return not ranks or (is_tensor(value) and len(tensor_type(value).shape) in ranks)
        if not fits or schema.namespace != "aten":
            return fits
        if parameter.type.startswith("int") and parameter.name.startswith("dim"):
            return not any(isinstance(x, Polynomial | DType) for x in leaves(value))
        if parameter.type == "Tensor[]":
            return all(isinstance(x, SSAValue) for x in leaves(value))
        if parameter.type.startswith(("int", "SymInt")):
            return "type" in parameter.name or not any(isinstance(x, DType) for x in leaves(value))
        if parameter.type != "Tensor":
            return True
        wraps = "pointwise" in schema.tags or Fact.TAKES_NUMBERS in facts_of(schema.name)
        is_subject = parameter is schema.parameters[0] and not wraps
        needs_a_tensor = is_subject or parameter.name in ("mask", "condition")
        return not needs_a_tensor or isinstance(
            getattr(value, "type", None), TensorType | ObjectType
        )

    def verify_call(self, *arguments: Any) -> None:
        schema = self.schema
        guards_in(self.attributes)
        if all(result.type.startswith("Tensor") for result in schema.returns):
            allowed = TensorType | ObjectType  # An object is None, or a tensor without strides.
            check(all(isinstance(t, allowed) for t in self.result_types), "a result is no tensor")
        is_first_a_tensor = bool(self.results) and is_tensor(self.results[0])
        declared = tensor_type(self.results[0]).shape if is_first_a_tensor else ()
        order_hint(self.attributes, len(declared))
        if len(self.results) != 1 or not is_first_a_tensor:
            return
        try:
            shape = infer_shape(schema, dict(zip(schema.defaults, arguments, strict=True)))
        except shapes.ShapeError as error:
            raise VerifyException(str(error)) from None
        if shape is not None and shapes.shapes_differ(shape, declared):
            raise VerifyException(f"the result has shape {list(shape)}, not {list(declared)}")


class ConstantOp(CallOp):
    """Turns a literal into a value, so that a program can return it."""

    name = "torch.constant"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("torch::constant(Any value) -> Any")

    def verify_call(self, *arguments: Any) -> None:
        check(not is_tensor(self.results[0]), "a constant is no tensor; weights are arguments")


class ScalarOp(CallOp):
    """Does arithmetic on Python numbers that a symbolic size cannot express."""

    name = "torch.scalar"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("torch::scalar(str function, Any[] operands) -> Any")

    def verify_call(self, function: Any, operands: Any) -> None:
        if function not in SCALAR_FUNCTIONS:
            raise VerifyException(f"unknown function{suggestion(function, SCALAR_FUNCTIONS)}")
        arity = SCALAR_FUNCTIONS[function].count("{")
        check(len(operands) == arity, f"'{function}' takes {arity} operands")


class HigherOrderOp(CallOp):
    """`cond`, `while_loop` and their kin. Each function argument is a region."""

    traits = traits_def(IsolatedFromAbove(), RegionEffects())
    SCHEMA = parse_schema("torch::higher_order(Any[] arguments, Any[] keywords=[]) -> Any[]")
    REGIONS = None

    def verify_call(self, arguments: Any, keywords: Any) -> None:
        wanted = leaves((arguments, keywords)).count(NextRegion())
        check(wanted == len(self.regions), f"names {wanted} regions but has {len(self.regions)}")
        ends = (region.block.last_op for region in self.regions)
        check(all(isinstance(end, YieldOp) for end in ends), "a region does not end in torch.yield")
        are_pairs = all(
            isinstance(k, tuple) and len(k) == 2 and type(k[0]) is str for k in keywords
        )
        check(are_pairs, "a keyword is not a [name, value] pair")


class YieldOp(CallOp):
    """Returns one value, or a list of values, from a region."""

    name = "torch.yield"
    traits = traits_def(IsTerminator(), SchemaEffects())
    SCHEMA = parse_schema("torch::yield(Any value) -> ()")


def vendor_call(op: object) -> VendorOperator | None:
    """Return the vendor's operator that the operation calls with the schema that ascir knows."""
    if isinstance(op, TorchOp) and op.SCHEMA is op.schema:
        return vendor_operator(op.schema.name)
    return None


@cache
def overload_class(name: str) -> type[CallOp]:
    """Return the class of `torch.<namespace>.<operator>[.<overload>]`."""
    if name.startswith("torch.higher_order."):
        return type(name, (HigherOrderOp,), {"name": name})
    return type(name, (TorchOp,), {"name": name, "SCHEMA": find_schema(name[6:])})
