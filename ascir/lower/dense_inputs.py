"""Gives `linear` a contiguous input, which the kernel before it can then write directly."""

from collections.abc import Sequence

from ascir.dialects.torch import build
from ascir.ir import Term, layouts, sizes
from ascir.rewrite import Node, Rule, RulePass, exact_rule


class DenseInputs(RulePass):
    """Make a strided input of rank 3 or more contiguous before its matmul with a matrix."""

    name = "dense-inputs"

    def rules(self) -> Sequence[Rule]:
        return [dense_input]


@exact_rule("aten.linear", "aten.matmul")
def dense_input(node: Node) -> Term | None:
    """ATen would broadcast the weight for a batched product, and add the bias in another launch."""
    (name, x), (_, weight), *_ = node.all_args().items()
    if x.rank < 3 or weight.rank != 2 or layouts.is_contiguous(x):
        return None
    rows = (sizes.product(x.shape[:-1]), x.shape[-1])
    is_folded = weight.is_constant and not node.target.has_cheap_dispatch
    is_flattened = node.key == "aten.matmul" or is_folded
    if is_flattened and layouts.view_strides(x.shape, x.strides, rows):
        return None
    return node.changed(**{name: build.contiguous(x)}).result
