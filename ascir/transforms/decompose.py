"""An operation is expanded into simpler ones, but only if the target cannot take it whole."""

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects.registry import FIXED_OPERATIONS
from ascir.dialects.torch.schemas import aten_table
from ascir.errors import AscirError, suggestion
from ascir.rewrite import Node, Plan, Rule, RulePass, option, rule
from ascir.targets.inventory import Quality, operations_with


def _operator(name: str) -> str:
    """Return `aten.softmax` for both `torch.aten.softmax.int` and `aten::softmax`."""
    return ".".join(name.replace("::", ".").removeprefix("torch.").split(".")[:2])


@dataclass(frozen=True)
class Decompose(RulePass):
    """Expand the operations that the target cannot run into simpler ones."""

    name = "decompose"

    legal_ops: tuple[str, ...] | None = option(
        None, "expand every operation that is not in this list, whatever the target"
    )

    def __post_init__(self) -> None:
        if not self.legal_ops:
            return
        known = {_operator(name) for name in (*aten_table(), *FIXED_OPERATIONS)}
        for name in map(_operator, self.legal_ops):
            if name not in known:
                raise AscirError(
                    f"{self.name}: unknown operation '{name}'{suggestion(name, known)}"
                )

    def rules(self) -> Sequence[Rule]:
        legal = {_operator(name) for name in self.legal_ops or ()}
        roots = (
            key for key in operations_with(Quality.DECOMPOSITION) if _operator(key) not in legal
        )
        return [decompose.at(roots).given(self.legal_ops is not None)]


@rule()
def decompose(node: Node, is_illegal: bool) -> Plan | None:
    selection = node.implementations()
    if not is_illegal and selection.best and selection.best.quality > Quality.DECOMPOSITION:
        return None
    expansion = selection.require_tier(Quality.DECOMPOSITION)
    cause = "it is not in legal-ops" if is_illegal else selection.why_not(Quality.KERNEL)
    replacements = dict(zip(node.results, expansion.terms, strict=True))
    return Plan(replacements, [f"{node.key} ({cause})"])
