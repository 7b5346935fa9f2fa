"""Makes a rule of a pattern and a function of what it binds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ascir.errors import AscirError
from ascir.plans.refusal import Refusal, require
from ascir.rewrite.expressions import CAST
from ascir.rewrite.matching import Match, Matcher, first_operations
from ascir.rewrite.nodes import Node, Value
from ascir.rewrite.patterns import Pattern
from ascir.rewrite.rule import Outcome, Rule


def bindings_of(shape: Pattern, value: Value, *, casts: bool = False) -> Iterator[dict[str, Any]]:
    """Each way in which a value matches, for a rule that looks further than its own pattern."""
    if (node := value.producer) is not None:
        for match in Matcher(node, casts).matches(shape, value, Match()):
            if _lossy_step(match, value) is None:
                yield match.bindings


def _lossy_step(match: Match, result: Value) -> Node | None:
    """A step that rounds more than the result does. Fusing would leave that rounding out."""
    for node in match.nodes:
        dtype = node.result.dtype
        if dtype.is_float and dtype is not result.dtype and dtype.size <= result.dtype.size:
            return node
    return None


def pattern(
    shape: Pattern, *, casts: bool = False, stage: int = 0
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Decorates a function that takes the pattern's variables by name, and returns the replacement.

    It may also take `root`, the last matched node. If it refuses or returns None, the next way to
    match is tried. With `casts`, floating-point casts anywhere in the pattern are looked through,
    and a variable binds the value before any widening. Lower stages run first.
    """
    if not (roots := first_operations(shape)):
        raise AscirError("a pattern must be more than a variable")

    def decorate(function: Callable[..., Outcome]) -> Rule:
        parameters = list(inspect.signature(function).parameters)

        def offer(root: Node) -> Outcome:
            result = root.result
            if (
                root.key == CAST
                and CAST not in roots
                and result.dtype.size >= root.operands[0].dtype.size
            ):
                return None  # Nothing is gained by taking in a widening.
            matcher, refusals = Matcher(root, casts), []
            for match in matcher.matches(shape, result, Match()):
                if any(bound is result for bound in match.bindings.values()):
                    continue
                known = {"root": root, **match.bindings}
                try:
                    outcome = function(*(known.get(name) for name in parameters))
                    if outcome is not None:
                        step = _lossy_step(match, result) if casts else None
                        require(not step, f"it rounds to {step and step.result.dtype} on the way")
                        return outcome
                except Refusal as refusal:
                    refusals.append(refusal)
            if refusals:
                raise refusals[0]
            return matcher.nearest

        keys = tuple(sorted(roots | ({CAST} if casts else set())))
        return Rule(
            function.__name__, keys, offer, stage=stage, summary=inspect.getdoc(function) or ""
        )

    return decorate
