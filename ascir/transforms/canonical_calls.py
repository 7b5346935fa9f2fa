"""These rules give casts, fills, selections, joins, reductions and matmuls one spelling each."""

from typing import Any

from ascir.analysis.views import EXPAND, RESHAPE, view_chain, view_of
from ascir.dialects.torch import build
from ascir.dialects.torch.facts import Fact, facts_of
from ascir.ir import (
    Device,
    DType,
    TensorType,
    Term,
    TorchName,
    represent,
    require,
    required,
    shapes,
    sizes,
)
from ascir.rewrite import Node, Plan, Value, exact_rule
from ascir.transforms.matmuls import linear, matmul_of, matmul_operands

_FILLS = {
    "aten.zeros": 0, "aten.zeros_like": 0, "aten.new_zeros": 0, "aten.zero": 0,
    "aten.ones": 1, "aten.ones_like": 1, "aten.new_ones": 1,
    "aten.full": "fill_value", "aten.full_like": "fill_value", "aten.new_full": "fill_value",
    "aten.scalar_tensor": "s", "aten.fill.Scalar": "value",
}  # fmt: skip


def _require_plain(node: Node) -> None:
    """Refuse a factory or a copy with an option that its result's type does not show."""
    options = node.all_args()
    require(options.get("layout") in (None, TorchName("strided")), "the layout is not strided")
    require(options.get("device") in (None, Device()), "it names another device")
    require(not options.get("pin_memory"), "it pins memory")
    formats = (None, TorchName("preserve_format"))
    require(options.get("memory_format") in formats, "it asks for a memory format")


@exact_rule(
    *("aten.to.dtype", "aten.to.dtype_layout", "aten.to.device", "aten.to.other"),
    *("aten.type_as", "aten._to_copy"),
)
def cast(node: Node) -> Term | None:
    _require_plain(node)
    options, dtype = node.all_args(), node.result.dtype
    if not isinstance(x := options["self"], Value):  # Eager takes a number for a tensor here.
        return None
    if x.dtype is dtype:
        return build.aten("clone", x) if options.get("copy") or node.key == "aten._to_copy" else x
    if dtype.is_integer and x.made_by("aten.full") and x.contents.constant == 0:
        return build.full(x.shape, 0, dtype)
    result = build.cast(x, dtype)
    return None if node.is_spelled_as(result) else result


@exact_rule("aten.square")
def square(node: Node) -> Term:
    return build.aten("pow.Tensor_Scalar", node.arg("self"), 2)


@exact_rule("aten.mul.Tensor", "aten.mul.Scalar", "aten.div.Tensor", "aten.div.Scalar")
def by_one(node: Node) -> Term | None:
    x, factor = node.args("self", "other")
    is_idle = isinstance(x, Value) and type(factor) in (int, float) and factor == 1
    return x if is_idle and x.type == node.result.type and x.dtype.kind != "complex" else None


@exact_rule("aten.lift_fresh_copy")
def fresh_copy(node: Node) -> Term:
    return build.aten("clone", node.arg("self"))


def _require_no_gradient(node: Node, overwritten: Value) -> None:
    """Refuse to drop an overwritten tensor: autograd gives it zeros, but None if unread."""
    if node.is_differentiated and overwritten.dtype.kind in ("float", "complex"):
        maker = overwritten.producer.key if overwritten.producer else ""
        is_blank = maker == "aten.full" or Fact.BLANK in facts_of(maker)
        require(is_blank, "what is overwritten has zeros for a gradient")


@exact_rule(*_FILLS)
def fill(node: Node) -> Term | None:
    _require_plain(node)
    if node.key in ("aten.zero", "aten.fill.Scalar"):
        _require_no_gradient(node, node.arg("self"))
    given, dtype = _FILLS[node.key], node.result.dtype
    value = node.arg(given) if isinstance(given, str) else given
    result = build.full(node.result.shape, required(represent(value, dtype), "no constant"), dtype)
    return None if node.is_spelled_as(result) else result


