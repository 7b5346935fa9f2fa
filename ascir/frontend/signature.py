"""How the model was called, as far as an exported program tells."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ascir.frontend.model_code import ModelCode
from ascir.runtime.calling import Signature, children_of
from ascir.runtime.memory import are_alike, has_memory, same_values
from ascir.torch_internals.pytree import tree_leaves
from ascir.utils.graphs import reachable


def signature_of(
    program: ExportedProgram, weights: Mapping[str, Any], code: ModelCode
) -> Signature:
    in_spec, out_spec = program.call_spec
    positional, keywords = children_of(in_spec)
    call = program.module_call_graph[0].signature if program.module_call_graph else None
    leading = list(getattr(call, "forward_arg_names", None) or ())[: positional.num_children]
    leading += [f"args_{index}" for index in range(len(leading), positional.num_children)]
    names = (*leading, *keywords.context)
    slots = (
        _positional_parameters(program, leading, keywords.context) if keywords.context else names
    )
    outputs = program.graph_signature.output_specs
    return Signature(
        names,
        (*children_of(positional), *children_of(keywords)),
        out_spec,
        None if slots[: len(names)] == names else slots,
        tuple(_conflated(program, weights, code)),
        any(output.kind is OutputKind.USER_INPUT_MUTATION for output in outputs),
    )


def _positional_parameters(
    program: ExportedProgram, leading: Sequence[str], keywords: Sequence[str]
) -> tuple[str, ...]:
    """Return the parameters in the order of the model's class. Export has only the caller's."""
    answers = set()
    for kind in model_classes(program):
        is_static = isinstance(inspect.getattr_static(kind, "forward"), staticmethod)
        parameters = [*inspect.signature(kind.forward).parameters.values()][0 if is_static else 1 :]
        slots = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        takes = any(p.kind is p.VAR_KEYWORD for p in parameters)
        takes |= {p.name for p in parameters}.issuperset(keywords)
        # Otherwise export traced another function, such as one set on the instance.
        fits = takes and slots[: len(leading)] == tuple(leading)
        answers.add(slots if fits else tuple(leading))
    return answers.pop() if len(answers) == 1 else tuple(leading)


def called_modules(program: ExportedProgram) -> Iterator[tuple[str, str]]:
    """Yield the path and the class's name of the modules around each node, outermost first."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    return ((path, str(kind)) for stack in stacks for path, kind in stack.values())


def model_classes(program: ExportedProgram) -> set[type[torch.nn.Module]]:
    """Return the loaded classes that have the name which export recorded for the model's."""
    return classes_named(next((kind for path, kind in called_modules(program) if not path), None))


def classes_named(name: object) -> set[type[torch.nn.Module]]:
    kinds = reachable([torch.nn.Module], lambda kind: kind.__subclasses__())
    return {kind for kind in kinds if f"{kind.__module__}.{kind.__qualname__}" == name}


def _conflated(
    program: ExportedProgram, weights: Mapping[str, Any], code: ModelCode
) -> Iterator[tuple[int, int | str]]:
    """Yield each input that export merged with another input or a weight, with that twin."""
    nodes = program.graph.find_nodes(op="placeholder")
    inputs = list(zip(nodes, program.graph_signature.input_specs, strict=True))
    used = [bool(node.users) for node, spec in inputs if spec.kind is InputKind.USER_INPUT]
    examples = tree_leaves(program.example_inputs or ())
    if len(examples) != len(used):
        return
    in_use = {id(weights[x.target]) for node, x in inputs if x.target in weights and node.users}
    unread = {name: weight for name, weight in weights.items() if id(weight) not in in_use}
    first: dict[int, int | str] = {id(weight): name for name, weight in weights.items()}
    read = {id(example) for example, is_used in zip(examples, used, strict=True) if is_used}
    for index, example in enumerate(examples):
        is_read = isinstance(example, torch.Tensor) and id(example) in read
        if is_read and (twin := first.setdefault(id(example), index)) != index:
            yield index, twin
        elif is_read:
            originals = (name for name, x in unread.items() if _is_copy_of(example, name, x, code))
            yield from ((index, name) for name in originals)


def _is_copy_of(example: torch.Tensor, name: str, weight: Any, code: ModelCode) -> bool:
    """Return whether the example was this unread weight, of which a `.pt2` has a copy."""
    if not (has_memory(example) and has_memory(weight) and example.numel()):
        return False
    if not (are_alike(example, weight) and same_values(example, weight)):
        return False
    # A counter that is idle and an input may both be zero by chance.
    is_uniform = same_values(example, example.flatten()[0])
    is_distinctive = isinstance(example, torch.nn.Parameter) or not is_uniform
    return is_distinctive or code.unread is not None or code.mentions(name.rpartition(".")[2])
