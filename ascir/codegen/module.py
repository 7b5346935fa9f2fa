"""Prints a lowered module as Python.

The module's `load(weights, device)` does the work at load and returns `forward`, which takes the
flat inputs and returns a tuple.
"""

import re
from collections.abc import Sequence

from ascir.codegen.kernels import kernel_definitions
from ascir.codegen.layers import LayerCalls
from ascir.codegen.python_values import python_string
from ascir.codegen.scope import RUNTIME, ModuleScope, Scope
from ascir.codegen.source import Lines
from ascir.codegen.statements import StatementPrinter
from ascir.dialects import host
from ascir.errors import AscirError
from ascir.ir import ModuleOp, SSAValue, arguments_of, main_function
from ascir.ir.function import is_private
from ascir.targets.catalog import Target

# It steps over strings, which hold the model's names and the C kernels.
_NAME_IN_USE = re.compile(
    r"""'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![\w.])(\w+)[.()]""", re.S
)


def print_python(module: ModuleOp, target: Target) -> str:
    function = main_function(module)
    if host.forward_of(function) is None:
        raise AscirError("only lowered IR can be printed as Python; run --lower first")
    if is_private(function):
        raise AscirError("the module has no public function to print as Python")
    host.check_target(function, target.name)
    shared = ModuleScope(module, target)
    load = _FunctionPrinter(Scope(shared, function), Lines(depth=1)).main()
    sections = [*kernel_definitions(module, target), *shared.fallbacks]
    sections.append(f"def load(weights, device):\n{load}")
    return "\n\n\n".join([_header(target, "\n".join(sections)), *sections]) + "\n"


def _header(target: Target, code: str) -> str:
    used, lines = set(_NAME_IN_USE.findall(code)), Lines()
    lines.add(f'"""Compiled by ascir for {target}."""', "")
    if "math" in used:
        lines.add("import math", "")
    lines.add("import torch")
    if "F" in used:
        lines.add("import torch.nn.functional as F")
    if target.has_vendor_library:
        lines.add("import torch_npu")
    if "triton" in used:
        lines.add("import triton", "import triton.language as tl")
    if helpers := [name for name in RUNTIME if name in used]:
        lines.add("")
        lines.add_wrapped("from ascir.runtime.support import (", helpers, ")")
        lines.lines[-1] = re.sub(r"import \((.*)\)", r"import \1", lines.lines[-1])
    if "aten" in used:
        lines.add("", "aten = torch.ops.aten")
    return str(lines).rstrip()


class _FunctionPrinter(StatementPrinter):
    """Prints a function's two stages as a closure, and the functions that it calls."""

    def __init__(self, scope: Scope, load: Lines) -> None:
        super().__init__(scope)
        self.function, self.load = scope.function, load
        self.arguments = arguments_of(self.function)
        self.layers = LayerCalls.of(scope)

    def main(self) -> Lines:
        fetched = {use for calls in self.layers.values() for use in calls.fetched_by_name()}
        for argument in self.arguments:
            variable = self.scope.define(argument.ssa, argument.name)
            uses = ((use.operation, use.index) for use in argument.ssa.uses)
            if argument.is_weight and not fetched.issuperset(uses):
                self.load.add(f"{variable} = weights[{python_string(argument.name)}]")
        self._stages("forward", None)
        return self.load

    def _stages(self, name: str, caller: Scope | None) -> None:
        *at_load, forward, _ = self.function.body.block.ops
        self.print_ops(at_load, self.load)
        self.scope.caller, body = caller, Lines(self.load.depth + 1)
        parameters = [self.code(x.ssa) for x in self.arguments if not x.is_weight]
        if host.frees_inputs(self.function):
            box = self.scope.names.fresh("given")
            body.add_wrapped("(", parameters, f") = {box}", single=",")
            body.add(f"{box}.clear()")
            parameters = [box]
        self.print_ops(forward.regions[0].block.ops, body)
        self.load.add_gap()
        self.load.add_function(name, [*self.scope.sizes_taken.values(), *parameters], body)
        self.load.add(f"return {name}")

    def call_layer(self, call: host.FunctionCallOp, lines: Lines) -> None:
        calls = self.layers[host.callee_of(call)]
        if call is calls.ops[0]:
            scope = Scope(self.scope.module, calls.callee)
            printer = _FunctionPrinter(scope, Lines(self.load.depth + 1))
            parameters = calls.print_weights(scope, printer.load)
            printer._stages(calls.layer, self.scope)
            self.load.add_gap()
            self.load.add_function(calls.loader, parameters, printer.load)
            calls.print_instances(list(scope.sizes_taken), self.load)
        calls.print_call(call, lines)

    def call_fallback(self, name: str, values: Sequence[SSAValue]) -> tuple[str, list[str]]:
        module = self.scope.module
        if name not in module.fallback_sizes:
            function = module.functions[name]
            scope, body = Scope(module, function), Lines(depth=1)
            parameters = list(map(scope.define, function.body.block.args))
            scope.caller = self.scope
            _FunctionPrinter(scope, body).print_ops(function.body.block.ops, body)
            parameters, lines = ["device", *scope.sizes_taken.values(), *parameters], Lines()
            lines.add_function(module.identifiers[name], parameters, body)
            module.fallbacks.append(str(lines).rstrip())
            module.fallback_sizes[name] = list(scope.sizes_taken)
        taken = map(self.scope.symbol, module.fallback_sizes[name])
        return module.identifiers[name], ["device", *taken, *map(self.code, values)]
