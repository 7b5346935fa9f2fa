"""Graphs of any size, each in a shape that tempts a compiler to be quadratic.

They are written straight into FX, since torch.export would take longer than the compiler does.
"""

from collections.abc import Callable

import torch
from torch._subclasses import FakeTensorMode
from torch.export import graph_signature as signatures
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils import _pytree as pytree

from ascir.frontend.traced import Traced
from ascir.runtime.calling import Signature

aten = torch.ops.aten


class Recording:
    """Runs each operator as it adds it to the graph, so `expected` is eager's result."""

    def __init__(
        self, build: Callable[["Recording", int], list[Node]], size: int, dtype: torch.dtype
    ) -> None:
        torch.manual_seed(0)
        self._dtype = dtype
        self.inputs: list[torch.Tensor] = []
        self._module = GraphModule({}, Graph())
        self._values: dict[Node, torch.Tensor] = {}
        self._weights: dict[str, torch.Tensor] = {}
        self._specs: list[signatures.InputSpec] = []
        self._fakes = FakeTensorMode(shape_env=ShapeEnv())
        outputs = build(self, size)
        self.expected = [self._values[node] for node in outputs]
        self.traced = self._finish(outputs)

    def input(self, *shape: int, any_rows: bool = False) -> Node:
        self.inputs.append(value := torch.randn(shape).to(self._dtype))
        node = self._placeholder(value.clone(), signatures.InputKind.USER_INPUT, None)
        if any_rows:
            axes = StatelessSymbolicContext([DimDynamic.DYNAMIC, DimDynamic.STATIC])
            node.meta["val"] = self._fakes.from_tensor(value, symbolic_context=axes)
        return node

    def weight(self, *shape: int) -> Node:
        name = f"weight{len(self._weights)}"
        value = self._weights[name] = (torch.randn(shape) / shape[-1]).to(self._dtype)
        return self._placeholder(value, signatures.InputKind.PARAMETER, name)

    def some_rows(self, width: int) -> torch.Tensor:
        """An example whose number of rows depends on data."""
        rows = self._fakes.shape_env.create_unbacked_symint()
        with self._fakes:
            return torch.empty_strided((rows, width), (width, 1), dtype=self._dtype)

    def __call__(self, operator, *arguments, like: torch.Tensor | None = None) -> Node:
        """`like` is an example with the result's symbolic sizes."""
        node = self._module.graph.call_function(operator, arguments)
        value = self._values[node] = operator(*map_arg(arguments, self._values.get))
        node.meta["val"] = value if like is None else like
        return node

    def _placeholder(self, value: torch.Tensor, kind, target: str | None) -> Node:
        node = self._module.graph.placeholder(f"x{len(self._specs)}")
        node.meta["val"] = self._values[node] = value
        self._specs.append(signatures.InputSpec(kind, signatures.TensorArgument(node.name), target))
        return node

    def _finish(self, outputs: list[Node]) -> Traced:
        self._module.graph.output(tuple(outputs))
        kind = signatures.OutputKind.USER_OUTPUT
        specs = [
            signatures.OutputSpec(kind, signatures.TensorArgument(x.name), None) for x in outputs
        ]
        inputs, results = map(pytree.tree_structure, (self.inputs, self.expected))
        signature, weights = Signature(("inputs",), (inputs,), results), self._weights
        return Traced(self._module, self._specs, specs, signature, weights, frozenset(weights), {})


