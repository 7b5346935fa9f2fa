"""A choice of experts is fused if its ids only feed `npu.route`. Any other keeps eager's ties."""

from ascir.analysis.views import RESHAPE, base_of, users_below
from ascir.dialects.npu.fused import FLOATS
from ascir.dialects.npu.gates import Gate, GateOp, SigmoidGateOp, SoftmaxGateOp
from ascir.patterns import (
    Call,
    DType,
    Node,
    Plan,
    Stage,
    Term,
    Value,
    build,
    require,
    rule,
)
from ascir.rewrite.matching.expressions import CAST
from ascir.targets.inventory import Quality
from ascir.transforms.routers import SOFTMAX, read_router

_ARITHMETIC = ("aten.add.Tensor", "aten.mul.Tensor", "aten.div.Tensor", "aten._to_copy")
_LOOP = (
    "the experts run as written, one after another; load the model with "
    "experts_implementation='grouped_mm', or 'batched_mm' outside bf16"
)


def _readers(x: Value) -> set[str]:
    """Return the operations that read the value, in any shape."""
    return {user.key for user, _ in users_below(x, lambda node: node.key == RESHAPE)}


def _routed(ids: Value) -> Value | None:
    """Return the ids' cast to i32, if routing is all that reads it."""
    casts = (node for node in ids.users if node.key == "aten._to_copy")
    routed = (n for n in casts if _readers(n.result) == {"npu.route"})
    return next((node.result for node in routed if node.args("self", "dtype")), None)


def _ignores_the_order(weights: Value) -> bool:
    """Return whether they only reach `npu.combine`, by steps that treat a token's alike."""
    cone, nodes, pending = {weights}, set[Node](), [weights]
    while pending:
        x = pending.pop()
        for node in x.users:
            if node.key == "npu.combine" and node.operands[2] is x:
                continue
            is_total = node.key == "aten.sum.dim_IntList" and node.arg("dim") == (1,)
            if node.key in _ARITHMETIC or is_total:
                if x.rank != 2 or x.shape[0] != weights.shape[0]:
                    return False
            elif node.key != "aten.reshape":
                return False
            if node not in nodes and not is_total:
                nodes.add(node)
                cone.add(node.result)
                pending.append(node.result)
    return all(x in cone or x.shape[-1:] in ((), (1,)) for n in nodes for x in n.operands)


def _vendor_form(gate: Gate) -> Call | None:
    """Plan the special case that the gate is, if any. Its weights may have another dtype."""
    plain = Gate(gate.logits, k=gate.k, dtype=gate.dtype)
    if gate == plain._replace(scoring="softmax"):
        return SoftmaxGateOp.plan(gate.logits, k=gate.k)
    options = {name: getattr(gate, name) for name in ("bias", "groups", "kept", "factor", "eps")}
    if gate == plain._replace(scoring="sigmoid", renormalises=True, **options):
        return SigmoidGateOp.plan(build.cast(gate.logits, DType.f32), k=gate.k, **options)
    return None


def _best_reading(root: Node, readings: list[tuple[Gate, Value]]) -> tuple[Gate, Value, Call]:
    """Choose the most steps that an operator of the vendor's takes, or else all for a kernel.

    The vendor's costs the host half as much, and the kernel of the weighted sum can do the rest.
    """
    whole, weights = readings[-1]
    general = GateOp.plan(**whole._asdict())
    for gate, partial in reversed(readings):
        call = _vendor_form(gate) if _ignores_the_order(partial) else None
        if call and root.implementations(call).of_quality(Quality.VENDOR):
            return gate, partial, call
    return whole, weights, general


@rule("aten.topk", stage=Stage.RECOGNISE)
def expert_gate(root: Node) -> Plan | None:
    """Fuse an expert router's top-k with the steps that score the experts and weight them."""
    ids = root.results[1]
    if (routed := _routed(ids)) is None:
        is_gate = root.operands[0].made_by(*SOFTMAX, "aten.sigmoid")
        uses = {key.split(".")[1] for key in _readers(ids)}
        require(not (is_gate and uses & {"one_hot", "eq"}), _LOOP)
        return None
    if not root.target.has_vendor_library:
        return None
    gate, weights, call = _best_reading(root, read_router(root))
    lookups = sum(node.key == "aten.gather" for node in ids.users) > 0, gate.gains is not None
    reason = "the ids are used elsewhere too, so they keep eager's order among ties"
    require(len(ids.users) == 1 + sum(lookups), reason)
    require(_ignores_the_order(weights), "the weights are used elsewhere too, in eager's order")
    chosen = root.implementations(call).require(Quality.LOOP_KERNEL)
    replacements = {weights: build.cast(call.results[0], weights.dtype), routed: call.results[1]}
    return Plan(replacements, [chosen.name])


@rule("npu.combine", stage=Stage.COMBINE)
def uncast_weights(root: Node) -> Term | None:
    """Give the weighted sum of the experts its weights before a cast, as it takes any dtype."""
    weights = root.arg("weights")
    source = base_of(
        weights, RESHAPE, CAST, where=lambda x: x.is_only_used_once and x.dtype in FLOATS
    )
    if source.dtype is weights.dtype or source.dtype not in FLOATS:
        return None
    return root.changed(weights=build.reshape(source, weights.shape)).result