@exact_rule(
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
        build.cast(x, dtype)
        if isinstance(x, Term)
        else required(represent(x, dtype), "no constant")
        for x in sides
    )
    return build.where(condition, chosen, otherwise, dtype)


@exact_rule("aten.cat", "aten.concat", "aten.concatenate", "aten.stack")
def concatenate(node: Node) -> Term | None:
    parts, dim = node.args("tensors", "dim")
    axis = dim % node.result.rank
    if node.key in ("aten.cat", "aten.stack"):
        return None if axis == dim else node.changed(dim=axis).result
    return build.aten("cat", parts, axis, gives=node.result.type)


@exact_rule(
    *("aten.sum.dim_IntList", "aten.mean.dim", "aten.amax", "aten.amin"),
    *("aten.softmax.int", "aten._softmax"),
)
def reduction_axes(node: Node) -> Term | None:
    x, dim = node.args("self", "dim")
    if dim is None or x.rank == 0:
        return None
    axes = dim % x.rank if isinstance(dim, int) else tuple(sorted(d % x.rank for d in dim))
    return None if axes == dim else node.changed(dim=axes).result


@exact_rule("aten.matmul", "aten.linalg_matmul", "aten.linear")
def matmul_of_matrices(node: Node) -> Term | None:
    x, weight, bias = matmul_operands(node)
    if x.rank != 2 or weight.rank != 2:
        return None
    return linear(x, build.transpose(weight) if node.key == "aten.linear" else weight, bias)


@exact_rule("aten.bmm")
def matmul_with_one_matrix(node: Node) -> Term | None:
    """Undo the repeat of a weight that decomposition makes where it cannot flatten the batch."""
    x, weights = node.args("self", "mat2")
    repeat = view_of(weights, EXPAND)
    is_one = repeat and repeat.source.shape == weights.shape[1:]
    return build.matmul(x, repeat.source) if repeat and is_one else None


@exact_rule("aten.native_layer_norm", "aten.native_group_norm")
def norm_without_statistics(node: Node) -> Plan | None:
    if any(statistic.users for statistic in node.results[1:]):
        return None
    given = node.all_args()
    x, weight, bias, eps = (given[name] for name in ("input", "weight", "bias", "eps"))
    over = given.get("group") or given["normalized_shape"]
    name = node.key.removeprefix("aten.native_")
    return Plan({node.result: build.aten(name, x, over, weight, bias, eps, gives=node.result.type)})


@exact_rule("aten.reshape")
def unflattened_matmul(node: Node) -> Term | None:
    """Restore a matmul of higher rank, which decomposition writes with flattened operands."""
    flat, shape = node.args("self", "shape")
    matmul = flat.made_by("aten.bmm", "aten.mm", "aten.addmm")
    if matmul is None or node.result.rank <= flat.rank or not flat.is_only_used_by(node):
        return None

    def unflattened(x: Value) -> Value:
        return view_chain(view_chain(x, RESHAPE, limit=1).base, "aten.clone", limit=1).base

    if matmul.key == "aten.bmm":
        left, right = map(unflattened, matmul.args("self", "mat2"))
        fits = (*left.shape[:-1], *right.shape[-1:]) == shape and right.shape[:-2] == shape[:-2]
        return build.matmul(left, right) if fits and shape[-2:] == flat.shape[1:] else None
    if (found := matmul_of(matmul)) is None or shape[-1] != flat.shape[-1]:
        return None
    x = unflattened(found.x)
    fits = x.shape == (*shape[:-1], found.x.shape[-1])
    return linear(x, found.weight, found.bias) if fits else None


@exact_rule("aten.repeat_interleave.self_int")
def repeat_interleave(node: Node) -> Term | None:
    x, times, dim, _ = node.args("self", "repeats", "dim", "output_size")
    is_plain = dim is not None and x.rank and isinstance(times, int) and times > 1
    require(is_plain, "it is no plain repeat")
    return build.repeat_interleave(x, dim % x.rank, times)


