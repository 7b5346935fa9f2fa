"""A program's inputs as its caller knows them, its weights and its device."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec
from torch.utils import _pytree as pytree

from ascir.runtime.calling import Signature, leaf_paths


@dataclass(frozen=True)
class UserInput:
    node: torch.fx.Node
    name: str
    sources: tuple[str, ...]
    """The ways in which export's guards may spell it."""

    @property
    def example(self) -> Any:
        return self.node.meta.get("val")


def placeholders(program: ExportedProgram) -> list[tuple[torch.fx.Node, InputSpec]]:
    nodes = program.graph.find_nodes(op="placeholder")
    return list(zip(nodes, program.graph_signature.input_specs, strict=True))


def signature_of(program: ExportedProgram) -> Signature:
    in_spec, out_spec = program.call_spec
    positional, keywords = in_spec.children()
    call = program.module_call_graph[0].signature if program.module_call_graph else None
    names = list(getattr(call, "forward_arg_names", None) or ())[: positional.num_children]
    names += [f"args_{index}" for index in range(len(names), positional.num_children)]
    structures = (*positional.children(), *keywords.children())
    return Signature((*names, *keywords.context), structures, out_spec)


def user_inputs(program: ExportedProgram, signature: Signature) -> list[UserInput]:
    nodes = [node for node, spec in placeholders(program) if spec.kind is InputKind.USER_INPUT]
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


def weights_of(program: ExportedProgram) -> dict[str, Any]:
    """Parameters, buffers and constants by name. They are the program's own, not copies."""
    stored = {**program.constants, **program.state_dict}
    specs = program.graph_signature.input_specs
    return {spec.target: stored[spec.target] for spec in specs if spec.target is not None}


def device_of(program: ExportedProgram) -> torch.device:
    """Where the program computes. It may keep a few tensors on the host besides."""
    for node in program.graph.nodes:
        for value in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(value, torch.Tensor) and value.device.type != "cpu":
                return value.device
    return torch.device("cpu")
