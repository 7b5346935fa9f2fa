"""Prints each operation of a lowered function as Python statements."""

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.func import ReturnOp

from ascir.codegen.calls import spell_call
from ascir.codegen.control_flow import assertion_arguments, when_empty
from ascir.codegen.kernels import spell_launch
from ascir.codegen.python_values import python_string, python_tuple
from ascir.codegen.scope import Scope
from ascir.codegen.source import Lines, grouped, python_size
from ascir.dialects import host
from ascir.dialects.npu.host import ReadOnHostOp
from ascir.dialects.npu.quantized import AtEachCallOp
from ascir.dialects.registry import RUNTIME_CALLS
from ascir.dialects.torch import BindOp, HigherOrderOp, TorchOp
from ascir.dialects.torch.ops import SCALAR_FUNCTIONS, ConstantOp, ScalarOp, YieldOp
from ascir.errors import AscirError
from ascir.ir import (
    Block,
    CallOp,
    IntType,
    Operation,
    Polynomial,
    Size,
    SSAValue,
    describe_location,
    sizes,
    tensor_type,
)
from ascir.ir.function import is_private
from ascir.ir.literals import NextRegion

_MOST_UNUSED_RESULTS = 2
"""A call with more, all after its first, is indexed and not unpacked."""


class StatementPrinter:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.code = scope, scope.code

    def call_layer(self, call: host.FunctionCallOp, lines: Lines) -> None:
        raise NotImplementedError

    def call_fallback(self, name: str, values: Sequence[SSAValue]) -> tuple[str, list[str]]:
        """Return the callee and the arguments."""
        raise NotImplementedError

    def print_ops(self, ops: Iterable[Operation], lines: Lines) -> None:
        for op in ops:
            self._print(op, lines)

    def _print(self, op: Operation, lines: Lines) -> None:
        code, scope = self.code, self.scope
        match op:
            case host.ReleaseOp():
                lines.add_deletion(
                    [scope.variables[x] for x in op.operands if x in scope.variables]
                )
            case TorchOp() if op.key == "aten._assert_scalar":
                lines.add_wrapped("check_assertion(", assertion_arguments(op, code), ")")
            case TorchOp():
                returns = op.schema.returns
                is_nested = len(returns) > 1 and any(result.is_list for result in returns)
                self._assign(op, lines, *spell_call(op, code, scope.module.target), is_nested)
            case host.RuntimeOp():
                self._assign(op, lines, op.schema.operator, self._runtime_arguments(op))
            case host.EmptyOp():
                self._assign(op, lines, *self._allocation(op))
            case host.LaunchOp():
                self._launch(op, lines)
            case host.InPlaceOp():
                self._in_place(op, lines)
            case host.GuardedOp():
                self._guarded(op, lines)
            case host.ApplyOp():
                self._assign(op, lines, code(op.operands[0]), [code(op.operands[1])])
            case host.YieldOp() | ReturnOp():
                values = list(map(code, op.operands))
                if len(values) == 1 and is_private(scope.function):
                    lines.add(f"return {values[0]}")
                else:
                    lines.add_wrapped("return (", values, ")", single=",")
            case YieldOp():
                lines.add(f"return {code(op.arguments()['value'])}")
            case ConstantOp() | AtEachCallOp():
                (value,) = op.arguments().values()
                lines.add(f"{scope.define(op.results[0])} = {code(value)}")
            case ScalarOp():
                operands = (grouped(code(x)) for x in op.arguments()["operands"])
                expression = SCALAR_FUNCTIONS[op.literal("function")].format(*operands)
                lines.add(f"{scope.define(op.results[0])} = {expression}")
            case BindOp():
                if (name := sizes.name_of(op.literal("size"))) and not scope.knows(name):
                    scope.symbols[name] = code(op.operands[0])
            case HigherOrderOp():
                self._higher_order(op, lines)
            case CallOp() if isinstance(op, RUNTIME_CALLS):
                self._assign(op, lines, op.schema.operator, self._runtime_arguments(op))
            case host.FunctionCallOp():
                self.call_layer(op, lines)
            case _:
                raise AscirError(f"{describe_location(op)}: {op.name} is not lowered")

    def _assign(
        self, op: CallOp, lines: Lines, callee: str, arguments: list[str], is_nested: bool = False
    ) -> None:
        head, tail = (f"flatten({callee}(", "))") if is_nested else (f"{callee}(", ")")
        results, returns = op.results[:], op.schema.returns
        is_sequence = is_nested or len(returns) > 1 or any(result.is_list for result in returns)
        if not is_nested and len(results) > _MOST_UNUSED_RESULTS + 1 and _are_unused(results[1:]):
            results, is_sequence, tail = results[:1], False, ")[0]"
        targets = list(map(self.scope.define, results))
        lines.add_assignment(targets, head, arguments, tail, unpacks=is_sequence)

    def _tuple(self, items: Iterable[Any]) -> str:
        return python_tuple(list(map(self.code, items)))

    def _runtime_arguments(self, op: CallOp) -> list[str]:
        given = op.arguments()
        # The runtime compares sizes with a tensor's, which are tuples.
        arguments = [
            self._tuple(given[x.name])
            if x.is_list and x.type.startswith("SymInt")
            else self.code(given[x.name])
            for x in op.schema.parameters
        ]
        if isinstance(op, host.CheckGuardOp):
            arguments.append(python_string(_describe_guard(given["holds"])))
        if isinstance(op, ReadOnHostOp) and IntType() in op.result_types:
            arguments.append("longest=True")
        return arguments

    def _allocation(self, op: host.EmptyOp) -> tuple[str, list[str]]:
        kind, strides = tensor_type(op.results[0]), op.literal("strides")
        rest = [f"dtype={self.code(kind.dtype)}", "device=device"]
        if strides is None:
            return "torch.empty", [self._tuple(kind.shape), *rest]
        return "torch.empty_strided", [self._tuple(kind.shape), self._tuple(strides), *rest]

    def _launch(self, op: host.LaunchOp, lines: Lines) -> None:
        buffers = list(map(self.code, op.operands))
        pitches = {name: f"{buffers[n]}.stride({axis})" for name, n, axis in op.literal("pitches")}

        def size(size: Size) -> str:
            return python_size(size, lambda name: pitches.get(name) or self.scope.symbol(name))

        callee, arguments = spell_launch(op, self.scope.module.target, buffers, size)
        lines.add_wrapped(f"{callee}(", arguments, ")")

    def _in_place(self, op: host.InPlaceOp, lines: Lines) -> None:
        given, depth = op.arguments(), lines.depth
        rows = zip(op.body.args, given["tensors"], given["fitted"], given["reads"], strict=True)
        for buffer, tensor, fitted, reads in rows:
            name = self.scope.define(buffer, f"{self.code(tensor)}_out")
            arguments = list(map(self.code, (tensor, fitted, *reads)))
            lines.add_wrapped("with in_place(", arguments, f") as {name}:")
            lines.depth += 1
        self.print_ops(op.body.ops, lines)
        lines.depth = depth
        lines.add_deletion(list(map(self.code, op.body.args)))

    def _guarded(self, op: host.GuardedOp, lines: Lines) -> None:
        given, code = op.arguments(), self.code
        conditions = [*map(code, given["sizes"])]
        conditions += (f"{code(x)}.is_contiguous()" for x in given["contiguous"])
        if given["group"] is not None:
            conditions.append(f"collectives.can_fuse({code(given['group'])})")
        *body, end = op.body.ops
        with lines.block(f"if {' and '.join(conditions)}:"):
            self.print_ops(body, lines)
        targets = list(map(code, end.operands))
        self.scope.variables.update(zip(op.results, targets, strict=True))
        with lines.block("else:"):
            callee, arguments = self.call_fallback(given["fallback"], given["arguments"])
            lines.add_assignment(targets, f"{callee}(", arguments, ")")

    def _higher_order(self, op: HigherOrderOp, lines: Lines) -> None:
        name, given = op.name.rpartition(".")[2], op.arguments()
        functions = iter([self._region(name, region.block, lines) for region in op.regions])

        def code(value: Any) -> str:
            if isinstance(value, tuple):
                return python_tuple(list(map(code, value)))
            return next(functions) if isinstance(value, NextRegion) else self.code(value)

        arguments = list(map(code, given["arguments"]))
        arguments += (f"**{{{python_string(key)}: {code(x)}}}" for key, x in given["keywords"])
        if (empty := when_empty(op, self.scope.knows, self.code)) is not None:
            arguments.append(f"when_empty=lambda: {empty}")
        self._assign(op, lines, f"higher_order({python_string(name)})", arguments, is_nested=True)

    def _region(self, hint: str, block: Block, lines: Lines) -> str:
        scope = self.scope
        name, outer_symbols = scope.names.fresh(f"{hint}_body"), dict(scope.symbols)
        with lines.block(f"def {name}({', '.join(map(scope.define, block.args))}):"):
            self.print_ops(block.ops, lines)
        scope.symbols = outer_symbols
        return name


def _are_unused(results: Iterable[SSAValue]) -> bool:
    return all(isinstance(use.operation, host.ReleaseOp) for x in results for use in x.uses)


def _describe_guard(guard: Size) -> str:
    negated = 1 - guard
    if isinstance(negated, Polynomial) and len(negated.terms) == 1:
        return f"not {python_size(negated, str)}"
    return python_size(guard, str)
