"""Every way to run an operation, and the choice between them.

Fusion, decomposition and lowering all ask `Selection`, so nothing is fused that cannot be lowered.
Legality, quality and preference by shape are three separate steps.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

from ascir.dialects.kernel import Formula, LaunchBuilder, read
from ascir.dialects.kernel.definitions import LOOP_KERNELS
from ascir.dialects.kernel.formulas import Several
from ascir.dialects.kernel.unfused import unfused
from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.registry import NPU_OPERATIONS, operation_class
from ascir.dialects.verify import verify_kernel
from ascir.ir import Bounds, Call, Refusal, TensorType, Term, require, sizes, terms_in
from ascir.ir.call import is_default, map_leaves
from ascir.targets.catalog import Target
from ascir.targets.kernel_support import require_kernel_support
from ascir.utils.discovery import members_of


class Quality(IntEnum):
    ATEN = 0
    """The call as the model made it."""
    DECOMPOSITION = 1
    KERNEL = 2
    """A formula for the kernel generator, which can share a launch with its neighbours."""
    LOOP_KERNEL = 3
    """A generated kernel with loops of its own, which is a launch by itself."""
    VENDOR = 4
    """A fused kernel of the device's own library."""


_BEST_FIRST = sorted(Quality, reverse=True)


@dataclass(frozen=True)
class Query:
    """An operation with its operands' types and layouts, on a target, with the known sizes."""

    operation: str
    arguments: Mapping[str, Any]
    results: Sequence[TensorType]
    target: Target
    bounds: Bounds

    @staticmethod
    def about(call: Call, target: Target, bounds: Bounds) -> Query:
        return Query(call.key, call.arguments, [r.type for r in call.results], target, bounds)

    def args(self, *names: str) -> list[Any]:
        return [self.arguments[name] for name in names]

    @property
    def result(self) -> TensorType:
        return self.results[0]

    @property
    def is_static(self) -> bool:
        operands = terms_in(self.arguments.values())
        return not any(sizes.symbols_of(*operand.shape) for operand in operands)


Recipe = Formula | LaunchBuilder | Term | Sequence[Term] | None
"""A kernel's formula, the values that replace the results, or None to leave the call as it is."""


@dataclass(frozen=True)
class Implementation:
    """One way to run some operations. Its `build` returns a recipe, or refuses.

    `build` takes the query and the leading arguments. Any other must be at its default.
    """

    name: str
    operations: tuple[str, ...]
    quality: Quality
    build: Callable[..., Recipe]
    suits: Callable[[Query], bool] | None = None
    """Whether static shapes make this one the pick of its tier."""
    device: str | None = None
    """The device that it is for. A target of any other does not list it, even as refused."""
    series: tuple[str, ...] = ()
    """The product lines that have it, if only some do."""
    summary: str = ""
    """What a target of another series is said to lack."""

    def exists_on(self, target: Target) -> bool:
        is_listed = not self.series or target.series in self.series
        return is_listed and self.device in (None, target.device)

    @cached_property
    def _arity(self) -> int | None:
        parameters = inspect.signature(self.build).parameters.values()
        takes_all = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        return None if takes_all else len(parameters) - 1

    def recipe_for(self, query: Query) -> Recipe:
        given = list(query.arguments.items())
        taken = given[: self._arity]
        for name, value in given[len(taken) :]:
            default = operation_class(query.operation).schema_given({}).defaults.get(name)
            require(is_default(value, default), f"'{name}' is not at its default")
        require(self.exists_on(query.target), f"{query.target} has no {self.summary}")
        if self.quality in (Quality.KERNEL, Quality.LOOP_KERNEL):
            require(query.target.kernels, f"{query.target} has no kernel compiler")
        recipe = self.build(query, *(value for _, value in taken))
        if isinstance(recipe, Formula):
            require_kernel_support(recipe, query.target)
            fits = (recipe.shape, recipe.dtype) == (query.result.shape, query.result.dtype)
            require(fits, "the type of the result cannot be proved")
        return recipe


