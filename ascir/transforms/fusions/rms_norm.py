"""RMSNorm may be written out or called. `1 + w` needs no case of its own: it is the weight."""

import math
from typing import Any

from ascir.dialects.npu.norms import RmsNormOp
from ascir.ir import sizes
from ascir.patterns import (
    Node,
    Plan,
    Stage,
    Term,
    Value,
    build,
    either,
    fused,
    numbers,
    op,
    pattern,
    require,
    variables,
)
from ascir.transforms.helpers import per_channel

_DEFAULT_EPS = 2**-23

x, weight, axes, normalized, given_eps = variables("x weight axes normalized given_eps")
eps, share = numbers("eps share")
squares = op(("aten.mean.dim", "aten.sum.dim_IntList"), x * x, axes, True, bind="reduction")
written_out = x * (share * squares + eps) ** -0.5
unweighted = op("aten.rms_norm", x, normalized, None, given_eps)


@pattern(
    either(
        written_out * weight,
        written_out,
        unweighted * weight,
        op("aten.rms_norm", x, normalized, weight, given_eps),
    ),
    casts=True,
    stage=Stage.RECOGNISE,
)
def rms_norm(
    root: Node,
    x: Value,
    weight: Term | None,
    eps: float | None,
    given_eps: float | None,
    reduction: Node | None,
    share: float,
    axes: Any,
    normalized: Any,
) -> Plan:
    """Recognise RMSNorm over the last axes, with or without a weight."""
    count = len(axes or ()) if reduction else len(normalized)
    channels = sizes.product(x.shape[x.rank - count :])
    if reduction:
        last = list(range(x.rank - count, x.rank))
        is_last = count and x.rank and sorted(axis % x.rank for axis in axes) == last
        require(is_last, "the mean is not over the last axis")
        expected = 1 if reduction.key == "aten.mean.dim" else channels
        is_mean = isinstance(expected, int) and math.isclose(share * expected, 1, rel_tol=1e-6)
        require(is_mean, "the squares are not averaged")
    else:
        eps = _DEFAULT_EPS if given_eps is None else given_eps
    if weight is not None and count > 1:
        require(weight.shape == x.shape[-count:], "the weight or bias is not one value a channel")
        weight = build.reshape(weight, (channels,))
    rows = build.reshape(x, (*x.shape[: x.rank - count], channels))
    dtype = root.result.dtype
    return fused(root, RmsNormOp.plan(rows, per_channel(weight, channels), eps=eps, dtype=dtype))
