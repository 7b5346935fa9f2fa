"""This module makes a rule of a pattern and a function of what it binds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ascir.errors import AscirError, suggestion
from ascir.ir import DType, Refusal, require
from ascir.rewrite.graph import Node, Value
from ascir.rewrite.matching.expressions import CAST, AllCasts, Casts, FloatCasts
from ascir.rewrite.matching.matcher import Match, Matcher, ancestor_keys, first_operations
from ascir.rewrite.matching.syntax import Pattern, names_in
from ascir.rewrite.rules import NearMiss, Outcome, Rule, make_rule


def bindings_of(
    shape: Pattern, value: Value, *, casts: bool = False
) -> Iterator[Mapping[str, Any]]:
    """Yield the bindings of each way in which `value` matches the pattern `shape`."""
    if (node := value.producer) is not None:
        matcher = Matcher(node, FloatCasts() if casts else Casts())
        for match in matcher.matches(shape, value, Match()):
            if _other_precision(match, value) is None:
                yield match.bindings


def _other_precision(match: Match, result: Value) -> str | None:
    """Describe a step whose precision fusing would change, as a fused operation computes in f32."""
    for node in sorted(match.nodes, key=lambda node: node.key != CAST):
        dtype = node.result.dtype
        if not dtype.is_float or dtype is result.dtype:
            continue
        if dtype.size <= result.dtype.size:
            return f"{'a cast' if node.key == CAST else 'it'} rounds to {dtype} on the way"
        if dtype is DType.f64 and node.key != CAST:
            return f"it computes in {dtype} on the way"
    return None


def _cast_in_the_way(shape: Pattern, failed: Matcher) -> NearMiss | None:
    """Return the cast without which the pattern would have matched, if there is one."""
    if not failed.casts.was_blocked:
        return None
    root = failed.root
    match = next(Matcher(root, AllCasts()).matches(shape, root.result, Match()), Match())

    def blame(node: Node) -> tuple[bool, bool]:
        return not failed.casts.passes(node), node.result.dtype.size < node.operands[0].dtype.size

    cast = max((x for x in reversed(match.nodes) if x.key == CAST), key=blame, default=None)
    if cast is None:
        return None
    reason = f"a cast from {cast.operands[0].dtype} to {cast.result.dtype} is in the way"
    if any(Matcher(root, FloatCasts()).matches(shape, root.result, Match())):
        reason += "; a pattern with casts=True looks through it"
    return NearMiss(len(match.nodes), cast, reason)


def _parameters_of(function: Callable[..., Outcome], names: set[str]) -> dict[str, Any]:
    """Return each parameter with the value that it gets if a match leaves its name unbound."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        has_default = parameter.default is not parameter.empty
        if name not in names and not has_default:
            hint = suggestion(name, names)
            raise AscirError(f"{function.__name__}: the pattern has no variable '{name}'{hint}")
        found[name] = parameter.default if has_default else None
    return found


def pattern(
    shape: Pattern, *, casts: bool = False, stage: int = 0, near: str | None = None
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule from a function that takes the pattern's variables and returns a replacement.

    The function may also take `root`, the last matched node. If it refuses or returns None, the
    next way to match is tried. With `casts=True`, the match looks through floating-point casts, and
    a variable binds the value before any widening. Lower stages run first. `near` speeds up
    matching: it names an operation that must feed the matched arithmetic.
    """
    if not isinstance(shape, Pattern):
        raise AscirError("@pattern takes the formula to match, as in @pattern(x * x)")
    if not (roots := first_operations(shape)):
        raise AscirError("a pattern must be more than a variable")

    def decorate(function: Callable[..., Outcome]) -> Rule:
        parameters = _parameters_of(function, {"root", *names_in(shape)})

        def offer(root: Node) -> Outcome:
            result = root.result
            if (
                root.key == CAST
                and CAST not in roots
                and result.dtype.size >= root.operands[0].dtype.size
            ):
                return None  # Nothing is gained by taking in a widening.
            if near and near not in (ancestor_keys(result) or (near,)):
                return None
            matcher, refusals = Matcher(root, FloatCasts() if casts else Casts()), []
            declined = None
            for match in matcher.matches(shape, result, Match()):
                if any(bound is result for bound in match.bindings.values()):
                    continue
                known = {"root": root, **match.bindings}
                try:
                    outcome = function(*map(known.get, parameters, parameters.values()))
                    if outcome is not None:
                        change = _other_precision(match, result) if casts else None
                        require(not change, str(change))
                        return outcome
                    reason = "it matched, but the pattern's function returned None"
                    declined = NearMiss(len(match.nodes) + 1, root, reason)
                except Refusal as refusal:
                    refusals.append(refusal)
            if refusals:
                raise refusals[0]
            return declined or _cast_in_the_way(shape, matcher) or matcher.nearest

        keys = tuple(sorted(roots | ({CAST} if casts else set())))
        return replace(make_rule(function, keys, stage=stage), function=offer)

    return decorate
