"""Folds a residual's gradient into the gradient of the LayerNorm that it skips."""

from ascir.dialects.npu.norm_gradients import LayerNormBackwardOp
from ascir.rewrite import Node, Plan, Value, exact_rule, rule_pass


@exact_rule("aten.add.Tensor")
def skipped_gradient(add: Node) -> Plan | None:
    """Fold the add of a residual's gradient into LayerNorm's backward."""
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


AddSkippedGradients = rule_pass("add-skipped-gradients", skipped_gradient)
