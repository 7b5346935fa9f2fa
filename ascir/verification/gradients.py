"""The fourth layer, on request: the gradients that `torch.compile` gives for the same graph."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.errors import AscirError, first_line
from ascir.runtime.program import CompiledProgram
from ascir.utils.status import step
from ascir.verification.accuracy import compare, describe_findings
from ascir.verification.reference import eager_call, run_graph, under_autocast_of, wide_call
from ascir.verification.result import Layer, listed
from ascir.verification.state import CPU, State, seeded
from ascir.verification.subject import Subject

_NAME = "gradients"


def _tensors(subject: Subject, state: State) -> dict[str, torch.Tensor]:
    parameters = {f"parameter '{name}'": state.weights[name] for name in sorted(state.frozen)}
    inputs = {k: x for k, x in subject.named_state(state).items() if k.startswith("input")}
    return {name: x for name, x in (inputs | parameters).items() if x.is_floating_point()}


def _gradients(
    subject: Subject, state: State, names: list[str], run: Callable[..., Any], device: torch.device
) -> list[torch.Tensor | None]:
    """Differentiate a loss that weighs each output element by a number that any dtype holds."""
    tensors = _tensors(subject, state)
    with seeded(device), torch.inference_mode(False), torch.enable_grad():
        leaves = [tensors[name].requires_grad_() for name in names]
        results = run_graph(subject.program, state, run)
        outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
        if not outputs:
            raise AscirError("no output has a gradient")
        generator = torch.Generator().manual_seed(0)
        drawn = (torch.randint(-64, 64, x.shape, generator=generator) / 64 for x in outputs)
        weights = list(map(torch.Tensor.to, drawn, outputs))
        return list(torch.autograd.grad(outputs, leaves, weights, allow_unused=True))


def check_gradients(subject: Subject, state: State) -> Layer:
    from ascir.backend import backend  # Only this layer needs Dynamo, which is slow to import.

    module, origin, device = subject.program.graph_module, subject.origin, subject.device()
    tensors = _tensors(subject, state)
    names = [name for name, x in tensors.items() if x.requires_grad] or list(tensors)
    try:
        step("running eager's backward")
        eager = _gradients(subject, state.copy(origin, origin), names, eager_call(module), origin)
        step("running the wider reference's backward")
        widened = state.copy(origin, CPU, widen=True)
        wide = _gradients(subject, widened, names, wide_call(module, set()), origin)
    except (RuntimeError, AscirError) as error:
        raise AscirError(f"eager gives no gradients to check: {first_line(error)}") from error

    step("compiling forward and backward")
    programs: list[CompiledProgram] = []
    given = subject.options
    options = {"target": subject.target.name, "simulate": subject.simulate, "rules": given.rules}
    options |= {"disable": given.disabled, "fast_math": given.fast_math, "kernels": given.kernels}
    # A copy has code of its own, which no earlier compile counts against.
    compiled = torch.compile(
        GraphModule(module, copy.deepcopy(module.graph)),
        backend=backend,
        options={**options, "on_compile": programs.append},  # type: ignore[dict-item]
        dynamic=False,
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            run = under_autocast_of(module, compiled)
            got = _gradients(subject, state.copy(origin, device), names, run, device)
        except Exception as error:
            return Layer(_NAME, (f"the step failed: {first_line(error)}",))
    warned = [str(warning.message) for warning in caught if "ascir" in str(warning.message)]
    if not programs:
        return Layer(_NAME, (), (*warned, "nothing was compiled"), skipped=True)
    findings = dict(zip(names, map(compare, got, eager, wide), strict=True))
    failures = tuple(describe_findings(findings, ok=False))
    rules = sorted({rule for program in programs for rule in program.report.applied})
    passed = f"{len(names) - len(failures)} of {len(names)} are within the limits"
    saved = (str(program.report.saved) for program in programs if program.report.saved)
    return Layer(_NAME, failures, (passed, *listed("applied", rules), *saved, *warned))
