"""Differentiates a fused program, by tracing torch's autograd over it."""

import collections
import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ascir.dialects.npu.fused import FusedOp
from ascir.frontend.fx_graph import BlockBuilder, built
from ascir.frontend.symbols import Symbols
from ascir.ir import Call, Polynomial, arguments_of, describe_location
from ascir.ir.function import bounds_of
from ascir.ir.terms import Placeholder
from ascir.targets.catalog import Target
from ascir.torch_internals import pytree
from ascir.torch_internals.dispatch import DisableAutocast
from ascir.torch_internals.symbolic_shapes import PropagateUnbackedSymInts
from ascir.torch_internals.tracing import (
    TracingContext,
    disable_proxy_modes_tracing,
    enable_python_dispatcher,
    get_proxy_mode,
    make_fx,
    use_lazy_graph_module,
)
from ascir.training.evaluation import Evaluator, opaque
from ascir.training.recording import NotCompiled, Recording, as_a_leaf


def tangent() -> None:
    """The target of a node that stands for the gradient of a result."""


def boundary() -> None:
    """The target of the node between the forward and the backward."""


@dataclass(frozen=True)
class Joint:
    """Forward and backward as one graph, with the placeholders of the recording."""

    module: GraphModule
    results: Sequence[Any]
    roots: Sequence[Node]
    """What the step gives autograd, each with a tangent. Results that are views of one tensor, or
    of an input, are made from it afterwards, so that autograd knows them for views."""
    gradients: Sequence[Node | None]
    """One for each placeholder."""
    symbols: Sequence[Node]
    """One for each symbolic size of the inputs."""


def differentiate(function: FuncOp, recording: Recording, target: Target) -> Joint:
    traced = recording.traced
    evaluator = Evaluator(target, bounds_of(function), Symbols(traced))
    runner = _Runner(built(function, _Builder(evaluator)))
    constants = (node.meta["val"] for node, _ in traced.placeholders[len(recording.examples) :])
    mode: Any = TracingContext.get().fake_mode

    def joint(*inputs: Any) -> Any:
        for argument, given in zip(arguments_of(function), inputs, strict=True):
            if isinstance(given, torch.Tensor):
                evaluator.sizes.offer_shape(argument.sizes, given)
            elif isinstance(argument.value, Polynomial):
                evaluator.sizes.offer_number(argument.value, given)
        results = runner.run(*inputs)
        results = list(results) if len(traced.output_specs) != 1 else [results]
        if any(not results[place].requires_grad for place in recording.differentiable):
            raise NotCompiled("a result's gradient depends on no input")
        _keep_apart(results, recording)
        roots = _roots([results[place] for place in sorted(recording.differentiable)], inputs)
        opaque(boundary, (), lambda: None)
        tangents = [opaque(tangent, (), functools.partial(torch.empty_like, x)) for x in roots]
        trained = [inputs[place] for place in sorted(recording.trained)]
        found = torch.autograd.grad(roots, trained, tangents, allow_unused=True) if roots else ()
        runner.stamp(None)
        gradients = dict(zip(sorted(recording.trained), found, strict=False))
        return results, roots, [gradients.get(n) for n in range(len(inputs))], _symbols(inputs)

    with (
        mode,
        mode.shape_env.ignore_fresh_unbacked_symbols(),
        enable_python_dispatcher(),
        torch.enable_grad(),
        DisableAutocast(),
        torch.autograd.set_multithreading_enabled(False),
        use_lazy_graph_module(True),
    ):
        inputs = [*map(as_a_leaf, recording.examples), *constants]
        module = make_fx(joint)(*inputs)
    for node, (original, _) in zip(
        module.graph.find_nodes(op="placeholder"), traced.placeholders, strict=True
    ):
        node.name = node.target = original.name
        node.meta.setdefault("val", original.meta["val"])
    return Joint(module, *module.graph.process_outputs(module.graph.output_node().args[0]))


def _keep_apart(results: list[Any], recording: Recording) -> None:
    """Equal views have become one tensor, where autograd tells eager's apart."""
    first: dict[int, Any] = {}
    for place in sorted(recording.differentiable):
        x, eagers = results[place], recording.results[place]
        if first.setdefault(id(x), eagers) is not eagers:
            results[place] = x.view_as(x)


def _roots(results: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[torch.Tensor]:
    distinct = {id(x): x for x in results}.values()
    bases = [x if x._base is None else x._base for x in distinct]
    counts, given = collections.Counter(map(id, bases)), set(map(id, inputs))
    pairs = ((x, base) for x, base in zip(distinct, bases, strict=True) if id(base) not in given)
    roots = (x if counts[id(base)] == 1 else base for x, base in pairs)
    return list({id(x): x for x in roots}.values())


def _symbols(inputs: Sequence[Any]) -> list[torch.SymInt]:
    sizes = (size for x in inputs for size in (x.shape if isinstance(x, torch.Tensor) else (x,)))
    symbolic = (x for x in sizes if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol)
    return list({x.node.expr: x for x in symbolic}.values())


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
    """Gives each traced node the source line of its operation, in both directions."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._line: str | None = None

    def stamp(self, line: str | None) -> None:
        """What was traced since the last call gets that call's line."""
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
