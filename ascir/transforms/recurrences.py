"""A call of one of ascir's own operators becomes a kernel that updates its state where it lies."""

from collections.abc import Callable, Sequence
from typing import Any

from ascir.analysis.views import PERMUTE, view_chain
from ascir.dialects.npu.recurrent.causal_conv import CausalConvOp
from ascir.dialects.npu.recurrent.delta_rule import DeltaRuleOp
from ascir.dialects.npu.recurrent.selective_scan import SelectiveScanOp
from ascir.dialects.torch import build
from ascir.ir import Call, Device, DType, Term, layouts, require
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, rule
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import operand_of, operand_orders


def _unwidened(x: Any) -> Any:
    narrow = operand_of(x, "aten._to_copy", dtype=DType.f32)
    return x if narrow is None else narrow


def _sides(x: Any, key: str) -> Sequence[tuple[Any, Any]]:
    node = x.made_by(key) if isinstance(x, Value) else None
    return operand_orders(node) if node else ()


def _decay_gate(decay: Value) -> dict[str, Term]:
    """Match `rate * softplus(x + bias)`, with a rate and a bias for each head."""
    for rate, soft in _sides(decay, "aten.mul.Tensor") if decay.rank == 3 else ():
        shifted = operand_of(soft, "aten.softplus", beta=1, threshold=20)
        for x, bias in _sides(shifted, "aten.add.Tensor"):
            per_head = (isinstance(y, Value) and y.shape == decay.shape[2:] for y in (rate, bias))
            if all(per_head) and x.shape == decay.shape and _is_of_floats(x, rate, bias):
                return {"decay": _unwidened(x), "rate": rate, "bias": bias}
    return {}


def _beta_gate(beta: Value | None) -> dict[str, Any]:
    """Match `most * sigmoid(x)`."""
    for gate, most in (*_sides(beta, "aten.mul.Tensor"), (beta, 1.0)):
        if isinstance(most, int | float) and (x := operand_of(gate, "aten.sigmoid")):
            return {"beta": x, "most_beta": float(most)} if _is_of_floats(x) else {}
    return {}


def _is_of_floats(*values: Value) -> bool:
    return all(x.dtype is DType.f32 or x.dtype.is_half for x in values)


def _delta_rule(**given: Any) -> Call:
    return DeltaRuleOp.plan(**given | _decay_gate(given["decay"]) | _beta_gate(given["beta"]))


_PLANS: dict[str, Callable[..., Call]] = {
    "torch.ascir.causal_conv": CausalConvOp.plan,
    "torch.ascir.delta_rule": _delta_rule,
    "torch.ascir.selective_scan": SelectiveScanOp.plan,
}


def _is_same_tensor(left: Term, right: Term) -> bool:
    one, other = view_chain(left, PERMUTE), view_chain(right, PERMUTE)
    return one.base is other.base and one.axes == other.axes


def _in_place(write: Node) -> tuple[Node, Term] | None:
    """Match the copy of a recurrence's last state over its first. Return it, and the state."""
    target, source = write.args("self", "src")
    if not isinstance(source, Value) or target.type != source.type:
        return None
    chain = view_chain(source, PERMUTE)
    if (call := chain.base.made_by(*_PLANS)) is None or chain.base is not call.results[1]:
        return None
    state = build.permute(target, [chain.axes.index(axis) for axis in range(target.rank)])
    is_dense = layouts.is_contiguous(state)
    is_carried = call.arg("state") is None or _is_same_tensor(call.arg("state"), state)
    return (call, state) if is_dense and is_carried else None


@rule("aten.copy_", *_PLANS)
def recurrence(root: Node) -> Plan | None:
    """Give a recurrence its kernel, with its gates, and let it write the state that is kept."""
    if root.key in _PLANS:
        call, first, last = root, root.arg("state"), root.results[1]
        if first is None:
            state = build.aten(
                "empty.memory_format",
                last.shape,
                dtype=last.dtype,
                device=Device(),
                gives=last.type,
            )
        else:
            state = build.aten("clone", build.contiguous(first), gives=first.type)
    elif found := _in_place(root):
        call, state = found
    else:
        return None
    given = call.all_args()
    require(state.type == call.results[1].type, "its first and last states differ in type")
    fused = _PLANS[call.key](**given | {"state": state, "resumes": given["state"] is not None})
    root.implementations(fused).require(Quality.KERNEL)
    written, out = fused.results
    if call is root:
        return Plan({call.result: out, call.results[1]: written}, [fused.key])
    kept = build.permute(written, view_chain(root.arg("src"), PERMUTE).axes)
    return Plan(
        {call.result: out, root.result: kept}, [f"{fused.key}, in place"], delays_users=True
    )


class FuseRecurrences(RulePass):
    """Turn causal convolutions, delta rules and selective scans into kernels."""

    name = "fuse-recurrences"
    backward = True
    only_with = frozenset(_PLANS)

    def rules(self) -> Sequence[Rule]:
        return [recurrence]
