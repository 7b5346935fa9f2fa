"""A function of the torch dialect as an FX module that takes each argument, weights included."""

import functools
import operator
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.torch import BindOp
from ascir.dialects.torch import ops as dialect
from ascir.dialects.torch.collectives import GROUP_ATTRIBUTE
from ascir.errors import AscirError
from ascir.frontend.fx_sizes import SizeNodes, scalar_function
from ascir.ir import CallOp, DType, Polynomial, TensorType, describe_location, map_leaves
from ascir.ir.function import arguments_of, guards_in
from ascir.ir.literals import Device, NextRegion, TorchName
from ascir.ir.schema import Schema, is_plain_keyword
from ascir.torch_internals.pytree import tree_leaves

_LOWERED = "it comes from --lower, and FX takes the IR as it is before that pass"
_FUSED = "FX has no such operation; expand it first with --decompose=legal-ops="
# A producer's strides may have changed. Where `view` would have worked, `reshape` is the same.
_VIEWS = ("aten.view", "aten._unsafe_view")


def graph_module(function: FuncOp, device: torch.device) -> GraphModule:
    """Convert the function. The IR leaves `device`, on which the program runs, unnamed."""
    return built(function, BlockBuilder(device))


def built(function: FuncOp, builder: "BlockBuilder") -> GraphModule:
    for argument in arguments_of(function):
        node = builder.add_argument(argument.ssa, argument.name)
        if isinstance(argument.value, Polynomial):
            builder.sizes.offer_number(argument.value, node)
    builder.read_shapes(function.body.block)
    for guard in guards_in(function.attributes):
        arguments = (builder.sizes.truth(guard), f"the program needs {guard} to be other than 0")
        builder.graph.call_function(torch.ops.aten._assert_scalar.default, arguments)
    return builder.finish(function.body.block)


def identifier(name: str) -> str:
    """Return a Python name for it: `dense[3]` becomes `dense_3`."""
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return word if word.isidentifier() and word != "self" else f"v_{word}"


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = under_torch(dtype.torch_name)
    return found


def torch_value(literal: Any, device: torch.device) -> Any:
    """Convert a literal to torch's value. `device` is the program's own."""
    match literal:
        case DType():
            return torch_dtype(literal)
        case Device(None):
            return device
        case Device(str(name)):
            try:
                return torch.device(name)
            except (RuntimeError, ValueError):
                raise AscirError(f"torch knows no device {name!r}") from None
        case TorchName(path):
            return under_torch(path)
    return literal


def _writable(keywords: dict[str, Any]) -> dict[str, Any]:
    """Check the names of keyword arguments, which FX pastes into its code."""
    for name in keywords:
        if not is_plain_keyword(name):
            raise AscirError(f"FX cannot write the keyword {name!r}")
    return keywords


