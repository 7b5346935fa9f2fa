"""The second layer, from a profile of the compiled program on a device."""

import collections
import math
import re
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ascir.dialects.torch import vendor_operator
from ascir.dialects.torch.facts import rows_of
from ascir.verification.profile_csv import Profile
from ascir.verification.promises import Promise, Promises
from ascir.verification.result import Layer, first_few, listed

_OPERANDS_PER_LAUNCH = 16
"""A wide concatenation is several launches."""


def vendor_types(name: str) -> list[str]:
    return vendor.profile_types.split() if (vendor := vendor_operator(name)) else []


def aten_types(name: str) -> list[str] | None:
    """Return the profiler's types of what the operator launches, or None if unknown."""
    found = (row.profile_types for row in rows_of(name) if row.profile_types is not None)
    return next(map(str.split, found), None)


def _family(kind: str) -> str:
    """Strip a type of its version, which depends on CANN, or a kernel's name of its core.

    Triton's driver may also add a count to a name, each time that it registers one.
    """
    bare = re.sub(r"(v\d+|[ _](mix_)?ai[cv])$", "", kind.lower())
    return re.sub(r"^(kernel_\d+\w*?)(_\d+)+$", r"\1", bare)


@dataclass(frozen=True)
class _LaunchBound:
    """A range for the launches of some types that one call makes."""

    label: str
    types: frozenset[str]
    least: int
    most: float
    expected: str

    def count(self, launches: Mapping[str, int]) -> int:
        return sum(count for kind, count in launches.items() if _family(kind) in self.types)


def _most(promises: Promises, types: frozenset[str], *, unlisted: bool) -> float:
    """Count the launches of these types that the calls explain. With `unlisted`, any may."""

    def explained(promise: Promise) -> float:
        known = aten_types(promise.name)
        if promise.is_kernel or vendor_types(promise.name):
            return 0
        if not (unlisted if known is None else types & set(map(_family, known))):
            return 0
        sites = [site for site in promise.sites if not site.is_free]
        if not all(site.is_certain for site in sites):
            return math.inf
        return sum(1 + site.operands // _OPERANDS_PER_LAUNCH for site in sites)

    return sum(map(explained, promises.values()))


def _fused_bounds(after: Promises) -> Iterator[_LaunchBound]:
    for name, promise in after.items():
        if spelled := [name] if promise.is_kernel else vendor_types(name):
            types = frozenset(map(_family, spelled))
            most = promise.most + _most(after, types, unlisted=False)
            expected = f"{len(promise.sites)} a call promised ({promise.places})"
            yield _LaunchBound(spelled[0], types, promise.least, most, expected)


def _replaced_bounds(before: Promises, after: Promises) -> Iterator[_LaunchBound]:
    shared = {_family(kind) for name in after for kind in vendor_types(name)}
    for kind in sorted({kind for name in before for kind in aten_types(name) or ()}):
        types = frozenset({_family(kind)})
        left = _most(after, types, unlisted=True)
        if left < _most(before, types, unlisted=False) and not types & shared:
            yield _LaunchBound(kind, types, 0, left, f"the rewrites leave at most {left} a call")


def _calls_in(launches: Mapping[str, int], fused: list[_LaunchBound]) -> int:
    """Return the number of calls on which most fused kernels agree. A profile marks none."""
    exact = [bound for bound in fused if bound.least == bound.most]
    votes = [bound.count(launches) // bound.least for bound in exact or fused if bound.least]
    if not any(votes):
        return 1
    return max(statistics.multimode(filter(None, votes))) if exact else max(1, min(votes))


def check_profile(before: Promises, after: Promises, profile: Profile) -> Layer:
    fused, replaced = list(_fused_bounds(after)), list(_replaced_bounds(before, after))
    if not fused:  # Nor is there then any way to count the calls.
        return Layer("kernels", details=("nothing fused would show in a profile",), skipped=True)
    steps = collections.defaultdict(list)
    calls = 0
    for step, launches in profile.items():
        calls += (repeats := _calls_in(launches, fused))
        for bound in (*fused, *replaced):
            count = bound.count(launches)
            if not bound.least * repeats <= count <= bound.most * repeats:
                within = f" in {repeats} calls" if repeats > 1 else ""
                steps[f"{bound.label}: {count} ran{within}, {bound.expected}"].append(step)
    failures = [f"{text}, in {first_few(where, 1)}" for text, where in steps.items()]

    def totals(bounds: list[_LaunchBound]) -> list[str]:
        return [f"{b.label} x{sum(map(b.count, profile.values()))}" for b in bounds]

    unknown = [n for n, p in after.items() if p.is_fused and not (p.is_kernel or vendor_types(n))]
    details = (
        f"calls in the profile: {calls}",
        *listed("fused", totals(fused)),
        *listed("replaced", totals(replaced)),
        *listed("not checked, for want of a profiler type", unknown),
    )
    return Layer("kernels", tuple(failures), details)