@exact_rule("aten.index.Tensor")
def index_of_everything(node: Node) -> Term | None:
    """Turn `x[arange(m)[:, None], arange(n)]`, which a vmapped mask gives, into a copy."""
    x, indices = node.args("self", "indices")
    shape, axes = node.result.shape, []
    if len(indices) != x.rank or not all(i and i.dtype is DType.i64 for i in indices):
        return None
    for size, index in zip(x.shape, indices, strict=True):
        function = shapes.broadcasts_to(index.shape, shape) and index.contents.affine
        if not function or function.offset != 0 or not {*function.scales} <= {0, 1}:
            return None
        walked = [axis - index.rank for axis, scale in enumerate(function.scales) if scale]
        if [index.shape[axis] for axis in walked] != ([] if size == 1 else [size]):
            return None
        axes += walked
    in_order = axes == [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    return build.aten("clone", build.reshape(x, shape)) if in_order else None


@exact_rule("aten.embedding")
def repeated_lookup(node: Node) -> Term | None:
    """Look repeated constant ids up once. BERT would hold its token types for each row."""
    repeat = view_of(node.arg("indices"), EXPAND)
    is_added = all(user.key == "aten.add.Tensor" for user in node.result.users)
    if not (repeat and is_added and node.result.is_constant) or 0 in node.result.shape:
        return None
    once = repeat.source
    kind = TensorType.of((*once.shape, node.result.shape[-1]), node.result.dtype)
    return build.expand(node.changed([kind], indices=once).result, node.result.shape)


@exact_rule("aten.slice_scatter")
def covering_writes(node: Node) -> Term | None:
    """Turn slice writes that leave nothing of their target into a concatenation."""
    if node.result.rank == 0:
        return None
    pieces: dict[tuple[Any, ...], Term] = {}
    axis, write = node.arg("dim") % node.result.rank, node
    while write is not None and len(pieces) < 8:
        base, source, dim, start, end, step = write.args(
            "self", "src", "dim", "start", "end", "step"
        )
        if (
            dim % base.rank != axis
            or source.dtype is not base.dtype
            or not isinstance(start or 0, int)
            or not (isinstance(step, int) and step > 0)
        ):
            return None
        copied = copy.all_args()["src"] if (copy := source.made_by("aten.copy")) else None
        if isinstance(copied, Value) and copied.shape == source.shape:
            both_float = copied.dtype.is_float and source.dtype.is_float
            if both_float or copied.dtype is source.dtype:
                source = build.cast(copied, source.dtype)
        pieces.setdefault((start or 0, end, step), source)
        ordered = sorted(pieces, key=lambda piece: piece[0])
        parts = [pieces[piece] for piece in ordered]
        if order := shapes.covers(ordered, base.shape[axis]):
            _require_no_gradient(node, base)
        if order == "consecutive" or (order and len(parts) == 1):
            return build.cat(parts, axis)
        if order == "interleaved":
            return build.reshape(build.aten("stack", tuple(parts), axis + 1), base.shape)
        write = base.made_by("aten.slice_scatter")
    return None


@exact_rule("aten.slice_scatter")
def partial_write(node: Node) -> Term | None:
    """Turn a write of half an axis or more into a concatenation with what it leaves."""
    base, source, dim, start, _, step = node.args("self", "src", "dim", "start", "end", "step")
    if base.rank == 0 or step != 1 or source.dtype is not base.dtype:
        return None
    axis, start, at_most = dim % base.rank, start or 0, node.bounds.at_most
    size, length = base.shape[axis], source.shape[axis]
    # A write that others complete is left to `covering_writes`.
    is_chained = any(x.key == node.key for x in node.result.users) or base.made_by(node.key)
    if is_chained or length == size or 2 * sizes.typical(length) < sizes.typical(size):
        return None
    require(at_most(0, start) and at_most(start + length, size), "it may lie outside its target")
    before, after = (0, start), (start + length, size - start - length)
    head, tail = (
        [build.narrow(base, axis, *span)] if span[1] != 0 else [] for span in (before, after)
    )
    return build.cat([*head, source, *tail], axis)
