"""This pass gives `linear` a contiguous input, which the kernel before it can write directly."""

from ascir.dialects.torch import build
from ascir.ir import Term, layouts
from ascir.rewrite import Node, exact_rule, rule_pass
from ascir.transforms.helpers import as_matrix
from ascir.transforms.matmuls import matmul_operands


@exact_rule("aten.linear", "aten.matmul")
def dense_input(node: Node) -> Term | None:
    """Make a strided input of rank 3 or more contiguous before its matmul with a matrix.

    Otherwise ATen would broadcast the weight, and add the bias in another launch.
    """
    x, weight, _ = matmul_operands(node)
    if x.rank < 3 or weight.rank != 2 or layouts.is_contiguous(x):
        return None
    is_folded = weight.is_constant and not node.target.has_cheap_dispatch
    is_flattened = node.key == "aten.matmul" or is_folded
    if is_flattened and layouts.view_strides(x.shape, x.strides, as_matrix(x.shape)):
        return None
    name = "input" if node.key == "aten.linear" else "self"
    return node.changed(**{name: build.contiguous(x)}).result


DenseInputs = rule_pass("dense-inputs", dense_input)
