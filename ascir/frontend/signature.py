"""How the model was called, as far as an exported program tells."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves

from ascir.runtime.calling import Signature, children_of


def signature_of(program: ExportedProgram, weights: Mapping[str, Any]) -> Signature:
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
        tuple(_conflated(program, weights)),
        any(output.kind is OutputKind.USER_INPUT_MUTATION for output in outputs),
    )


def _positional_parameters(
    program: ExportedProgram, leading: Sequence[str], keywords: Sequence[str]
) -> tuple[str, ...]:
    """Export lists keywords in the caller's order. The model's own is in its class, if loaded."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    root = next((kind for stack in stacks for path, kind in stack.values() if not path), None)
    answers = set()
    for kind in _subclasses(torch.nn.Module):
        if f"{kind.__module__}.{kind.__qualname__}" == root:
            is_static = isinstance(inspect.getattr_static(kind, "forward"), staticmethod)
            parameters = [*inspect.signature(kind.forward).parameters.values()][not is_static :]
            slots = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
            takes = any(p.kind is p.VAR_KEYWORD for p in parameters)
            takes |= {p.name for p in parameters}.issuperset(keywords)
            # Otherwise export traced another function, such as one set on the instance.
            fits = takes and slots[: len(leading)] == tuple(leading)
            answers.add(slots if fits else tuple(leading))
    return answers.pop() if len(answers) == 1 else tuple(leading)


def _subclasses(kind: type[torch.nn.Module]) -> Iterator[type[torch.nn.Module]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _conflated(
    program: ExportedProgram, weights: Mapping[str, Any]
) -> Iterator[tuple[int, int | str]]:
    """Export takes a tensor that its example has twice for one, and reads it under one name."""
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    used = [
        bool(n.users) for n, s in zip(nodes, specs, strict=True) if s.kind is InputKind.USER_INPUT
    ]
    examples = tree_leaves(program.example_inputs or ())
    if len(examples) != len(used):
        return
    first: dict[int, int | str] = {id(weight): name for name, weight in weights.items()}
    read = {id(example) for example, is_used in zip(examples, used, strict=True) if is_used}
    for index, example in enumerate(examples):
        is_read = isinstance(example, torch.Tensor) and id(example) in read
        if is_read and (twin := first.setdefault(id(example), index)) != index:
            yield index, twin
