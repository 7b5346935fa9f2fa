"""The backend that `torch.compile(model, backend="ascir")` calls."""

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

from ascir.compiler.graph_compiler import GraphCompiler
from ascir.compiler.registry import checked_options
from ascir.errors import AscirError, first_line, suggestion
from ascir.frontend.call_guards import GuardFailure
from ascir.frontend.example_inputs import ExampleInputs, fake_mode_of, symbolic_sizes
from ascir.frontend.modes import InferenceSwitches
from ascir.frontend.tracing import NeedsGradients, NotPlain
from ascir.import_fx import CannotImport
from ascir.runtime.guards import SizeOutOfRange
from ascir.runtime.memory import Layout, may_overlap_itself, neighbours, overlapping
from ascir.runtime.program import most_graphs
from ascir.targets.catalog import find_target
from ascir.torch_internals import pytree
from ascir.torch_internals.autograd import any_requires_grad, is_forward_ad_active
from ascir.torch_internals.dispatch import FakeTensor, get_plain_tensors
from ascir.torch_internals.dynamo import (
    TorchDynamoException,
    aot_autograd,
    current_compiler,
    make_boxed_func,
)
from ascir.torch_internals.tracing import TracingContext
from ascir.training.checkpoints import in_eager
from ascir.training.pieces import compile_training, left_to_eager, needs_gradients
from ascir.training.step import TrainingSettings

Run = Callable[..., Any]

