"""Translates FX nodes into operations, by schema."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, OpResult, Region, SSAValue

from ascir.dialects.registry import operation_class
from ascir.dialects.torch import BindOp
from ascir.dialects.torch.ops import SCALAR_FUNCTIONS, SCHEMA_ATTRIBUTE, scalar_function_named
from ascir.errors import AscirError
from ascir.frontend import operators
from ascir.frontend.autocast import Autocast
from ascir.frontend.flex_attention import expand_flex_attention
from ascir.frontend.guards import Arithmetic, Expression
from ascir.frontend.subgraphs import expand_quantizer, expand_transform, grouped_nodes
from ascir.frontend.values import Values, model_line
from ascir.ir import Polynomial, Size, effects, leaves, map_leaves, sizes
from ascir.ir.literals import Device, LiteralAttr, NextRegion
from ascir.ir.locations import node_location
from ascir.ir.types import IntType, TensorType, is_tensor, tensor_type
from ascir.torch_internals.operators import HigherOrderOperator, OpOverload
from ascir.torch_internals.tracing import enter_autocast, exit_autocast
from ascir.utils.graphs import reachable

_SIZE_QUERIES = ("aten.sym_size.int", "aten.sym_numel.default")


class BlockImporter:
    """A builder of one block. A node maps to an SSA value, a literal, a graph or a tuple."""

    def __init__(self, values: Values, outer: BlockImporter | None = None) -> None:
        self.values = values
        self.block = Block()
        self._is_region = outer is not None
        self.node: Node | None = None
        self.symbols: set[str] = set(outer.symbols if outer else values.symbols.input_symbols)
        """The symbols that the block can compute so far."""
        self._read_sizes: set[tuple[SSAValue, int]] = set()
        """Each tensor and axis from which a symbol was bound."""
        self._asserted: set[Node] = set()

    def add_arguments(self, nodes: Sequence[Node]) -> Sequence[SSAValue]:
        """Give the empty block all its arguments, since xDSL copies them for each later one."""
        self.block = Block(arg_types=[self.values.type_of(node.meta.get("val")) for node in nodes])
        for argument, node in zip(self.block.args, nodes, strict=True):
            argument.name_hint = _name_hint(node)
            self.values.examples[argument] = node.meta.get("val")
        return self.block.args

    def run(
        self, module: GraphModule, inputs: Sequence[Any], autocast: Autocast | None = None
    ) -> Any:
        known: dict[Node, Any] = {}
        remaining = iter(inputs)
        self._asserted |= _asserted_numbers(module.graph)
        vacuous = _offset_assertions(module.graph)

        def convert(leaf: Any) -> Any:
            if not isinstance(leaf, Node):
                return self.values.literal(leaf)
            return self._in_eager_order(known[leaf], leaf) if leaf in exposed else known[leaf]

        for node in grouped_nodes(module):
            if isinstance(node, list):
                mode = autocast.mode() if autocast else contextlib.nullcontext()
                body, operands, outputs = expand_transform(module, node, mode)
                results = self.run(body, [known[operand] for operand in operands])
                known.update(zip(outputs, results, strict=True))
                continue
            if node in vacuous:
                continue
            self.node, exposed = node, operators.stride_sensitive_inputs(node)
            try:
                if node.op == "placeholder":
                    known[node] = next(remaining)
                elif node.op == "get_attr":
                    known[node] = operator.attrgetter(str(node.target))(module)
                elif node.op == "output":
                    return map_leaves(convert, node.args[0])
                elif node.target is enter_autocast:  # Export leaves these around control flow.
                    known[node], autocast = autocast, Autocast.entered(node.args, autocast)
                elif node.target is exit_autocast:
                    autocast = convert(node.args[0])
                elif explicit := (
                    expand_flex_attention(node)
                    or expand_quantizer(node)
                    or (autocast and autocast.explicit(node))
                ):
                    known[node] = self.run(explicit, [known[n] for n in node.all_input_nodes])
                else:
                    keywords = {k: map_leaves(convert, v) for k, v in node.kwargs.items()}
                    result = self._call(node, map_leaves(convert, node.args), keywords, autocast)
                    known[node] = self._bind_new_sizes(result, node.meta.get("val"))
            except AscirError as error:
                raise AscirError(f"cannot import '{node.name}' ({node.target}): {error}") from None
        raise AscirError("the graph has no output node")

    def _call(
        self,
        node: Node,
        positional: tuple[Any, ...],
        keywords: dict[str, Any],
        autocast: Autocast | None,
    ) -> Any:
        target = node.target
        example: Any = node.meta.get("val")
        name = getattr(target, "__name__", "")
        if target is operator.getitem:
            return positional[0][positional[1]]
        if target is operators.fused_call:
            arguments = operation_class(positional[0]).schema_given({}).bind(positional[1:], {})
            return self._results(positional[0], arguments, example)
        if name == "wrap_with_set_grad_enabled":
            return self.run(positional[1], positional[2:], autocast)
        if name == "wrap_with_autocast":
            return self.run(positional[4], positional[5:], Autocast.entered(node.args, autocast))
        if name == "with_effects":
            results = self._overload(node.args[1], positional[2:], keywords, tuple(example[1:]))
            return (None, *results)
        if isinstance(target, HigherOrderOperator):
            return self._higher_order(name, positional, keywords, example, autocast)
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None  # The types say the same, and emitted code checks them where it matters.
        is_overload = isinstance(target, OpOverload)
        has_operands = any(isinstance(leaf, SSAValue) for leaf in leaves(positional))
        is_query = str(target) in _SIZE_QUERIES and not self._must_be_read(node, positional)
        if is_query or not (is_overload or has_operands):
            size = self.values.literal(example) if isinstance(example, int | torch.SymInt) else None
            if size is not None and sizes.symbols_of(size) <= self.symbols:
                return size
        if target is torch.ops.aten._to_copy.default and not is_tensor(positional[0]):
            # vmap casts a Python number as it would a tensor.
            dtype = {"dtype": self.values.literal(example.dtype)}
            return self._overload(torch.ops.aten.scalar_tensor.default, positional, dtype, example)
        if is_overload:
            return self._overload(target, positional, keywords, example)
        scalar = scalar_function_named(name)
        scalar = "round_to" if scalar == "round" and positional[1:] else scalar
        if scalar not in SCALAR_FUNCTIONS:
            raise AscirError("it is neither an operator nor arithmetic on numbers")
        return self._results("torch.scalar", {"function": scalar, "operands": positional}, example)

    def _in_eager_order(self, value: Any, source: Node) -> Any:
        """Add a copy to eager's layout, which does nothing unless a fusion changes the layout."""
        order = self.values.dense_order(source.meta.get("val"))
        if not order or (not self._is_region and _views_an_argument(value)):
            return value

        def permuted(x: SSAValue, dims: Sequence[int]) -> SSAValue:
            if list(dims) == sorted(dims):
                return x
            kind = tensor_type(x)
            moved = TensorType.of(tuple(kind.shape[a] for a in dims), kind.dtype, kind.device)
            return self.emit("aten.permute", {"self": x, "dims": dims}, [moved])[0]

        stored = permuted(value, order)
        (dense,) = self.emit("aten.contiguous", {"self": stored}, [stored.type])
        return permuted(dense, [order.index(axis) for axis in range(len(order))])

    def _must_be_read(self, query: Node, arguments: tuple[Any, ...]) -> bool:
        """Return whether an asserted size must be read, since its type assumes the assertion."""
        is_input = not isinstance(arguments[0], OpResult)
        return query in self._asserted and not is_input and arguments not in self._read_sizes

    def _bind_new_sizes(self, value: Any, example: Any) -> Any:
        """Bind the sizes that first appear in the value. An integer becomes its symbol."""
        if not isinstance(value, SSAValue):
            return value
        if isinstance(value.type, TensorType):
            for axis, size in enumerate(value.type.shape):
                if self._is_new(size):
                    query = {"self": value, "dim": axis}
                    (number,) = self.emit("aten.sym_size.int", query, [IntType()])
                    number.name_hint = "size"
                    self._bind(number, size, lowest=0)
                    self._read_sizes.add((value, axis))
        elif isinstance(example, torch.SymInt):
            size = self.values.literal(example)
            if self._is_new(size):
                self._bind(value, size)
                return size
        return value

    def _is_new(self, size: Size) -> bool:
        return (name := sizes.name_of(size)) is not None and name not in self.symbols

    def _bind(self, number: SSAValue, size: Size, lowest: int | None = None) -> None:
        arguments = {"number": number, "size": size, "lowest": lowest}
        self.block.add_op(BindOp.call(arguments, location=self._location()))
        self.symbols |= sizes.symbols_of(size)

    def _region_input(self, node: Node, argument: SSAValue, may_vary: bool) -> Any:
        self.node, example = node, node.meta.get("val")
        if isinstance(example, torch.SymInt):
            size = self.values.literal(example)
            if isinstance(size, Polynomial) and size.symbols <= self.symbols and not may_vary:
                self._bind(argument, size)
                return size
        return self._bind_new_sizes(argument, example)

    def _overload(
        self, overload: Any, positional: tuple[Any, ...], keywords: dict[str, Any], example: Any
    ) -> Any:
        name, line = operators.describe(overload)
        attributes: dict[str, Attribute] = {SCHEMA_ATTRIBUTE: LiteralAttr.of(line)} if line else {}
        schema = operation_class(name).schema_given(attributes)
        arguments = schema.bind(positional, keywords)
        is_factory = not any(p.type.startswith("Tensor") for p in schema.parameters)
        if is_factory and arguments.get("device") is None and "device" in schema.defaults:
            kind = self.values.type_of(example)
            arguments["device"] = Device(kind.device if isinstance(kind, TensorType) else None)
        if not schema.returns:
            self.emit(name, arguments, [], attributes)
            return example
        follows_operands = "pointwise" in schema.tags or overload.is_view
        if not follows_operands or arguments.get("memory_format"):
            attributes |= self.values.order_attribute(next(iter(leaves(example)), None))
        return self._results(name, arguments, example, attributes)

    def _higher_order(
        self,
        name: str,
        positional: tuple[Any, ...],
        keywords: dict[str, Any],
        example: Any,
        autocast: Autocast | None,
    ) -> Any:
        regions = []
        carried = len(positional[2]) if name.startswith("while_loop") else 0

        def lift(leaf: Any) -> Any:
            if not isinstance(leaf, GraphModule):
                return leaf
            inner = BlockImporter(self.values, self)
            nodes = leaf.graph.find_nodes(op="placeholder")
            given = enumerate(zip(nodes, inner.add_arguments(nodes), strict=True))
            inputs = [inner._region_input(*pair, index < carried) for index, pair in given]
            inner.emit("torch.yield", {"value": inner.run(leaf, inputs, autocast)}, [])
            regions.append(Region(inner.block))
            return NextRegion()

        positional, pairs = map_leaves(lift, (positional, tuple(keywords.items())))
        arguments = {"arguments": positional, "keywords": pairs}
        return self._results(f"torch.higher_order.{name}", arguments, example, regions=regions)

    def _results(
        self,
        name: str,
        arguments: Mapping[str, Any],
        example: Any,
        attributes: Mapping[str, Attribute] = {},
        regions: Sequence[Region] = (),
    ) -> Any:
        kinds = [self.values.type_of(leaf) for leaf in leaves(example)]
        made = self.emit(name, arguments, kinds, attributes, regions)
        self.values.examples.update(zip(made, leaves(example), strict=True))
        results = iter(made)
        return map_leaves(lambda _: next(results), example)

    def assume(self, guard: Arithmetic, node: Node) -> None:
        """Assert a guard that is no size. The operations take their name from the node."""

        def value_of(part: Expression) -> Any:
            if not isinstance(part, Arithmetic):
                return part
            arguments = {"function": part.function, "operands": tuple(map(value_of, part.operands))}
            return self.emit("torch.scalar", arguments, [part.type])[0]

        self.node, message = node, f"the sizes of the inputs break what export assumed, {guard}"
        self.emit("aten._assert_scalar", {"self": value_of(guard), "assert_msg": message}, [])

    def constant(self, literal: Any) -> SSAValue:
        kind = IntType() if isinstance(literal, Polynomial) else self.values.type_of(literal)
        return self.emit("torch.constant", {"value": literal}, [kind])[0]

    def emit(
        self,
        name: str,
        arguments: Mapping[str, Any],
        kinds: Sequence[Attribute],
        attributes: Mapping[str, Attribute] = {},
        regions: Sequence[Region] = (),
    ) -> Sequence[SSAValue]:
        assert self.node is not None
        op = operation_class(name).call(
            arguments, kinds, attributes=attributes, location=self._location(), regions=regions
        )
        for result in op.results:
            result.name_hint = _name_hint(self.node)
        self.block.add_op(op)
        return op.results

    def _location(self) -> LocationAttr:
        assert self.node is not None
        return node_location(self.node.name, model_line(self.node.meta.get("stack_trace")))


