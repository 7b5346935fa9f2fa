"""`torch.compile(model, backend="ascir")`."""

from __future__ import annotations

import functools
import logging
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.compiler.building import machine_of, target_of
from ascir.compiler.graph_compiler import compile_traced, placed
from ascir.compiler.registry import checked_options
from ascir.errors import AscirError, first_line, suggestion
from ascir.frontend import dynamo, subclasses
from ascir.frontend.dynamo_modes import InferenceSwitches
from ascir.frontend.traced import Traced
from ascir.import_fx import CannotImport
from ascir.rewrite import Options
from ascir.runtime import devices
from ascir.runtime.frozen import FrozenGraph
from ascir.runtime.memory import Layout, may_overlap_itself, neighbours, overlapping
from ascir.runtime.output_layouts import with_eager_layouts
from ascir.runtime.program import CompiledProgram, most_graphs
from ascir.targets.catalog import Target, find_target
from ascir.torch_internals.autograd import is_forward_ad_active
from ascir.torch_internals.dispatch import get_plain_tensors, unset_fake_temporarily
from ascir.torch_internals.dynamo import (
    InstructionTranslator,
    TorchDynamoException,
    aot_autograd,
    make_boxed_func,
)
from ascir.torch_internals.tracing import TracingContext
from ascir.training.checkpoints import in_eager
from ascir.training.pieces import compile_training, left_to_eager, needs_gradients
from ascir.training.step import Backend

Run = Callable[..., Any]

_DEFAULTS: Mapping[str, Any] = {
    "target": None,
    "simulate": False,
    "disable": (),
    "rules": (),
    "fast_math": False,
    "capture": False,
    "kernels": True,
    "freeze": False,
    "on_compile": None,
}
_MODES: Mapping[str | None, Mapping[str, Any]] = {None: {}, "reduce-overhead": {"capture": True}}
_LEFT_TO_EAGER = "ascir leaves a graph to eager PyTorch, unoptimised"
_OVERLAP = (
    "inputs of this call share storage or overlap themselves, and the graph writes to its inputs. "
    "On the path through AOTAutograd that is not safe, so ascir leaves such calls to eager "
    "PyTorch, unoptimised"
)
_log = logging.getLogger("ascir")


@dataclass(frozen=True)
class _Memory:
    """Of one `torch.compile`, however many graphs it makes."""

    said: set[str] = field(default_factory=set)
    floats: dict[str, float] = field(default_factory=dict)


_memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Settings:
    target: Target | None
    simulate: bool
    options: Options
    most_graphs: int
    freeze: bool
    on_compile: Callable[[CompiledProgram], object] | None


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Run:
    """Takes the options of `ascir.compile`, and `freeze` and `on_compile`."""
    settings = _settings(options or {}, mode)
    switches = InferenceSwitches(graph)
    if needs_gradients(graph) and not switches and not is_forward_ad_active():
        return compile_training(graph, example_inputs, _for_training(settings))
    try:
        try:
            return switches.around(_compile(graph, example_inputs, settings))
        except (dynamo.NotPlain, CannotImport) as cause:
            _log.info("going through AOTAutograd, since %s", cause)
            run, written = _compile_through_aot(graph, example_inputs, settings)
    except dynamo.NeedsGradients:
        reason = "it uses forward-mode AD, torch.func or inference mode inside"
        return _unoptimised(switches.original, left_to_eager(reason))
    except dynamo.NotPlain as cause:
        return _unoptimised(switches.original, f"{_LEFT_TO_EAGER}: {cause}")
    run = switches.around(run)
    if not written:
        return run
    return _unless_inputs_overlap(run, switches.original, example_inputs, written)


def _settings(given: Mapping[str, Any], mode: str | None) -> _Settings:
    if mode not in _MODES:
        raise AscirError(f"ascir has no mode '{mode}'; it takes 'reduce-overhead', or options=")
    for name in given:
        if name not in _DEFAULTS:
            raise AscirError(f"unknown option '{name}'{suggestion(str(name), _DEFAULTS)}")
    chosen = {**_DEFAULTS, **_MODES[mode], **given}
    for name in ("simulate", "fast_math", "kernels", "freeze"):
        if chosen[name] not in (True, False):
            raise AscirError(f"option '{name}' takes True or False, not {chosen[name]!r}")
    if not (chosen["on_compile"] is None or callable(chosen["on_compile"])):
        raise AscirError(f"option 'on_compile' takes a function, not {chosen['on_compile']!r}")
    return _Settings(
        None if chosen["target"] is None else find_target(chosen["target"]),
        chosen["simulate"],
        checked_options(chosen["disable"], chosen["rules"], chosen["fast_math"], chosen["kernels"]),
        most_graphs(chosen["capture"]),
        chosen["freeze"],
        chosen["on_compile"],
    )


def _compile(graph: GraphModule, inputs: Sequence[Any], settings: _Settings) -> Run:
    traced, leaves_gradients_on = dynamo.trace(graph, inputs, settings.freeze)
    with unset_fake_temporarily():
        target, graphs = _where_it_runs(traced, settings, warn := _warner())
        program = compile_traced(traced, target, settings.simulate, settings.options, graphs, warn)
    _announce(settings, program)

    run: Run = program
    placeholders = traced.placeholders[: sum(len(subclasses.plain_parts(x)) for x in inputs)]
    if frozen := {n: spec.target for n, (_, spec) in enumerate(placeholders) if spec.target}:
        run = FrozenGraph(program, frozen)
    examples = [node.meta["val"] for node, _ in placeholders]
    run = with_eager_layouts(run, examples, dynamo.results_of(traced.graph_module))
    run = subclasses.taking_wrappers(run, inputs)
    if leaves_gradients_on == torch.is_grad_enabled():
        return run

    def run_and_switch(*args: Any) -> Any:
        results = run(*args)
        torch.set_grad_enabled(leaves_gradients_on)
        return results

    return run_and_switch


