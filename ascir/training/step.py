"""A graph's forward and backward, compiled, as one node of torch's autograd."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from ascir.compiler.api import example_of
from ascir.compiler.translation import fused_for_autograd
from ascir.frontend import dynamo
from ascir.frontend.traced import Traced
from ascir.import_fx import import_traced
from ascir.ir import main_function
from ascir.ir.function import TRAINED, mark_arguments
from ascir.report import Report, Saved
from ascir.rewrite import Options
from ascir.runtime.memory import has_memory
from ascir.runtime.output_layouts import arranged, order_of, with_eager_layouts
from ascir.runtime.program import CompiledProgram
from ascir.targets.catalog import Target
from ascir.training.differentiation import differentiate
from ascir.training.partition import Partition, partition
from ascir.training.recording import Recording, reason_of, record
from ascir.training.replay import Eager, Replay
from ascir.training.zeros import without_tangents

Run = Callable[..., Sequence[Any]]
_SETTLED = frozenset({"merge_projections", "unflattened_product"})
"""Rules that ran before autograd. The products that it leaves are in their cheapest form."""
_SECOND_ORDER = (
    "ascir does not compile a backward that is itself differentiated or batched, as with "
    "create_graph=True, so it runs that step again in eager PyTorch"
)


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
    with unset_fake_temporarily():
        target, imported = backend.target_for(traced), import_traced(traced)
    function = main_function(imported.module)
    mark_arguments(function, [function.args[place] for place in recording.trained], TRAINED)
    fusing = fused_for_autograd(imported.module, target, backend.options, example_of(imported))
    joint = differentiate(function, recording, target)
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
        self._backwards: dict[tuple[bool, ...], CompiledProgram | None] = {}
        self._compiling = threading.Lock()
        self._finish = parts.finish.forward
        tangents = parts.backward.graph.find_nodes(op="placeholder")[: len(parts.roots)]
        self.orders = [order_of(node.meta["val"]) or [] for node in tangents]

        self.program = program = self._compile(parts.forward, "forward")
        program.report = _with_earlier(program.report, fusing, parts.saved)
        # Only what the caller sees needs eager's layout.
        eagers = dynamo.results_of(recording.traced.graph_module)
        examples = [given.example for given in recording.traced.user_inputs]
        own = dynamo.results_of(parts.forward)[: len(parts.roots) + parts.others]
        for number, (place, is_base) in enumerate(parts.roots):
            own[number] = own[number] if is_base else eagers[place]
        self.forward = with_eager_layouts(program, examples, own)

    def _compile(self, module: GraphModule, direction: Any) -> CompiledProgram:
        options = self.backend.options
        options = replace(options, direction=direction, disabled=options.disabled | _SETTLED)
        with unset_fake_temporarily():
            traced = dynamo.as_traced(module, self._weights, self._ranges)
            return self.backend.compile(traced, options)

    def run(self, *inputs: Any) -> Sequence[Any]:
        others: list[Any] = []
        if self.parts.roots:
            with torch.enable_grad():
                roots = _Node.apply(self, others, *inputs)  # type: ignore[no-untyped-call]
        else:
            roots, others = (), list(self.forward(*inputs)[: self.parts.others])
        with torch.enable_grad():
            results: Sequence[Any] = self._finish(*inputs, *roots, *others)
        torch._C._set_grad_enabled(self._leaves_gradients_on)
        return results

    def backward_for(self, is_given: tuple[bool, ...]) -> CompiledProgram | None:
        """Compiled at its first call, when it is known which results the loss depends on."""
        with self._compiling:
            if is_given not in self._backwards:
                self._backwards[is_given] = self._compile_backward(is_given)
            return self._backwards[is_given]

    def _compile_backward(self, is_given: tuple[bool, ...]) -> CompiledProgram | None:
        try:
            with _disable_current_modes():
                module = without_tangents(self.parts.backward, is_given)
                program = self._compile(module, "backward")
        except Exception as error:  # As for the forward.
            reason = reason_of(error)
            self.backend.warn(f"ascir leaves a backward to eager PyTorch, unoptimised: {reason}")
            return None
        if estimate := program.report.estimate:  # It starts from fused gradients, not from eager's.
            program.report = replace(program.report, estimate=replace(estimate, eager=None))
        self.backend.announce(program)
        return program


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, others: list[Any], *inputs: Any) -> Any:
        parts = step.parts
        ctx.step, ctx.replay = step, Replay(step.eager, parts, inputs)
        results, count = step.forward(*inputs), len(parts.roots)
        others += results[count : count + parts.others]
        saved = [*(inputs[place] for place in parts.saved_inputs), *results[count + parts.others :]]
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in saved))
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in saved]
        ctx.set_materialize_grads(False)
        # Autograd would forbid a write to a result that is a view.
        return tuple(root.detach() for root in results[:count])

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *tangents: torch.Tensor | None) -> Any:
        step, replay = ctx.step, ctx.replay
        given = [x for x in tangents if x is not None]
        if is_plain := all(has_memory(x) or not x.numel() for x in given):
            # Tracing dropped each `contiguous` that was idle for the layout that it assumed.
            pairs = zip(tangents, step.orders, strict=True)
            given = [arranged(x, order) for x, order in pairs if x is not None]
        given += (
            n if x is None else x for x, n in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            # The program then has the last hold on each saved tensor, and frees it when it can.
            ctx.maybe_clear_saved_tensors()
            ctx.replay = None
        if not any(is_given := tuple(x is not None for x in tangents)):
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled() or not is_plain:
            step.backend.warn(_SECOND_ORDER)
        elif program := step.backward_for(is_given):
            return None, None, *program(given)
        return None, None, *replay.gradients(tangents)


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
