"""Three functions are called GELU. They differ by up to 0.02, so each keeps its kind."""

import math

from ascir.dialects.npu.activations import GeluOp
from ascir.patterns import Node, Plan, Stage, Value, either, fused, op, pattern, variables
from ascir.targets.inventory import Quality

x, approximate = variables("x approximate")
cubic = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)


@pattern(
    either(
        op("aten.gelu", x, approximate),
        0.5 * x * (1 + op("aten.erf", x / math.sqrt(2))),
        0.5 * x * (1 + op("aten.tanh", cubic, bind="tanh")),
        x * op("aten.sigmoid", 2 * cubic, bind="tanh"),
        x * op("aten.sigmoid", 1.702 * x, bind="quick"),
    ),
    casts=True,
    stage=Stage.RECOGNISE,
)
def gelu(
    root: Node, x: Value, approximate: str | None, tanh: Node | None, quick: Node | None
) -> Plan:
    """Recognise GELU in its erf, tanh and quick forms."""
    kind = "quick" if quick else "tanh" if tanh or approximate == "tanh" else "erf"
    dtype = root.result.dtype
    if root.fast_math and kind != "quick":
        lossy = GeluOp.plan(x, kind="quick", dtype=dtype)
        if root.implementations(lossy).of_quality(Quality.VENDOR):
            return fused(root, lossy, f" for {kind} GELU, up to 0.021 off (fast_math)")
    return fused(root, GeluOp.plan(x, kind=kind, dtype=dtype))