def chain(call: Recording, ops: int) -> list[Node]:
    x = call.input(4, 16)
    for index in range(ops // 4):
        x = call(aten.add.Tensor, call(aten.mul.Tensor, x, 0.5), index % 7)
        x = call(aten.neg.default, call(aten.abs.default, x))
    return [x]


def layers(call: Recording, ops: int) -> list[Node]:
    """Of a decoder in Llama's style. They share one table of angles."""

    def norm(x):
        square = call(aten.mean.dim, call(aten.pow.Tensor_Scalar, x, 2), [-1], True)
        scale = call(aten.rsqrt.default, call(aten.add.Tensor, square, 1e-6))
        return call(aten.mul.Tensor, call.weight(32), call(aten.mul.Tensor, x, scale))

    def linear(x):
        return call(aten.linear.default, x, call.weight(32, 32))

    def heads(x):
        return call(aten.transpose.int, call(aten.view.default, linear(x), [1, 4, 2, 16]), 1, 2)

    def rotated(x):
        low, high = (call(aten.slice.Tensor, x, 3, start, start + 8) for start in (0, 8))
        turned = call(aten.cat.default, [call(aten.neg.default, high), low], -1)
        terms = call(aten.mul.Tensor, x, cos), call(aten.mul.Tensor, turned, sin)
        return call(aten.add.Tensor, *terms)

    x, cos, sin = call.input(1, 4, 32), call.input(1, 1, 4, 16), call.input(1, 1, 4, 16)
    for _ in range(ops // 47):
        y = norm(x)
        attention = aten.scaled_dot_product_attention.default
        y = call(attention, rotated(heads(y)), rotated(heads(y)), heads(y))
        y = call(aten.reshape.default, call(aten.transpose.int, y, 1, 2), [1, 4, 32])
        y = norm(x := call(aten.add.Tensor, x, linear(y)))
        y = call(aten.mul.Tensor, call(aten.silu.default, linear(y)), linear(y))
        x = call(aten.add.Tensor, x, linear(y))
    return [x]


def fan_out(call: Recording, ops: int) -> list[Node]:
    """One value feeds every product and every elementwise operation."""
    x = total = call(aten.relu.default, call.input(4, 16))
    for _ in range(ops // 4):
        head = call(aten.relu.default, call(aten.linear.default, x, call.weight(16, 16)))
        total = call(aten.maximum.default, total, call(aten.mul.Tensor, head, x))
    return [total]


def inputs_outputs(call: Recording, ops: int) -> list[Node]:
    inputs = [call.input(4, 16) for _ in range(ops // 2)]
    return [call(aten.relu.default, call(aten.mul.Tensor, x, 2)) for x in inputs]


def views(call: Recording, ops: int) -> list[Node]:
    x = call(aten.relu.default, call.input(4, 16))
    for _ in range(ops // 4):
        x = call(aten.unsqueeze.default, call(aten.t.default, x), 0)
        x = call(aten.select.int, call(aten.expand.default, x, [2, -1, -1]), 0, 1)
    return [call(aten.mul.Tensor, x, 2)]


def writes(call: Recording, ops: int) -> list[Node]:
    """To the rows of an input, and to a temporary."""
    cache, x = call.input(64, 16), call(aten.relu.default, call.input(16))
    for index in range(ops // 4):
        row = call(aten.select.int, cache, 0, index % 64)
        x = call(aten.mul_.Tensor, call(aten.add_.Tensor, x, row), 0.5)
        call(aten.copy_.default, row, x)
    return [x, cache]


def symbols(call: Recording, ops: int) -> list[Node]:
    """Each input has a size of its own."""
    total = call.input(16)
    for _ in range(ops // 4):
        x = call.input(3, 16, any_rows=True)
        like = x.meta["val"]
        x = call(aten.relu.default, call(aten.mul.Tensor, x, 2, like=like), like=like)
        total = call(aten.add.Tensor, total, call(aten.sum.dim_IntList, x, [0]))
    return [total]


def slices(call: Recording, count: int) -> list[Node]:
    table = call.input(4, 24 * count)
    bounds = ((24 * index, 24 * index + 8 + index % 3 * 4) for index in range(count))
    return [call(aten.cat.default, [call(aten.slice.Tensor, table, 1, *b) for b in bounds], 1)]


def towers(call: Recording, count: int) -> list[Node]:
    def tower(width):
        operands = call.input(4, width), call.weight(16, width), call.weight(16)
        return call(aten.linear.default, *operands)

    return [call(aten.cat.default, [tower(8 + index % 3 * 8) for index in range(count)], 1)]


def sizes_from_data(call: Recording, ops: int) -> list[Node]:
    total, x = call.input(16), call.input(3, 16)
    for index in range(ops // 5):
        rows = call(aten.gt.Scalar, call(aten.select.int, x, 1, index % 16), index / ops)
        picked = call(aten.index.Tensor, x, [rows], like=call.some_rows(16))
        total = call(aten.add.Tensor, total, call(aten.sum.dim_IntList, picked, [0]))
    return [total]


BY_OPERATIONS = (chain, layers, fan_out, inputs_outputs, views, writes, symbols, sizes_from_data)
SIZES = {
    **dict.fromkeys(BY_OPERATIONS, (1_000, 10_000, 100_000)),
    slices: (500, 5_000),
    towers: (200, 2_000),
}
