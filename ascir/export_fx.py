"""Turns the torch dialect back into a program that PyTorch and torch-mlir take.

IR does not hold the nesting of inputs and outputs, so the program takes its inputs flat, and
returns its one result or a tuple.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ascir.errors import AscirError, failing_as
from ascir.frontend.examples import Examples
from ascir.frontend.fx_graph import graph_module, torch_dtype
from ascir.frontend.fx_source import module_source
from ascir.ir import TensorType
from ascir.ir.function import Argument, arguments_of, main_function


def export_program(module: ModuleOp, weights: Mapping[str, Any] | None = None) -> ExportedProgram:
    """Convert IR that holds only the torch dialect to an `ExportedProgram` with flat inputs.

    Pass `{**program.state_dict, **program.constants}` as `weights`, which are not copied. Without
    `weights`, the weights become the leading inputs.
    """
    function = _main(module)
    arguments = arguments_of(function)
    state = {} if weights is None else _state(arguments, weights)
    examples = Examples(function, _device(arguments, state))
    is_input = [weights is None or not argument.is_weight for argument in arguments]
    inputs = [argument for argument, given in zip(arguments, is_input, strict=True) if given]
    values, dynamic = tuple(map(examples.value, inputs)), tuple(map(examples.dynamic, inputs))
    program = _export(function, is_input, state, values, dynamic)
    program.example_inputs = None  # They are uninitialised memory, which must not reach a file.
    return program


def export_call(module: ModuleOp, values: Sequence[Any]) -> ExportedProgram:
    """Export the program for one call, with a value for each argument. Its sizes are fixed."""
    function = _main(module)
    pairs = list(zip(arguments_of(function), values, strict=True))
    state = {a.name: torch.nn.Parameter(x, requires_grad=False) for a, x in pairs if a.is_weight}
    inputs = tuple(x for argument, x in pairs if not argument.is_weight)
    return _export(function, [not argument.is_weight for argument, _ in pairs], state, inputs)


def _export(
    function: FuncOp,
    is_input: Sequence[bool],
    state: Mapping[str, Any],
    inputs: tuple[Any, ...],
    dynamic: tuple[Any, ...] | None = None,
) -> ExportedProgram:
    arguments = arguments_of(function)
    graph = graph_module(function, _device(arguments, state))
    with failing_as("torch cannot export the program"), torch.no_grad():
        model = _model(graph, arguments, is_input, state)
        return torch.export.export(model, inputs, dynamic_shapes=dynamic, strict=False)


def print_fx(module: ModuleOp) -> str:
    """Return the source of an `nn.Module` named `Program`, whose inputs include the weights."""
    return module_source(graph_module(_main(module), torch.device("cpu")))


def save_program(program: ExportedProgram, path: Path) -> None:
    with failing_as("torch cannot save the program"):
        torch.export.save(program, path)


def _main(module: object) -> FuncOp:
    if not isinstance(module, ModuleOp):
        raise AscirError(f"expected IR as import_program gives it, got {type(module).__name__}")
    return main_function(module)


def _state(arguments: Sequence[Argument], weights: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(weights, Mapping):
        raise AscirError(f"weights are a mapping from name to tensor, not {type(weights).__name__}")
    state = {}
    for argument in arguments:
        if argument.is_weight and argument.name in weights:
            state[argument.name] = weights[argument.name]
            _check_weight(argument, weights[argument.name])
        elif argument.is_weight and argument.ssa.first_use:
            raise AscirError(
                f"weight '{argument.name}' is missing. A state_dict lacks constants and buffers "
                "that are not persistent; pass {**program.state_dict, **program.constants}"
            )
    return state


def _check_weight(argument: Argument, weight: Any) -> None:
    if not isinstance(kind := argument.ssa.type, TensorType):
        return
    found = type(weight).__name__
    if isinstance(weight, torch.Tensor):
        if (weight.shape, weight.dtype) == (kind.shape, torch_dtype(kind.dtype)):
            return
        found = f"{list(weight.shape)}, {weight.dtype}"
    raise AscirError(f"weight '{argument.name}' must be {kind}, not {found}")


def _device(arguments: Sequence[Argument], state: Mapping[str, Any]) -> torch.device:
    """Return the device of the weights. IR does not name the program's own device."""
    for argument in arguments:
        kind = argument.ssa.type
        is_stored = argument.is_weight and argument.name in state
        if is_stored and isinstance(kind, TensorType) and kind.device is None:
            return torch.device(state[argument.name].device)
    return torch.device("cpu")


def _model(
    graph: GraphModule,
    arguments: Sequence[Argument],
    is_input: Sequence[bool],
    state: Mapping[str, Any],
) -> torch.nn.Module:
    """Return a module that feeds its state to the graph, as FX would paste names into code."""
    places: dict[str, tuple[torch.nn.Module, str]] = {}

    def stored(name: str) -> Any:
        return getattr(*places[name]) if name in places else None

    def forward(self: torch.nn.Module, *args: Any) -> Any:
        given = iter(args)
        pairs = zip(arguments, is_input, strict=True)
        return graph.forward(*(next(given) if own else stored(a.name) for a, own in pairs))

    nodes = graph.graph.find_nodes(op="placeholder")
    names = ["self", *(node.name for node, own in zip(nodes, is_input, strict=True) if own)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(forward)["__signature__"] = inspect.Signature([inspect.Parameter(n, kind) for n in names])
    model: torch.nn.Module = type("Program", (torch.nn.Module,), {"forward": forward})()
    for name, weight in state.items():
        places[name] = _register(model, name, weight)
    return model.eval()


def _register(owner: torch.nn.Module, name: str, weight: Any) -> tuple[torch.nn.Module, str]:
    *path, leaf = name.split(".")
    for step in path:
        if step not in owner._modules:
            owner.add_module(step, torch.nn.Module())
        owner = owner.get_submodule(step)
    if isinstance(weight, torch.Tensor) and not isinstance(weight, torch.nn.Parameter):
        owner.register_buffer(leaf, weight)
    else:
        setattr(owner, leaf, weight)
    return owner, leaf
