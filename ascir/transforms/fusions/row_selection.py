"""A `where` between whole rows and zeros moves after a matmul, where a kernel can fuse it."""

from ascir.analysis.views import PERMUTE, RESHAPE, peek_base, users_below, view_chain
from ascir.dialects.npu.matmul import MatmulAllReduceOp
from ascir.dialects.torch import collectives
from ascir.ir import layouts, sizes
from ascir.patterns import Node, Plan, Stage, Term, Value, build, rule
from ascir.transforms.helpers import is_broadcast, is_quantised
from ascir.transforms.matmuls import MATMULS, Matmul, matmul_of
from ascir.transforms.ranks import is_replicated, is_split, whole_addend

_MATMULS = (*MATMULS, "npu.weight_only_matmul")
_ALL_REDUCES = (collectives.ALL_REDUCE, MatmulAllReduceOp.name)


def _scales(node: Node) -> bool:
    return node.key == "aten.mul.Tensor" and len(node.operands) == 1


def _only_feeds_sums(x: Value) -> bool:
    # Some families normalise or scale attention's result before they add it to the residual.
    users = users_below(x, lambda node: node.key in ("npu.rms_norm", RESHAPE) or _scales(node))
    return all(user.key == "aten.add.Tensor" for user, _ in users)


def _selected(x: Value, is_root: bool = False) -> tuple[Term, Term] | None:
    """Return a flag for each row and the rows, if `x` views a `where` between rows and zeros."""
    keys = (RESHAPE, PERMUTE, "aten.contiguous")
    chain = view_chain(x, *keys, where=lambda y: y.is_only_used_once or (is_root and y is x))
    if not (where := chain.base.made_by("aten.where.self")) or not chain.base.is_only_used_once:
        return None
    condition, kept, otherwise = where.args("condition", "self", "other")
    if kept.type != chain.base.type or otherwise.contents.constant != 0:
        return None
    flags = chain.apply(build.expand(condition, kept.shape))
    # The condition's own strides are only predicted, so a 0 must be the stride of that expand.
    if is_broadcast(condition) or flags.strides[-1] != 0:
        return None
    return build.narrow(flags, flags.rank - 1, 0, 1), chain.apply(kept)


def _has_gaps(x: Term) -> bool:
    """Return whether it views what the target computes as a slice, such as padded heads."""
    source = peek_base(x, RESHAPE, PERMUTE)
    node = source.producer if isinstance(source, Value) else None
    way = node.implementations().best_call if node and node.key.startswith("npu.") else None
    return any(
        not layouts.is_contiguous(build.permute(y, layouts.order_of(y.shape, y.strides)))
        for y in (way.terms[:1] if way else ())
    )


def _after_merging_heads(root: Node) -> Plan | None:
    """Move the `where` after the reshape, where the kernel that quantises the rows can fuse it."""
    source, result = root.operands[0], root.result
    if source.shape[-1:] == result.shape[-1:] or not result.rank or not source.dtype.is_float:
        return None
    found = root.target.kernels and is_quantised(result) and _selected(result, is_root=True)
    return Plan({result: build.where(*found, 0, source.dtype)}) if found else None


def _movable(matmul: Matmul | None, result: Value) -> tuple[Term, Term] | None:
    """Return the flags and the rows, if a kernel after this result would absorb the `where`."""
    if matmul is None or not all(x.is_constant for x in matmul.parameters):
        return None
    found = _selected(matmul.x)
    is_absorbed = matmul.node.target.kernels and _only_feeds_sums(result)
    # Rows with gaps would need a copy, which the `where` makes as it stands.
    return found if found and is_absorbed and not _has_gaps(found[1]) else None


def _of_zeros(matmul: Matmul, **changes: Term | None) -> Term:
    """Plan the result for a row of zeros, at load. It is the bias, unless a weight is infinite."""
    return matmul.changed(x=build.full((1, matmul.x.shape[-1]), 0, matmul.x.dtype), **changes)


def _after_the_all_reduce(root: Node) -> Plan | None:
    """Move the `where` below the sum over the ranks too, if they all zero the same rows."""
    given, result = root.all_args(), root.result
    if root.key == MatmulAllReduceOp.name:
        is_plain = given["addend"] is None
        matmul = Matmul(root, given["input"], given["weight"], given["bias"]) if is_plain else None
    else:
        node = given["input"].made_by(*_MATMULS) if given["reduce_op"] == "sum" else None
        is_awaited = [user.key for user in result.users] == [collectives.WAIT]
        matmul = matmul_of(node) if node and is_awaited else None
        result = result.users[0].result if matmul else result
    if not (matmul and is_split(matmul.weight) and (found := _movable(matmul, result))):
        return None
    (rows, kept), bias = found, matmul.bias and whole_addend(matmul.bias)
    if not is_replicated(rows) or (matmul.bias and not bias):
        return None
    if matmul.node is root:
        summed: Term = root.changed(input=kept).result
    else:
        root.result.users[0].all_args()  # This makes the wait a part of the match.
        summed = build.all_reduce(matmul.changed(x=kept), group=given["group_name"])
    return Plan({result: build.where(rows, summed, _of_zeros(matmul, bias=bias), result.dtype)})


@rule(*_MATMULS, "aten.reshape", *_ALL_REDUCES, stage=Stage.COMBINE - 1)
def row_selection(root: Node) -> Plan | None:
    """Move the `where` that zeroes fully masked queries below attention's output projection."""
    if root.key == "aten.reshape":
        return _after_merging_heads(root)
    if root.key in _ALL_REDUCES:
        return _after_the_all_reduce(root)
    if (matmul := matmul_of(root)) is None or (found := _movable(matmul, root.result)) is None:
        return None
    (rows, kept), (inner, columns) = found, matmul.weight.shape
    if sizes.typical(columns) > 2 * sizes.typical(inner):
        return None
    of_zeros, of_kept = _of_zeros(matmul), matmul.changed(x=kept)
    return Plan({root.result: build.where(rows, of_kept, of_zeros, root.result.dtype)})
