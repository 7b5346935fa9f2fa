"""A residual add joins the norm after it. The sum is a second result, for the next residual."""

from typing import Any

from ascir.analysis.views import RESHAPE, users_below
from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.norms import AddLayerNormOp, AddRmsNormOp
from ascir.patterns import DType, Node, Plan, Stage, Value, build, require, rule
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.launches import launches_of, planned_launches
from ascir.targets.inventory import Quality
from ascir.targets.timing import Cost
from ascir.transforms.helpers import is_quantised, operand_of
from ascir.transforms.matmuls import MATMULS


def _is_widened(x: Value) -> bool:
    """Return whether a matmul takes it in f32, as a router does, which a kernel could write too."""

    def users(y: Value) -> list[Node]:
        return [user for user, _ in users_below(y, lambda node: node.key == RESHAPE)]

    casts = (n.result for n in users(x) if n.key == "aten._to_copy" and x.dtype.is_half)
    return any(n.key in MATMULS for y in casts if y.dtype is DType.f32 for n in users(y))


def _is_better_as_a_kernel(root: Node, *summands: Value) -> bool:
    """Return whether a kernel would spare a pass over a summand that outweighs its launch."""
    if not root.implementations().of_quality(Quality.KERNEL):
        return False
    if is_quantised(root.result) or _is_widened(root.result):
        return True
    speeds, spared = root.target.speeds, Cost()
    is_sandwiched = all(user.key == "aten.add.Tensor" for user in root.result.users)
    for summand in summands:
        if summand.is_only_used_once and (view := summand.made_by("aten.reshape")):
            summand = view.operands[0]
        node = summand.producer if summand.is_only_used_once and not summand.is_constant else None
        if node and node.key == "npu.combine" and not is_sandwiched:
            continue  # Two of the vendor's calls are as fast, and take rows of any width.
        if node and launches_of(node) and node.implementations().of_quality(Quality.KERNEL):
            spared += speeds.call(2 * bytes_of(summand))
    moved = 4 * bytes_of(root.result)
    return speeds.kernel(moved, speeds.memory_time(moved)).us < (speeds.call(moved) + spared).us


def _with_the_add(
    root: Node, total: Value, kind: type[FusedOp], *parameters: Any, eps: float
) -> Plan | None:
    summed = operand_of(total, "aten.reshape") or total
    if summed.shape[-1:] != total.shape[-1:] or not (summed is total or summed.is_only_used_once):
        return None
    if (add := summed.made_by("aten.add.Tensor")) is None or total.is_constant:
        return None
    left, right, alpha = add.args("self", "other", "alpha")
    if not isinstance(left, Value) or not isinstance(right, Value):
        return None
    require(alpha == 1, "the add has an alpha")
    require(root.result.dtype is total.dtype, "the norm changes the dtype")
    if _is_better_as_a_kernel(root, left, right):
        return None
    alike = (build.reshape(x, total.shape) if x.shape == summed.shape else x for x in (left, right))
    call = kind.plan(*alike, *parameters, eps=eps)
    chosen = root.implementations(call).require(Quality.KERNEL)
    require(len(planned_launches(chosen.terms)) == 1, "the vendor's operator would need copies")
    return Plan(
        {root.result: call.results[0], total: call.results[1]}, [kind.name.replace(".", "_")]
    )


@rule("npu.rms_norm", stage=Stage.LEFTOVERS)
def add_rms_norm(root: Node) -> Plan | None:
    """Fuse a residual add with the RMSNorm after it."""
    total, weight, eps, _ = root.args("x", "weight", "eps", "dtype")
    return _with_the_add(root, total, AddRmsNormOp, weight, eps=eps)


@rule("aten.layer_norm", stage=Stage.LEFTOVERS)
def add_layer_norm(root: Node) -> Plan | None:
    """Fuse a residual add with the LayerNorm after it."""
    total, axes, weight, bias = root.args("input", "normalized_shape", "weight", "bias")
    eps, _ = root.args("eps", "cudnn_enable")
    if len(axes) != 1:
        return None
    return _with_the_add(root, total, AddLayerNormOp, weight, bias, eps=eps)
