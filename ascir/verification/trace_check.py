"""The second layer, from a trace: the fused operations ran, and those they replaced did not."""

from collections.abc import Mapping

from ascir.verification.promises import Promise, Promises
from ascir.verification.result import Layer, listed
from ascir.verification.tracing import Trace

_PACKED = ("mkldnn._linear_pointwise", "mkl._mkl_linear")
_MATMULS = ("aten.linear", "aten.matmul", "aten.mm", "aten.addmm", *_PACKED)
"""These count together, since a rewrite may put one in another's place."""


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
        failure = f"{name}: {count} ran, {len(promise.sites)} promised ({promise.places})"
        failures.append(failure + cause if diverted else failure)
    matmuls = [sum(calls.get(name, 0) for name in _MATMULS) for calls in (eager, trace.calls)]
    promised = sum(after[name].most for name in _MATMULS if name in after)
    if matmuls[0] > promised < matmuls[1]:
        failures.append(f"{matmuls[1]} matmuls ran, but the rewrites leave {promised}")
    for name, original in sorted(before.items()):
        count, left = trace.calls[name], after.get(name, Promise(name, ())).most
        if name in _MATMULS:
            continue
        if eager.get(name, 0) <= left or all(site.is_free for site in original.sites):
            continue
        if count <= left:
            replaced.append(f"{name} {eager[name]} -> {count}")
        else:
            failures.append(f"{name}: {count} ran, but the rewrites leave {left} of {eager[name]}")
    details = listed("ran", ran) + listed("replaced", replaced)
    if matmuls[1] < matmuls[0]:
        details.append(f"merged or grouped: {matmuls[0] - matmuls[1]} of {matmuls[0]} matmuls")
    details = details if details or failures else ["nothing is fused"]
    return Layer("kernels", tuple(failures), tuple(details))
