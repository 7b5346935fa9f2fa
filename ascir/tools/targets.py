"""`ascir targets`: what a target would use for each operation, asked from any host."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ascir.dialects.samples import sample_calls
from ascir.ir import Bounds, DType
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.targets.inventory import Quality, Query, Selection, pools
from ascir.tools.explain import describe_query, describe_selection
from ascir.tools.output import Output
from ascir.tools.terminal import table

_DTYPES = (DType.f16, DType.bf16, DType.f32)


def _kernel_language(target: Target) -> str:
    return {"triton": "Triton", "c": "C"}[target.kernels.language] if target.kernels else "none"


def _names(dtypes: frozenset[DType]) -> list[str]:
    return [dtype.name for dtype in DType if dtype in dtypes]


def _listed(dtypes: frozenset[DType]) -> str:
    return ", ".join(_names(dtypes))


def _samples(operation: str, target: Target) -> list[Selection]:
    """Return one sample call for each distinct answer."""
    answers: dict[tuple[tuple[str, str], ...], Selection] = {}
    for call in (call for dtype in _DTYPES for call in sample_calls(operation, dtype)):
        selection = Selection(Query.about(call, target, Bounds({})))
        answers.setdefault(tuple(selection.verdicts()), selection)
    return list(answers.values())


def _details(
    target: Target, sampled: Mapping[str, Sequence[Selection]], with_formula: Sequence[str]
) -> Iterator[str]:
    yield f"target: {target.name}"
    yield f"kernels: {_kernel_language(target)}"
    if target.unified_buffer:
        yield f"vector cores: {target.vector_cores}"
        yield f"unified buffer: {target.unified_buffer} bytes, rows aligned to {target.alignment}"
    yield f"dtypes: {_listed(target.dtypes)}"
    for operation, selections in sampled.items():
        unsampled = f"{operation}: {', '.join(entry.name for entry in pools()[operation])}"
        yield f"\n{''.join(map(describe_selection, selections)).rstrip() or unsampled}"
    if support := target.kernels:
        yield f"\nKernels move {_listed(support.moves)} and compute in {_listed(support.computes)}."
        if support.slow_functions:
            yield f"They leave {', '.join(sorted(support.slow_functions))} to ATen for speed."
        yield "These operations join a kernel where that pays, and are ATen calls otherwise:"
    else:
        yield f"\n{target} has no kernel compiler, so these operations are ATen calls:"
    names = ", ".join(operation.removeprefix("aten.") for operation in with_formula)
    yield table([[names]], indent=2)
    yield "\nEvery other operation is emitted as the call that it was."


def _target_json(target: Target) -> dict[str, Any]:
    return {
        "name": target.name,
        "device": target.device,
        "kernels": target.kernels and target.kernels.language,
        "socs": target.socs,
        "dtypes": _names(target.dtypes),
        "vector_cores": target.vector_cores,
        "unified_buffer": target.unified_buffer,
    }


def _selection_json(selection: Selection) -> dict[str, Any]:
    return {
        "call": describe_query(selection.query),
        "chosen": selection.best and selection.best.name,
        "verdicts": [{"name": name, "verdict": text} for name, text in selection.verdicts()],
    }


def run(options: argparse.Namespace, output: Output) -> int:
    if not options.name:
        rows = ((t.name, _kernel_language(t), ", ".join(t.socs) or "-") for t in TARGETS.values())
        overview = table([("target", "kernels", "SoCs"), *rows])
        output.say(overview, targets=[_target_json(target) for target in TARGETS.values()])
        return 0
    target = find_target(options.name)
    with_formula = [
        operation
        for operation, pool in pools().items()
        if all(entry.quality is Quality.KERNEL for entry in pool)
    ]
    sampled = {name: _samples(name, target) for name in pools() if name not in with_formula}
    output.say(
        *_details(target, sampled, with_formula),
        targets=[_target_json(target)],
        operations={name: list(map(_selection_json, found)) for name, found in sampled.items()},
        kernel_operations=with_formula if target.kernels else [],
    )
    return 0
