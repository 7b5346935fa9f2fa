"""Cuts the joint graph into a forward, a backward, and the views that are made of the results."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.fx import GraphModule, Node

from ascir.report import Saved
from ascir.torch_internals.operators import OpOverload, schema_of
from ascir.training import graphs
from ascir.training.differentiation import Joint, boundary, tangent
from ascir.training.finish import finish_graph
from ascir.training.graphs import aten, behind, extract, storage_of
from ascir.training.paths import Paths, find_paths, root_among
from ascir.training.recording import NotCompiled, Recording, storage_bytes
from ascir.training.saving import Saving
from ascir.training.zeros import readers_of


@dataclass(frozen=True)
class Partition:
    forward: GraphModule
    """It gives the roots, then the other results, then what it saves."""
    paths: Paths
    others: int
    saved_inputs: Sequence[int]
    """The places of the inputs that are saved as they are. They come first of the saved values."""
    inputs_saved_at: Mapping[int, int]
    """For an input that is saved, as it is or as a copy, its place among the saved values."""
    saved_groups: Sequence[tuple[frozenset[int], Sequence[int]]]
    """The roots whose backward reads some saved values, with the places of those."""
    backward: GraphModule
    """From the tangents and the saved values, a gradient for each input."""
    finish: GraphModule
    """From a call, the inputs, the roots and the other results, the graph's own results."""
    saved: Saved
    updated: frozenset[int]
    """The inputs that the forward writes, and whose old values decide nothing else."""
    overwritten: frozenset[int]
    """Any others that it writes."""
    decisive: frozenset[int]
    """The inputs that it does not write, and whose values the gradients depend on."""
    unguarded: frozenset[int]
    """Those of them that eager does not save, so that the caller may write them."""
    reads_results: bool
    """Whether the gradients depend on a result, so that their own gradients pass through it."""
    draws: bool

    @functools.cached_property
    def saved_positions(self) -> dict[int, tuple[int, int]]:
        """Maps each saved value to its group and its position in that."""
        groups = enumerate(self.saved_groups)
        return {
            place: (group, n) for group, (_, places) in groups for n, place in enumerate(places)
        }

    @functools.cached_property
    def input_groups(self) -> dict[frozenset[int], list[int]]:
        """Groups the inputs that get a gradient by the roots that they lead to directly."""
        roots = self.paths.roots
        places = sorted(frozenset().union(*(root.inputs for root in roots)))
        return _grouped(
            (n, {r for r, root in enumerate(roots) if n in root.inputs}) for n in places
        )


def _grouped(pairs: Iterable[tuple[int, Iterable[int]]]) -> dict[frozenset[int], list[int]]:
    groups: dict[frozenset[int], list[int]] = {}
    for place, roots in pairs:
        groups.setdefault(frozenset(roots), []).append(place)
    return groups


def partition(joint: Joint, recording: Recording) -> Partition:
    graph, weights = joint.module.graph, recording.traced.weights
    nodes = list(graph.nodes)[:-1]
    (middle,) = graph.find_nodes(op="call_function", target=boundary)
    forward, backward = nodes[: nodes.index(middle)], nodes[nodes.index(middle) + 1 :]
    placeholders = graph.find_nodes(op="placeholder")
    inputs = [node for node in placeholders if node.name not in weights]
    constants = placeholders[len(inputs) :]
    _forget_running_statistics(backward)
    for node in forward:
        _check_seeds(node)

    sizes = _as_literals(nodes, joint.symbols)
    later = set(backward)
    effects = (node for node in backward if graphs.written_by(node))
    live = behind((*joint.gradients, *effects), lambda x: x in later and x not in sizes)
    places = (inputs, recording.saved_inputs), (joint.results, recording.saved_results)
    seen = {storage_of(x) for values, _ in places for x in values}
    guarded = {storage_of(values[n]) for values, own in places for n in own}
    saving = Saving(forward, {*sizes, *constants}, seen - guarded - {None})
    saving.need(node for node in forward if node in live)
    saving.shrink_to(recording.saved_bytes)

    with graph.inserting_before(middle):
        copies = {node: _copy(node) for node in saving.saved if saving.is_copied(node)}
    direct = [n for n, node in enumerate(inputs) if node in saving.saved and node not in copies]
    made = [x for x in forward if x in saving.saved and (x.op != "placeholder" or x in copies)]
    tangents = graph.find_nodes(op="call_function", target=tangent)
    numbers = [_as_input(node) for node in joint.symbols]
    given = (*tangents, *(inputs[n] for n in direct), *made, *numbers, *constants)
    steps = (x for x in graph.nodes if x in saving.recomputed or (x in later and x in live))
    paths = _paths_of(joint, recording)
    finish, others = finish_graph(joint, paths, inputs)
    results = (*joint.roots, *others, *(copies.get(x, x) for x in made), *joint.symbols)
    writers = [node for node in forward if graphs.written_by(node)]
    written = {storage_of(x) for node in writers for x in graphs.written_by(node)}
    changed = {n for n, x in enumerate(inputs) if storage_of(x) in written}
    updated = frozenset(n for n in changed if _is_only_updated(inputs[n]))
    read = behind((*(x for x in forward if x in live), *writers), lambda x: x not in sizes)
    decisive = frozenset(
        n for n, x in enumerate(inputs) if x in read and storage_of(x) and n not in changed
    )
    saved = [*(inputs[n] for n in direct), *made]
    module = extract(
        joint.module, given, steps, joint.gradients[: len(inputs)], sizes | saving.standing_for
    )
    readers = dict(enumerate(readers_of(module, len(tangents))[: len(saved) + len(numbers)]))
    inputs_saved_at = {inputs.index(x): n for n, x in enumerate(saved) if x.op == "placeholder"}
    of_inputs = {n: readers.pop(n) for n in inputs_saved_at.values()}  # A replay may hold these.
    return Partition(
        extract(joint.module, placeholders, (*forward, *copies.values()), results),
        paths,
        len(others),
        direct,
        inputs_saved_at,
        [*_grouped(of_inputs.items()).items(), *_grouped(readers.items()).items()],
        module,
        finish,
        Saved(saving.bytes, recording.saved_bytes, _held_bytes(recording, inputs)),
        updated,
        frozenset(changed - updated),
        decisive,
        decisive - recording.saved_inputs,
        bool(recording.saved_results) or any(root.sources for root in paths.roots),
        any(map(graphs.draws, forward)),
    )


