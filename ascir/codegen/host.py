"""Prints lowered IR as one Python module.

The module's `load(weights, device)` does the work that depends on weights alone, and returns
`forward`, which takes the flat inputs and returns a tuple.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ascir.codegen import formats
from ascir.codegen.calls import default_dtype_of, spell_call, vendor_condition
from ascir.codegen.control_flow import assertion_arguments, when_empty
from ascir.codegen.entry import print_entry, print_signature
from ascir.codegen.joins import joined_weights
from ascir.codegen.kernel_table import KernelTable
from ascir.codegen.layers import outline_layers
from ascir.codegen.naming import ModuleNames
from ascir.codegen.python_values import python_string, python_tuple, python_value
from ascir.codegen.source import Lines, Names, grouped, python_size
from ascir.dialects.kernel import Kernel, LaunchOp
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.npu.host import ReadOnHostOp
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.dialects.npu.quantized import AtEachCallOp
from ascir.dialects.registry import RUNTIME_CALLS
from ascir.dialects.torch import BindOp, Fact, facts_of, find_schema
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
    Polynomial,
    Size,
    Strides,
    describe_location,
    effects,
    layouts,
    sizes,
)
from ascir.ir.function import arguments_of, bounds_of, guards_in, main_function
from ascir.ir.literals import NextRegion
from ascir.ir.types import NUMBER_TYPES, tensor_type
from ascir.lower.fallback import fallback_of
from ascir.lower.schedule import widths_of
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.graph import bind_symbol, own_copy
from ascir.rewrite.reuse import current_graph
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality

_RUNTIME = (
    *("as_complex", "check_guard", "check_range", "check_tensor", "check_value", "fit", "flatten"),
    *("higher_order", "integer_of", "load_c_library", "size_of", "vendor_fallback"),
    *("base_format", "check_assertion", "check_extents", "collectives", "float_bits", "in_place"),
    *("concatenated", "packed_linear", "checked_index", "read_on_host"),
    *("fractal_nz", "int8_linear", "library_linear", "numbers_on", "table_places"),
)
_WORTH_REUSING = 64 << 10
_FEW_RESULTS = 3
"""So many are named even if unused, so that a last layer reads like the others."""
# It steps over strings, which hold the model's names and the C kernels.
_NAME_IN_USE = re.compile(
    r"""'''.*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![\w.])(\w+)[.()]""", re.S
)
_GLOBALS = (
    *("torch", "torch_npu", "triton", "tl", "math", "aten", "F", "library"),
    *("load", "forward", "weights", "device", "index", *_RUNTIME),
)


def print_python(module: ModuleOp, target: Target, direction: str | None = None) -> str:
    """In training torch has checked the tensors. A backward takes them in a list, to free them."""
    return _ModulePrinter(main_function(module), target, direction).text()


def kernels_launched(module: ModuleOp, target: Target) -> list[str]:
    """The name that the printed source gives the kernel of each launch, in program order."""
    printer = _ModulePrinter(main_function(module), target)
    printer.text()
    return printer.kernels.launched


def _is_surely_fresh(op: Operation) -> bool:
    if isinstance(op, LaunchOp):
        return not effects.may_alias(op)
    return isinstance(op, CallOp) and Fact.FRESH in facts_of(op.key)


class _ModulePrinter:
    def __init__(self, function: FuncOp, target: Target, direction: str | None = None) -> None:
        self.function = function
        self.direction = direction
        self.target = target
        self.bounds = bounds_of(function)
        self.names = Names(_GLOBALS)
        self.symbols = {name: self.names.fresh(name) for name in self.bounds.ranges}
        self.variables: dict[SSAValue, str] = {}
        self.packed: dict[tuple[str, ...], str] = {}
        self.cast_at_load: dict[str, str] = {}
        self.modules = ModuleNames({a.ssa: a.name for a in arguments_of(function) if a.is_weight})
        self.load = Lines(depth=1)
        self.kernels = KernelTable(target, self.names, self.load)

    def text(self) -> str:
        arguments = arguments_of(self.function)
        for argument in arguments:
            variable = self.variables[argument.ssa] = self.names.fresh(argument.name)
            if argument.is_weight and argument.ssa.first_use:
                self.load.add(f"{variable} = weights[{python_string(argument.name)}]")
        inputs = [(a, self.variables[a.ssa]) for a in arguments if not a.is_weight]
        head, forward = Lines(depth=1), Lines(depth=2)
        box = self.names.fresh("given") if self.direction == "backward" else None
        print_signature(head, [variable for _, variable in inputs], box)
        guards = guards_in(self.function.attributes)
        print_entry(head, inputs, self.bounds, guards, self.symbol, not self.direction)
        given = [*self.symbols.values(), *(variable for _, variable in inputs)]
        _BlockPrinter(self, self.function.body.block, self.bounds, forward).print()
        variables = self.names.taken - self.names.reserved
        outline_layers(self.load, forward, given, variables, self.names)
        parts = (str(self.load).lstrip("\n"), f"{head}\n{forward}", "    return forward")
        body = "\n\n".join(filter(None, parts))
        sections = [*self.kernels.definitions(), f"def load(weights, device):\n{body}"]
        return "\n\n\n".join([self._header("\n".join(sections)), *sections]) + "\n"

    def _header(self, code: str) -> str:
        used = set(_NAME_IN_USE.findall(code))
        lines = Lines()
        lines.add(f'"""Compiled by ascir for {self.target}."""', "")
        lines.add(*(["import math", ""] * ("math" in used)), "import torch")
        lines.add(*["import torch.nn.functional as F"] * ("F" in used))
        lines.add(*["import torch_npu"] * (self.target.device == "npu"))
        if self.kernels.language == "triton":
            lines.add("import triton", "import triton.language as tl")
        if helpers := [name for name in _RUNTIME if name in used]:
            lines.add("")
            lines.add_wrapped("from ascir.runtime.support import (", helpers, ")")
            lines.lines[-1] = re.sub(r"import \((.*)\)", r"import \1", lines.lines[-1])
        lines.add(*["", "aten = torch.ops.aten"] * ("aten" in used))
        return str(lines).rstrip()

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


class _BlockPrinter:
    def __init__(self, module: _ModulePrinter, block: Block, bounds: Bounds, lines: Lines) -> None:
        self.module = module
        self.bounds = own_copy(bounds)
        """Of the symbols that are defined so far."""
        self.code = module.code
        self.graph = current_graph(block, own_copy(bounds), module.target)
        self.forward = lines
        self.fitted: dict[SSAValue, dict[tuple[Size | None, ...], str]] = {}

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
            names += self.fitted.pop(ssa, {}).values()
            is_ours = not value.is_argument or (is_given_up and not value.is_constant)
            if is_ours and ssa in self.module.variables:
                names.append(self.module.variables[ssa])
        lines.add_deletion(names)

    def _operation(self, op: CallOp, lines: Lines) -> None:
        if isinstance(op, LaunchOp):
            self._launch(op, lines)
        elif isinstance(op, EmbeddingBagsOp):
            self._bags(op, lines)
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
            if (condition := vendor_condition(op, code)) and not (fallback := fallback_of(op)):
                callee = f"(torch_npu if {condition} else vendor_fallback).{schema.operator}"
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

    def _launch(self, op: LaunchOp, lines: Lines) -> None:
        kernel = self.graph.node(op).kernel()
        if unproved := self._unproved_extents(kernel):
            lines.add_wrapped("check_extents(", list(map(self.code, unproved)), ")")
        pairs = zip(op.operands, kernel.strides, strict=False)
        buffers = [self._fitted(operand, strides, lines) for operand, strides in pairs]
        with contextlib.ExitStack() as stack:
            read = buffers[: len(kernel.inputs)]
            for n, result in enumerate(op.results, len(read)):
                name = self.module.define(result)
                if n < len(op.operands):
                    lines.add(f"{name} = {self.code(op.operands[n])}")
                    storages = list(map(self.graph.storage.of, op.operands))
                    near = (x for x, own in zip(read, storages, strict=False) if own is storages[n])
                    given = ", ".join([name, buffers[n], *near])
                    buffers[n] = self.module.names.fresh(f"{name}_out")
                    stack.enter_context(lines.block(f"with in_place({given}) as {buffers[n]}:"))
                else:
                    lines.add(f"{name} = {self._allocation(result, kernel.strides[n])}")
                    buffers.append(name)
            pitches = {
                str(stride): f"{buffer}.stride({axis})"
                for buffer, strides in zip(
                    buffers[: len(op.operands)], kernel.strides, strict=False
                )
                for axis, stride in enumerate(strides)
                if not self.bounds.knows(stride)
            }

            def size(size: Size) -> str:
                return python_size(size, lambda name: pitches.get(name) or self.module.symbol(name))

            callee, arguments = self.module.kernels.launch(kernel, buffers, size)
            lines.add_wrapped(f"{callee}(", arguments, ")")

    def _bags(self, op: EmbeddingBagsOp, lines: Lines) -> None:
        printer = self.module.kernels.bags_printer(op)
        given, fresh, load = op.arguments(), self.module.names.fresh, self.module.load

        def dense(x: SSAValue) -> str:
            return self._fitted(x, layouts.dense_strides(tensor_type(x).shape), lines)

        tables = list(map(dense, given["tables"]))
        buffers = {x: dense(given[x]) for x in printer.read}
        buffers |= {"first": tables[0], "places": fresh("places"), "layout": fresh("layout")}
        are_fixed = all(self.graph.value(table).is_constant for table in given["tables"])
        place, tail = (load, "], keeps=True)") if are_fixed else (lines, "])")
        place.add_wrapped(f"{buffers['places']} = table_places([", tables, tail)
        if layout := printer.layout:
            place = lines if sizes.symbols_of(*layout) else load
            head = f"{buffers['layout']} = numbers_on(device, ("
            place.add_wrapped(head, list(map(self.code, layout)), "))", single=",")
        for name, result in zip(("out", "faults"), op.results, strict=True):
            if name in printer.buffers:
                buffers[name] = self.module.define(result)
                strides = layouts.dense_strides(tensor_type(result).shape)
                lines.add(f"{buffers[name]} = {self._allocation(result, strides)}")
        rows = self.code(tensor_type(op.results[0]).shape[0])
        callee, arguments = self.module.kernels.launch_bags(printer, buffers, rows)
        lines.add_wrapped(f"{callee}(", arguments, ")")

    def _allocation(self, result: SSAValue, strides: Strides) -> str:
        kind = tensor_type(result)
        rest = f"dtype={self.code(kind.dtype)}, device=device"
        if strides == layouts.dense_strides(kind.shape):
            return f"torch.empty({self._sizes(kind.shape)}, {rest})"
        return f"torch.empty_strided({self._sizes(kind.shape)}, {self._sizes(strides)}, {rest})"

    def _unproved_extents(self, kernel: Kernel) -> list[Size]:
        """Export takes a dynamic size to be 2 or more. Below that, `n - 2` shortens a buffer."""
        extents = (n for segment in kernel.segments for n in (*segment.rows, *widths_of(segment)))
        return [n for n in dict.fromkeys(extents) if not self.bounds.at_most(0, n)]

    def _sizes(self, values: Sequence[Size | None]) -> str:
        return python_tuple(list(map(self.code, values)))

    def _fitted(self, operand: SSAValue, strides: Strides, lines: Lines) -> str:
        """A variable that is sure to hold the operand with the strides that a kernel assumes."""
        value, kind = self.graph.value(operand), tensor_type(operand)
        is_written = self.graph.storage.of(operand).is_written
        is_packed = isinstance(operand.owner, PackedLinearOp) and not sizes.symbols_of(*kind.shape)
        is_own = is_packed or isinstance(operand.owner, LaunchOp)
        if is_own and value.strides == strides and not is_written:
            return self.code(operand)
        wanted = tuple(s if self.bounds.knows(s) else None for s in strides)
        known = self.fitted.setdefault(operand, {})
        if wanted not in known or is_written:
            name = known.setdefault(wanted, self.module.names.fresh(f"{self.code(operand)}_fit"))
            layout = f"{self._sizes(kind.shape)}, {self._sizes(wanted)}, {self.code(kind.dtype)}"
            place = self.module.load if value.is_constant else lines
            place.add(f"{name} = fit({self.code(operand)}, {layout})")
        return known[wanted]
