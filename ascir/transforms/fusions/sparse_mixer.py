"""SparseMixer routes by two maxima in turn, in place of a top-k."""

import math
from typing import Any

from ascir.dialects.npu.gates import SparseMixerOp
from ascir.patterns import (
    DType,
    Node,
    Plan,
    Stage,
    Value,
    bindings_of,
    numbers,
    op,
    require,
    rule,
    variables,
)
from ascir.targets.inventory import Quality

logits, left, place, lowest, dim = variables("logits left place lowest dim")
(threshold,) = numbers("threshold")
top = op("aten.max.dim", left, dim, True, bind="top")
size = op("aten.clamp.Tensor", op("aten.abs", logits), top)
is_far = op(
    "aten.gt.Scalar", op("aten.div.Tensor", op("aten.sub.Tensor", top, logits), size), threshold
)
near = op("aten.where.self", is_far, lowest, left)
share = op("aten.gather", op("aten.softmax.int", near, 1), dim, place)


def _pick(weight: Value, index: Value) -> Any:
    """Return the bindings, if these are the weight and the index of the best expert left."""
    for found in bindings_of(share, weight):
        is_ours = found["place"] is index is found["top"].results[1] and found["dim"] in (1, -1)
        if is_ours and found["lowest"].contents.constant == -math.inf:
            return found
    return None


@rule("npu.checked_index", stage=Stage.RECOGNISE)
def sparse_mixer(root: Node) -> Plan | None:
    """Fuse a router that picks two experts in turn, and weights each among those near it."""
    ids, _, limit, dtype = root.args("index", "lowest", "limit", "dtype")
    joined = ids.made_by("aten.cat")
    if not joined or joined.arg("dim") != 1 or ids.shape[1:] != (2,) or dtype is not DType.i32:
        return None
    indices = joined.arg("tensors")
    gathers = (node for node in indices[0].users if node.key == "aten.gather")
    weights = next((n for x in gathers for n in x.result.users if n.key == "aten.cat"), None)
    if weights is None or weights.arg("dim") != 1 or len(weights.operands) != len(indices):
        return None
    picks = list(map(_pick, weights.arg("tensors"), indices))
    if len(picks) != 2 or not all(picks):
        return None
    (first, second), scores = picks, picks[0]["logits"]
    removed = second["left"].made_by("aten.scatter.value")
    without = removed and removed.args("self", "dim", "index", "value")
    is_in_turn = without in ((scores, axis, indices[0], -math.inf) for axis in (1, -1))
    require(
        first["left"] is scores is second["logits"] and is_in_turn, "it picks from other logits"
    )
    require(first["threshold"] == second["threshold"], "the two picks have different thresholds")
    require(root.bounds.at_most(scores.shape[1], limit), "an id may name no expert")
    call = SparseMixerOp.plan(scores, threshold=first["threshold"])
    root.implementations(call).require(Quality.LOOP_KERNEL)
    replaced = weights.result, root.result
    return Plan(dict(zip(replaced, call.results, strict=True)), delays_users=True)