def _announce(settings: _Settings, program: CompiledProgram) -> None:
    _log.info("compiled a graph\n%s", program.report)
    if settings.on_compile:
        settings.on_compile(program)


def _for_training(settings: _Settings) -> Backend:
    """Parameters change at every step, so `freeze` does not apply."""
    warn, simulate = _warner(), settings.simulate
    if settings.most_graphs:
        warn("a graph that needs gradients is not captured")
        settings = replace(settings, most_graphs=0)

    def target_for(traced: Traced) -> Target:
        chosen, _ = _where_it_runs(traced, settings, warn)
        target, _ = placed(chosen, traced.device, simulate, settings.options, 0, warn)
        return target if settings.options.kernels else replace(target, kernels=None)

    def compile_one(traced: Traced, options: Options) -> CompiledProgram:
        target, _ = _where_it_runs(traced, settings, warn)
        return compile_traced(traced, target, simulate, options, 0, warn)

    announce = functools.partial(_announce, settings)
    return Backend(settings.options, target_for, compile_one, announce, warn, _memory().floats)


def _where_it_runs(
    traced: Traced, settings: _Settings, warn: Callable[[str], None]
) -> tuple[Target | None, int]:
    """With the most graphs to capture. Dynamo's inputs are real tensors, so a graph cannot move."""
    target, simulate, graphs = settings.target, settings.simulate, settings.most_graphs
    kind = traced.device.type
    if kind == "cpu" and not simulate:
        if target and target.device != "cpu":
            devices.find_device(machine_of(target), simulate=False)
            warn(f"a graph whose tensors are on the CPU runs there, not on {target}")
        if graphs:
            warn("a graph whose tensors are on the CPU is not captured")
        target, graphs = target_of(traced.device), 0
    elif kind != "cpu" and (simulate or (target and target.device != kind) or kind == "meta"):
        place = "a simulation" if simulate else f"target '{target or 'cpu'}'"
        raise AscirError(f"the tensors are on {traced.device}, where {place} does not run")
    return target, graphs


def _compile_through_aot(
    graph: GraphModule, inputs: Sequence[Any], settings: _Settings
) -> tuple[Run, list[int]]:
    """AOTAutograd spells everything out in ATen calls, but slowly and at a lower level.

    The second result has the places of the inputs that the graph writes to.
    """
    written: list[int] | None = None

    def for_inference(plain: GraphModule, examples: Sequence[Any]) -> Any:
        nonlocal written
        metadata: Any = TracingContext.get().fw_metadata
        writes = [given.mutates_data or given.mutates_metadata for given in metadata.input_info]
        # AOTAutograd numbers them otherwise if it has merged some, or added the graph's own.
        is_alike = len(writes) == len(inputs)
        written = [n for n in range(len(inputs)) if (writes[n] if is_alike else any(writes))]
        try:
            return make_boxed_func(_compile(plain, examples, settings))
        except (dynamo.NotPlain, CannotImport) as reason:
            return make_boxed_func(_unoptimised(plain, f"{_LEFT_TO_EAGER}: {reason}"))

    def for_training(plain: GraphModule, examples: Sequence[Any]) -> Any:
        raise dynamo.NeedsGradients

    compiler = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        keep_inference_input_mutations=True,
    )
    try:
        run: Run = compiler(graph, inputs)
    except RuntimeError as error:
        if written is not None or isinstance(error, TorchDynamoException):
            raise
        # It cannot trace a write to a tensor that overlaps itself, for one.
        raise dynamo.NotPlain(f"AOTAutograd failed with {first_line(error)}") from error
    return run, written or []


def _unless_inputs_overlap(
    run: Run, graph: GraphModule, examples: Sequence[Any], written: Sequence[int]
) -> Run:
    """AOTAutograd moves writes to the end, and takes every call to share storage as the first."""

    def sharing(tensors: Mapping[int, Any]) -> list[list[tuple[int, Layout]]]:
        groups = (sorted(group) for group in neighbours(tensors))
        return sorted([(n, Layout.of(tensors[n])) for n in group] for group in groups)

    assumed, warn = sharing(_plain_tensors(examples)), _warner()

    def run_or_fall_back(*inputs: Any) -> Any:
        tensors = _plain_tensors(inputs)
        targets = _plain_tensors([inputs[place] for place in written]).values()
        is_apart = not any(overlapping(tensors)) and not any(map(may_overlap_itself, targets))
        if is_apart and (not assumed or sharing(tensors) == assumed):
            return run(*inputs)
        warn(_OVERLAP)
        return graph.forward(*inputs)

    return torch.compiler.disable(run_or_fall_back)  # type: ignore[no-any-return]


def _plain_tensors(inputs: Sequence[Any]) -> dict[int, Any]:
    """The inputs, with those inside a subclass such as DTensor in its place."""
    found: list[Any] = []
    for value in inputs:
        if isinstance(value, torch.Tensor):
            get_plain_tensors(value, out=found)
    return dict(enumerate(found))


def _unoptimised(graph: GraphModule, message: str) -> Run:
    _warner()(message)
    return in_eager(graph)


def _memory() -> _Memory:
    return _memories.setdefault(InstructionTranslator.current_tx().output.compiler_fn, _Memory())


def _warner() -> Callable[[str], None]:
    """Says each thing once."""
    said = _memory().said

    def warn(message: str) -> None:
        if message not in said:
            said.add(message)
            warnings.warn(message, stacklevel=1)

    return warn