@dataclass(frozen=True)
class Candidate:
    implementation: Implementation
    recipe: Recipe

    @property
    def name(self) -> str:
        return self.implementation.name

    @property
    def quality(self) -> Quality:
        return self.implementation.quality

    @property
    def terms(self) -> list[Term]:
        return terms_in([self.recipe])


class Selection:
    """The choice for one query. It asks each entry once, and only when it needs that tier."""

    def __init__(self, query: Query) -> None:
        self.query = query
        entries = pools().get(query.operation, ())
        self._pool = tuple(x for x in entries if x.device in (None, query.target.device))
        if not query.operation.startswith("npu."):
            self._pool += (_AS_WRITTEN,)
        self._outcomes: dict[str, Candidate | str] = {}

    def _outcome(self, entry: Implementation) -> Candidate | str:
        if entry.name not in self._outcomes:
            try:
                self._outcomes[entry.name] = Candidate(entry, entry.recipe_for(self.query))
            except Refusal as refusal:
                self._outcomes[entry.name] = str(refusal)
        return self._outcomes[entry.name]

    def candidates(self, *tiers: Quality) -> Iterator[Candidate]:
        """Yield the legal implementations, the chosen one first."""
        for tier in tiers or _BEST_FIRST:
            outcomes = (self._outcome(entry) for entry in self._pool if entry.quality is tier)
            legal = (outcome for outcome in outcomes if isinstance(outcome, Candidate))
            yield from sorted(legal, key=lambda candidate: _shape_rank(candidate, self.query))

    def refusals(self, *tiers: Quality) -> list[tuple[Implementation, str]]:
        entries = (entry for entry in self._pool if entry.quality in (tiers or _BEST_FIRST))
        return [(entry, why) for entry in entries if isinstance(why := self._outcome(entry), str)]

    @property
    def best(self) -> Candidate | None:
        return next(self.candidates(), None)

    @property
    def best_call(self) -> Candidate | None:
        """The best way without a generated kernel."""
        return next(self.candidates(Quality.VENDOR, Quality.DECOMPOSITION, Quality.ATEN), None)

    def of_quality(self, quality: Quality) -> Candidate | None:
        return next(self.candidates(quality), None)

    def require_tier(self, quality: Quality) -> Candidate:
        """Return the choice within one tier, whatever the others offer, or refuse."""
        if (found := self.of_quality(quality)) is None:
            raise Refusal("; ".join(why for _, why in self.refusals(quality)))
        return found

    def require(self, quality: Quality) -> Candidate:
        """Return the choice if it is at least this good, or refuse with each entry's reason."""
        if (best := self.best) is not None and best.quality >= quality:
            return best
        raise Refusal(self.why_not(quality))

    def why_not(self, quality: Quality) -> str:
        names: dict[str, list[str]] = {}
        for entry, reason in self.refusals(*(tier for tier in Quality if tier >= quality)):
            names.setdefault(reason, []).append(entry.name)
        reasons = "; ".join(f"{', '.join(group)}: {reason}" for reason, group in names.items())
        return reasons or f"{self.query.target} has nothing better for {self.query.operation}"

    def verdicts(self) -> list[tuple[str, str]]:
        """Return each entry's name, with why it won or lost."""
        lines = [(candidate.name, self._verdict(candidate)) for candidate in self.candidates()]
        return lines + [(entry.name, f"refused: {reason}") for entry, reason in self.refusals()]

    def _verdict(self, candidate: Candidate) -> str:
        best, tier = next(self.candidates()), candidate.quality.name.lower()
        if candidate is best:
            return f"chosen ({tier})"
        if candidate.quality < best.quality:
            return f"lost: a lower tier ({tier})"
        if _shape_rank(best, self.query) < _shape_rank(candidate, self.query):
            abstained = candidate.implementation.suits and not self.query.is_static
            return "lost: " + ("sizes are symbolic" if abstained else "less suited to these shapes")
        return "lost: a tie, broken by name"


Registration = Callable[[Callable[..., Recipe]], Implementation]


