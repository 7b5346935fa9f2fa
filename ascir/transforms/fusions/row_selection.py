"""A choice between whole rows and zeros moves behind a matmul, where a kernel can take it in."""

from ascir.ir import sizes
from ascir.patterns import Node, Plan, Stage, Term, Value, build, rule
from ascir.transforms.helpers import is_quantised, viewed, viewed_alike
from ascir.transforms.matmuls import MATMULS, matmul_of


def _by_row(condition: Term, shape: sizes.Shape, views: list[Node]) -> Term | None:
    """One element of the condition for each row of the viewed tensor, if it has no more."""
    rows = viewed_alike(build.expand(condition, shape), views)
    # The condition's own strides are only predicted, so this must be the stride of that expand.
    is_dense = all(
        n == 1 or s != 0 for n, s in zip(condition.shape, condition.strides, strict=True)
    )
    if not is_dense or rows.strides[-1] != 0:
        return None
    return build.narrow(rows, rows.rank - 1, 0, 1)


def _is_or_feeds_a_sum(node: Node) -> bool:
    """Some families normalise attention's result before they add it to the residual."""
    if node.key in ("npu.rms_norm", "aten.reshape"):
        return all(map(_is_or_feeds_a_sum, node.result.users))
    return node.key == "aten.add.Tensor"


def _selected(x: Value, views: list[Node]) -> tuple[Term, Term] | None:
    """Whether each row is kept, and the rows, if behind views they are chosen against zeros."""
    while x.is_only_used_once and (
        view := x.made_by("aten.reshape", "aten.permute", "aten.contiguous")
    ):
        views.append(view)
        x = viewed(view)
    if (where := x.made_by("aten.where.self")) is None or not x.is_only_used_once:
        return None
    condition, kept, otherwise = where.all_args().values()
    if kept.type != x.type or otherwise.contents.constant != 0:
        return None
    rows = _by_row(condition, x.shape, views)
    return None if rows is None else (rows, viewed_alike(kept, views))


def _behind_the_merged_heads(root: Node) -> Plan | None:
    """There the kernel that quantises the rows can choose too."""
    source = viewed(root)
    if (
        source.shape[-1:] == root.result.shape[-1:]
        or not root.result.rank
        or not source.dtype.is_float
    ):
        return None
    if (
        not root.target.kernels
        or not is_quantised(root.result)
        or not (found := _selected(source, [root]))
    ):
        return None
    return Plan({root.result: build.where(*found, 0, source.dtype)})


@rule(*MATMULS, "npu.weight_only_matmul", "aten.reshape", stage=Stage.COMBINE - 1)
def row_selection(root: Node) -> Plan | None:
    """Move the `where` that zeroes fully masked queries below attention's output projection."""
    if root.key == "aten.reshape":
        return _behind_the_merged_heads(root)
    matmul = matmul_of(root)
    if matmul is None or not all(x.is_constant for x in matmul.parameters):
        return None
    if (found := _selected(matmul.x, [])) is None:
        return None
    (rows, kept), (inner, columns) = found, matmul.weight.shape
    is_absorbed = root.target.kernels and all(map(_is_or_feeds_a_sum, root.result.users))
    if not is_absorbed or sizes.typical(columns) > 2 * sizes.typical(inner):
        return None
    # Computed once, at load. It is the bias, unless a weight is infinite.
    of_zeros = matmul.of(build.full((1, inner), 0, kept.dtype))
    return Plan({root.result: build.where(rows, matmul.of(kept), of_zeros, root.result.dtype)})
