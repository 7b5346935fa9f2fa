"""Prints lowered IR as one Python module.

The module's `load(weights, device)` does the work that depends on weights alone, and returns
`forward`, which takes the flat inputs and returns a tuple.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ascir.codegen import formats
from ascir.codegen.calls import default_dtype_of, spell_call, vendor_condition
from ascir.codegen.control_flow import assertion_arguments, when_empty
from ascir.codegen.entry import print_entry, print_signature
from ascir.codegen.joins import joined_weights
from ascir.codegen.kernels import kernel_definitions
from ascir.codegen.launches import LaunchPrinter
from ascir.codegen.layers import outline_layers
from ascir.codegen.python_values import python_string, python_tuple
from ascir.codegen.scope import RUNTIME, ModuleScope
from ascir.codegen.source import Lines, grouped
from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.host import ReadOnHostOp
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.dialects.npu.quantized import AtEachCallOp
from ascir.dialects.registry import RUNTIME_CALLS
from ascir.dialects.torch import BindOp, Fact, facts_of, find_schema, vendor_operator
from ascir.dialects.torch.binding import bind_symbol
from ascir.dialects.torch.ops import (
    SCALAR_FUNCTIONS,
    ConstantOp,
    HigherOrderOp,
    ScalarOp,
    TorchOp,
    YieldOp,
)
from ascir.errors import AscirError
from ascir.ir import (
    Bounds,
    CallOp,
    IntType,
    describe_location,
    effects,
    sizes,
)
from ascir.ir.function import arguments_of, guards_in, main_function
from ascir.ir.literals import NextRegion
from ascir.ir.types import NUMBER_TYPES, tensor_type
from ascir.lower.fallback import fallback_of
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.reuse import current_graph
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality

_WORTH_REUSING = 64 << 10
_FEW_RESULTS = 3
"""So many are named even if unused, so that a last layer reads like the others."""
# It steps over strings, which hold the model's names and the C kernels.
_NAME_IN_USE = re.compile(
    r"""'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![\w.])(\w+)[.()]""", re.S
)


def print_python(module: ModuleOp, target: Target, direction: str | None = None) -> str:
    """In training torch has checked the tensors. A backward takes them in a list, to free them."""
    return _module_text(
        ModuleScope(main_function(module), target, direction), kernel_definitions(module, target)
    )


def _is_surely_fresh(op: Operation) -> bool:
    if isinstance(op, LaunchOp):
        return not effects.may_alias(op)
    return isinstance(op, CallOp) and Fact.FRESH in facts_of(op.key)


def _module_text(module: ModuleScope, kernels: Sequence[str]) -> str:
    arguments = arguments_of(module.function)
    for argument in arguments:
        variable = module.variables[argument.ssa] = module.names.fresh(argument.name)
        if argument.is_weight and argument.ssa.first_use:
            module.load.add(f"{variable} = weights[{python_string(argument.name)}]")
    inputs = [(a, module.variables[a.ssa]) for a in arguments if not a.is_weight]
    head, forward = Lines(depth=1), Lines(depth=2)
    box = module.names.fresh("given") if module.direction == "backward" else None
    print_signature(head, [variable for _, variable in inputs], box)
    guards = guards_in(module.function.attributes)
    print_entry(head, inputs, module.bounds, guards, module.symbol, not module.direction)
    given = [*module.symbols.values(), *(variable for _, variable in inputs)]
    _BlockPrinter(module, module.function.body.block, module.bounds, forward).print()
    variables = module.names.taken - module.names.reserved
    outline_layers(module.load, forward, given, variables, module.names)
    parts = (str(module.load).lstrip("\n"), f"{head}\n{forward}", "    return forward")
    body = "\n\n".join(filter(None, parts))
    sections = [*kernels, f"def load(weights, device):\n{body}"]
    return "\n\n\n".join([_header(module, "\n".join(sections)), *sections]) + "\n"


def _header(module: ModuleScope, code: str) -> str:
    used = set(_NAME_IN_USE.findall(code))
    lines = Lines()
    lines.add(f'"""Compiled by ascir for {module.target}."""', "")
    lines.add(*(["import math", ""] * ("math" in used)), "import torch")
    lines.add(*["import torch.nn.functional as F"] * ("F" in used))
    lines.add(*["import torch_npu"] * (module.target.device == "npu"))
    if "triton" in used:
        lines.add("import triton", "import triton.language as tl")
    if helpers := [name for name in RUNTIME if name in used]:
        lines.add("")
        lines.add_wrapped("from ascir.runtime.support import (", helpers, ")")
        lines.lines[-1] = re.sub(r"import \((.*)\)", r"import \1", lines.lines[-1])
    lines.add(*["", "aten = torch.ops.aten"] * ("aten" in used))
    return str(lines).rstrip()