def implementation(*operations: str, quality: Quality, **options: Any) -> Registration:
    """Make a function an entry of the inventory, under the function's name."""
    return lambda build: Implementation(
        build.__name__.rstrip("_"), operations, quality, build, **options
    )


def vendor(operation: str, *series: str, summary: str, **options: Any) -> Registration:
    """Make a function the entry for an operator of torch_npu that the given series have."""
    options |= {"series": series, "summary": summary}
    return implementation(operation, quality=Quality.VENDOR, **options)


def kernel(*operations: str) -> Registration:
    """Make a formula an entry of the inventory."""
    return lambda build: Implementation(
        f"{build.__name__.rstrip('_')}_kernel", operations, Quality.KERNEL, build
    )


def _as_written(query: Query, *arguments: Any) -> None:
    """Leave the call as it is, which any torch operation can be, so that every program runs."""


_AS_WRITTEN = Implementation("aten", (), Quality.ATEN, _as_written)


def _definitions(kind: type[FusedOp]) -> Iterator[Implementation]:
    """Yield the entries that every target has: the operation's formula, and its decomposition."""
    formula, decomposition, keys = kind.FORMULA, kind.DECOMPOSITION, (kind.name,)

    def fused(query: Query, *arguments: Any) -> Formula:
        assert formula is not None, f"{kind.name} has neither a formula nor a decomposition"
        return formula(*map_leaves(lambda x: read(x) if isinstance(x, Term) else x, arguments))

    def decomposed(query: Query, *arguments: Any) -> Recipe:
        if decomposition:
            return decomposition(*arguments)
        whole, known = fused(query, *arguments), dict[Formula, Term]()
        return [unfused(x, known) for x in (whole.parts if isinstance(whole, Several) else [whole])]

    if formula is not None:
        yield Implementation(f"{formula.__name__}_kernel", keys, Quality.KERNEL, fused)
    name = decomposition.__name__ if decomposition else "separate_operations"
    yield Implementation(name, keys, Quality.DECOMPOSITION, decomposed)


def _loop_kernel(query: Query, *arguments: Any) -> LaunchBuilder:
    support, definition = query.target.kernels, LOOP_KERNELS[query.operation]
    assert support is not None
    written = operation_class(query.operation).schema_given({}).written
    into = terms_in(query.arguments[name] for name in written)
    launch = LaunchBuilder(query.results, into, not support.has_tiles, support.divides_exactly)
    launch.define(definition, *arguments)
    for part in (*(first for first, _ in launch.earlier), launch):
        verify_kernel(part.kernel)
    return launch


@cache
def pools() -> dict[str, tuple[Implementation, ...]]:
    """Return the entries, by operation and then by name."""
    found: dict[str, dict[str, Implementation]] = {}
    own = (entry for kind in NPU_OPERATIONS for entry in _definitions(kind))
    looping = Implementation("loop_kernel", tuple(LOOP_KERNELS), Quality.LOOP_KERNEL, _loop_kernel)
    for entry in (*own, looping, *members_of("ascir.targets.aten", "ascir.targets.ascend")):
        for operation in entry.operations if isinstance(entry, Implementation) else ():
            known = found.setdefault(operation, {}).setdefault(entry.name, entry)
            assert known is entry, f"{operation} has two implementations named {entry.name}"
    return {key: tuple(pool[name] for name in sorted(pool)) for key, pool in sorted(found.items())}


@cache
def operations_with(quality: Quality) -> frozenset[str]:
    return frozenset(k for k, pool in pools().items() if any(e.quality is quality for e in pool))


def has_vendor_operator(operation: str, target: Target) -> bool:
    """Return whether the target's library has an operator for this, given suitable operands."""
    return any(x.quality is Quality.VENDOR and x.exists_on(target) for x in pools()[operation])


def _shape_rank(candidate: Candidate, query: Query) -> int:
    """Rank a specialist first where the shapes are known to suit it, and last otherwise."""
    suits = candidate.implementation.suits
    if suits is None:
        return 1
    return 0 if query.is_static and suits(query) else 2
