"""A `where` between whole rows and zeros moves after a matmul, where a kernel can fuse it."""

from ascir.analysis.views import PERMUTE, RESHAPE, peek_base, users_below, view_chain
from ascir.ir import layouts, sizes
from ascir.patterns import Node, Plan, Stage, Term, Value, build, rule
from ascir.transforms.helpers import is_broadcast, is_quantised
from ascir.transforms.matmuls import MATMULS, matmul_of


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


@rule(*MATMULS, "npu.weight_only_matmul", "aten.reshape", stage=Stage.COMBINE - 1)
def row_selection(root: Node) -> Plan | None:
    """Move the `where` that zeroes fully masked queries below attention's output projection."""
    if root.key == "aten.reshape":
        return _after_merging_heads(root)
    matmul = matmul_of(root)
    if matmul is None or not all(x.is_constant for x in matmul.parameters):
        return None
    if (found := _selected(matmul.x)) is None:
        return None
    (rows, kept), (inner, columns) = found, matmul.weight.shape
    is_absorbed = root.target.kernels and _only_feeds_sums(root.result)
    if not is_absorbed or sizes.typical(columns) > 2 * sizes.typical(inner):
        return None
    if _has_gaps(kept):
        return None  # The rows would need a copy, which the `where` makes as it stands.
    # This is computed once, at load. It is the bias, unless a weight is infinite.
    of_zeros = matmul.changed(x=build.full((1, inner), 0, kept.dtype))
    of_kept = matmul.changed(x=kept)
    return Plan({root.result: build.where(rows, of_kept, of_zeros, root.result.dtype)})
