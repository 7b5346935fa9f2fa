"""A projection to one number that only scales its row needs no launch of its own."""

from ascir.dialects.npu.matmul import RowDotOp
from ascir.patterns import Node, Stage, Term, Value, rule
from ascir.targets.inventory import Quality
from ascir.transforms.matmuls import MATMULS, matmul_of


def _scales_rows(x: Value, like: Value) -> bool:
    """Return whether only its sigmoid is used, to multiply rows that have the shape of `like`."""
    for key in ("aten.sigmoid", "aten.mul.Tensor"):
        if len(x.users) != 1 or x.users[0].key != key:
            return False
        x = x.users[0].result
    return x.shape == like.shape


@rule(*MATMULS, stage=Stage.COMBINE - 1)
def row_gate(root: Node) -> Term | None:
    """Compute the gate of a shared expert, a matmul with one column, in the kernel that uses it."""
    if root.result.shape[-1:] != (1,) or root.is_differentiated or not root.target.kernels:
        return None
    matmul = matmul_of(root)
    if matmul is None or matmul.bias or not _scales_rows(root.result, matmul.x):
        return None
    call = RowDotOp.plan(matmul.x, matmul.weight)
    root.implementations(call).require(Quality.KERNEL)
    return call.result
