"""This module reads and plans `x @ weight + bias` in any spelling, with a matrix for a weight."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ascir.dialects.torch import build
from ascir.ir import Refusal, TensorType, Term, require, terms_in
from ascir.rewrite import Node, Value
from ascir.rewrite.costs import cost_of_node
from ascir.targets.work import GROUPING_LOSS
from ascir.transforms.helpers import per_channel

MATMULS = ("aten.mm", "aten.addmm", "aten.matmul", "aten.linear")
QUANTIZED = {
    "npu.int8_matmul": ("weight", "offset", "scale", "bias"),
    "npu.weight_only_matmul": ("weight", "scale", "zero", "bias"),
    "npu.scaled_matmul": ("weight", "scale", "bias"),
}
"""The quantised matmuls, each with the arguments that have one entry for each column."""


@dataclass(frozen=True)
class Matmul:
    node: Node
    x: Value
    weight: Term
    """The weight as [inputs, outputs]."""
    bias: Term | None

    @property
    def by_column(self) -> dict[str, Any]:
        """The arguments that have one entry for each column, by name."""
        own = {name: self.node.arg(name) for name in QUANTIZED.get(self.node.key, ())}
        return own | {"weight": self.weight, "bias": self.bias}

    @property
    def parameters(self) -> list[Term]:
        return terms_in(self.by_column.values())

    def changed(self, **changes: Any) -> Term:
        """Plan the same matmul with another `x`, or with other parameters."""
        given = {"x": self.x, **self.by_column, **changes}
        if self.node.key not in QUANTIZED:
            return linear(**given)
        shape = (*given["x"].shape[:-1], given["weight"].shape[1])
        return self.node.changed([TensorType.of(shape, self.node.result.dtype)], **given).result


def matmul_operands(node: Node) -> tuple[Value, Value, Value | None]:
    """Return the input, the weight and the bias, as an ATen matmul of any spelling takes them."""
    given = node.all_args()
    if node.key == "aten.linear":
        return given["input"], given["weight"], given["bias"]
    if node.key == "aten.addmm":
        return given["mat1"], given["mat2"], given["self"]
    return given["self"], given["mat2" if "mat2" in given else "other"], None


def read_matmul(node: Node) -> Matmul:
    """Read a matmul with a matrix, or refuse. The bias may have any shape."""
    if node.key in QUANTIZED:
        given = node.all_args()
        return Matmul(node, given["x"], given["weight"], given["bias"])
    require(
        node.key != "aten.addmm" or node.args("alpha", "beta") == (1, 1), "alpha or beta is not 1"
    )
    x, weight, bias = matmul_operands(node)
    require(weight.rank == 2 and x.rank >= 2, "it is no matmul with a matrix")
    return Matmul(node, x, build.transpose(weight) if node.key == "aten.linear" else weight, bias)


def matmul_of(node: Node) -> Matmul | None:
    """Return the node as a matmul with a matrix, if any bias is one value for each column."""
    try:
        matmul = read_matmul(node)
    except Refusal:
        return None
    bias = matmul.bias
    return matmul if bias is None or bias.shape == matmul.weight.shape[1:] else None


def matmuls_under(add: Node, *keys: str) -> Iterator[tuple[Node, Any]]:
    """Yield each side of an `aten.add` that is one of these matmuls, with the other side."""
    left, right = add.args("self", "other")
    for side, addend in ((left, right), (right, left)):
        if isinstance(side, Value) and (node := side.made_by(*keys)):
            yield node, addend


def matmul_plus_bias(add: Node) -> Matmul | None:
    """Read an `aten.add` of a matmul and one value for each column as a matmul with a bias."""
    alpha = add.arg("alpha")
    for node, addend in matmuls_under(add, *MATMULS):
        side = node.result
        matmul = None if side.is_constant else matmul_of(node)
        if matmul is None or matmul.bias is not None or not isinstance(addend, Value):
            continue
        bias = per_channel(addend, side.shape[-1])
        if bias is not None and bias.shape == side.shape[-1:] and side.shape == add.result.shape:
            require(alpha == 1, "the add has an alpha")
            require(bias.dtype is side.dtype, "the bias has another dtype")
            return replace(matmul, bias=bias)
    return None


def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    if x.rank > 2:
        return build.aten("linear", x, build.transpose(weight), bias)
    return build.matmul(x, weight) if bias is None else build.aten("addmm", bias, x, weight)


def is_launch_bound(node: Node) -> bool:
    """Return whether the launch that grouping saves outweighs what it loses in arithmetic."""
    launch_us = node.target.speeds.launch_us
    return (GROUPING_LOSS - 1) * (cost_of_node(node).device_us - launch_us) <= launch_us
