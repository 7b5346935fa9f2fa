"""A bias, or an inference BatchNorm, goes into the matmul or convolution before it."""

from ascir.ir import shapes
from ascir.patterns import DType, Node, Plan, Stage, Term, build, require, rule
from ascir.transforms.matmuls import MATMULS, linear, matmul_plus_bias, read_matmul

_CONVOLUTIONS = ("aten.conv1d", "aten.conv2d", "aten.conv3d", "aten.convolution")
_PADDED = tuple(f"{key}.padding" for key in _CONVOLUTIONS[:3])


@rule("aten.add.Tensor", stage=Stage.RECOGNISE + 1)
def matmul_bias(root: Node) -> Term | None:
    """Fold the add of a bias into the matmul before it."""
    matmul = matmul_plus_bias(root)
    return linear(matmul.x, matmul.weight, matmul.bias) if matmul else None


@rule("aten.batch_norm", "aten._native_batch_norm_legit_no_training", stage=Stage.RECOGNISE + 1)
def batch_norm(root: Node) -> Plan | None:
    """Fold an inference BatchNorm into the weights of the layer before it, at load."""
    norm = root.all_args()
    if (layer := norm["input"].made_by(*MATMULS, *_CONVOLUTIONS, *_PADDED)) is None:
        return None
    require(not norm.get("training"), "it is in training mode")
    require(not any(extra.users for extra in root.results[1:]), "its statistics are used")
    result, given = root.result, layer.all_args()
    if layer.key in MATMULS:
        matmul = read_matmul(layer)
        weight, bias, axis = matmul.weight, matmul.bias, 1
        require(result.rank == 2, "its channels are not the matmul's columns")
        is_row = bias is None or bias.shape == weight.shape[1:]
        require(is_row, "the matmul's bias is not one value a column")
    else:
        weight, bias, axis = given["weight"], given["bias"], 0
        require(not given.get("transposed"), "the convolution is transposed")
        require(weight.rank == result.rank, "the convolution has no batch axis")
    names = ("weight", "bias", "running_mean", "running_var")
    require(
        all(x is None or x.is_constant for x in (weight, bias, *map(norm.get, names))),
        "a weight is no constant",
    )
    # Eager counts their elements only, and they would broadcast here.
    require(all(x is None or x.rank == 1 for x in map(norm.get, names)), "a weight is no vector")
    # A channel with no variance has a large factor, and no rule sees the weights' values.
    is_lossy = result.dtype is DType.f16
    require(not is_lossy or root.fast_math, "folded f16 weights could overflow; it needs fast_math")
    notes = ["the folded f16 weights may overflow (fast_math)" if is_lossy else ""]

    wide = DType.f64 if result.dtype is DType.f64 else DType.f32
    gain, offset, mean, variance = (norm[name] and build.cast(norm[name], wide) for name in names)
    factor = build.aten("rsqrt", build.aten("add.Tensor", variance, norm["eps"]))
    factor = build.aten("mul.Tensor", factor, gain) if gain else factor
    bias = bias and build.cast(bias, wide)
    centred = build.aten("sub.Tensor", bias, mean) if bias else build.aten("neg", mean)
    scaled = build.aten("mul.Tensor", centred, factor)
    shifted = build.cast(
        build.aten("add.Tensor", scaled, offset) if offset else scaled, result.dtype
    )
    along = build.reshape(factor, shapes.with_size((1,) * weight.rank, axis, weight.shape[axis]))
    folded = build.cast(build.aten("mul.Tensor", build.cast(weight, wide), along), result.dtype)
    if layer.key in MATMULS:
        return Plan({result: linear(matmul.x, folded, shifted)}, notes)
    return Plan({result: layer.changed(weight=folded, bias=shifted).result}, notes)
