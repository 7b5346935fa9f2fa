"""`ascir targets`: what a target would use for each operation, asked from any host."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from ascir.dialects.dtypes import DType
from ascir.dialects.sizes import Bounds
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.targets.inventory import Quality, Query, pools, select
from ascir.targets.samples import sample_calls
from ascir.tools.explain import describe_selection

_DTYPES = (DType.f16, DType.bf16, DType.f32)


def _kernel_language(target: Target) -> str:
    return {"triton": "Triton", "c": "C"}[target.kernels.language] if target.kernels else "none"


def _listed(dtypes: frozenset[DType]) -> str:
    return ", ".join(dtype.name for dtype in DType if dtype in dtypes)


def overview() -> Iterator[str]:
    yield f"{'target':<14}{'kernels':<9}SoCs"
    for target in TARGETS.values():
        yield f"{target.name:<14}{_kernel_language(target):<9}{', '.join(target.socs) or '-'}"


def _facts(target: Target) -> Iterator[str]:
    yield f"target: {target.name}"
    yield f"kernels: {_kernel_language(target)}"
    if target.unified_buffer:
        yield f"vector cores: {target.vector_cores}"
        yield f"unified buffer: {target.unified_buffer} bytes, rows aligned to {target.alignment}"
    yield f"dtypes: {_listed(target.dtypes)}"


def details(name: str) -> Iterator[str]:
    target = find_target(name)
    yield from _facts(target)
    with_formula = []
    for operation, pool in pools().items():
        if all(entry.quality is Quality.KERNEL for entry in pool):
            with_formula.append(operation.removeprefix("aten."))
            continue
        answers: dict[tuple[tuple[str, str], ...], str] = {}
        for call in (call for dtype in _DTYPES for call in sample_calls(operation, dtype)):
            selection = select(Query.about(call, target, Bounds({})))
            answers.setdefault(tuple(selection.verdicts()), describe_selection(selection))
        unsampled = f"{operation}: {', '.join(entry.name for entry in pool)}"
        yield f"\n{''.join(answers.values()).rstrip() or unsampled}"
    if support := target.kernels:
        yield f"\nKernels move {_listed(support.moves)} and compute in {_listed(support.computes)}."
        if support.slow_functions:
            yield f"They leave {', '.join(sorted(support.slow_functions))} to ATen for speed."
        yield "These operations join a kernel where that pays, and are ATen calls otherwise:"
    else:
        yield f"\n{target} has no kernel compiler, so these operations are ATen calls:"
    yield textwrap.fill(", ".join(with_formula), 100, initial_indent="  ", subsequent_indent="  ")
    yield "\nEvery other operation is emitted as the call that it was."
