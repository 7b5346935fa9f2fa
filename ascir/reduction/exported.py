"""Reduces an exported program as FX, so that a fault in importing it can be reduced too."""

import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Node

from ascir.errors import first_line
from ascir.import_fx import import_program
from ascir.reduction.dataflow import Graph, Operation, Value
from ascir.reduction.search import reduce_graph
from ascir.runtime.weights import has_data
from ascir.torch_internals.pytree import tree_leaves, tree_structure
from ascir.torch_internals.symbolic_shapes import free_symbols, free_unbacked_symbols
from ascir.verification.reference import Eager, run_graph, under_autocast_of
from ascir.verification.state import CPU, State, seeded


class Archive:
    """An exported program under reduction. A new input gets the value that eager computed."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        nodes = program.graph.find_nodes(op="placeholder")
        self._inputs = dict(zip(nodes, program.graph_signature.input_specs, strict=True))
        outputs = zip(
            program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True
        )
        self._outputs = [(node, spec) for node, spec in outputs if isinstance(node, Node)]
        self._graph = _read(program, [node for node, _ in self._outputs])
        self._imports = _imports(program)
        self.operations = len(self._graph.operations)

    def reduce(self, fails: Callable[[ExportedProgram, int], bool]) -> None:
        """Reduce it. `fails` gets each candidate, which imports if the input does, and its size."""

        def keeps(graph: Graph) -> bool:
            program = self._write(graph)
            is_valid = not self._imports or _imports(program)
            return is_valid and fails(program, len(graph.operations))

        reduce_graph(self._graph, keeps)

    def _write(self, graph: Graph) -> ExportedProgram:
        program, fx = self._program, torch.fx.Graph()
        arguments = self._arguments(graph)
        new = {node: fx.placeholder(node.name) for node in arguments}
        for node, placeholder in new.items():
            is_own = node in self._inputs
            placeholder.meta = dict(node.meta) if is_own else {"val": node.meta["val"]}
        for operation in graph.operations:
            node = operation.source
            operands = (new[x.source] for x in operation.operands)
            given = dict(zip(node.all_input_nodes, operands, strict=True))
            new[node] = fx.node_copy(node, given.__getitem__)
        results = [(x.source, self._output_spec(x.source, arguments)) for x in graph.results]
        results.sort(key=lambda pair: pair[1].kind is OutputKind.USER_OUTPUT)
        fx.output(tuple(new[node] for node, _ in results))

        specs = [self._input_spec(node) for node in arguments]
        inputs = [node for node in arguments if self._input_spec(node).kind is InputKind.USER_INPUT]
        returned = [spec for _, spec in results if spec.kind is OutputKind.USER_OUTPUT]
        call = ModuleCallSignature(
            [],
            [],
            tree_structure((tuple(inputs), {})),
            tree_structure(0 if len(returned) == 1 else (0,) * len(returned)),
            [node.name for node in inputs],
        )
        weights, symbols = {spec.target for spec in specs}, _symbols(new)
        module = torch.fx.GraphModule(program.graph_module, fx)
        module.meta = dict(program.graph_module.meta)
        return ExportedProgram(
            module,
            module.graph,
            ExportGraphSignature(specs, [spec for _, spec in results]),
            {name: x for name, x in program.state_dict.items() if name in weights},
            {s: x for s, x in program.range_constraints.items() if s.free_symbols <= symbols},
            [ModuleCallEntry("", call)],
            self._examples(inputs),
            {name: x for name, x in program.constants.items() if name in weights},
            verifiers=program.verifiers,
        )

    def _arguments(self, graph: Graph) -> list[Node]:
        """Return the graph's arguments, and any of the program's that alone gives a size."""
        chosen = [x.source for x in graph.arguments]
        needed = _symbols([*chosen, *(x.source for x in graph.operations)])
        for node in (*chosen, *self._inputs):
            value = node.meta.get("val")
            shape = value.shape if isinstance(value, torch.Tensor) else (value,)
            if found := {x.node.expr for x in shape if isinstance(x, torch.SymInt)} & needed:
                chosen.append(node)
                needed -= found
        return [node for node in self._program.graph.nodes if node in set(chosen)]

    def _input_spec(self, node: Node) -> InputSpec:
        own = self._inputs.get(node)
        return own or InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None)

    def _output_spec(self, node: Node, arguments: Collection[Node]) -> OutputSpec:
        """Describe a result. A functional graph's write stays a write if its target stays."""
        targets = {None, *(n for x in arguments for n in (x.name, self._input_spec(x).target))}
        own = (spec for x, spec in self._outputs if x is node and spec.target in targets)
        return next(own, OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None))

    def _examples(self, nodes: list[Node]) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        program = self._program
        weights = {**program.constants, **program.state_dict}
        if program.example_inputs is None or not all(map(has_data, weights.values())):
            return None
        frozen = frozenset(program.graph_signature.parameters)
        state = State(tree_leaves(program.example_inputs), weights, frozen).copy(CPU, CPU)
        recorder = _Recorder(program.graph_module, nodes)
        try:
            with seeded(CPU), torch.no_grad():
                run_graph(program, state, under_autocast_of(program.graph_module, recorder.run))
        except Exception as error:
            if len(recorder.values) < len(nodes):
                cause = first_line(error)
                warnings.warn(f"eager fails, so some candidates lack inputs: {cause}", stacklevel=1)
                return None
        return tuple(recorder.values[node] for node in nodes), {}


class _Recorder(Eager):
    def __init__(self, module: torch.fx.GraphModule, nodes: Collection[Node]) -> None:
        super().__init__(module)
        self._wanted = set(nodes)
        self.values: dict[Node, Any] = {}

    def run_node(self, n: Node) -> Any:
        value = super().run_node(n)
        if n in self._wanted:  # A copy, since a later operation may write to it.
            self.values[n] = value.clone() if isinstance(value, torch.Tensor) else value
        return value


def _read(program: ExportedProgram, results: list[Node]) -> Graph:
    values = {node: _value_of(node) for node in program.graph.nodes}
    operations = (
        Operation(node, tuple(values[x] for x in node.all_input_nodes), (value,))
        for node, value in values.items()
        if node.op not in ("placeholder", "output")
    )
    arguments = (value for node, value in values.items() if node.op == "placeholder")
    return Graph.of(arguments, operations, (values[node] for node in results))


def _value_of(node: Node) -> Value:
    if not isinstance(example := node.meta.get("val"), torch.Tensor):
        return Value(node, None)
    kind = (tuple(map(str, example.shape)), example.dtype, example.device)
    return Value(node, kind, bool(free_unbacked_symbols(example)))


def _symbols(nodes: Collection[Any]) -> set[Any]:
    examples = tree_leaves([node.meta.get("val") for node in nodes])
    sized = [x for x in examples if isinstance(x, torch.Tensor | torch.SymInt)]
    return set(free_symbols(sized))


def _imports(program: ExportedProgram) -> bool:
    try:
        import_program(program)
    except Exception:  # The command reports it, if this is the failure that is being reduced.
        return False
    return True
