"""Differentiates a fused program, by tracing torch's autograd over it."""

import collections
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.torch.autograd import BoundaryOp
from ascir.frontend.example_inputs import as_leaf
from ascir.frontend.fx_graph import BlockBuilder, built
from ascir.frontend.symbols import Symbols
from ascir.frontend.traced import Traced
from ascir.frontend.tracing import as_traced
from ascir.ir import Call, Polynomial, arguments_of, describe_location
from ascir.ir.function import bounds_of
from ascir.ir.terms import Placeholder
from ascir.runtime.memory import storage_key
from ascir.runtime.output_layouts import order_of
from ascir.targets.catalog import Target
from ascir.torch_internals import pytree
from ascir.torch_internals.dispatch import DisableAutocast
from ascir.torch_internals.symbolic_shapes import PropagateUnbackedSymInts, free_symbols
from ascir.torch_internals.tracing import (
    disable_proxy_modes_tracing,
    enable_python_dispatcher,
    get_proxy_mode,
    make_fx,
    use_lazy_graph_module,
)
from ascir.training.evaluation import Evaluator, trace_call
from ascir.training.paths import Paths, find_paths, root_among
from ascir.training.recording import NotCompiled, Recording


@dataclass(frozen=True)
class Joint:
    traced: Traced
    """The forward, a `torch.boundary` and the backward. It gives a gradient for each input."""
    paths: Paths
    outputs: Sequence[Any]
    """An example of the layout that each root, and each result without a gradient, must have."""
    tangent_orders: list[list[int]]


def differentiate(function: FuncOp, recording: Recording, target: Target) -> Joint:
    traced, mode, count = recording.traced, recording.examples.mode, len(recording.examples.fakes)
    evaluator = Evaluator(target, bounds_of(function), Symbols(traced))
    runner = _Runner(built(function, _Builder(evaluator)))
    roots: list[torch.Tensor] = []
    tangents: list[torch.Tensor] = []
    results: list[Any] = []

    def joint(*inputs: Any) -> Any:
        for argument, given in zip(arguments_of(function), inputs, strict=True):
            if isinstance(given, torch.Tensor):
                evaluator.sizes.offer_shape(argument.sizes, given)
            elif isinstance(argument.value, Polynomial):
                evaluator.sizes.offer_number(argument.value, given)
        made = runner.run(*inputs)
        results.extend(made if len(traced.output_specs) != 1 else [made])
        if any(not results[place].requires_grad for place in recording.differentiable):
            raise NotCompiled("a result's gradient depends on no input")
        _keep_apart(results, recording)
        roots.extend(_roots([results[place] for place in sorted(recording.differentiable)], inputs))
        tangents.extend(_boundary(inputs[:count], results, roots, recording))
        trained = [inputs[place] for place in sorted(recording.trained)]
        found = torch.autograd.grad(roots, trained, tangents, allow_unused=True) if roots else ()
        runner.stamp(None)
        gradients = dict(zip(sorted(recording.trained), found, strict=False))
        return tuple(map(gradients.get, range(count)))

    named = [(node.name, node.meta["val"]) for node, _ in traced.placeholders]
    with (
        mode,
        mode.shape_env.ignore_fresh_unbacked_symbols(),
        enable_python_dispatcher(),
        torch.enable_grad(),
        DisableAutocast(),
        torch.autograd.set_multithreading_enabled(False),
        use_lazy_graph_module(True),
    ):
        module = make_fx(joint)(
            *map(as_leaf, recording.examples.fakes), *(x for _, x in named[count:])
        )
    _detach_backward(module.graph)
    weights = {n: traced.weights[name] for n, (name, _) in enumerate(named) if n >= count}
    paths = _paths_of(roots, results, recording)

    # The caller sees eager's layouts, but the views of a base were traced for its fused one.
    bases = {storage_key(x): x for x, root in zip(roots, paths.roots, strict=True) if root.is_base}
    others = (n for n in range(len(results)) if n not in recording.differentiable)
    places = (*(root.place for root in paths.roots), *others)
    outputs = [bases.get(storage_key(results[n]), recording.results[n]) for n in places]
    orders = [order_of(x) or [] for x in tangents]
    return Joint(as_traced(module, named, weights, traced.ranges), paths, outputs, orders)


def _boundary(
    inputs: Sequence[Any], results: Sequence[Any], roots: list[torch.Tensor], recording: Recording
) -> Sequence[torch.Tensor]:
    """Trace the end of the forward, and return the tangents."""
    saved = [inputs[n] for n in recording.saved_inputs]
    saved += (results[n] for n in recording.saved_results)
    guarded, groups = {None, *map(storage_key, saved)}, collections.defaultdict(list)
    for x in filter(storage_key, inputs):
        groups[storage_key(x)].append(x)
    arguments = {
        "roots": roots,
        "others": [x for n, x in enumerate(results) if n not in recording.differentiable],
        "views": [results[n] for n in sorted(recording.differentiable)],
        "writable": [x for x in (*inputs, *results) if storage_key(x) not in guarded],
        "shared": [group for group in groups.values() if len(group) > 1],
        "eager_bytes": recording.saved_bytes,
    }
    return trace_call(BoundaryOp, arguments, lambda: list(map(torch.empty_like, roots)))


