"""Passes are frozen dataclasses whose fields are their options."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ascir.dialects.verify import verify
from ascir.errors import AscirError
from ascir.ir import DType
from ascir.rewrite.context import PassContext
from ascir.rewrite.driver import apply_rules
from ascir.rewrite.rules import Rule
from ascir.targets.catalog import find_target

T = TypeVar("T")


def option(default: T, description: str, *, least: int | None = None) -> T:
    return dataclasses.field(default=default, metadata={"help": description, "least": least})


@dataclasses.dataclass(frozen=True)
class Pass(ModulePass):
    """The first line of a subclass's docstring is its help text."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            least: Any = field.metadata.get("least")
            if least is not None and getattr(self, field.name) < least:
                raise AscirError(
                    f"{self.name}: {field.name.replace('_', '-')} must be at least {least}"
                )

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """Run for xDSL's tools, which pass their own context and IR that ascir has not verified."""
        verify(op)
        self.run(vars(ctx).setdefault("ascir", PassContext(find_target("ascend910b"))), op)

    def run(self, context: PassContext, module: ModuleOp) -> None:
        raise NotImplementedError

    def steps(self) -> Sequence[Pass]:
        return (self,)


def _keys_and_dtypes(module: ModuleOp) -> Iterator[object]:
    for op in module.walk():
        yield getattr(op, "key", None)
        yield from (getattr(x.type, "dtype", None) for x in op.operands)


class RulePass(Pass):
    backward: ClassVar[bool] = False
    only_with: ClassVar[frozenset[str | DType]] = frozenset()
    """The operations or operand dtypes of which a program must have one for the rules to run. That
    spares other programs the rules that start at common operations."""

    def rules(self) -> Sequence[Rule]:
        raise NotImplementedError

    def sweeps(self, own: Sequence[Rule]) -> Iterable[Sequence[Rule]]:
        """Return the rules of each walk over the program. `own` are those that the user brought."""
        return [self.rules()]

    def run(self, context: PassContext, module: ModuleOp) -> None:
        if self.only_with and self.only_with.isdisjoint(_keys_and_dtypes(module)):
            return
        for rules in self.sweeps(context.options.rules):
            apply_rules(context, module, rules, backward=self.backward)


def rule_pass(name: str, rule: Rule, **traits: Any) -> type[RulePass]:
    """Return the pass that runs one rule. The rule's docstring is its help text."""
    members = {"name": name, "__doc__": rule.summary, "__module__": rule.home, **traits}
    return type(rule.name, (RulePass,), {"rules": lambda _: [rule], **members})


class Pipeline(Pass):
    """A name for several passes, which `steps` lists."""

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for step in self.steps():
            step.run(context, module)
