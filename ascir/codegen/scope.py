"""The names of an emitted module, and of each of its functions."""

from typing import Any

from ascir.codegen.naming import NameHints
from ascir.codegen.python_values import python_value
from ascir.codegen.source import Names, python_size
from ascir.dialects import host
from ascir.dialects.kernel.functions import KernelTable
from ascir.dialects.registry import RUNTIME_CALLS
from ascir.errors import AscirError
from ascir.ir import CallOp, FuncOp, ModuleOp, Polynomial, SSAValue, arguments_of, functions_of
from ascir.ir.function import is_private
from ascir.targets.catalog import Target

_OPERATIONS: list[type[CallOp]] = [*RUNTIME_CALLS, *host.RuntimeOp.__subclasses__(), host.InPlaceOp]
RUNTIME = sorted(
    (
        *(kind.name.partition(".")[2] for kind in _OPERATIONS),
        *("address_of", "as_complex", "check_assertion", "collectives", "flatten", "float_bits"),
        *("higher_order", "load_c_library"),
    )
)
"""The names that an emitted module may import from `runtime.support`."""
_GLOBALS = (
    *("torch", "torch_npu", "triton", "tl", "math", "aten", "F", "library"),
    *("load", "forward", "weights", "device", "index", *RUNTIME),
)


class ModuleScope:
    def __init__(self, module: ModuleOp, target: Target) -> None:
        self.module, self.target = module, target
        self.names = Names((*_GLOBALS, *KernelTable.around(module)))
        self.functions = {x.sym_name.data: x for x in functions_of(module) if is_private(x)}
        self.identifiers = {name: self.names.fresh(name) for name in self.functions}
        self.fallbacks: list[str] = []
        self.fallback_sizes: dict[str, list[str]] = {}
        """The symbols that each printed fallback takes before its arguments."""


class Scope:
    """The variables of one function."""

    def __init__(self, module: ModuleScope, function: FuncOp) -> None:
        self.module, self.function = module, function
        self.names = Names(module.names.reserved | module.names.taken)
        self.variables: dict[SSAValue, str] = {}
        self.symbols: dict[str, str] = {}
        """The code of each size that is bound so far."""
        self.caller: Scope | None = None
        self.sizes_taken: dict[str, str] = {}
        """The parameter for each of the caller's sizes that the function uses."""
        self._hints = NameHints({x.ssa: x.name for x in arguments_of(function) if x.is_weight})

    def knows(self, name: str) -> bool:
        return name in self.symbols or (self.caller is not None and self.caller.knows(name))

    def symbol(self, name: str) -> str:
        if not self.knows(name):
            raise AscirError(f"the size '{name}' is used as a number, but no input defines it")
        if name not in self.symbols and name not in self.sizes_taken:
            self.sizes_taken[name] = self.names.fresh(name)
        return self.symbols.get(name) or self.sizes_taken[name]

    def define(self, value: SSAValue, hint: str | None = None) -> str:
        name = self.variables[value] = self.names.fresh(
            hint or self._hints.of(value, self.variables)
        )
        return name

    def code(self, value: Any) -> str:
        return python_value(value, self._variable)

    def _variable(self, value: SSAValue | Polynomial) -> str:
        if isinstance(value, Polynomial):
            return python_size(value, self.symbol)
        return self.variables[value]
