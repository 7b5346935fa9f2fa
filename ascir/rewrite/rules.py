"""A rule is a function of a node that returns a plan."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ascir.errors import AscirError
from ascir.ir import Call, Term, ancestor_calls
from ascir.rewrite.graph import Node, Value
from ascir.utils.paths import shorten_path


@dataclass(frozen=True)
class Miss:
    """A part of a match that the rule left alone."""

    node: Node
    reason: str


@dataclass(frozen=True)
class Plan:
    """A proposed rewrite. The driver checks it before it changes the IR."""

    replacements: Mapping[Value, Term] = field(default_factory=dict)
    """The term that replaces each value."""
    applied: Sequence[str] = ("",)
    """The message of a remark for each fused operation that the plan makes."""
    misses: Sequence[Miss] = ()
    recomputes: bool = False
    """Whether a matched operation may stay behind for another user. A view always may."""
    delays_users: bool = False
    """Whether what uses a replaced value before the root may be moved behind the replacement."""
    names_sources: bool = False
    """Whether the source of a view takes the replaced value's name, since the view will go."""
    consulted: Sequence[Value] = ()
    """The values whose producers the rule only read. Those may stay for their other users."""
    postpones: Sequence[Node] = ()
    """The earlier writes that the plan makes in their stead, along with the root's."""
    unfuses: str | None = None
    """The reason why the fused root runs as separate calls, which retracts its rule's remark."""

    @functools.cached_property
    def calls(self) -> list[Call]:
        return ancestor_calls(self.replacements.values())


@dataclass(frozen=True)
class NearMiss:
    """The place where a pattern stopped matching. `progress` says how near it came."""

    progress: float
    node: Node
    reason: str


Outcome = Plan | NearMiss | Term | Sequence[Term] | None
"""None is a silent mismatch. Terms replace the root's results. To refuse, raise `Refusal`."""


@dataclass(frozen=True)
class Rule:
    name: str
    roots: tuple[str, ...]
    """The operations at which a match ends."""
    function: Callable[..., Outcome]
    is_exact: bool = False
    """Whether it only canonicalizes, and so makes no remark and may look through shared values."""
    is_mandatory: bool = False
    """Whether the root cannot run as it is, and so is replaced even if its strides are observed."""
    stage: int = 0
    """The stage of a pattern. Lower stages run first."""
    summary: str = ""
    home: str = ""
    """The module or the file that `--import` takes to load it."""

    def __str__(self) -> str:
        return f"the rule '{self.name}' in {shorten_path(self.home)}"

    def given(self, *options: Any) -> Rule:
        """Return the rule with the arguments that follow the node fixed."""
        function = self.function
        return replace(self, function=lambda node: function(node, *options))

    def at(self, roots: Iterable[str]) -> Rule:
        return replace(self, roots=tuple(roots))

    def plan_for(self, node: Node) -> Plan | NearMiss | None:
        try:
            outcome = self.function(node)
        except AscirError as error:
            raise AscirError(f"{self}: {error}") from error
        if outcome is None or isinstance(outcome, Plan | NearMiss):
            return outcome
        terms = [outcome] if isinstance(outcome, Term) else outcome
        if not isinstance(terms, list | tuple) or not all(isinstance(x, Term) for x in terms):
            raise AscirError(
                f"{self}: it returns a value of type {type(outcome).__name__}; "
                "return what call() gives, a matched tensor, a Plan or None"
            )
        if len(terms) != len(node.results):
            count = len(node.results)
            raise AscirError(f"{self}: {node.key} has {count} results, but it gives {len(terms)}")
        return Plan(dict(zip(node.results, terms, strict=True)))


def make_rule(function: Callable[..., Outcome], roots: tuple[str, ...], **traits: Any) -> Rule:
    scope = getattr(function, "__globals__", {})
    is_in_package = scope.get("__package__") and function.__module__ != "__main__"
    home = function.__module__ if is_in_package else scope.get("__file__", function.__module__)
    summary = inspect.getdoc(function) or ""
    return Rule(
        function.__name__.rstrip("_"), roots, function, summary=summary, home=home, **traits
    )


def rule(*roots: str, **traits: Any) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule from a function that takes a `Node` and returns its replacement or None.

    `roots` names the operations at which the rule is tried. The rule gets the function's name.
    """
    return lambda function: make_rule(function, roots, **traits)


exact_rule = functools.partial(rule, is_exact=True)
