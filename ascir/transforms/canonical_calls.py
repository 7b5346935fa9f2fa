"""Casts, fills, selections, concatenations, reductions and 2-D products in one spelling each."""

from __future__ import annotations

from ascir.dialects.dtypes import represent
from ascir.dialects.literals import Device, TorchName
from ascir.dialects.types import TensorType
from ascir.plans import ops
from ascir.plans.refusal import require, required
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node
from ascir.rewrite.rule import respelling

_FILLS = {
    "aten.zeros": 0, "aten.zeros_like": 0, "aten.new_zeros": 0, "aten.zero": 0,
    "aten.ones": 1, "aten.ones_like": 1, "aten.new_ones": 1,
    "aten.full": "fill_value", "aten.full_like": "fill_value", "aten.new_full": "fill_value",
    "aten.scalar_tensor": "s", "aten.fill.Scalar": "value",
}  # fmt: skip


def _require_plain(node: Node) -> None:
    """The options of a factory or a copy that its result's type does not show are idle."""
    options = node.all_args()
    require(options.get("layout") in (None, TorchName("strided")), "the layout is not strided")
    require(options.get("device") in (None, Device()), "it names another device")
    require(not options.get("pin_memory"), "it pins memory")
    formats = (None, TorchName("preserve_format"))
    require(options.get("memory_format") in formats, "it asks for a memory format")


@respelling(
    *("aten.to.dtype", "aten.to.dtype_layout", "aten.to.device", "aten.to.other"),
    *("aten.type_as", "aten._to_copy"),
)
def cast(node: Node) -> Term | None:
    _require_plain(node)
    options, dtype = node.all_args(), node.result.dtype
    x: Term = options["self"]
    if x.dtype is dtype:
        return ops.aten("clone", x) if options.get("copy") or node.key == "aten._to_copy" else x
    result = ops.cast(x, dtype)
    return None if node.is_spelled_as(result) else result


@respelling("aten.square")
def square(node: Node) -> Term:
    return ops.aten("pow.Tensor_Scalar", node.arg("self"), 2)


@respelling("aten.lift_fresh_copy")
def fresh_copy(node: Node) -> Term:
    return ops.aten("clone", node.arg("self"))


@respelling(*_FILLS)
def fill(node: Node) -> Term | None:
    _require_plain(node)
    given, dtype = _FILLS[node.key], node.result.dtype
    value = node.arg(given) if isinstance(given, str) else given
    result = ops.full(node.result.shape, required(represent(value, dtype), "no constant"), dtype)
    return None if node.is_spelled_as(result) else result


@respelling(
    *("aten.where.ScalarSelf", "aten.where.ScalarOther", "aten.where.Scalar"),
    "aten.masked_fill.Scalar",
)
def where(node: Node) -> Term:
    dtype = node.result.dtype
    if node.key == "aten.masked_fill.Scalar":
        condition, *sides = node.args("mask", "value", "self")
    else:
        condition, *sides = node.args("condition", "self", "other")
    chosen, otherwise = (
        ops.cast(x, dtype) if isinstance(x, Term) else required(represent(x, dtype), "no constant")
        for x in sides
    )
    return ops.where(condition, chosen, otherwise, dtype)


@respelling("aten.cat", "aten.concat", "aten.concatenate", "aten.stack")
def concatenate(node: Node) -> Term | None:
    parts, dim = node.args("tensors", "dim")
    axis = dim % node.result.rank
    if node.key in ("aten.cat", "aten.stack"):
        return None if axis == dim else node.changed(dim=axis).result
    kind: TensorType = node.result.type
    return ops.aten("cat", parts, axis, gives=kind)


@respelling(
    *("aten.sum.dim_IntList", "aten.mean.dim", "aten.amax", "aten.amin"),
    *("aten.softmax.int", "aten._softmax"),
)
def reduction_axes(node: Node) -> Term | None:
    x, dim = node.args("self", "dim")
    if dim is None or x.rank == 0:
        return None
    axes = dim % x.rank if isinstance(dim, int) else tuple(sorted(d % x.rank for d in dim))
    return None if axes == dim else node.changed(dim=axes).result


@respelling("aten.matmul", "aten.linalg_matmul", "aten.linear")
def matrix_product(node: Node) -> Term | None:
    x, weight, *rest = node.all_args().values()
    if x.rank != 2 or weight.rank != 2:
        return None
    if node.key == "aten.linear":
        weight = ops.transpose(weight)
    bias = rest[0] if rest else None
    return ops.matmul(x, weight) if bias is None else ops.aten("addmm", bias, x, weight)


RULES = (cast, square, fresh_copy, fill, where, concatenate, reduction_axes, matrix_product)
