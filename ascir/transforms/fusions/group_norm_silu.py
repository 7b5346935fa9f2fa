"""Each block of a diffusion U-Net has a GroupNorm with a SiLU after it."""

from ascir.dialects.npu.norms import GroupNormSiluOp
from ascir.patterns import Node, Plan, Stage, Value, either, fused, op, pattern, variables

x, groups, weight, bias, eps, cudnn = variables("x groups weight bias eps cudnn")
normed = op("aten.group_norm", x, groups, weight, bias, eps, cudnn)


@pattern(
    either(op("aten.silu", normed), normed * op("aten.sigmoid", normed)), stage=Stage.RECOGNISE
)
def group_norm_silu(
    root: Node, x: Value, groups: int, weight: Value, bias: Value, eps: float
) -> Plan:
    """Fuse a GroupNorm with the SiLU after it."""
    return fused(root, GroupNormSiluOp.plan(x, weight, bias, groups=groups, eps=eps))
