"""The spellings of `x @ weight + bias` with a matrix for a weight."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ascir.dialects.torch import build
from ascir.ir import Refusal, TensorType, Term, require, terms_in
from ascir.rewrite import Node, Value
from ascir.rewrite.costs import cost_of_node
from ascir.targets.work import GROUPING_LOSS
from ascir.transforms.helpers import per_channel

PRODUCTS = ("aten.mm", "aten.addmm", "aten.matmul", "aten.linear")
QUANTIZED = {
    "npu.int8_matmul": ("weight", "offset", "scale", "bias"),
    "npu.weight_only_matmul": ("weight", "scale", "zero", "bias"),
}
"""Each with the arguments whose last axis is the columns."""


@dataclass(frozen=True)
class Product:
    node: Node
    x: Value
    weight: Term
    """As [inputs, outputs]."""
    bias: Term | None

    @property
    def parameters(self) -> list[Term]:
        names = QUANTIZED.get(self.node.key, ())
        return terms_in([self.node.args(*names), self.weight, self.bias])

    def of(self, x: Term) -> Term:
        """The same product of another input."""
        if self.node.key not in QUANTIZED:
            return linear(x, self.weight, self.bias)
        kind = TensorType.of((*x.shape[:-1], self.weight.shape[1]), self.node.result.dtype)
        return self.node.changed([kind], x=x).result


def read_product(node: Node) -> Product:
    """The bias is as the call has it, of any shape."""
    arguments = list(node.all_args().values())
    if node.key in QUANTIZED:
        return Product(node, *node.args("x", "weight", "bias"))
    if node.key == "aten.addmm":
        bias, x, weight, beta, alpha = arguments
        require(beta == alpha == 1, "alpha or beta is not 1")
    else:
        x, weight, bias = (*arguments, None)[:3]
    require(weight.rank == 2 and x.rank >= 2, "it is no matmul with a matrix")
    return Product(node, x, build.transpose(weight) if node.key == "aten.linear" else weight, bias)


def product_of(node: Node) -> Product | None:
    try:
        product = read_product(node)
    except Refusal:
        return None
    bias = product.bias
    return product if bias is None or bias.shape == product.weight.shape[1:] else None


def products_under(add: Node, *keys: str) -> Iterator[tuple[Node, Any]]:
    """Each side of an `aten.add` that is one of these products, with the other side."""
    left, right = add.args("self", "other")
    for side, addend in ((left, right), (right, left)):
        if isinstance(side, Value) and (node := side.made_by(*keys)):
            yield node, addend


def product_plus_bias(add: Node) -> Product | None:
    """The product that an `aten.add` gives one value for each column, with that as its bias."""
    alpha = add.arg("alpha")
    for node, addend in products_under(add, *PRODUCTS):
        side = node.result
        product = None if side.is_constant else product_of(node)
        if product is None or product.bias is not None or not isinstance(addend, Value):
            continue
        bias = per_channel(addend, side.shape[-1])
        if bias is not None and bias.shape == side.shape[-1:] and side.shape == add.result.shape:
            require(alpha == 1, "the add has an alpha")
            require(bias.dtype is side.dtype, "the bias has another dtype")
            return replace(product, bias=bias)
    return None


def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    if x.rank > 2:
        return build.aten("linear", x, build.transpose(weight), bias)
    return build.matmul(x, weight) if bias is None else build.aten("addmm", bias, x, weight)


def is_launch_bound(node: Node) -> bool:
    """Whether the launch that grouping saves the device outweighs what it loses in arithmetic."""
    launch_us = node.target.speeds.launch_us
    return (GROUPING_LOSS - 1) * (cost_of_node(node).device_us - launch_us) <= launch_us
