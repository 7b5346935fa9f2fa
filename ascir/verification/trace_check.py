"""The second layer, from a trace: the fused operations ran, and those they replaced did not."""

from collections.abc import Mapping

from ascir.dialects.torch import vendor_operator
from ascir.verification.promises import Promise, Promises
from ascir.verification.result import Layer, listed
from ascir.verification.tracing import Trace

_PACKED = ("mkldnn._linear_pointwise", "mkl._mkl_linear")
_PRODUCTS = ("aten.linear", "aten.matmul", "aten.mm", "aten.addmm", *_PACKED)
"""One that takes another's place is still that product."""


def check_trace(before: Promises, after: Promises, eager: Mapping[str, int], trace: Trace) -> Layer:
    failures, ran, replaced = [], [], []
    for name, promise in after.items():
        if not promise.is_fused:
            continue
        count = trace.calls[name]
        diverted = max(promise.least - count, 0) if vendor_operator(name) else 0
        if promise.least <= count <= promise.most:
            ran.append(f"{name} x{count}")
            continue
        cause = f"; {diverted} fell back to ATen, for sizes outside the vendor's contract"
        failures.append(
            f"{name}: {count} ran, {len(promise.sites)} promised ({promise.places})"
            + cause * bool(diverted)
        )
    products = [sum(calls.get(name, 0) for name in _PRODUCTS) for calls in (eager, trace.calls)]
    promised = sum(after[name].most for name in _PRODUCTS if name in after)
    if products[0] > promised < products[1]:
        failures.append(f"{products[1]} matmuls ran, but the rewrites leave {promised}")
    for name, original in sorted(before.items()):
        count, left = trace.calls[name], after.get(name, Promise(name, ())).most
        if name in _PRODUCTS:
            continue
        if eager.get(name, 0) <= left or all(site.is_free for site in original.sites):
            continue
        if count <= left:
            replaced.append(f"{name} {eager[name]} -> {count}")
        else:
            failures.append(f"{name}: {count} ran, but the rewrites leave {left} of {eager[name]}")
    details = listed("ran", ran) + listed("replaced", replaced)
    if products[1] < products[0]:
        details.append(f"merged or grouped: {products[0] - products[1]} of {products[0]} matmuls")
    return Layer(
        "kernels", tuple(failures), tuple(details or ["nothing is fused"] * (not failures))
    )
