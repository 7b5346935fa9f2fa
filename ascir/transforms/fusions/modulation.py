"""These patterns fuse what a diffusion transformer's conditioning does to its hidden states."""

from typing import Any

from ascir.dialects.npu.norms import AdaLayerNormOp, GatedResidualOp
from ascir.patterns import Node, Plan, Stage, Value, either, fused, op, pattern, require, variables

x, y, gate, factor, shift = variables("x y gate factor shift")
axes, weight, bias, eps, cudnn = variables("axes weight bias eps cudnn")
normed = op("aten.layer_norm", x, axes, weight, bias, eps, cudnn)
update = op("aten.mul.Tensor", y, gate, bind="product")


@pattern(normed * factor + shift, casts=True, stage=Stage.RECOGNISE)
def ada_layer_norm(
    root: Node, x: Value, factor: Value, shift: Value, axes: Any, weight: Any, bias: Any, eps: float
) -> Plan:
    """Fuse a LayerNorm with a scale and a shift for each sample or each token."""
    require(len(axes) == 1, "the norm is not over the last axis alone")
    dtype = root.result.dtype
    return fused(root, AdaLayerNormOp.plan(x, factor, shift, weight, bias, eps=eps, dtype=dtype))


@pattern(
    either(op("aten.add.Tensor", x, update), op("aten.add.Tensor", update, x)),
    casts=True,
    stage=Stage.GATE + 1,
)
def gated_residual(root: Node, x: Any, y: Any, gate: Any, product: Node) -> Plan | None:
    """Fuse a gated residual, `x + y * gate`, on hidden states."""
    result = root.result
    if not all(isinstance(z, Value) and z.rank and z.dtype.is_float for z in (x, y, gate)):
        return None
    if result.rank < 3 or x.shape != result.shape or result.shape not in (y.shape, gate.shape):
        return None
    dtypes = {"product": product.result.dtype, "dtype": result.dtype}
    return fused(root, GatedResidualOp.plan(x, y, gate, **dtypes))
