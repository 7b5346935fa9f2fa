"""The second layer, from a trace: the fused operations ran, and those they replaced did not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ascir.verification.promises import Promise, Promises
from ascir.verification.result import Layer
from ascir.verification.tracing import Trace

_WIDTH = 96


def listed(title: str, entries: Sequence[str]) -> list[str]:
    """Lines that break between entries, or none if there is no entry."""
    lines = [f"{title}:"]
    for entry in entries:
        if len(lines[-1]) + len(entry) > _WIDTH:
            lines.append(" ")
        lines[-1] += f" {entry},"
    return [*lines[:-1], lines[-1].removesuffix(",")] if entries else []


def check_trace(before: Promises, after: Promises, eager: Mapping[str, int], trace: Trace) -> Layer:
    failures, ran, replaced = [], [], []
    for name, promise in after.items():
        if not promise.is_fused:
            continue
        count, diverted = trace.calls[name], trace.fallbacks[name]
        if promise.least <= count <= promise.most and not diverted:
            ran.append(f"{name} x{count}")
            continue
        cause = f"; {diverted} fell back to ATen, for sizes outside the vendor's contract"
        failures.append(
            f"{name}: {count} ran, {len(promise.sites)} promised ({promise.places})"
            + cause * bool(diverted)
        )
    for name, original in sorted(before.items()):
        count, left = trace.calls[name], after.get(name, Promise(name, ())).most
        if eager.get(name, 0) <= left or all(site.is_free for site in original.sites):
            continue
        if count <= left:
            replaced.append(f"{name} {eager[name]} -> {count}")
        else:
            failures.append(f"{name}: {count} ran, but the rewrites leave {left} of {eager[name]}")
    details = listed("ran", ran) + listed("replaced", replaced)
    return Layer(
        "kernels", tuple(failures), tuple(details or ["nothing is fused"] * (not failures))
    )
