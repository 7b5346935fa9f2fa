"""The names of an emitted module, and the parts of it to which every block may add."""

from collections.abc import Mapping
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ascir.codegen.naming import ModuleNames
from ascir.codegen.python_values import python_value
from ascir.codegen.source import Lines, Names, python_size
from ascir.dialects.kernel.functions import KernelTable
from ascir.errors import AscirError
from ascir.ir import (
    Polynomial,
)
from ascir.ir.function import arguments_of, bounds_of
from ascir.targets.catalog import Target

RUNTIME = (
    *("as_complex", "check_guard", "check_range", "check_tensor", "check_value", "fit", "flatten"),
    *("higher_order", "integer_of", "load_c_library", "size_of"),
    *("base_format", "check_assertion", "check_extents", "collectives", "float_bits", "in_place"),
    *("concatenated", "packed_linear", "checked_index", "read_on_host", "corrected", "unless_all"),
    *("with_dtype", "address_of"),
    *("fractal_nz", "int8_linear", "library_linear", "numbers_on", "dense_tables"),
)
_GLOBALS = (
    *("torch", "torch_npu", "triton", "tl", "math", "aten", "F", "library"),
    *("load", "forward", "weights", "device", "index", *RUNTIME),
)


class ModuleScope:
    def __init__(self, function: FuncOp, target: Target, direction: str | None = None) -> None:
        self.function = function
        self.direction = direction
        self.target = target
        self.bounds = bounds_of(function)
        self.names = Names((*_GLOBALS, *KernelTable.around(function)))
        self.symbols = {name: self.names.fresh(name) for name in self.bounds.ranges}
        self.variables: dict[SSAValue, str] = {}
        self.packed: dict[tuple[str, ...], str] = {}
        self.cast_at_load: dict[str, str] = {}
        self.modules = ModuleNames({a.ssa: a.name for a in arguments_of(function) if a.is_weight})
        self.load = Lines(depth=1)

    def symbol(self, name: str) -> str:
        if name not in self.symbols:
            raise AscirError(f"the size '{name}' is used as a number, but no input defines it")
        return self.symbols[name]

    def define(self, value: SSAValue) -> str:
        name = self.variables[value] = self.names.fresh(self.modules.hint(value))
        return name

    def code(self, value: Any, standing_for: Mapping[SSAValue, str] = {}) -> str:
        return python_value(value, lambda leaf: standing_for.get(leaf) or self._variable(leaf))

    def _variable(self, value: SSAValue | Polynomial) -> str:
        if isinstance(value, Polynomial):
            return python_size(value, self.symbol)
        return self.variables[value]