class _BlockPrinter:
    def __init__(self, module: ModuleScope, block: Block, bounds: Bounds, lines: Lines) -> None:
        self.module = module
        self.bounds = bounds.copy()
        """Of the symbols that are defined so far."""
        self.code = module.code
        self.graph = current_graph(block, bounds.copy(), module.target)
        self.forward = lines
        self.launches = LaunchPrinter(module, self.graph, self.bounds)

    def print(self) -> None:
        ops = list(self.graph.block.ops)
        last_users = {value: op for op in ops for value in (*op.results, *op.operands)}
        for op in ops:
            lines = self.module.load if self.graph.runs_at_load(op) else self.forward
            if isinstance(op, ReturnOp):
                lines.add_wrapped("return (", list(map(self.code, op.operands)), ")", single=",")
            elif isinstance(op, YieldOp):
                lines.add(f"return {self.code(op.arguments()['value'])}")
            else:
                assert isinstance(op, CallOp)
                self._operation(op, lines)
                values = dict.fromkeys((*op.operands, *op.results))
                self._free([value for value in values if last_users[value] is op], lines)

    def _free(self, finished: Sequence[SSAValue], lines: Lines) -> None:
        names: list[str] = []
        is_given_up = self.module.direction == "backward" and self.graph.is_function
        for ssa in finished:
            if isinstance(ssa.type, NUMBER_TYPES):
                continue  # It holds no memory, and a symbol or an assertion may still read it.
            value = self.graph.value(ssa)
            is_local = all(self.graph.runs_at_load(use.operation) for use in ssa.uses)
            if value.is_constant and (lines is self.forward or not is_local):
                continue
            names += self.launches.fitted.pop(ssa, {}).values()
            is_ours = not value.is_argument or (is_given_up and not value.is_constant)
            if is_ours and ssa in self.module.variables:
                names.append(self.module.variables[ssa])
        lines.add_deletion(names)

    def _operation(self, op: CallOp, lines: Lines) -> None:
        if isinstance(op, LaunchOp):
            self.launches.launch(op, lines)
        elif isinstance(op, ConstantOp):
            lines.add(f"{self.module.define(op.results[0])} = {self.code(op.arguments()['value'])}")
        elif isinstance(op, ScalarOp):
            function, operands = op.arguments().values()
            code = SCALAR_FUNCTIONS[function].format(*map(grouped, map(self.code, operands)))
            lines.add(f"{self.module.define(op.results[0])} = {code}")
        elif isinstance(op, BindOp):
            if name := bind_symbol(op, self.bounds):
                self.module.symbols[name] = self.code(op.operands[0])
        elif op.key == "aten._assert_scalar":
            lines.add_wrapped("check_assertion(", assertion_arguments(op, self.code), ")")
        elif isinstance(op, HigherOrderOp):
            self._higher_order(op, lines)
        elif isinstance(op, PackedLinearOp) and self._has_constant_weights(op):
            self._packed_linear(op, lines)
        elif isinstance(op, AtEachCallOp):
            lines.add(f"{self.module.define(op.results[0])} = {self.code(op.operands[0])}")
        elif isinstance(op, RUNTIME_CALLS):
            arguments = list(map(self.code, op.arguments().values()))
            if isinstance(op, ReadOnHostOp):
                arguments += ["longest=True"] * (IntType() in op.result_types)
            self._assign(op, lines, op.schema.operator, arguments, nested=False, in_full=True)
        elif isinstance(op, TorchOp):
            self._call(op, lines)
        else:
            reasons = self.graph.node(op).implementations().why_not(Quality.ATEN)
            raise AscirError(f"{describe_location(op)}: {op.name} cannot be lowered: {reasons}")

    def _assign(
        self,
        op: CallOp,
        lines: Lines,
        callee: str,
        arguments: Sequence[str],
        nested: bool,
        in_full: bool = False,
    ) -> None:
        is_first_only = len(op.results) > _FEW_RESULTS and not (nested or in_full)
        if is_first_only and not any(result.first_use for result in op.results[1:]):
            lines.add_wrapped(f"{self.module.define(op.results[0])} = {callee}(", arguments, ")[0]")
            return
        results = [self.module.define(result) for result in op.results]
        is_sequence = (
            nested or len(op.schema.returns) > 1 or any(r.is_list for r in op.schema.returns)
        )
        head, tail = (f"flatten({callee}(", "))") if nested else (f"{callee}(", ")")
        if not is_sequence and (dtype := default_dtype_of(op)):
            if "dtype" in op.schema.defaults:
                arguments = [*arguments, f"dtype={self.code(dtype)}"]
            else:
                tail += f".to({self.code(dtype)})"
        if results and is_sequence:
            lines.add_wrapped("(", results, f") = {head}", single=",")
            lines.add_wrapped(lines.lines.pop().lstrip(), arguments, tail)
        else:
            lines.add_wrapped(f"{results[0]} = {head}" if results else head, arguments, tail)

    def _call(self, op: TorchOp, lines: Lines) -> None:
        schema, callee, code, fallback = op.schema, None, self.code, None
        if schema.namespace == "npu" and op.SCHEMA is schema and self.module.target.device == "npu":
            callee = f"torch_npu.{schema.operator}"
            if condition := vendor_condition(op, code):
                fallback = fallback_of(op)
            casts = {x: self._in_base_format(x) for x in formats.operands_to_cast(op)}
            for weight in formats.weights_for_nz(op):
                if self.graph.value(weight).is_constant:
                    casts[weight] = self._cast_at_load(weight, "fractal_nz", "nz")
            code = functools.partial(self.module.code, standing_for=casts)
        elif joined_weights(op, self.graph):
            parts, axis = map(code, op.arguments().values())
            self._assign(op, lines, "concatenated", [parts, axis], nested=False)
            return
        elif self._may_overwrite_operand(op):
            callee = f"aten.{schema.operator}_.default"
        nested = len(schema.returns) > 1 and any(result.is_list for result in schema.returns)
        with lines.block(f"if {condition}:") if fallback else contextlib.nullcontext():
            self._assign(op, lines, *spell_call(op, code, callee), nested, bool(fallback))
            for place in vendor.changed_results if (vendor := vendor_operator(schema.name)) else ():
                name, dtype = self.code(op.results[place]), tensor_type(op.results[place]).dtype
                lines.add(f"{name} = with_dtype({name}, {self.code(dtype)})")
        if fallback:
            with lines.block("else:"):
                name = self._region(schema.operator, fallback.body.block, lines)
                results, operands = (list(map(self.code, x)) for x in (op.results, op.operands))
                targets = f"{python_tuple(results)} = " if results else ""
                lines.add_wrapped(f"{targets}{name}(", operands, ")")

    def _has_constant_weights(self, op: PackedLinearOp) -> bool:
        x, *weights = map(self.graph.value, op.operands)
        is_cpu = self.module.target.device == "cpu"
        return is_cpu and not x.is_constant and all(weight.is_constant for weight in weights)

    def _packed_linear(self, op: PackedLinearOp, lines: Lines) -> None:
        x, weight, bias, activation, packs = op.arguments().values()
        rows = sizes.product(tensor_type(x).shape[:-1])
        given = tuple(
            map(self.code, (weight, bias, activation, rows if isinstance(rows, int) else None))
        )
        given += ("packs=False",) * (not packs)
        if given not in self.module.packed:
            name = self.module.packed[given] = self.module.names.fresh(f"{given[0]}_packed")
            self.module.load.add_wrapped(f"{name} = packed_linear(", given, ")")
        lines.add(
            f"{self.module.define(op.results[0])} = {self.module.packed[given]}({self.code(x)})"
        )

    def _in_base_format(self, operand: SSAValue) -> str:
        if not self.graph.value(operand).is_constant:
            return f"base_format({self.code(operand)})"
        return self._cast_at_load(operand, "base_format", "base")

    def _cast_at_load(self, operand: SSAValue, function: str, suffix: str) -> str:
        cast = f"{function}({self.code(operand)})"
        if cast not in self.module.cast_at_load:
            name = self.module.names.fresh(f"{self.code(operand)}_{suffix}")
            self.module.cast_at_load[cast] = name
            self.module.load.add(f"{name} = {cast}")
        return self.module.cast_at_load[cast]

    def _may_overwrite_operand(self, op: TorchOp) -> bool:
        """Whether an elementwise function has the only use of a large temporary of its own type."""
        schema = op.schema
        if "pointwise" not in schema.tags or len(op.operands) != 1 or schema.overload:
            return False
        in_place = find_schema(f"{schema.name}_")
        operand, result = op.operands[0], self.graph.value(op.results[0])
        return (
            in_place is not None
            and list(in_place.defaults) == list(schema.defaults)
            and operand.type == result.type
            and operand.has_one_use()
            and isinstance(operand, OpResult)
            and _is_surely_fresh(operand.op)
            and not self.graph.value(operand).is_constant
            and bytes_of(result) >= _WORTH_REUSING
        )

    def _higher_order(self, op: HigherOrderOp, lines: Lines) -> None:
        name = op.name.rpartition(".")[2]
        functions: Iterator[str] = iter([self._region(name, r.block, lines) for r in op.regions])

        def code(value: Any) -> str:
            if isinstance(value, tuple):
                return python_tuple(list(map(code, value)))
            return next(functions) if isinstance(value, NextRegion) else self.code(value)

        positional, keywords = op.arguments().values()
        arguments = [code(value) for value in positional]
        arguments += (f"**{{{python_string(key)}: {code(value)}}}" for key, value in keywords)
        if (empty := when_empty(op, self.bounds, self.code)) is not None:
            arguments.append(f"when_empty=lambda: {empty}")
        self._assign(op, lines, f"higher_order({python_string(name)})", arguments, nested=True)

    def _region(self, hint: str, block: Block, lines: Lines) -> str:
        name = self.module.names.fresh(f"{hint}_body")
        parameters = ", ".join(map(self.module.define, block.args))
        outer_symbols = dict(self.module.symbols)
        with lines.block(f"def {name}({parameters}):"):
            _BlockPrinter(self.module, block, self.bounds, lines).print()
        self.module.symbols = outer_symbols
        return name
