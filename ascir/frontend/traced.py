"""An ATen graph with all that the importer must know of it, whichever tracer made it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputSpec
from torch.fx import GraphModule, Node

from ascir.checkpoints.origin import Origin
from ascir.frontend.loading import WITHOUT_MODEL
from ascir.frontend.model_code import ModelCode
from ascir.frontend.signature import called_modules, classes_named, model_classes, signature_of
from ascir.frontend.wrapped_weights import SCHEMES
from ascir.runtime.calling import Signature, leaf_paths
from ascir.runtime.holders import Slot, find_model, find_slots
from ascir.torch_internals import pytree

_LIBRARIES = ("transformers.models.", "diffusers.models.")
TYPICAL_SIZES = "ascir_typical_sizes"
"""The key, in a graph module's `meta`, of the size to plan for in place of each in the example."""


@dataclass(frozen=True)
class UserInput:
    node: Node
    name: str
    sources: tuple[str, ...]
    """The ways in which export's guards may spell it."""

    @property
    def example(self) -> Any:
        return self.node.meta.get("val")


@dataclass(frozen=True)
class Traced:
    graph_module: GraphModule
    input_specs: Sequence[InputSpec]
    output_specs: Sequence[OutputSpec]
    signature: Signature
    weights: Mapping[str, Any]
    """Parameters, buffers and constants by name. They are the program's own, not copies."""
    persistent: frozenset[str]
    """The weights that the model's `state_dict` has."""
    ranges: Mapping[Any, Any]
    """A `ValueRanges` for each of sympy's symbols."""
    guards: Sequence[str] = ()
    """The Python expressions that the tracer assumed of the inputs, and nothing else checks."""
    code: ModelCode | None = None
    """The source that export ran. Dynamo needs none, since it guards what the source asks."""
    slots: Mapping[str, Sequence[Slot]] = field(default_factory=dict)
    """The places where the model keeps each weight, if it still does."""
    origin: Origin | None = None
    schemes: Mapping[str, str] = field(default_factory=dict)
    tp_plan: Mapping[str, Any] = field(default_factory=dict)
    """How the model's library would split it, by patterns of its modules' names."""

    @property
    def placeholders(self) -> list[tuple[Node, InputSpec]]:
        nodes = self.graph_module.graph.find_nodes(op="placeholder")
        return list(zip(nodes, self.input_specs, strict=True))

    @cached_property
    def user_inputs(self) -> list[UserInput]:
        nodes = [node for node, spec in self.placeholders if spec.kind is InputKind.USER_INPUT]
        signature = self.signature
        paths = [
            (name, path)
            for name, structure in zip(signature.names, signature.structures, strict=True)
            for path in leaf_paths(structure)
        ]
        found = []
        for index, (node, (name, path)) in enumerate(zip(nodes, paths, strict=True)):
            roots = [f"L[{name!r}]", f"L['kwargs'][{name!r}]"]
            if starred := re.fullmatch(r"(\w+)_(\d+)", name):
                roots.append(f"L[{starred[1]!r}][{starred[2]}]")
            sources = (*(root + path for root in roots), f"L['flat_args'][{index}]")
            found.append(UserInput(node, name + path, sources))
        return found

    @cached_property
    def device(self) -> torch.device:
        """Return the device that the program computes on. A few tensors may be on the host."""
        for node in self.graph_module.graph.nodes:
            for value in pytree.tree_leaves(node.meta.get("val")):
                if isinstance(value, torch.Tensor) and value.device.type != "cpu":
                    return value.device
        return torch.device("cpu")


def from_export(program: ExportedProgram) -> Traced:
    stored = {**program.constants, **program.state_dict}
    specs = program.graph_signature.input_specs
    weights = {spec.target: stored[spec.target] for spec in specs if spec.target is not None}
    buffers = [spec.target for spec in specs if spec.target and spec.kind is InputKind.BUFFER]
    # To look for a model is to walk the whole heap, and a program from a file has none.
    own = () if WITHOUT_MODEL in program.graph_module.meta else program.state_dict.keys() or buffers
    model = find_model(model_classes(program), stored, own)
    code = ModelCode(program.graph_module, model)
    signature = signature_of(program, stored, code)
    # Strict export leaves out a weight that it took for an input, or that nothing reads.
    weights |= {twin: stored[twin] for _, twin in signature.conflated if isinstance(twin, str)}
    weights |= program.state_dict
    return Traced(
        program.graph_module,
        specs,
        program.graph_signature.output_specs,
        signature,
        weights,
        frozenset(program.state_dict),
        {symbol: _from_zero(limits) for symbol, limits in program.range_constraints.items()},
        getattr(program, "_guards_code", ()),
        code,
        find_slots(model, weights) if own else {},
        _origin_of(program, model),
        program.graph_module.meta.get(SCHEMES, {}),
        _tp_plan_of(model),
    )


def _tp_plan_of(model: torch.nn.Module | None) -> dict[str, Any]:
    for path, module in model.named_modules() if model is not None else ():
        if plan := vars(module).get("_tp_plan"):
            return {f"{path}.{name}".removeprefix("."): style for name, style in plan.items()}
    return {}


def _from_zero(limits: Any) -> Any:
    """Widen a range that starts at 2, which export writes for "any size", to take 0 and 1."""
    return type(limits)(0, limits.upper) if limits.lower == 2 else limits


def _origin_of(program: ExportedProgram, model: torch.nn.Module | None) -> Origin | None:
    """Return the origin of the first and outermost model of transformers or diffusers."""
    found = (module for module in called_modules(program) if module[1].startswith(_LIBRARIES))
    path, kind = next(found, ("", ""))
    prefix, kinds = path and f"{path}.", classes_named(kind) if kind else set()
    state = {
        k.removeprefix(prefix): x for k, x in program.state_dict.items() if k.startswith(prefix)
    }
    if not kind or not state or any(not hasattr(x, "from_pretrained") for x in kinds):
        return None
    part = model if model is not None and not path else find_model(kinds, state, state)
    return Origin(kind.rpartition(".")[2], prefix) if part is None else Origin.of(part, prefix)
