"""These passes run the patterns of `fusions/`, of other packages, and of the caller."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from importlib import metadata
from types import ModuleType

from ascir.errors import AscirError, first_line
from ascir.patterns import Stage
from ascir.rewrite import Pass, Rule, RulePass, rule_pass
from ascir.utils.discovery import members_of

ENTRY_POINTS = "ascir.patterns"
_RUN_ORDER = operator.attrgetter("stage", "name")
_imported: ContextVar[tuple[Rule, ...]] = ContextVar("patterns of --import", default=())


def rules_in(found: object) -> list[Rule]:
    """Return the rules in a rule, a list or a module, with a package's imported modules."""
    if isinstance(found, ModuleType):
        inner = (
            x for name, x in sys.modules.copy().items() if name.startswith(f"{found.__name__}.")
        )
        members = [
            x for module in (found, *inner) for x in getattr(module, "__dict__", {}).values()
        ]
    else:
        members = list(found) if isinstance(found, Iterable) else [found]
    # isinstance would set off lazy objects, and the warnings of deprecated ones.
    return list(dict.fromkeys(x for x in members if type(x) is Rule))


@cache
def built_in_patterns() -> tuple[Rule, ...]:
    return tuple(sorted(rules_in(members_of("ascir.transforms.fusions")), key=_RUN_ORDER))


@cache
def _entry_point_patterns() -> tuple[Rule, ...]:
    found = []
    for entry in sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        label = f"entry point '{entry.name} = {entry.value}' of {ENTRY_POINTS}"
        try:
            rules = rules_in(entry.load())
        except Exception as error:
            raise AscirError(f"{label} does not load: {first_line(error)}") from error
        if not rules:
            raise AscirError(f"{label} holds no rule")
        found += rules
    return tuple(found)


def installed_patterns() -> tuple[Rule, ...]:
    """Return the patterns that run in every compilation."""
    return (*built_in_patterns(), *_entry_point_patterns(), *_imported.get())


def foreign_patterns(own: Iterable[Rule]) -> list[Rule]:
    """Return the patterns that are not built in."""
    return [rule for rule in all_patterns(own) if rule not in built_in_patterns()]


@contextlib.contextmanager
def adding_patterns(rules: Iterable[Rule]) -> Iterator[None]:
    token = _imported.set((*_imported.get(), *rules))
    try:
        yield
    finally:
        _imported.reset(token)


def all_patterns(own: Iterable[Rule] = ()) -> list[Rule]:
    by_name: dict[str, Rule] = {}
    for rule in (*own, *installed_patterns()):
        if (other := by_name.setdefault(rule.name, rule)) is not rule:
            raise AscirError(f"{rule} has the same name as {other}; rename one, or load it once")
    return sorted(by_name.values(), key=_RUN_ORDER)


class FusePatterns(RulePass):
    """Run every pattern, stage by stage."""

    name = "fuse-patterns"
    backward = True

    def rules(self, own: Sequence[Rule] = ()) -> Sequence[Rule]:
        return all_patterns(own)

    def sweeps(self, own: Sequence[Rule]) -> Iterable[Sequence[Rule]]:
        stages = itertools.groupby(self.rules(own), lambda rule: rule.stage)
        return (list(rules) for _, rules in stages)


class FuseDifferentiable(FusePatterns):
    """Run the built-in patterns that preserve gradients, before autograd."""

    name = "fuse-differentiable"

    def rules(self, own: Sequence[Rule] = ()) -> Sequence[Rule]:
        # Nothing says that another's pattern keeps gradients. Those run on what autograd makes.
        return [rule for rule in built_in_patterns() if rule.stage < Stage.GROUP]


@cache
def pattern_pass(rule: Rule) -> type[Pass]:
    return rule_pass(f"fuse-{rule.name.replace('_', '-')}", rule, backward=True)
