"""The spellings of `x @ weight + bias` with a matrix for a weight."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ascir.plans import ops
from ascir.plans.refusal import require
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node, Value
from ascir.transforms.helpers import per_channel

PRODUCTS = ("aten.mm", "aten.addmm", "aten.matmul", "aten.linear")


@dataclass(frozen=True)
class Product:
    node: Node
    x: Value
    weight: Term
    """As [inputs, outputs]."""
    bias: Term | None


def product_of(node: Node) -> Product | None:
    arguments = list(node.all_args().values())
    if node.key == "aten.addmm":
        bias, x, weight, beta, alpha = arguments
        if not beta == alpha == 1:
            return None
    else:
        x, weight, bias = (*arguments, None)[:3]
    if weight.rank != 2 or x.rank < 2:
        return None
    if node.key == "aten.linear":
        weight = ops.transpose(weight)
    return (
        Product(node, x, weight, bias) if bias is None or bias.shape == weight.shape[1:] else None
    )


def product_plus_bias(add: Node) -> Product | None:
    """The product that an `aten.add` gives one value for each column, with that as its bias."""
    left, right, alpha = add.args("self", "other", "alpha")
    for side, addend in ((left, right), (right, left)):
        node = side.made_by(*PRODUCTS) if isinstance(side, Value) else None
        product = product_of(node) if node and not side.is_constant else None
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
        return ops.aten("linear", x, ops.transpose(weight), bias)
    return ops.matmul(x, weight) if bias is None else ops.aten("addmm", bias, x, weight)
