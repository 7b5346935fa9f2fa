"""The attributes of a `func.func` describe the program's inputs, weights and symbolic sizes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument

from ascir.errors import AscirError
from ascir.ir import sizes
from ascir.ir.call import check, literal_attribute
from ascir.ir.layouts import order_hint
from ascir.ir.literals import LiteralAttr
from ascir.ir.sizes import Bounds, Interval, Polynomial, Size
from ascir.ir.types import TensorType

Attributes = Mapping[str, Attribute]

INPUT = "torch.input"
"""The attribute that spells an argument as the model's signature does, such as `dense[3]`."""
WEIGHT = "torch.weight"
"""The attribute that names the parameter, buffer or constant that an argument is."""
SHARED = "torch.shared"
"""The flag of a weight that shares storage with another, so that a write to one reaches both."""
APART = "torch.apart"
"""The flag of an input that no other input overlaps. The function's caller must see to that."""
STATE = "torch.state"
"""On a weight: its contents may change between two calls, as when another program writes it."""
TRAINED = "torch.trained"
"""The flag of an input that will get a gradient, which rewrites must therefore preserve."""
SEED = "torch.seed"
"""On a weight: the model's plan splits it by "rows" or "columns", or it must stay "whole"."""
PART = "torch.part"
"""On a weight that is split among ranks: the axis, its whole size, and each rank's ranges."""
VALUE = "torch.value"
"""The attribute that gives the literal or size which an argument that is no tensor must equal."""
RANGES = "torch.ranges"
"""The function's attribute that holds `[symbol, lowest, highest]` for each limited symbol."""
GUARDS_ATTRIBUTE = "torch.guards"
"""The attribute for sizes that must not be zero: on a function for it to run at all, and on a
torch_npu call for the vendor's operator to be used rather than its equivalent in ATen."""


class Free:
    """The `value` of an argument that may be anything of its type."""


@dataclass(frozen=True)
class Argument:
    ssa: BlockArgument
    name: str
    is_weight: bool
    has_own_storage: bool
    is_state: bool
    value: Any
    order: tuple[int, ...] | None
    is_trained: bool = False
    seed: str | None = None
    is_part: bool = False

    @property
    def sizes(self) -> tuple[Size, ...]:
        if isinstance(self.ssa.type, TensorType):
            return self.ssa.type.shape
        return (self.value,) if isinstance(self.value, Polynomial) else ()


def argument_attributes(function: FuncOp) -> dict[Any, Attributes]:
    arguments = function.body.block.args
    given: list[Attributes] = [d.data for d in function.arg_attrs or ()] or [{}] * len(arguments)
    check(len(given) == len(arguments), "the argument attributes are miscounted")
    return dict(zip(arguments, given, strict=True))


def arguments_of(function: FuncOp) -> list[Argument]:
    arguments = []
    for ssa, attributes in argument_attributes(function).items():
        weight = literal_attribute(attributes, WEIGHT)
        name = literal_attribute(attributes, INPUT, ssa.name_hint or f"argument {ssa.index}")
        is_shared, is_apart, is_state, is_trained = (
            bool(literal_attribute(attributes, flag)) for flag in (SHARED, APART, STATE, TRAINED)
        )
        rank = len(ssa.type.shape) if isinstance(ssa.type, TensorType) else 0
        arguments.append(
            Argument(
                ssa,
                str(name if weight is None else weight),
                weight is not None,
                is_apart if weight is None else not is_shared,
                is_state,
                literal_attribute(attributes, VALUE, Free),
                order_hint(attributes, rank),
                is_trained,
                literal_attribute(attributes, SEED),
                PART in attributes,
            )
        )
    return arguments


def annotate_arguments(function: FuncOp, added: Mapping[Any, Attributes]) -> None:
    function.arg_attrs = ArrayAttr(
        DictionaryAttr({**given, **added.get(argument, {})})
        for argument, given in argument_attributes(function).items()
    )


def mark_arguments(function: FuncOp, arguments: Iterable[BlockArgument], flag: str) -> None:
    annotate_arguments(function, {x: {flag: LiteralAttr.of(True)} for x in arguments})


def bounds_of(function: FuncOp) -> Bounds:
    ranges: dict[str, Interval] = {}
    for ssa, attributes in argument_attributes(function).items():
        if isinstance(kind := ssa.type, TensorType):
            for name in sorted(kind.symbols):
                ranges[name] = (0, math.inf)
        else:
            for name in sorted(sizes.symbols_of(literal_attribute(attributes, VALUE))):
                ranges.setdefault(name, (-math.inf, math.inf))
    entries = literal_attribute(function.attributes, RANGES, ())
    check(isinstance(entries, tuple), f"'{RANGES}' is not a list")
    for entry in entries:
        match entry:
            case (str(name), int(low) | float(low), int(high) | float(high)):
                check(name in ranges, f"no input has the size '{name}'")
                is_range = low <= high and low < math.inf and high > -math.inf
                check(is_range, f"the range of '{name}' is empty")
                ranges[name] = (low, high)
            case _:
                check(False, f"an entry of '{RANGES}' is not [name, lowest, highest]")
    return Bounds(ranges)


def guards_in(attributes: Mapping[str, Attribute]) -> tuple[Size, ...]:
    guards = literal_attribute(attributes, GUARDS_ATTRIBUTE, ())
    valid = isinstance(guards, tuple) and all(isinstance(g, int | Polynomial) for g in guards)
    check(valid, f"'{GUARDS_ATTRIBUTE}' is not a list of sizes")
    return tuple(guards)


def functions_of(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.body.ops if isinstance(op, FuncOp)]


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def main_function(module: ModuleOp) -> FuncOp:
    functions = functions_of(module)
    functions = [function for function in functions if not is_private(function)] or functions
    if len(functions) > 1:
        functions = [function for function in functions if function.sym_name.data == "main"]
    if len(functions) != 1:
        raise AscirError("emitting needs one function, or one named @main")
    return functions[0]
