"""Compiles a graph's forward and backward, for torch's autograd to call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.compiler.building import example_of
from ascir.compiler.driver import fused_for_autograd
from ascir.compiler.graph_compiler import GraphCompiler
from ascir.compiler.reproducer import leaving_reproducer
from ascir.frontend.example_inputs import ExampleInputs
from ascir.import_fx import Imported, import_traced
from ascir.ir import main_function
from ascir.ir.function import TRAINED, mark_arguments
from ascir.report import Report, Saved
from ascir.runtime.memory import storage_key
from ascir.runtime.output_layouts import with_eager_layouts
from ascir.torch_internals.autograd import set_grad_enabled
from ascir.torch_internals.dispatch import unset_fake_temporarily
from ascir.training.backward import Backwards, compile_half
from ascir.training.checkpoints import in_eager
from ascir.training.differentiation import differentiate
from ascir.training.nodes import Connector, StepCall
from ascir.training.partition import partition
from ascir.training.recording import Recording, record
from ascir.training.replay import EagerForward, Replay

_NEW_ALIAS = (
    "the graph writes to an input that shares storage with another, which was not so when it was "
    "compiled, so ascir leaves such calls to eager PyTorch, unoptimised"
)


@dataclass(frozen=True)
class TrainingSettings:
    compiler: GraphCompiler
    floats: dict[str, float]
    """The value that each float input had at first, in any graph of the model."""


class TrainingStep:
    def __init__(self, graph: GraphModule, examples: ExampleInputs, settings: TrainingSettings):
        recording = record(graph, examples, settings.floats)
        device = recording.traced.device
        with unset_fake_temporarily():
            compiler = settings.compiler.for_tensors_on(device)
            target, _ = compiler.placement(device)
            target = target if compiler.options.kernels else replace(target, kernels=None)
            fused = _import_for_training(recording)
            with leaving_reproducer(lambda: _import_for_training(recording).module):
                options = compiler.options_for(fused)
                fusing = fused_for_autograd(
                    fused.module, target, options, example_of(fused, options)
                )
        joint = differentiate(main_function(fused.module), recording, target)
        with unset_fake_temporarily():
            imported = import_traced(joint.traced)
            self._parts = parts = partition(imported, joint.paths, recording, target)
            self.program = compile_half(compiler, imported, parts.forward, "forward")
        self.program.report = _with_earlier(self.program.report, fusing, parts.saved)

        self._forward = with_eager_layouts(self.program, examples.fakes, joint.outputs)
        self._first_saved, self._finish = len(joint.outputs), parts.finish.forward
        self._backwards = Backwards(compiler, imported, parts, joint.tangent_orders)
        self._eager = EagerForward(graph, recording, parts)
        self._leaves_gradients_on = recording.leaves_gradients_on
        self._written, self._warn = parts.updated | parts.overwritten, compiler.warn
        self._aliases, self._unoptimised = self._aliases_among(examples.fakes), in_eager(graph)

    def _aliases_among(self, inputs: Sequence[Any]) -> set[tuple[int, int]]:
        """Pair the place of each written input with those of the others in its storage."""
        written = {storage_key(inputs[place]): place for place in self._written}
        keys = enumerate(map(storage_key, inputs))
        return {(written[key], n) for n, key in keys if key and written.get(key, n) != n}

    def run(self, *inputs: Any) -> Sequence[Any]:
        parts = self._parts
        # What the forward saves was chosen for the inputs that shared storage in the examples.
        if self._written and not self._aliases_among(inputs) <= self._aliases:
            self._warn(_NEW_ALIAS)
            return self._unoptimised(*inputs)  # type: ignore[no-any-return]
        with torch.no_grad():
            replay = Replay(self._eager, inputs)
            made = self._forward(*inputs)
        saved = [*(inputs[place] for place in parts.saved_inputs), *made[self._first_saved :]]
        self._backwards.note_layouts(saved)
        with torch.enable_grad():
            call = StepCall(parts, self._backwards, saved, replay) if parts.paths.roots else None
            connector = call and Connector(call, inputs)
            results: Sequence[Any] = self._finish(connector, *inputs, *made[: parts.finished])
        set_grad_enabled(self._leaves_gradients_on)
        return results


def _import_for_training(recording: Recording) -> Imported:
    imported = import_traced(recording.traced)
    function = main_function(imported.module)
    mark_arguments(function, [function.args[place] for place in recording.trained], TRAINED)
    return imported


def _with_earlier(report: Report, fusing: Report, saved: Saved) -> Report:
    """Return the forward's report, extended back to eager's graph."""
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
