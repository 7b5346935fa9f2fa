"""Replaces each weight that wraps plain tensors, as torchao's do, by those tensors."""

from dataclasses import replace

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputSpec, TensorArgument
from torch.fx import GraphModule, Node

from ascir.runtime.shared_tensors import scheme_of
from ascir.runtime.weights import parts_of
from ascir.torch_internals.dispatch import is_traceable_wrapper_subclass
from ascir.torch_internals.tracing import replace_program

SCHEMES = "ascir_schemes"
"""The key in the graph module's `meta` that describes each wrapper that was taken apart."""
_READERS = ("access_subclass_inner_tensor.default", "_assert_tensor_metadata.default")


def _is_only_unwrapped(node: Node) -> bool:
    if not is_traceable_wrapper_subclass(node.meta.get("val")):
        return True
    return all(
        getattr(user.target, "__name__", "") in _READERS and _is_only_unwrapped(user)
        for user in node.users
    )


def _rewire(node: Node, name: str, parts: dict[str, Node]) -> None:
    if name in parts:
        node.replace_all_uses_with(parts[name])
    for user in list(node.users):
        _rewire(user, f"{name}.{user.args[1]}" if user.users else "", parts)
    node.graph.erase_node(node)


def unwrap_weights(program: ExportedProgram) -> ExportedProgram:
    """Return a copy of the program whose weights are the parts, named as `fc.weight.qdata`."""
    specs, stored = program.graph_signature.input_specs, {**program.constants, **program.state_dict}
    nodes = program.graph.find_nodes(op="placeholder")
    wrapped = {
        spec.target
        for node, spec in zip(nodes, specs, strict=True)
        if is_traceable_wrapper_subclass(stored.get(spec.target or "")) and _is_only_unwrapped(node)
    }
    if not wrapped:
        return program
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(program.graph, {}))
    plain: list[InputSpec] = []
    for node, spec in zip(graph.find_nodes(op="placeholder"), specs, strict=True):
        if spec.target is None or spec.target not in wrapped:
            plain.append(spec)
            continue
        parts = {}
        for name, example in parts_of({spec.target: node.meta["val"]}).items():
            with graph.inserting_before(node):
                suffix = name.removeprefix(spec.target).replace(".", "_")
                part = parts[name] = graph.placeholder(node.name + suffix)
            part.meta["val"] = example
            plain.append(replace(spec, arg=TensorArgument(part.name), target=name))
        _rewire(node, spec.target, parts)
    module = GraphModule(program.graph_module, graph)
    schemes = {name: scheme_of(stored[name]) for name in filter(None, wrapped)}
    module.meta = {**program.graph_module.meta, SCHEMES: schemes}
    return replace_program(
        program,
        graph_module=module,
        graph_signature=ExportGraphSignature(plain, program.graph_signature.output_specs),
        state_dict=parts_of(program.state_dict, kept=stored.keys() - wrapped),
        constants=parts_of(program.constants, kept=stored.keys() - wrapped),
    )
