"""Folds a residual's gradient into the gradient of the LayerNorm that it skips."""

from collections.abc import Sequence

from ascir.dialects.npu.norm_gradients import LayerNormBackwardOp
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, exact_rule


class AddSkippedGradients(RulePass):
    """Fold the add of a residual's gradient into LayerNorm's backward."""

    name = "add-skipped-gradients"

    def rules(self) -> Sequence[Rule]:
        return [skipped_gradient]


@exact_rule("aten.add.Tensor")
def skipped_gradient(add: Node) -> Plan | None:
    left, right, alpha = add.args("self", "other", "alpha")
    if alpha != 1 or not isinstance(right, Value) or left.type != right.type:
        return None
    for own, skipped in ((left, right), (right, left)):
        norm = own.made_by(LayerNormBackwardOp.name)
        if norm and own is norm.result and own.is_only_used_once and not norm.arg("skipped"):
            results = norm.changed(skipped=skipped).results
            replacements = dict(zip((add.result, *norm.results[1:]), results, strict=True))
            return Plan(replacements, delays_users=True)
    return None
