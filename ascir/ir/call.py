"""Every ascir operation is a call by schema.

SSA values are operands. Each argument that is not at its default is a literal property, in which
`_` marks the place of the next operand. All three dialects share the one call syntax:

    %y = torch.aten.cat([%a, %b], dim=1) : !torch.tensor<[batch, 24], f16>
"""

from abc import ABCMeta
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from typing_extensions import Self
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpTraits, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ascir.errors import suggestion
from ascir.ir import literals
from ascir.ir.dtypes import DType
from ascir.ir.literals import SLOT, Device, LiteralAttr, LiteralParser
from ascir.ir.operands import operands_of
from ascir.ir.schema import Parameter, Required, Schema
from ascir.ir.sizes import Polynomial
from ascir.ir.types import (
    NUMBER_TYPES,
    BoolType,
    IntListType,
    IntType,
    ObjectType,
    TensorType,
    is_tensor,
)

_SEQUENCES = (tuple, list)
_PLAIN = frozenset({int, float, bool, str})
"""xDSL's classes are abstract, so `isinstance` is slow to say that these are none of them."""


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, _SEQUENCES):
        return function(tree)
    return tuple(
        [map_leaves(function, x) if isinstance(x, _SEQUENCES) else function(x) for x in tree]
    )


def leaves(tree: Any) -> list[Any]:
    found = []
    for item in tree if isinstance(tree, _SEQUENCES) else (tree,):
        if isinstance(item, _SEQUENCES):
            found += leaves(item)
        else:
            found.append(item)
    return found


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if is_tensor(leaf)]


def is_default(value: Any, default: Any) -> bool:
    is_equal = type(value) is type(default) and value == default
    return value is default or (is_equal and str(value) == str(default))


def check(fact: object, complaint: str) -> None:
    if not fact:
        raise VerifyException(complaint)


def literal_attribute(attributes: Mapping[str, Attribute], name: str, default: Any = None) -> Any:
    if (attribute := attributes.get(name)) is None:
        return default
    if not isinstance(attribute, LiteralAttr):
        raise VerifyException(f"'{name}' is not a #torch.literal")
    return attribute.data


class _Concrete(ABCMeta):
    """No class is registered as an operation, so `isinstance` can skip the slow search for one."""

    __instancecheck__ = type.__instancecheck__