def under_torch(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        hint = "; import the library that defines it" if path.startswith("ops.") else ""
        raise AscirError(f"torch.{path} does not exist{hint}") from None


def overload_of(schema: Schema) -> Any:
    return under_torch(f"ops.{schema.namespace}.{schema.operator}.{schema.overload or 'default'}")


class BlockBuilder:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.graph = Graph()
        self.sizes = SizeNodes(self.graph.call_function)
        self.regions = torch.nn.Module()
        self.values: dict[SSAValue, Any] = {}

    def add_argument(self, value: SSAValue, name: str) -> Node:
        node = self.values[value] = self.graph.placeholder(identifier(name))
        node.target = node.name  # FX makes only the name unique and legal, but prints the target.
        return node

    def read_shapes(self, block: Block) -> None:
        for argument in block.args:
            self._define(argument, self.values[argument])

    def finish(self, block: Block) -> GraphModule:
        for op in block.ops:
            try:
                self._operation(op)
            except AscirError as error:
                if isinstance(op, dialect.HigherOrderOp) and error.__cause__ is not None:
                    raise  # It names the operation inside the region.
                raise AscirError(f"{describe_location(op)}: {op.name}: {error}") from error
        for read in self.sizes.reads:
            if not read.users:
                self.graph.erase_node(read)
        return GraphModule(self.regions, self.graph)

    def _define(self, value: SSAValue, node: Any) -> None:
        self.values[value] = node
        if isinstance(value.type, TensorType):
            self.sizes.offer_shape(value.type.shape, node)

    def _convert(self, value: Any) -> Any:
        match value:
            case tuple():
                return [self._convert(item) for item in value]
            case SSAValue():
                return self.values[value]
            case Polynomial():
                return self.sizes.number(value)
        return torch_value(value, self.device)

    def _operation(self, op: Operation) -> None:
        if isinstance(op, ReturnOp):
            results = tuple(self.values[value] for value in op.operands)
            self.graph.output(results[0] if len(results) == 1 else results)
        elif isinstance(op, dialect.YieldOp):
            self.graph.output(map_leaves(self._convert, op.arguments()["value"]))
        elif isinstance(op, dialect.ConstantOp):
            self._define(op.results[0], self._convert(op.arguments()["value"]))
        elif isinstance(op, BindOp):
            self.sizes.offer_number(op.literal("size"), self.values[op.operands[0]])
        elif isinstance(op, dialect.ScalarOp):
            self._scalar(op)
        elif isinstance(op, dialect.HigherOrderOp):
            self._higher_order(op)
        elif isinstance(op, dialect.TorchOp):
            self._call(op)
        else:
            raise AscirError(_FUSED if isinstance(op, FusedOp) else _LOWERED)

    def _scalar(self, op: dialect.ScalarOp) -> None:
        name, operands = op.literal("function"), self._convert(op.arguments()["operands"])
        if name == "pow" and isinstance(operands[0], int | float) and operands[0] < 0:
            # FX would print `-2 ** n`.
            operands[0] = self.graph.call_function(operator.neg, (-operands[0],))
        node = self.graph.call_function(scalar_function(name), tuple(operands))
        self._define(op.results[0], node)

    def _call(self, op: dialect.TorchOp) -> None:
        schema, values = op.schema, op.arguments()
        if guards_in(op.attributes) or GROUP_ATTRIBUTE in op.attributes:
            raise AscirError(_LOWERED)
        # The simulator defines these operators too, but without the shape functions for tracing.
        if schema.namespace == "npu" and "torch_npu" not in sys.modules:
            raise AscirError("do not --lower before FX; if the model calls it, import torch_npu")
        overload = torch.ops.aten.reshape.default if op.key in _VIEWS else overload_of(schema)
        positional: list[Any] = []
        keywords = {}
        for index, parameter in enumerate(schema.parameters):
            if parameter.name in op.properties:
                value = self._convert(values[parameter.name])
                if index == len(positional) and not parameter.keyword_only:
                    positional.append(value)
                else:
                    keywords[parameter.name] = value
        node = self.graph.call_function(overload, tuple(positional), _writable(keywords))
        has_list = any(result.is_list for result in schema.returns)
        if len(schema.returns) == 1 and not has_list:
            self._define(op.results[0], node)
        else:
            self._unpack(op, node, nested=has_list and len(schema.returns) > 1)

    def _higher_order(self, op: dialect.HigherOrderOp) -> None:
        name = op.name.rpartition(".")[2]
        regions: Iterator[Node] = iter([self._region(name, r.block) for r in op.regions])

        def convert(leaf: Any) -> Any:
            return next(regions) if isinstance(leaf, NextRegion) else self._convert(leaf)

        positional = map_leaves(convert, op.arguments()["arguments"])
        keywords = _writable(dict(map_leaves(convert, op.arguments()["keywords"])))
        callee = under_torch(f"ops.higher_order.{name}")
        self._unpack(op, self.graph.call_function(callee, positional, keywords), nested=True)

    def _region(self, hint: str, block: Block) -> Node:
        builder = BlockBuilder(self.device)
        for argument in block.args:
            builder.add_argument(argument, argument.name_hint or "operand")
        builder.read_shapes(block)
        name = f"{hint}_body_{len(list(self.regions.children()))}"
        self.regions.add_module(name, builder.finish(block))
        return self.graph.get_attr(name)

    def _unpack(self, op: CallOp, node: Node, nested: bool) -> None:
        flat = self.graph.call_function(tree_leaves, (node,)) if nested else node
        for index, result in enumerate(op.results):
            self._define(result, self.graph.call_function(operator.getitem, (flat, index)))
