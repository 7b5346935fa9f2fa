"""This pass gives `linear` a contiguous input, which the kernel before it can write directly."""

from collections.abc import Sequence

from ascir.dialects.torch import build
from ascir.ir import Term, layouts
from ascir.rewrite import Node, Rule, RulePass, exact_rule
from ascir.transforms.helpers import as_matrix
from ascir.transforms.matmuls import matmul_operands


class DenseInputs(RulePass):
    """Make a strided input of rank 3 or more contiguous before its matmul with a matrix."""

    name = "dense-inputs"

    def rules(self) -> Sequence[Rule]:
        return [dense_input]


@exact_rule("aten.linear", "aten.matmul")
def dense_input(node: Node) -> Term | None:
    """Copy the input, or ATen would broadcast the weight and add the bias in another launch."""
    x, weight, _ = matmul_operands(node)
    if x.rank < 3 or weight.rank != 2 or layouts.is_contiguous(x):
        return None
    is_folded = weight.is_constant and not node.target.has_cheap_dispatch
    is_flattened = node.key == "aten.matmul" or is_folded
    if is_flattened and layouts.view_strides(x.shape, x.strides, as_matrix(x.shape)):
        return None
    return node.changed(
        **{"input" if node.key == "aten.linear" else "self": build.contiguous(x)}
    ).result