class CallOp(Operation, metaclass=_Concrete):
    # xDSL's own are by identity too, but written in Python.
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    traits: ClassVar[OpTraits] = traits_def()
    SCHEMA: ClassVar[Schema | None] = None
    """The signature. It also names the operation, unless the class has a `name`."""
    REGIONS: ClassVar[int | None] = 0
    """The number of regions that the operation has, or None for any number."""
    MAY_RUN_AT_LOAD: ClassVar[bool] = True
    key: ClassVar[str]
    """The name by which rules know the operation: `aten.cat`, `npu.attention`."""

    def __init_subclass__(cls) -> None:
        if cls.SCHEMA and not hasattr(cls, "name"):
            cls.name = cls.SCHEMA.name
        name = getattr(cls, "name", "")
        cls.key = name.removeprefix("torch.") if name.startswith("torch.aten.") else name

    @classmethod
    def schema_given(cls, attributes: Mapping[str, Attribute]) -> Schema:
        assert cls.SCHEMA is not None
        return cls.SCHEMA

    @cached_property
    def schema(self) -> Schema:
        return self.schema_given(self.attributes)

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @classmethod
    def call(
        cls,
        arguments: Mapping[str, Any],
        result_types: Sequence[Attribute] = (),
        *,
        attributes: Mapping[str, Attribute] = {},
        location: LocationAttr | None = None,
        regions: Sequence[Region] = (),
    ) -> Self:
        """Build the operation from arguments by name, with SSA values among their literals."""
        operands: list[SSAValue] = []

        def extract(leaf: Any) -> Any:
            if type(leaf) in _PLAIN or not isinstance(leaf, SSAValue):
                return leaf
            operands.append(leaf)
            return SLOT

        defaults = cls.schema_given(attributes).defaults
        assert arguments.keys() <= defaults.keys(), f"{cls.name} got {list(arguments)}"
        properties = {}
        for name, default in defaults.items():
            if (value := arguments.get(name, default)) is not default:
                value = map_leaves(extract, value)
                if not is_default(value, default):
                    properties[name] = LiteralAttr.of(value)
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties=properties,
            attributes=attributes,
            location=location,
            regions=regions,
        )

    def arguments(self, wrap: Callable[[SSAValue], Any] = lambda value: value) -> dict[str, Any]:
        """Return every argument by name, in schema order, with defaults and operands filled in."""
        operands = iter(operands_of(self))

        def fill(leaf: Any) -> Any:
            return wrap(next(operands)) if leaf is SLOT else leaf

        found = dict(self.schema.defaults)
        properties: Mapping[str, Any] = self.properties
        for name in filter(properties.__contains__, self.schema.defaults):
            value = properties[name].data
            found[name] = wrap(next(operands)) if value is SLOT else map_leaves(fill, value)
        return found

    def tensors_named(self, names: Sequence[str]) -> list[SSAValue]:
        if len(names) == len(operands_of(self)) == 1 and self.literal(names[0]) is SLOT:
            return tensors_in(operands_of(self))
        return tensors_in([*map(self.arguments().get, names)]) if names else []

    def literal(self, name: str) -> Any:
        """Return an argument that holds no operand."""
        return literal_attribute(self.properties, name, self.schema.defaults[name])

    def verify_(self) -> None:
        schema = self.schema
        for name in self.properties:
            _check_name(name, schema)
        slots = leaves([literal_attribute(self.properties, x) for x in self.properties]).count(SLOT)
        check(slots == len(self.operands), f"has {len(self.operands)} operands for {slots} slots")
        arguments = self.arguments()
        for parameter in schema.parameters:
            value = arguments[parameter.name]
            check(value is not Required, f"argument '{parameter.name}' is missing")
            if parameter.name in self.properties and not self.accepts(parameter, value):
                raise VerifyException(f"argument '{parameter.name}' is not a {parameter.type}")
        if not any(result.is_list for result in schema.returns):
            expected = len(schema.returns)
            check(len(self.results) == expected, f"has {len(self.results)} results, not {expected}")
        check(self.REGIONS in (None, len(self.regions)), f"takes {self.REGIONS} regions")
        check(all(len(region.blocks) == 1 for region in self.regions), "a region needs one block")
        self.verify_call(*arguments.values())

    def accepts(self, parameter: Parameter, value: Any) -> bool:
        return _accepts(parameter.type, value)

    def verify_call(self, *arguments: Any, **_: Any) -> None:
        """Check what the schema cannot say, given the arguments in schema order."""

    def print(self, printer: Printer) -> None:
        operands = iter(self.operands)
        printer.print_string("(")
        by_name, separator = False, ""
        for parameter in self.schema.parameters:
            by_name |= parameter.keyword_only or not parameter.is_required
            if parameter.name not in self.properties:
                continue
            # No literal holds a raw NUL, so it can mark where operands go.
            text = literals.to_text(self.literal(parameter.name), lambda: "\0")
            head, *tails = text.split("\0")
            printer.print_string(f"{separator}{parameter.name + '=' if by_name else ''}{head}")
            for tail in tails:
                printer.print_ssa_value(next(operands))
                printer.print_string(tail)
            separator = ", "
        printer.print_string(")")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        given = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _parse_argument(parser)
        )
        dictionary = parser.parse_optional_attr_dict_with_keyword()
        attributes = dict(dictionary.data) if dictionary else {}
        regions = list(iter(parser.parse_optional_region, None))
        types: Sequence[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        try:
            arguments = _bind(cls.schema_given(attributes), given)
        except VerifyException as error:
            parser.raise_error(f"{cls.name}: {error}", start)
        return cls.call(arguments, types, attributes=attributes, regions=regions)


def _check_name(name: str, schema: Schema) -> None:
    if name not in schema.defaults:
        raise VerifyException(f"has no argument '{name}'{suggestion(name, schema.defaults)}")


def _parse_argument(parser: Parser) -> tuple[str | None, Any]:
    start = parser.pos
    name = parser.parse_optional_identifier()
    if name is not None and parser.parse_optional_punctuation("=") is None:
        name = None
        parser._resume_from(start)
    operands: list[SSAValue] = []

    def take_operand() -> bool:
        if (use := parser.parse_optional_unresolved_operand()) is None:
            return False
        values = parser.ssa_values.get(use.operand_name, ())
        if use.index >= len(values):
            parser.raise_error(f"%{use.operand_name} is used before it is defined", use.span)
        operands.append(values[use.index])
        return True

    value = LiteralParser(parser, take_operand).literal()
    if leaves(value).count(SLOT) != len(operands):
        parser.raise_error("'_' belongs to the generic form; name the value", start)
    remaining = iter(operands)
    return name, map_leaves(lambda leaf: next(remaining) if leaf is SLOT else leaf, value)


def _bind(schema: Schema, given: Sequence[tuple[str | None, Any]]) -> dict[str, Any]:
    positional = [p for p in schema.parameters if not p.keyword_only]
    arguments: dict[str, Any] = {}
    for index, (name, value) in enumerate(given):
        if name is None:
            check(index < len(positional), f"takes at most {len(positional)} positional arguments")
            name = positional[index].name
        _check_name(name, schema)
        check(name not in arguments, f"argument '{name}' is given twice")
        arguments[name] = value
    return arguments


_NUMBER = (bool, int, float, complex, Polynomial, *NUMBER_TYPES)
_INTEGER = (int, Polynomial, IntType, DType)
_KINDS: dict[str, tuple[type, ...]] = {
    # Eager wraps a Python number that stands where a schema says Tensor.
    "Tensor": (TensorType, *_NUMBER),
    "Scalar": _NUMBER,
    "float": _NUMBER,
    "int": _INTEGER,
    "SymInt": _INTEGER,
    "bool": (bool, BoolType),
    "str": (str,),
    "ScalarType": (DType,),
    "Device": (Device, str),
}


def _accepts(type_name: str, value: Any) -> bool:
    if type_name.endswith("?"):
        return value is None or _accepts(type_name[:-1], value)
    if type_name.endswith("]"):
        item_type, _, length = type_name[:-1].rpartition("[")
        if isinstance(value, tuple):
            return all(_accepts(item_type, item) for item in value)
        if isinstance(getattr(value, "type", None), IntListType):
            return item_type in ("int", "SymInt")
        return bool(length) and _accepts(item_type, value)
    kind = value.type if isinstance(value, SSAValue) else value
    return isinstance(kind, (*_KINDS.get(type_name, (object,)), ObjectType))
