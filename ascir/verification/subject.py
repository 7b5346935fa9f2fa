"""A program under test: compiled with a prefix of its rewrites, and run on copies of its state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.building import example_of, machine_of, target_of, with_own_hints
from ascir.compiler.driver import compile_module
from ascir.compiler.inputs import assume_caches_apart
from ascir.compiler.pipeline import LowerToKernels
from ascir.errors import AscirError, NoKernelCompiler
from ascir.import_fx import import_with_state
from ascir.ir import arguments_of, functions_of
from ascir.rewrite import Options, current_graphs
from ascir.runtime import devices, loader
from ascir.runtime.artifact import CompiledModule
from ascir.runtime.calling import leaf_paths
from ascir.runtime.memory import overlapping
from ascir.runtime.sharing import check_conflated
from ascir.runtime.weights import has_data
from ascir.targets.catalog import find_target
from ascir.torch_internals.dispatch import DisableAutocast
from ascir.torch_internals.pytree import tree_leaves
from ascir.utils.status import step
from ascir.verification.promises import Promise, Promises, promises_of
from ascir.verification.reference import eager_call, run_graph, wide_call
from ascir.verification.state import CPU, State, seeded
from ascir.verification.tracing import Trace


@dataclass(frozen=True)
class Build:
    compiled: CompiledModule
    promises: Promises


@dataclass(frozen=True)
class Run:
    outputs: Mapping[str, Any]
    state: Mapping[str, Any]
    """The inputs and buffers after the call."""
    trace: Trace
    error: Exception | None = None


class Subject:
    def __init__(
        self,
        program: ExportedProgram,
        target: str | None,
        simulate: bool,
        options: Options,
        inputs: Any = None,
        module: ModuleOp | None = None,
    ) -> None:
        """If `module` is given, it is compiled in place of the program's own graph."""
        self.program, self.simulate, self.options = program, simulate, options
        given = tree_leaves(program.example_inputs if inputs is None else inputs)
        self._inputs_overlap = any(overlapping(dict(enumerate(given))))
        step("importing the graph")
        imported = import_with_state(program)
        self._imported = imported if module is None else replace(imported, module=module)
        self.origin = self._imported.traced.device
        self.target = target_of(self.origin) if target is None else find_target(target)
        if not options.kernels:
            self.target = replace(self.target, kernels=None)
        self.original = promises_of(self._imported.module, self.target)

    def build(self, most_rewrites: int | None = None) -> Build:
        imported = replace(self._imported, module=self._imported.module.clone())
        if not self._inputs_overlap:
            assume_caches_apart(imported.module)
        options = replace(with_own_hints(imported, self.options), most_rewrites=most_rewrites)
        promises: dict[str, Promise] = {}

        def observe(name: str, module: ModuleOp) -> None:
            if name == LowerToKernels.name:
                promises.update(promises_of(module, self.target, is_lowered=True))

        example = example_of(imported, options)
        return Build(
            compile_module(imported.module, self.target, options, observe, example), promises
        )

    def device(self) -> torch.device:
        return devices.find_device(machine_of(self.target), self.simulate, self.origin)

    def state(self, inputs: Any) -> State:
        weights = self._imported.traced.weights
        if not all(map(has_data, weights.values())):
            raise AscirError("the program has meta or fake weights, so it cannot be run")
        signature = self._imported.traced.signature
        flat = signature.flatten(*self._arguments(inputs))
        if not all(map(has_data, flat)):
            raise AscirError("the inputs are meta or fake tensors; pass real ones as inputs=")
        # The reference is the exported graph, which is not the model where a call would raise.
        if signature.assumptions is not None:
            signature.assumptions.check(flat, signature.flat_names, has_gradients=False)
        check_conflated(signature, (), weights, flat)
        module = self._imported.module
        graph = next(current_graphs(module, self.target))
        frozen = frozenset(
            argument.name
            for argument in arguments_of(functions_of(module)[0])
            if graph.value(argument.ssa).is_constant
            and isinstance(weights[argument.name], torch.nn.Parameter)
        )
        return State(flat, weights, frozen)

    def _arguments(self, inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
        if inputs is None:
            if self.program.example_inputs is None:
                raise AscirError(
                    "the program has no example inputs; pass inputs= to ascir.verify, "
                    "or set program.example_inputs before saving it"
                )
            args, kwargs = self.program.example_inputs
            return args, kwargs or {}
        if isinstance(inputs, Mapping):
            return (), inputs
        if isinstance(inputs, tuple):
            return inputs, {}
        raise AscirError(
            "inputs must be a tuple of positional arguments or a dict of arguments by name, "
            f"not a {type(inputs).__name__}"
        )

    def run(self, build: Build, state: State) -> Run:
        """Run the build. An error of the emitted code is a result; the environment's is raised."""
        device, trace = self.device(), Trace()
        machine = machine_of(self.target, self._imported.module)
        try:
            scope = loader.load_module(build.compiled, machine, self.simulate)
        except NoKernelCompiler as error:
            # `ascir.compile` would run ATen calls instead, and those are not what is in question.
            cure = "gcc or clang, or set CC" if self.target.device == "cpu" else "it"
            raise NoKernelCompiler(
                f"cannot verify the kernels for {self.target} without building them: {error}; "
                f"install {cure}, or verify with --no-kernels"
            ) from None
        trace.watch(scope, (name for name, p in build.promises.items() if p.is_kernel))
        state = state.copy(self.origin, device)
        try:
            forward = loader.load_forward(scope, state.weights, device)
            with seeded(device), loader.current_device(device), DisableAutocast():
                with trace.recording():
                    outputs = forward(*state.inputs)
                return self.named(outputs, state, trace)
        except Exception as error:
            return Run({}, {}, trace, error)

    def run_eager(self, state: State) -> Run:
        origin, trace = self.origin, Trace()
        state = state.copy(origin, origin)
        with seeded(origin), DisableAutocast(), trace.recording():
            outputs = run_graph(self.program, state, eager_call(self.program.graph_module))
        return self.named(outputs, state, trace)

    def run_wide(self, state: State, narrow: set[str]) -> Run:
        origin = self.origin
        state = state.copy(origin, CPU, widen=True)
        with seeded(origin), DisableAutocast(), torch.inference_mode():
            outputs = run_graph(self.program, state, wide_call(self.program.graph_module, narrow))
        return self.named(outputs, state, Trace())

    def named_state(self, state: State) -> dict[str, Any]:
        given = self._imported.traced.user_inputs
        named = {f"input '{x.name}'": v for x, v in zip(given, state.inputs, strict=True)}
        named |= {f"buffer '{n}'": v for n, v in state.weights.items() if n not in state.frozen}
        return {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}

    def named(self, outputs: Sequence[Any], state: State, trace: Trace) -> Run:
        names = (f"output{path}" for path in leaf_paths(self._imported.traced.signature.output))
        return Run(dict(zip(names, outputs, strict=True)), self.named_state(state), trace)
