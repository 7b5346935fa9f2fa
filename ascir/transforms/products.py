"""The spellings of `x @ weight + bias` with a matrix for a weight."""

from __future__ import annotations

from dataclasses import dataclass

from ascir.plans import ops
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node, Value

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


def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    if x.rank > 2:
        return ops.aten("linear", x, ops.transpose(weight), bias)
    return ops.matmul(x, weight) if bias is None else ops.aten("addmm", bias, x, weight)