def _detach_backward(graph: Graph) -> None:
    """Remove the operands that the backward has in tracing but does not read."""
    nodes = list(graph.nodes)
    middle = next(n for n, x in enumerate(nodes) if x.args[:1] == (BoundaryOp.key,))
    known = set(free_symbols([x.meta.get("val") for x in graph.find_nodes(op="placeholder")]))
    for node in nodes[middle + 1 :]:
        # In training, the gradient ignores the running statistics, which the next forward changes.
        if node.target is torch.ops.aten.native_batch_norm_backward.default and node.args[7]:
            node.args = (*node.args[:3], None, None, *node.args[5:])
        # A size or a stride that follows from the inputs' sizes keeps no tensor alive.
        for operand in node.all_input_nodes:
            size = operand.meta.get("val")
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols <= known:
                with graph.inserting_before(node):
                    literal = graph.call_function(int)  # The importer takes it from its example.
                literal.meta["val"] = size
                node.replace_input_with(operand, literal)


def _paths_of(roots: Sequence[torch.Tensor], results: Sequence[Any], recording: Recording) -> Paths:
    eagers, described = {n: recording.results[n] for n in sorted(recording.differentiable)}, []
    for root in roots:
        sharing = [n for n in eagers if storage_key(results[n]) == storage_key(root)]
        described.append((sharing[0], len({id(eagers[n]) for n in sharing}) > 1))
        pair = root, root_among(recording.results, *described[-1])
        if not (str(pair[0].shape) == str(pair[1].shape) or all(x.is_contiguous() for x in pair)):
            raise NotCompiled("results are views of a tensor that lies otherwise once it is fused")
    return find_paths(
        {n: recording.examples.fakes[n] for n in recording.trained}, eagers, described
    )


def _keep_apart(results: list[Any], recording: Recording) -> None:
    """Separate equal views. CSE has made them one tensor, where autograd tells eager's apart."""
    first: dict[int, Any] = {}
    for place in sorted(recording.differentiable):
        x, eagers = results[place], recording.results[place]
        if first.setdefault(id(x), eagers) is not eagers:
            results[place] = x.view_as(x)


def _roots(results: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Return the tensors that the step gives autograd, each of which gets a tangent.

    Results that are views of one tensor, or of an input, are made from it afterwards, so that
    autograd knows them for views.
    """
    distinct = {id(x): x for x in results}.values()
    bases = [x if x._base is None else x._base for x in distinct]
    counts, given = collections.Counter(map(id, bases)), set(map(id, inputs))
    pairs = ((x, base) for x, base in zip(distinct, bases, strict=True) if id(base) not in given)
    roots = (x if counts[id(base)] == 1 else base for x, base in pairs)
    return list({id(x): x for x in roots}.values())


class _Builder(BlockBuilder):
    def __init__(self, evaluator: Evaluator) -> None:
        super().__init__(evaluator.device)
        self.evaluator = evaluator

    def _operation(self, op: Operation) -> None:
        last = next(iter(reversed(self.graph.nodes)), None)
        if isinstance(op, FusedOp):
            call = Call(type(op), op.arguments(lambda x: Placeholder(x.type)), op.result_types)
            operands = tuple(self.values[x] for x in op.operands)
            node = self.graph.call_function(lambda *x: self.evaluator.apply(call, x), operands)
            for index, result in enumerate(op.results):
                self._define(result, self.graph.call_function(operator.getitem, (node, index)))
        else:
            super()._operation(op)
        file, _, line = describe_location(op).rpartition(":")
        for node in itertools.takewhile(lambda x: x is not last, reversed(self.graph.nodes)):
            node.meta["stack_trace"] = file and f'File "{file}", line {line}'


class _Runner(PropagateUnbackedSymInts):
    """The runner gives each traced node the source line of its operation, in both directions."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._line: str | None = None

    def stamp(self, line: str | None) -> None:
        """Give what was traced since the last call that call's line."""
        mode: Any = get_proxy_mode()
        for node in reversed(mode.tracer.graph.nodes):
            if node.meta.get("is_stamped"):
                break
            node.meta.update(stack_trace=self._line, is_stamped=True)
        self._line = line

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is torch.ops.aten.copy.default:  # Only the form that writes has a derivative.
            return args[0].clone().copy_(*args[1:], **kwargs)
        return super().call_function(target, args, kwargs)

    def run_node(self, n: Node) -> Any:
        self.stamp(line := n.meta.get("stack_trace"))
        result = super().run_node(n)
        with disable_proxy_modes_tracing():
            first = next(iter(pytree.tree_leaves(result)), None)
            function = getattr(first, "grad_fn", None)
        if function is not None and n.op == "call_function":
            function.register_prehook(lambda _: self.stamp(line))
        return result
