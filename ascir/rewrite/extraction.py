"""Builds new functions out of copies of another function's operations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ascir.ir import Call, LiteralAttr, map_leaves
from ascir.ir.function import Attributes
from ascir.rewrite.commit import name_results
from ascir.rewrite.edits import detached


def literals(values: Mapping[str, Any]) -> dict[str, Attribute]:
    return {name: LiteralAttr.of(value) for name, value in values.items()}


class FunctionBuilder:
    def __init__(self) -> None:
        self.values: dict[Any, SSAValue] = {}
        """The new function's value for each of the old function's."""
        self._block, self._attributes = Block(), list[Attributes]()

    def add_argument(self, kind: Attribute, name: str | None, attributes: Attributes) -> SSAValue:
        argument = self._block.insert_arg(kind, len(self._attributes))
        argument.name_hint = name
        self._attributes.append(attributes)
        return argument

    def take(self, value: SSAValue, attributes: Attributes, name: str | None = None) -> None:
        """Add an argument that stands for a value of the old function."""
        self.values[value] = self.add_argument(value.type, name or value.name_hint, attributes)

    def copy(self, op: Operation) -> None:
        """Copy the operation. A result that is already an argument stays one."""
        mapping = {x: self.values[x] for x in op.operands}
        self._block.add_op(op.clone(mapping) if op.regions else op.clone_without_regions(mapping))
        for result in op.results:
            self.values.setdefault(result, mapping[result])

    def build(self, call: Call, origin: Operation) -> SSAValue:
        """Build a call of the old function's values, at the source location of `origin`."""

        def convert(leaf: Any) -> Any:
            return self.values[leaf] if isinstance(leaf, SSAValue) else leaf

        arguments = {name: map_leaves(convert, x) for name, x in call.arguments.items()}
        op = call.kind.call(arguments, [call.result.type], location=origin.location)
        self._block.add_op(op)
        name_results(op)
        return op.results[0]

    def finish(self, name: str, results: Iterable[SSAValue], attributes: Attributes) -> FuncOp:
        self._block.add_op(end := ReturnOp(*results))
        kind = (self._block.arg_types, end.operand_types)
        described = ArrayAttr(map(DictionaryAttr, self._attributes))
        function = FuncOp(name, kind, Region(self._block), arg_attrs=described)
        function.attributes.update(attributes)
        return function


def replace_function(old: FuncOp, new: Sequence[FuncOp]) -> None:
    assert old.parent is not None
    old.parent.insert_ops_before(new, old)
    detached(old)


def into_own_module(function: FuncOp) -> ModuleOp:
    detached(function)
    function.sym_name = StringAttr("main")
    return ModuleOp([function])