def _views_an_argument(value: SSAValue) -> bool:
    while isinstance(value, OpResult) and (sources := effects.aliased_operands(value.op)):
        if len(sources) > 1:
            return False
        (value,) = sources
    return not isinstance(value, OpResult)


def _asserted_numbers(graph: Graph) -> set[Node]:
    """Return the run-time assertions and the numbers that they test, back to their reads."""

    def numbers(node: Node) -> list[Node]:
        return [x for x in node.all_input_nodes if not isinstance(x.meta.get("val"), torch.Tensor)]

    assertion = torch.ops.aten._assert_scalar.default
    return reachable(graph.find_nodes(op="call_function", target=assertion), numbers)


def _offset_assertions(graph: Graph) -> set[Node]:
    """Return the nodes that only assert that a storage offset is not negative, as none is.

    Export adds them after a slice at a computed index. Reading the offset would pin the layout
    of all that the slice views.
    """

    def is_vacuous(test: Node) -> bool:
        is_asserted = all(x.target is torch.ops.aten._assert_scalar.default for x in test.users)
        return is_asserted and test.target is operator.ge and test.args[1:] == (0,)

    reads = graph.find_nodes(op="call_function", target=torch.ops.aten.sym_storage_offset.default)
    return reachable((x for x in reads if all(map(is_vacuous, x.users))), lambda x: list(x.users))


def _name_hint(node: Node) -> str:
    """Return the node's name without FX's number, since xDSL adds its own."""
    return re.sub(r"(_\d+)+$", "", re.sub(r"\W|^(?=\d)", "_", node.name, flags=re.ASCII)) or "v"