DEFAULTS: Mapping[str, Any] = {
    "target": None,
    "simulate": False,
    "disable": (),
    "rules": (),
    "fast_math": False,
    "capture": False,
    "kernels": True,
    "freeze": False,
    "size_hints": {},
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
class _History:
    """What one `torch.compile` remembers, however many graphs it makes."""

    warnings: set[str] = field(default_factory=set)
    floats: dict[str, float] = field(default_factory=dict)

    def warn_once(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            warnings.warn(message, stacklevel=1)


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Run:
    """Compile with `ascir.compile`'s options, and with `freeze`, `size_hints` and `on_compile`."""
    owner = current_compiler()
    history = _History() if owner is None else _histories.setdefault(owner, _History())
    compiler = compiler_with(options or {}, history.warn_once, mode)
    again = functools.partial(backend, options=options, mode=mode)
    if owner is not None and _is_guarded(graph, example_inputs):
        return _compile_in_frame(graph, example_inputs, compiler, history.floats, again)

    # Training and AOTAutograd need Dynamo's guards, so for those Dynamo traces the graph again.
    retraced: Run = torch.compile(graph, backend=again)
    try:
        standalone = compiler.compile_graph(graph, example_inputs)
    except (NeedsGradients, NotPlain, CannotImport) as cause:
        _log.info("leaving the graph to Dynamo, since %s", cause)
        return retraced

    def run(*args: Any, **kwargs: Any) -> Any:
        is_trained = torch.is_grad_enabled() and any_requires_grad(
            *pytree.tree_leaves((args, kwargs)), *graph.parameters()
        )
        if not is_trained:
            try:
                return standalone(*args, **kwargs)
            except GuardFailure as cause:
                _log.info("leaving a call to Dynamo, since %s", cause)
        return retraced(*args, **kwargs)

    return run


def compiler_with(
    given: Mapping[str, Any], warn: Callable[[str], None], mode: str | None = None
) -> GraphCompiler:
    if mode not in _MODES:
        raise AscirError(f"ascir has no mode '{mode}'; it takes 'reduce-overhead', or options=")
    for name in given:
        if name not in DEFAULTS:
            raise AscirError(f"unknown option '{name}'{suggestion(str(name), DEFAULTS)}")
    chosen = {**DEFAULTS, **_MODES[mode], **given}
    for name in ("simulate", "fast_math", "kernels", "freeze"):
        if chosen[name] not in (True, False):
            raise AscirError(f"option '{name}' takes True or False, not {chosen[name]!r}")
    if not (chosen["on_compile"] is None or callable(chosen["on_compile"])):
        raise AscirError(f"option 'on_compile' takes a function, not {chosen['on_compile']!r}")
    return GraphCompiler(
        None if chosen["target"] is None else find_target(chosen["target"]),
        chosen["simulate"],
        checked_options(chosen["disable"], chosen["rules"], chosen["fast_math"], chosen["kernels"]),
        most_graphs(chosen["capture"]),
        size_hints=chosen["size_hints"],
        freeze=chosen["freeze"],
        on_compile=chosen["on_compile"],
        warn=warn,
    )


def _is_guarded(graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Return whether the graph is the frame's own, and not one that a caller made from it."""
    is_flat = isinstance(graph.graph.output_node().args[0], tuple | list)
    context = TracingContext.try_get()
    modes = {mode for mode in map(fake_mode_of, inputs) if mode}
    return is_flat and context is not None and modes <= {context.fake_mode}


def _frame_inputs(inputs: Sequence[Any]) -> ExampleInputs:
    """Fake the inputs in Dynamo's context, so that they get the symbols that it guards."""
    context: Any = TracingContext.get()

    def fake(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor):
            return value
        symbolic = context.tensor_to_context.get(value)
        source = getattr(symbolic, "tensor_source", None)
        return context.fake_mode.from_tensor(
            value, static_shapes=symbolic is None, symbolic_context=symbolic, source=source
        )

    return ExampleInputs(inputs, list(map(fake, inputs)), context.fake_mode, is_guarded=True)


def _compile_in_frame(
    graph: GraphModule,
    inputs: Sequence[Any],
    compiler: GraphCompiler,
    floats: dict[str, float],
    again: Callable[..., Run],
) -> Run:
    switches, examples = InferenceSwitches(graph), _frame_inputs(inputs)
    if needs_gradients(graph) and not switches and not is_forward_ad_active():
        if compiler.most_graphs:
            compiler.warn("a graph that needs gradients is not captured")
        settings = TrainingSettings(replace(compiler, most_graphs=0), floats)
        return compile_training(graph, examples, settings)
    try:
        try:
            run = switches.around(compiler.compile_flat_graph(graph, examples))
            is_static = not any(map(symbolic_sizes, examples.fakes))
            return run if is_static else _compiling_other_sizes(run, switches.original, again)
        except (NotPlain, CannotImport) as cause:
            _log.info("going through AOTAutograd, since %s", cause)
            run, written = _compile_through_aot(graph, inputs, compiler)
    except NeedsGradients:
        compiler.warn(left_to_eager("it uses forward-mode AD, torch.func or inference mode inside"))
        return in_eager(switches.original)
    except NotPlain as cause:
        compiler.warn(f"{_LEFT_TO_EAGER}: {cause}")
        return in_eager(switches.original)
    run = switches.around(run)
    if not written:
        return run
    return _unless_inputs_overlap(run, switches.original, inputs, written, compiler.warn)


def _compiling_other_sizes(run: Run, graph: GraphModule, again: Callable[..., Run]) -> Run:
    """Compile a size of 1 apart. Dynamo rules it out, but vLLM drops the guards that say so."""
    retraced = functools.cache(lambda: torch.compile(graph, backend=again))

    def run_any_size(*inputs: Any) -> Any:
        try:
            return run(*inputs)
        except SizeOutOfRange as cause:
            _log.info("leaving a call to Dynamo, since %s", cause)
        return retraced()(*inputs)

    return run_any_size


def _compile_through_aot(
    graph: GraphModule, inputs: Sequence[Any], compiler: GraphCompiler
) -> tuple[Run, list[int]]:
    """Compile by way of AOTAutograd, which spells out everything, but slowly and at a low level.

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
            return make_boxed_func(compiler.compile_flat_graph(plain, _frame_inputs(examples)))
        except (NotPlain, CannotImport) as reason:
            compiler.warn(f"{_LEFT_TO_EAGER}: {reason}")
            return make_boxed_func(in_eager(plain))

    def for_training(plain: GraphModule, examples: Sequence[Any]) -> Any:
        raise NeedsGradients

    aot = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        keep_inference_input_mutations=True,
    )
    try:
        run: Run = aot(graph, inputs)
    except RuntimeError as error:
        if written is not None or isinstance(error, TorchDynamoException):
            raise
        # It cannot trace a write to a tensor that overlaps itself, for one.
        raise NotPlain(f"AOTAutograd failed with {first_line(error)}") from error
    return run, written or []


def _unless_inputs_overlap(
    run: Run,
    graph: GraphModule,
    examples: Sequence[Any],
    written: Sequence[int],
    warn: Callable[[str], None],
) -> Run:
    """Leave a call to eager if its inputs overlap, or share storage otherwise than the examples.

    AOTAutograd moves writes to the end, and takes every call to share storage as the first does.
    """

    def sharing(tensors: Mapping[int, Any]) -> list[list[tuple[int, Layout]]]:
        groups = (sorted(group) for group in neighbours(tensors))
        return sorted([(n, Layout.of(tensors[n])) for n in group] for group in groups)

    assumed = sharing(_plain_tensors(examples))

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
    """Return the tensors among the inputs, with a subclass such as DTensor taken apart."""
    found: list[Any] = []
    for value in inputs:
        if isinstance(value, torch.Tensor):
            get_plain_tensors(value, out=found)
    return dict(enumerate(found))
