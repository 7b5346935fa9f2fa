"""The worker of `ascir doctor --self-test`. It writes a line of JSON before and after each case."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ascir.compiler.building import build, machine_of, on_this_host
from ascir.errors import first_line
from ascir.import_fx import import_with_state
from ascir.rewrite import Options
from ascir.runtime import devices
from ascir.runtime.program import CompiledProgram
from ascir.runtime.simulation.formats import InternalFormats
from ascir.targets.catalog import Target, find_target
from ascir.torch_internals.pytree import tree_leaves
from ascir.verification.accuracy import compare
from ascir.verification.self_test_cases import CASES, KERNEL, Case, sampled_cases
from ascir.verification.state import seeded, wider

_CALLS = 3
"""The third is a replay, if the program is captured."""


class _Model(torch.nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.function = case.function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


@contextlib.contextmanager
def _environment(case: Case, device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if case.is_collective:
            backend = {"npu": "cpu:gloo,npu:hccl", "cuda": "cpu:gloo,cuda:nccl"}.get(device.type)
            store = dist.HashStore()  # type: ignore[attr-defined]
            dist.init_process_group(backend or "gloo", store=store, rank=0, world_size=1)
            stack.callback(dist.destroy_process_group)
        if case.has_private_formats and device.type == "npu":
            # It stays on, as in a vllm-ascend process. This case is the last.
            torch.get_device_module("npu").config.allow_internal_format = True
        yield


def _outcome(case: Case, target: Target, device: torch.device, simulate: bool) -> dict[str, Any]:
    inputs = case.inputs()
    rows = {0: torch.export.Dim("rows")} if case.has_dynamic_rows else None
    dynamic = ((rows, *[None] * len(inputs[1:])),)
    program = torch.export.export(_Model(case), tuple(case.inputs()), dynamic_shapes=dynamic)
    options = Options(kernels=KERNEL in case.reaches)  # Or a kernel might take the vendor's place.
    imported = import_with_state(program)
    imported = replace(imported, module=(case.module or imported.module).clone())
    artifact = build(imported, replace(target, for_capture=case.captured), options)
    calls = list(artifact.compiled.vendor_calls)
    if artifact.compiled.kernel_language:
        calls.append(KERNEL)
    if set(calls).isdisjoint(case.reaches):
        detail = f"{target} has no {' or '.join(case.reaches)} for it here"
        return {"status": "skipped", "calls": [], "detail": detail}

    graphs = int(case.captured and not simulate)
    compiled = CompiledProgram(replace(artifact, without_kernels=None), device, simulate, graphs)
    on_device = [x.to(device, copy=True) for x in inputs]
    is_modelled = case.has_private_formats and simulate and target.device == "npu"
    with _environment(case, device), seeded(device):
        mode: Any = InternalFormats if is_modelled else contextlib.nullcontext
        with mode():
            results = [compiled(*on_device) for _ in range(_CALLS if graphs else 1)][-1]
        eager = case.function(*(x.to(device, copy=True) for x in inputs))
        wide = case.function(*(x.to(wider(x.dtype)) for x in inputs))
    sides = ([x.cpu() for x in tree_leaves(side)] for side in (results, eager, wide))
    findings = [compare(*triple) for triple in zip(*sides, strict=True)]
    status = "ok" if all(finding.ok for finding in findings) else "wrong"
    return {"status": status, "calls": calls, "detail": "; ".join(f.text for f in findings)}


@torch.no_grad()
def main(arguments: Sequence[str]) -> None:
    path, name, simulating, first = arguments
    target, simulate = find_target(name), bool(int(simulating))
    device = devices.find_device(machine_of(target), simulate)
    devices.check_soc(machine_of(target), device)
    if device.type != "cpu":
        target = on_this_host(target, print)
    cases = [*sampled_cases(target), *CASES]
    with open(path, "w") as journal:
        for number, case in list(enumerate(cases))[int(first) :]:
            entry = {"number": number, "count": len(cases), "name": case.name}
            print(json.dumps(entry), file=journal, flush=True)
            torch.manual_seed(number)
            try:
                entry |= _outcome(case, target, device, simulate)
            except Exception as error:
                detail = f"{type(error).__name__}: {first_line(error)}"
                entry |= {"status": "error", "calls": [], "detail": detail}
            print(json.dumps(entry), file=journal, flush=True)
            if entry["status"] == "error":
                return  # The device may be unusable in this process now.


if __name__ == "__main__":
    main(sys.argv[1:])
