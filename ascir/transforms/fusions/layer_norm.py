"""A LayerNorm that is written out becomes the call, which the later patterns build on."""

from typing import Any

from ascir.patterns import (
    Node,
    Stage,
    Term,
    Value,
    bindings_of,
    build,
    either,
    numbers,
    op,
    pattern,
    require,
    variables,
)
from ascir.transforms.helpers import per_channel

x, centred, weight, bias, axes = variables("x centred weight bias axes")
(eps,) = numbers("eps")
variance = either(
    op("aten.mean.dim", centred * centred, axes, True),
    op("aten.var.dim", x, axes, False, True),
    op("aten.var.correction", x, axes, correction=0, keepdim=True),
)
normed = centred * (variance + eps) ** -0.5
centring = x - op("aten.mean.dim", x, axes, True)
affine = either(normed * weight + bias, normed * weight, normed)


@pattern(affine, casts=True, stage=Stage.RECOGNISE - 1, near="aten.mean.dim")
def layer_norm(
    root: Node,
    centred: Value,
    x: Value | None,
    weight: Value | None,
    bias: Value | None,
    axes: Any,
    eps: float,
) -> Term | None:
    """Recognise a LayerNorm over the last axis that is written with a mean and a variance."""
    if (found := next(bindings_of(centring, centred, casts=True), None)) is None:
        return None
    source, result = found["x"], root.result
    if any(z is not None and z.dtype is not result.dtype for z in (source, weight, bias)):
        return None
    require(x is None or x is source, "the variance is of another tensor")
    last = ((-1,), (source.rank - 1,))
    require(source.rank and axes in last and found["axes"] in last, "it is not over the last axis")
    in_step = centred.dtype in (result.dtype, result.dtype.arithmetic)
    require(in_step, f"it centres in {centred.dtype}")
    require(result.shape == source.shape, "the weight enlarges the result")
    channels = source.shape[-1]
    parameters = [per_channel(z, channels) for z in (weight, bias)]
    if any(z is not None and z.shape != (channels,) for z in parameters):
        return None  # A modulation. The norm inside it is matched by itself.
    return build.aten("layer_norm", source, (channels,), *parameters, eps, gives=result.type)
