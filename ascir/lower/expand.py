"""Replaces each npu operation by the implementation that the inventory chooses for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects.registry import NPU_OPERATIONS
from ascir.ir import Term
from ascir.rewrite import Node, Rule, RulePass, exact_rule, option
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class ExpandNpu(RulePass):
    """Replace npu operations by torch_npu or ATen calls."""

    name = "expand-npu"

    keep_kernels: bool = option(
        True, "leave those that a generated kernel could run to fuse-kernels"
    )

    def rules(self) -> Sequence[Rule]:
        return [expand_npu.given(self.keep_kernels)]


@exact_rule(*(kind.name for kind in NPU_OPERATIONS), is_mandatory=True)
def expand_npu(node: Node, keep_kernels: bool) -> Sequence[Term] | None:
    selection = node.implementations()
    if keep_kernels and selection.of_quality(Quality.KERNEL):
        return None
    return selection.best_call.terms if selection.best_call else None