def _paths_of(joint: Joint, recording: Recording) -> Paths:
    results, roots = {n: recording.results[n] for n in sorted(recording.differentiable)}, []
    for root in joint.roots:
        sharing = [n for n in results if storage_of(joint.results[n]) == storage_of(root)]
        roots.append((sharing[0], len({id(results[n]) for n in sharing}) > 1))
        pair = root.meta["val"], root_among(recording.results, *roots[-1])
        is_alike = str(pair[0].shape) == str(pair[1].shape) or all(x.is_contiguous() for x in pair)
        if not is_alike:
            raise NotCompiled("results are views of a tensor that lies otherwise once it is fused")
    return find_paths({n: recording.examples[n] for n in recording.trained}, results, roots)


def _held_bytes(recording: Recording, inputs: Sequence[Node]) -> int:
    counted = recording.saved_inputs | recording.kept
    loose = (x for n, x in enumerate(inputs) if n not in counted)
    return sum(storage_bytes(node.meta["val"] for node in loose).values())


def _forget_running_statistics(backward: Sequence[Node]) -> None:
    """In training the gradient does not read them, and the next forward may have changed them."""
    for node in backward:
        if node.target is aten.native_batch_norm_backward.default and node.args[7]:
            node.args = (*node.args[:3], None, None, *node.args[5:])


def _check_seeds(node: Node) -> None:
    """torch_npu's attention gives its seed as an int, which tracing takes for a constant."""
    returns = schema_of(node.target).returns if isinstance(node.target, OpOverload) else ()
    gives_numbers = any(isinstance(result.type, torch.IntType) for result in returns)
    if gives_numbers and graphs.arguments_of(node).get("keep_prob", 1) != 1:
        raise NotCompiled(f"the backward would not get the dropout seed of {node.target}")


def _as_literals(nodes: Sequence[Node], symbols: Sequence[Node]) -> dict[Node, torch.SymInt]:
    """The sizes that follow from those of the inputs. No tensor is saved for their sake."""
    known = {node.meta["val"].node.expr for node in symbols}
    values = ((node, node.meta.get("val")) for node in nodes)
    return {
        node: x
        for node, x in values
        if isinstance(x, torch.SymInt) and x.node.expr.free_symbols <= known
    }


def _as_input(size: Node) -> Node:
    """A node apart from the size's own, for which a literal stands."""
    node = torch.fx.Graph().placeholder("size")
    node.meta["val"] = size.meta["val"]
    return node


def _copy(node: Node) -> Node:
    copy = node.graph.call_function(aten.clone.default, (node,))
    with (value := node.meta["val"]).fake_mode:
        copy.meta.update(val=value.clone(), stack_trace=node.meta.get("stack_trace"))
    return copy


def _is_only_updated(node: Node) -> bool:
    """As running statistics and counters are."""
    return all(
        node in graphs.updated_statistics(user)
        or (graphs.written_by(user) == [node] and _is_only_updated(user))
        for user in node.users
    )
