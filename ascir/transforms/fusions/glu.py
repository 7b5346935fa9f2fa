"""These patterns fuse gated linear units. The vendor's operators take two halves of one tensor."""

from ascir.dialects.npu.activations import GluOp
from ascir.patterns import Node, Plan, Stage, Value, either, fused, op, pattern, variables
from ascir.transforms.helpers import half_of

gate, up, kind, dtype = variables("gate up kind dtype")


def _glu(root: Node, gate: Value, up: Value, activation: str) -> Plan | None:
    if not gate.shape == up.shape == root.result.shape:
        return None
    options = {"activation": activation, "dtype": root.result.dtype}
    match half_of(gate), half_of(up):
        case (whole, first, False), (other, second, False) if whole is other and first != second:
            return fused(root, GluOp.plan(whole, gate_first=first == 0, **options))
    return fused(root, GluOp.plan(gate, up, **options))


@pattern(
    either(op("aten.silu", gate) * up, gate * op("aten.sigmoid", gate) * up),
    casts=True,
    stage=Stage.GATE,
)
def swiglu(root: Node, gate: Value, up: Value) -> Plan | None:
    """Fuse SwiGLU, `silu(gate) * up`."""
    return _glu(root, gate, up, "silu")


@pattern(op("npu.gelu", gate, kind, dtype) * up, casts=True, stage=Stage.GATE)
def geglu(root: Node, gate: Value, up: Value, kind: str) -> Plan | None:
    """Fuse GeGLU, `gelu(gate) * up`."""
    return _glu(root, gate, up, kind)
