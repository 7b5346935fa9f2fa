"""This pass replaces each npu operation by the implementation that the inventory chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.dialects.registry import NPU_OPERATIONS
from ascir.rewrite import Node, Plan, Rule, RulePass, exact_rule, option, planned_launches
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class ExpandNpu(RulePass):
    """Replace npu operations with torch_npu or ATen calls."""

    name = "expand-npu"

    keep_kernels: bool = option(True, "keep the operations that a generated kernel could run")

    def rules(self) -> Sequence[Rule]:
        return [expand_npu.given(self.keep_kernels)]


@exact_rule(*(kind.name for kind in NPU_OPERATIONS), is_mandatory=True)
def expand_npu(node: Node, keep_kernels: bool) -> Plan | None:
    selection = node.implementations()
    has_kernel = selection.of_quality(Quality.KERNEL)
    if (way := selection.best_call) is None:
        return None
    # A kernel would read each token's slot as a scalar, and no device has timed that.
    is_paged_write = node.key == CacheWriteOp.name and way.quality is Quality.VENDOR
    has_loops = (best := selection.best) is not None and best.quality is Quality.LOOP_KERNEL
    if keep_kernels and (has_loops or (has_kernel and not is_paged_write)):
        return None
    reason = None
    if way.quality is Quality.DECOMPOSITION and (count := len(planned_launches(way.terms))) > 1:
        cause = "no kernel took it" if has_kernel else selection.why_not(Quality.KERNEL)
        reason = f"it was matched, but runs as {count} ATen calls: {cause}"
    return Plan(dict(zip(node.results, way.terms, strict=True)), unfuses=reason)
