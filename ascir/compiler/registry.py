"""Finds the passes by name, and converts their options to and from text."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from functools import cache
from itertools import starmap
from typing import Any

from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ascir.compiler import pipeline
from ascir.errors import AscirError, suggestion
from ascir.rewrite import Options, Pass, Rule, RulePass
from ascir.transforms.fuse_patterns import all_patterns, pattern_pass
from ascir.utils.discovery import members_of

_NESTING = re.compile(r"\b(builtin\.module|func\.func|any)\(|\)")
"""mlir-opt's pipelines say what each pass runs on. Ours all run on the module."""


@cache
def built_in_passes() -> dict[str, type[Pass]]:
    members = members_of("ascir.rewrite", "ascir.transforms", "ascir.lower", pipeline.__name__)
    kinds = (x for x in members if isinstance(x, type) and issubclass(x, Pass))
    return {kind.name: kind for kind in kinds if "name" in vars(kind)}


def all_passes() -> dict[str, type[Pass]]:
    """Return the built-in passes and one for each pattern, whatever package it comes from."""
    found = dict(built_in_passes())
    for kind in map(pattern_pass, all_patterns()):
        if found.setdefault(kind.name, kind) is not kind:
            raise AscirError(f"--{kind.name} already names a pass; give the pattern another name")
    return dict(sorted(found.items()))


def rule_names(extra: Iterable[Rule] = ()) -> list[str]:
    """Return the names of the rules that make remarks, and that can be switched off."""
    kinds = (kind for kind in all_passes().values() if issubclass(kind, RulePass))
    rules = (*(rule for kind in kinds for rule in kind().rules()), *extra)
    return sorted({rule.name for rule in rules if not rule.is_exact})


def checked_options(
    disable: Iterable[str], rules: Iterable[Rule], fast_math: bool, kernels: bool = True
) -> Options:
    for option, value in (("disable", disable), ("rules", rules)):
        if not isinstance(value, Iterable | Rule):
            raise AscirError(f"'{option}' takes a list, not {type(value).__name__}")
    own = (rules,) if isinstance(rules, Rule) else tuple(rules)
    for rule in own:
        if not isinstance(rule, Rule):
            raise AscirError(f"{rule!r} is no rule; make one with @ascir.patterns.pattern")
    names = [disable] if isinstance(disable, str) else list(disable)
    known = rule_names(own) if names else []
    for name in names:
        if name not in known:
            raise AscirError(f"unknown rule '{name}'{suggestion(str(name), known)}")
    return Options(frozenset(names), own, fast_math, kernels=bool(kernels))


def options_of(kind: type[Pass]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name.replace("_", "-"): field for field in dataclasses.fields(kind)}


def make_pass(name: str, options: str = "") -> Pass:
    """Make a pass with options as mlir-opt takes them: `min-groups=8 legal-ops=a,b`."""
    if name not in all_passes():
        raise AscirError(f"unknown pass '{name}'{suggestion(name, all_passes())}")
    kind = all_passes()[name]
    fields, values = options_of(kind), {}
    for item in options.split():
        key, has_value, text = item.partition("=")
        if (field := fields.get(key.replace("_", "-"))) is None:
            hint = suggestion(key, fields) if fields else "; it takes none"
            raise AscirError(f"{name}: unknown option '{key}'{hint}")
        if field.name in values:
            raise AscirError(f"{name}: option '{key}' is given twice")
        values[field.name] = _value(f"{name}: {key}", field, text if has_value else None)
    return kind(**values)


def spell_pass(step: Pass) -> str:
    """Spell the pass as its flag, without the dashes: `expand-npu=keep-kernels=false`."""
    items = " ".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else str(value).lower()}"
        for key, field in options_of(type(step)).items()
        if (value := getattr(step, field.name)) != field.default
    )
    return f"{step.name}={items}" if items else step.name


def make_pipeline(text: str) -> list[Pass]:
    """Parse passes as xdsl-opt takes them: `canonicalize,fuse-grouped-matmul{min-groups=4}`."""
    try:
        specs = list(parse_pipeline(_NESTING.sub("", text)))
    except ArgSpecParseError as error:
        *_, cause = str(error).strip().splitlines()
        raise AscirError(f"cannot read the pipeline '{text}': {cause.strip()}") from None

    def spelled(key: str, values: tuple[Any, ...]) -> str:
        texts = (str(x).lower() if isinstance(x, bool) else str(x) for x in values)
        return f"{key}={','.join(texts)}" if values else key

    return [make_pass(x.name, " ".join(starmap(spelled, x.parameters.items()))) for x in specs]


def _value(label: str, field: dataclasses.Field[Any], text: str | None) -> object:
    if isinstance(field.default, bool):
        if text not in (None, "true", "false", "1", "0"):
            raise AscirError(f"{label} takes true or false, not '{text}'")
        return text in (None, "true", "1")
    if text is None:
        raise AscirError(f"{label} needs a value")
    if isinstance(field.default, int):
        return _integer(label, text)
    items = filter(None, text.strip("{}'\"").split(","))
    return tuple(_integer(label, x) if field.type == tuple[int, ...] else x for x in items)


def _integer(label: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise AscirError(f"{label} takes an integer, not '{text}'") from None
