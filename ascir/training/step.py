"""A graph's forward and backward, compiled, for torch's autograd to call."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.compiler.building import example_of
from ascir.compiler.driver import fused_for_autograd
from ascir.compiler.reproducer import leaving_reproducer
from ascir.frontend import dynamo
from ascir.frontend.traced import Traced
from ascir.import_fx import Imported, import_traced
from ascir.ir import main_function
from ascir.ir.function import TRAINED, mark_arguments
from ascir.report import Report, Saved
from ascir.rewrite import Options
from ascir.runtime.output_layouts import order_of, with_eager_layouts
from ascir.runtime.program import CompiledProgram
from ascir.targets.catalog import Target
from ascir.torch_internals.autograd import set_grad_enabled
from ascir.torch_internals.dispatch import disable_current_modes, unset_fake_temporarily
from ascir.training.differentiation import differentiate
from ascir.training.held import without_callers_hooks
from ascir.training.nodes import Backward, Call, Connector
from ascir.training.partition import Partition, partition
from ascir.training.recording import Recording, reason_of, record, storage_bytes
from ascir.training.replay import Eager, Replay
from ascir.training.zeros import without_tangents

Run = Callable[..., Sequence[Any]]
_SETTLED = frozenset({"merge_projections", "unflattened_matmul"})
"""Rules that ran before autograd. The products that it leaves are in their cheapest form."""
_SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class Backend:
    """What a step needs of the `torch.compile` that it is for."""

    options: Options
    target_for: Callable[[Traced], Target]
    compile: Callable[[Traced, Options], CompiledProgram]
    announce: Callable[[CompiledProgram], None]
    warn: Callable[[str], None]
    floats: dict[str, float]


def compile_step(graph: GraphModule, inputs: Sequence[Any], backend: Backend) -> "Step":
    recording = record(graph, inputs, backend.floats)
    traced = recording.traced

    def import_step() -> Imported:
        with unset_fake_temporarily():
            imported = import_traced(traced)
        function = main_function(imported.module)
        mark_arguments(function, [function.args[place] for place in recording.trained], TRAINED)
        return imported

    with unset_fake_temporarily():
        target = backend.target_for(traced)
    imported = import_step()
    with leaving_reproducer(lambda: import_step().module):
        fusing = fused_for_autograd(imported.module, target, backend.options, example_of(imported))
    joint = differentiate(main_function(imported.module), recording, target)
    device, is_cast = traced.device.type, torch.is_autocast_enabled(traced.device.type)
    autocast = torch.get_autocast_dtype(device) if is_cast else None
    eager = Eager(graph.forward, device, autocast, torch.is_grad_enabled())
    return Step(partition(joint, recording), recording, fusing, eager, backend)


class Step:
    def __init__(
        self, parts: Partition, recording: Recording, fusing: Report, eager: Eager, backend: Backend
    ) -> None:
        self.parts, self.eager, self.backend = parts, eager, backend
        self._weights, self._ranges = recording.traced.weights, recording.traced.ranges
        self._leaves_gradients_on = recording.leaves_gradients_on
        self._backwards: dict[frozenset[int], Backward | None] = {}
        self._compiling = threading.Lock()
        self._finish = parts.finish.forward
        self.warn = backend.warn
        self._written_inputs: set[int] = set()
        most = max(recording.saved_bytes, _SMALL_BYTES)
        self.inputs_at_risk = frozenset(
            n
            for n in parts.unguarded
            if sum(storage_bytes([recording.examples[n]]).values()) <= most
        )
        """Those to copy in case of a replay. A backward shows which of them the caller writes."""

        self.program = program = self._compile(parts.forward, "forward")
        program.report = _with_earlier(program.report, fusing, parts.saved)
        # Only what the caller sees needs eager's layout.
        eagers = dynamo.results_of(recording.traced.graph_module)
        examples = [given.example for given in recording.traced.user_inputs]
        own = dynamo.results_of(parts.forward)[: len(parts.paths.roots) + parts.others]
        for number, root in enumerate(parts.paths.roots):
            own[number] = own[number] if root.is_base else eagers[root.place]
        self.forward = with_eager_layouts(program, examples, own)

    def _compile(self, module: GraphModule, direction: Any) -> CompiledProgram:
        options = self.backend.options
        options = replace(options, direction=direction, disabled=options.disabled | _SETTLED)
        with unset_fake_temporarily():
            traced = dynamo.as_traced(module, self._weights, self._ranges)
            return self.backend.compile(traced, options)

    def run(self, *inputs: Any) -> Sequence[Any]:
        parts = self.parts
        end = len(parts.paths.roots) + parts.others
        with torch.no_grad():
            replay = Replay(self.eager, parts, inputs)
            made = self.forward(*inputs)
        with torch.enable_grad():
            saved = [*(inputs[place] for place in parts.saved_inputs), *made[end:]]
            nodes = Connector(Call(self, saved, replay), inputs) if parts.paths.roots else None
            results: Sequence[Any] = self._finish(nodes, *inputs, *made[:end])
        set_grad_enabled(self._leaves_gradients_on)
        return results

    def note_writes(self, places: set[int]) -> None:
        """Takes the inputs that the caller wrote between a forward and its backward."""
        self._written_inputs |= places
        self.inputs_at_risk = self.parts.unguarded & self._written_inputs

    def backward_for(self, given: frozenset[int]) -> Backward | None:
        """A backward is compiled at its first call, which shows the roots that the loss uses."""
        with self._compiling:
            if given not in self._backwards:
                self._backwards[given] = self._compile_backward(given)
            return self._backwards[given]

    def _compile_backward(self, given: frozenset[int]) -> Backward | None:
        roots, whole = self.parts.paths.roots, self.parts.backward
        is_given = [number in given for number in range(len(roots))]
        reached = frozenset().union(*(roots[number].reaches for number in given))
        try:
            with disable_current_modes(), without_callers_hooks():
                module, reads = without_tangents(whole, is_given, reached)
                program = self._compile(module, "backward")
        except Exception as error:  # As for the forward.
            reason = reason_of(error)
            self.backend.warn(f"ascir leaves a backward to eager PyTorch, unoptimised: {reason}")
            return None
        if estimate := program.report.estimate:  # It starts from fused gradients, not from eager's.
            program.report = replace(program.report, estimate=replace(estimate, eager=None))
        self.backend.announce(program)
        tangents = whole.graph.find_nodes(op="placeholder")
        orders = {n: order_of(tangents[n].meta["val"]) or [] for n in sorted(given)}
        return Backward(program, orders, [n for n in reads if n in self.parts.saved_positions])


def _with_earlier(report: Report, fusing: Report, saved: Saved) -> Report:
    """The forward's report, from eager's graph on."""
    assert report.estimate and fusing.estimate
    said = set(fusing.remarks)
    return replace(
        report,
        launches_before=fusing.launches_before,
        remarks=(*fusing.remarks, *(x for x in report.remarks if x.applied or x not in said)),
        rewrites=(*fusing.rewrites, *report.rewrites),
        _near_misses={**report._near_misses, **fusing._near_misses},
        estimate=replace(report.estimate, eager=fusing.estimate),
        saved=saved,
    )
