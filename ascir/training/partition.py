"""Cuts the joint graph into a forward, a backward, and the views that are made of the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.report import Saved
from ascir.training import graphs
from ascir.training.differentiation import Joint, boundary, tangent
from ascir.training.graphs import aten, behind, extract, storage_of
from ascir.training.recording import NotCompiled, Recording, storage_bytes
from ascir.training.saving import Saving


@dataclass(frozen=True)
class Partition:
    forward: GraphModule
    """It gives the roots, then the other results, then what it saves."""
    roots: Sequence[tuple[int, bool]]
    """For each, the place of a result, and whether the root is its base and not itself."""
    others: int
    saved_inputs: Sequence[int]
    backward: GraphModule
    """From the tangents, the saved inputs and what the forward saves, a gradient for each input."""
    finish: GraphModule
    """From the inputs, the roots and the other results, the graph's own results."""
    saved: Saved
    updated: frozenset[int]
    """The inputs that the forward writes, and whose old values decide nothing else."""
    overwritten: frozenset[int]
    """Any others that it writes."""
    draws: bool

    def roots_among(self, results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Among the results of eager."""
        pairs = ((results[place], is_base) for place, is_base in self.roots)
        return [x._base if is_base and x._base is not None else x for x, is_base in pairs]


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
    finish, others = _finish(joint, recording, inputs)
    results = (*joint.roots, *others, *(copies.get(x, x) for x in made), *joint.symbols)
    written = {storage_of(x) for node in forward for x in graphs.written_by(node)}
    changed = {n for n, x in enumerate(inputs) if storage_of(x) in written}
    updated = frozenset(n for n in changed if _is_only_updated(inputs[n]))
    return Partition(
        extract(joint.module, placeholders, (*forward, *copies.values()), results),
        [_place_of(root, joint.results, recording) for root in joint.roots],
        len(others),
        direct,
        extract(
            joint.module, given, steps, joint.gradients[: len(inputs)], sizes | saving.standing_for
        ),
        finish,
        Saved(saving.bytes, recording.saved_bytes, _held_bytes(recording, inputs)),
        updated,
        frozenset(changed - updated),
        any(map(graphs.draws, forward)),
    )


def _place_of(root: Node, results: Sequence[Any], recording: Recording) -> tuple[int, bool]:
    sharing = [n for n in recording.differentiable if storage_of(results[n]) == storage_of(root)]
    return sharing[0], len({results[n] for n in sharing}) > 1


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
    returns = node.target._schema.returns if isinstance(node.target, torch._ops.OpOverload) else ()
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


def _is_laid_out_as(node: Node, root: Node | None) -> bool:
    """As a tensor is before and after a write to it."""
    values = (n.meta["val"] for n in (node, root or node))
    return bool(root) and len({str((x.dtype, x.shape, x.stride())) for x in values}) == 1


def _finish(
    joint: Joint, recording: Recording, inputs: Sequence[Node]
) -> tuple[GraphModule, list[Node]]:
    """With the values other than roots that it needs of the forward."""
    roots = {storage_of(node): node for node in joint.roots}
    views: set[Node] = set()
    same: dict[Node, Any] = {}
    ends = {*inputs, *joint.roots}
    for node in (joint.results[place] for place in recording.differentiable):
        while node not in ends:
            if graphs.is_view(node) or node.target is aten.as_strided.default:
                views.add(node)
                node = node.all_input_nodes[0]
            elif written := graphs.written_by(node)[:1]:
                node = same.setdefault(node, written[0])
            elif _is_laid_out_as(node, roots.get(storage_of(node))):
                node = same.setdefault(node, roots[storage_of(node)])
            else:
                raise NotCompiled(f"{node.target} gives a view whose gradient is not known")
    read = (*joint.results, *(x for view in views for x in view.all_input_nodes))
    needed = (x for x in read if isinstance(x, Node) and x not in ends and x not in same)
    others = [node for node in dict.fromkeys(needed) if node not in views]
    steps = (node for node in joint.module.graph.nodes if node in views)
    finish = extract(joint.module, (*inputs, *joint.roots, *others), steps, joint.results, same)
    return finish, others
