"""The graph compiler, which `ascir.compile`, the `torch.compile` backend and training all call."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from ascir.compiler.building import build, build_entries, machine_of, on_this_host, target_of
from ascir.compiler.entries import are_of_one_model, import_entries
from ascir.compiler.registry import checked_options
from ascir.compiler.sharding import build_sharded
from ascir.errors import AscirError, listed
from ascir.frontend import subclasses
from ascir.frontend.call_guards import guarding_layouts, guarding_modes
from ascir.frontend.example_inputs import ExampleInputs, recorded_example, standalone_inputs
from ascir.frontend.flat_graph import FlatGraph
from ascir.frontend.loading import ProgramSource, load_program
from ascir.frontend.modes import InferenceSwitches, switching_grad_mode
from ascir.frontend.traced import from_export
from ascir.frontend.tracing import keep_reshaped_results_dense, results_of, trace
from ascir.import_fx import Imported, import_traced, import_with_state
from ascir.ir.function import bounds_of, main_function
from ascir.rewrite import Options, Rule
from ascir.runtime import devices, ranks
from ascir.runtime.calling import Forward, Signature
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.frozen import FrozenGraph
from ascir.runtime.output_layouts import with_eager_layouts
from ascir.runtime.program import CompiledProgram, most_graphs
from ascir.targets.catalog import Target, find_target
from ascir.torch_internals.dispatch import unset_fake_temporarily
from ascir.transforms.sharding.shard import Shard
from ascir.utils.collector import collecting_only_young_cycles

_log = logging.getLogger("ascir")


def compile(
    program: ProgramSource | Mapping[str, ProgramSource],
    target: str | None = None,
    *,
    simulate: bool = False,
    disable: Iterable[str] = (),
    rules: Iterable[Rule] = (),
    fast_math: bool = False,
    capture: bool | int = False,
    kernels: bool = True,
    tensor_parallel: int = 1,
    expert_parallel: bool = False,
    sequence_parallel: int = 1,
) -> CompiledProgram:
    """Compiles an `ExportedProgram`, a `.pt2` file, or a mapping from entry names to either.

    `target` names a target or a SoC, and defaults to the device that the program was exported on.
    `simulate` runs the emitted code on CPU tensors. `disable` names rules to switch off, and
    `rules` adds your own patterns. `fast_math` allows rewrites that change results slightly.
    `capture` replays calls from device graphs, and a number says how many graphs to keep.
    `kernels=False` generates no kernels, for a host without Triton or a C compiler.
    `tensor_parallel` and `sequence_parallel` split the program among that many ranks, each of which
    makes this call and gets a copy of its part. `expert_parallel` keeps each expert whole.
    """
    options, graphs = checked_options(disable, rules, fast_math, kernels), most_graphs(capture)
    chosen = None if target is None else find_target(target)
    compiler = GraphCompiler(chosen, simulate, options, graphs)
    if (shard := Shard(tensor_parallel, expert_parallel, sequence_parallel)).ranks > 1:
        return compiler.compile_for_rank(program, shard)
    if isinstance(program, Mapping):
        return compiler.compile_entries(program)
    return compiler.compile_program(program)


@dataclass(frozen=True)
class GraphCompiler:
    """A graph compiler holds the settings. It needs no Dynamo frame and no tracing context."""

    target: Target | None = None
    """The target, or None for that of the device that a graph's tensors are on."""
    simulate: bool = False
    options: Options = field(default_factory=Options)
    most_graphs: int = 0
    size_hints: int | Mapping[str, int] = field(default_factory=dict)
    """A typical value for every symbolic size, or for some by name. Hints decide only speed."""
    freeze: bool = False
    """Whether the parameters among an FX graph's inputs are weights, to be prepared at load."""
    on_compile: Callable[[CompiledProgram], object] | None = None
    warn: Callable[[str], None] = warnings.warn

    def __post_init__(self) -> None:
        hints = self.size_hints
        values = hints.values() if isinstance(hints, Mapping) else [hints]
        if not all(type(value) is int and value > 0 for value in values):
            raise AscirError(f"size_hints takes a positive size, or such sizes by name: {hints!r}")

    def compile_program(self, program: ProgramSource) -> CompiledProgram:
        """Compile an exported program. One from a file owns its weights, and any other shares."""
        imported = import_traced(from_export(load_program(program)))
        owns_weights = not isinstance(program, ExportedProgram)
        return self.announce(self.compile_imported(imported, owns_weights=owns_weights))

    def compile_entries(self, programs: Mapping[str, ProgramSource]) -> CompiledProgram:
        entries = import_entries(programs)
        target, device = self.placement(next(iter(entries.values())).traced.device)
        built = build_entries(entries, target, self.options_for(*entries.values()))
        if not any(isinstance(entry, ExportedProgram) for entry in programs.values()):
            built = built.with_weights(built.weights.as_its_own())
        elif not are_of_one_model(programs.values()):  # It could follow only one of the models.
            built = built.with_weights(built.weights.snapshot(device))
        return self.announce(CompiledEntries(built, device, self.simulate, self.most_graphs))

    def compile_for_rank(
        self, program: ProgramSource | Mapping[str, ProgramSource], shard: Shard
    ) -> CompiledProgram:
        """Compile on each rank of the default process group, and return this one's program."""
        is_single = not isinstance(program, Mapping)
        entries = (
            import_entries(program)
            if isinstance(program, Mapping)
            else {"": import_with_state(program)}
        )
        traced = next(iter(entries.values())).traced
        machine = machine_of(self.target or target_of(traced.device))
        rank = ranks.join(shard.ranks, machine, self.simulate)
        target, device = self.placement(traced.device)
        ranks.check_alike(traced.weights.values(), "different weights", device)
        with ranks.failing_together():
            built = build_sharded(entries, target, self.options_for(*entries.values()), shard)
            assert built.sharding is not None
            sharding = replace(built.sharding, rank=rank)
            own = replace(built, sharding=sharding).with_weights(
                sharding.parts_of(built.weights, device)
            )
            kind = CompiledProgram if is_single else CompiledEntries
            compiled = kind(own, device, self.simulate, self.most_graphs)
        return self.announce(compiled._checked_against_other_ranks())

    def compile_graph(
        self, graph: GraphModule, example_inputs: Sequence[Any] | None = None
    ) -> Callable[..., Any]:
        """Compile any FX graph for inference. The result is called as the graph is.

        The examples are real or fake, and default to those that the graph was traced with.
        A call that breaks what compiling assumed, of the inputs or of any mode, is an error.
        """
        recorded = list(map(recorded_example, graph.graph.find_nodes(op="placeholder")))
        if example_inputs is None and any(x is None for x in recorded):
            raise AscirError("the graph has no examples of its own, so give example inputs")
        given = recorded if example_inputs is None else graph.graph.process_inputs(*example_inputs)
        if len(given) != len(recorded):
            raise AscirError(
                f"the graph takes {len(recorded)} inputs, but the example has {len(given)}"
            )
        flat = FlatGraph(graph)
        examples = standalone_inputs(flat.module, flat.with_state(given))
        run = InferenceSwitches(flat.module).around(self.compile_flat_graph(flat.module, examples))
        return flat.called_as_original(run)

    def compile_flat_graph(self, graph: GraphModule, examples: ExampleInputs) -> Forward:
        """Compile a graph that holds no tensors and returns a flat tuple, as Dynamo's do."""
        traced, leaves_gradients_on = trace(graph, examples, self.freeze)
        keep_reshaped_results_dense(traced.graph_module)
        with unset_fake_temporarily():
            program = self.for_tensors_on(traced.device).compile_imported(import_traced(traced))
        run: Forward = self.announce(program)
        count = sum(len(subclasses.plain_parts(x)) for x in examples.given)
        placeholders = traced.placeholders[:count]
        if frozen := {n: spec.target for n, (_, spec) in enumerate(placeholders) if spec.target}:
            run = FrozenGraph(program, frozen)
        fakes = [node.meta["val"] for node, _ in placeholders]
        run = with_eager_layouts(run, fakes, results_of(traced.graph_module))
        run = subclasses.taking_wrappers(run, examples.given)
        if not examples.is_guarded:
            with unset_fake_temporarily():
                run = guarding_layouts(run, graph, examples.fakes)
            run = guarding_modes(run, traced.device.type)
        return run if leaves_gradients_on == torch.is_grad_enabled() else switching_grad_mode(run)

    @collecting_only_young_cycles()
    def compile_imported(
        self, imported: Imported, signature: Signature | None = None, *, owns_weights: bool = False
    ) -> CompiledProgram:
        """Compile the IR, which is consumed, and load the result."""
        target, device = self.placement(imported.traced.device)
        artifact = build(imported, target, self.options_for(imported))
        weights = artifact.weights.as_its_own() if owns_weights else artifact.weights
        artifact = replace(artifact, signature=signature or artifact.signature, weights=weights)
        return CompiledProgram(artifact, device, self.simulate, self.most_graphs, self.warn)

    def announce(self, program: CompiledProgram) -> CompiledProgram:
        _log.info("compiled a graph\n%s", program.report)
        if self.on_compile:
            self.on_compile(program)
        return program

    def options_for(self, *programs: Imported) -> Options:
        """Return the options, with the size hints for these programs."""
        if not (hints := self.size_hints):
            return self.options
        names = sorted(
            {name for x in programs for name in bounds_of(main_function(x.module)).ranges}
        )
        hints = hints if isinstance(hints, Mapping) else dict.fromkeys(names, hints)
        if unknown := sorted(hints.keys() - names, key=str):
            known = f"its sizes are {listed(names)}" if names else "it is static"
            self.warn(f"size_hints names '{unknown[0]}', which a graph does not have; {known}")
        return replace(self.options, size_hints=tuple((x, hints[x]) for x in names if x in hints))

    def placement(self, origin: torch.device) -> tuple[Target, torch.device]:
        """Return the target as this host can run it, and the device for a program on `origin`."""
        target = self.target or target_of(origin)
        target = replace(target, for_capture=target.for_capture or self.most_graphs > 0)
        device = devices.find_device(machine_of(target), self.simulate, origin)
        if device.type != "cpu":
            usable = target if self.options.kernels else replace(target, kernels=None)
            target = on_this_host(usable, self.warn)
        return target, device

    def for_tensors_on(self, device: torch.device) -> GraphCompiler:
        """Return the compiler for an FX graph, which runs where its inputs are and cannot move."""
        target, kind = self.target, device.type
        if kind == "cpu" and not self.simulate:
            if target and target.device != "cpu":
                devices.find_device(machine_of(target), simulate=False)
                self.warn(f"a graph whose tensors are on the CPU runs there, not on {target}")
            if self.most_graphs:
                self.warn("a graph whose tensors are on the CPU is not captured")
            return replace(self, target=target_of(device), most_graphs=0)
        if kind != "cpu" and (
            self.simulate or (target and target.device != kind) or kind == "meta"
        ):
            place = "a simulation" if self.simulate else f"target '{target or 'cpu'}'"
            raise AscirError(f"the tensors are on {device}, where {place} does not run")
        return self
