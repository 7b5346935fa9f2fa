"""Replaces each npu operation by the implementation that the inventory chooses for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects import npu
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node
from ascir.rewrite.passes import RulePass, option
from ascir.rewrite.rule import Rule, respelling
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class ExpandNpu(RulePass):
    """Replace npu operations by torch_npu or ATen calls."""

    name = "expand-npu"

    keep_kernels: bool = option(True, "leave those best run as a generated kernel to fuse-kernels")

    def rules(self) -> Sequence[Rule]:
        return [expand_npu.given(self.keep_kernels)]


@respelling(*(op.name for op in npu.OPERATIONS), is_mandatory=True)
def expand_npu(node: Node, keep_kernels: bool) -> Sequence[Term] | None:
    for candidate in node.implementations().candidates:
        if candidate.quality is not Quality.KERNEL:
            return candidate.terms
        if keep_kernels:
            break
    return None
