"""The passes of one compilation share its options, its target and its remarks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from xdsl.ir import Operation

from ascir.ir import describe_location
from ascir.report import Remark
from ascir.rewrite.provenance import attach
from ascir.rewrite.rules import Rule
from ascir.targets.catalog import Target
from ascir.targets.inventory import Selection


@dataclass(frozen=True)
class Options:
    disabled: frozenset[str] = frozenset()
    """The names of the rules that do not run."""
    rules: tuple[Rule, ...] = ()
    """The user's own patterns."""
    fast_math: bool = False
    most_rewrites: int | None = None
    """The limit on rewrites. Each prefix is a whole program, so a miscompile can be bisected."""
    kernels: bool = True
    """Whether the target may generate kernels, if it can."""
    size_hints: tuple[tuple[str, int], ...] = ()
    """The values of symbolic sizes that plans are made for. They decide only speed."""
    direction: Literal["forward", "backward"] | None = None
    """The part of a training step that the program is, if any."""


class PassContext:
    def __init__(self, target: Target, options: Options | None = None) -> None:
        self.target = target
        self.options = options or Options()
        self.example_sizes: Mapping[str, int] = {}
        """The sizes at which a launch's estimated cost is recorded. No decision depends on them."""
        self.near_misses: dict[str, tuple[float, str]] = {}
        """The progress of each pattern's best failed match, and where and why it stopped."""
        self.rewrites: list[Remark] = []
        """The remark of each committed plan, in order, those of exact rules aside."""
        self.tried: set[str] = set()
        """The rules that were offered an operation."""
        self.commits: Counter[str] = Counter()
        """The number of committed plans of each rule, those of exact rules too."""
        self.remarks: list[Remark] = []
        self.claims: dict[Operation, Remark] = {}
        """The remark of each fused operation, which says that it was made."""
        self.on_selection: Callable[[Operation, Selection], None] | None = None
        """A callback for each answer of the inventory, with the operation that it concerns."""
        self.on_commit: Callable[[Rule, Sequence[Operation]], None] | None = None
        """A callback for the operations that each plan created."""
        self._missed: set[tuple[str, Operation, str]] = set()

    def record(self, remark: Remark, op: Operation) -> None:
        """Record a remark, unless the rule has already missed this operation for this reason."""
        miss = remark.rule, op, remark.message.removeprefix(f"{getattr(op, 'key', '')}: ")
        if remark.applied or miss not in self._missed:
            self.remarks.append(remark)
        if not remark.applied:
            self._missed.add(miss)

    def miss(self, rule: str, op: Operation, reason: str) -> None:
        """Record a missed remark for a pass that does not go through the driver."""
        self.record(remark := Remark(rule, False, reason, describe_location(op)), op)
        attach(op, remark)

    def note(self, rule: str, op: Operation, message: str) -> None:
        """Record an applied remark for such a pass."""
        self.record(remark := Remark(rule, True, message, describe_location(op)), op)
        attach(op, remark)

    def retract(self, op: Operation, reason: str) -> None:
        if (claim := self.claims.pop(op, None)) is not None:
            place = next(n for n, remark in enumerate(self.remarks) if remark is claim)
            self.remarks[place] = replace(claim, applied=False, message=reason)
            attach(op, self.remarks[place])
