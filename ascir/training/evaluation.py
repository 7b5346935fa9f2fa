"""Runs planned terms on fake tensors while they are traced. An npu operation stays one node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ascir.dialects.npu.fused import FusedOp
from ascir.frontend.fx_graph import overload_of, torch_dtype, torch_value
from ascir.frontend.fx_sizes import SizeNodes
from ascir.frontend.operators import fused_call
from ascir.frontend.symbols import Symbols
from ascir.ir import (
    Bounds,
    Call,
    CallOp,
    Polynomial,
    Strides,
    Term,
    ancestor_calls,
    layouts,
    map_leaves,
)
from ascir.ir.terms import Placeholder
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality, Query, Selection
from ascir.torch_internals import pytree
from ascir.torch_internals.tracing import (
    disable_proxy_modes_tracing,
    get_proxy_mode,
    track_tensor_tree,
)
from ascir.training.recording import NotCompiled

Values = dict[Term, torch.Tensor]


def trace_call(
    kind: type[CallOp], arguments: Mapping[str, Any], make: Callable[[], list[torch.Tensor]]
) -> list[torch.Tensor]:
    """Trace an operation of ascir's own as one node, whose results `make` gives."""
    tracer: Any = get_proxy_mode().tracer  # type: ignore[union-attr]
    in_order = tuple(arguments[name] for name in kind.schema_given({}).defaults)
    operands = pytree.tree_map(tracer.unwrap_proxy, in_order)
    with disable_proxy_modes_tracing():
        results = make()
    name = kind.key.rpartition(".")[2]
    proxy = tracer.create_proxy("call_function", fused_call, (kind.key, *operands), {}, name)
    return track_tensor_tree(results, proxy, constant=None, tracer=tracer)


@dataclass(eq=False, repr=False)
class _Example(Placeholder):
    actual_strides: Strides

    @property
    def strides(self) -> Strides:
        return self.actual_strides


class Evaluator:
    def __init__(self, target: Target, bounds: Bounds, symbols: Symbols) -> None:
        self.target, self.bounds, self.symbols = target, bounds, symbols
        self.device = symbols.traced.device
        self.sizes = SizeNodes(lambda function, operands: function(*operands))

    def apply(self, call: Call, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Run the call of an npu operation, with these tensors for its operands."""
        values: Values = {}
        given = iter(tensors)

        def example(leaf: Any) -> Any:
            return self.term_for(next(given), leaf, values) if isinstance(leaf, Term) else leaf

        arguments = {name: map_leaves(example, x) for name, x in call.arguments.items()}
        own = Call(call.kind, arguments, [result.type for result in call.results])
        results: Sequence[torch.Tensor] = _Fused.apply(self, own, *tensors)  # type: ignore[no-untyped-call]
        return results

    def term_for(self, tensor: torch.Tensor, like: Term, values: Values) -> Term:
        self.sizes.offer_shape(like.shape, tensor)
        values[term := _Example(like.type, tuple(map(self.symbols.size, tensor.stride())))] = tensor
        return term

    def evaluate(self, terms: Sequence[Term], values: Values) -> list[torch.Tensor]:
        for call in ancestor_calls(terms):
            if issubclass(call.kind, FusedOp):
                results = self.apply(call, [values[x] for x in call.operands])
            else:
                schema, given = call.schema, self.arguments_of(call, values)
                positional = [given.pop(p.name) for p in schema.parameters if not p.keyword_only]
                results = [overload_of(schema)(*positional, **given)]
            values.update(zip(call.results, results, strict=True))
        return [values[term] for term in terms]

    def arguments_of(self, call: Call, values: Mapping[Term, torch.Tensor]) -> dict[str, Any]:
        def convert(leaf: Any) -> Any:
            if isinstance(leaf, Polynomial):
                return self.sizes.number(leaf)
            return values[leaf] if isinstance(leaf, Term) else torch_value(leaf, self.device)

        return {name: map_leaves(convert, x) for name, x in call.arguments.items()}

    def selection(self, call: Call) -> Selection:
        return Selection(Query.about(call, self.target, self.bounds))

    def emit(self, call: Call, values: Values) -> list[torch.Tensor]:
        """Trace the call. Its results get the target's layouts, so that no idle copy is traced."""
        vendor = self.selection(call).of_quality(Quality.VENDOR)
        terms = vendor.terms if vendor else call.results
        shapes = [list(map(self.sizes.number, term.shape)) for term in terms]

        def results() -> list[torch.Tensor]:
            return [
                torch.empty_permuted(
                    shape,
                    layouts.order_of(term.shape, term.strides),
                    dtype=torch_dtype(term.dtype),
                    device=self.device,
                )
                for shape, term in zip(shapes, terms, strict=True)
            ]

        return trace_call(call.kind, self.arguments_of(call, values), results)


class _Fused(torch.autograd.Function):
    """The step saves what this function's backward reads, so an operation need not list that."""

    @staticmethod
    def forward(ctx: Any, evaluator: Evaluator, call: Call, *tensors: torch.Tensor) -> Any:
        values = dict(zip(call.operands, tensors, strict=True))
        results = evaluator.emit(call, values)
        pairs = zip(results, call.results, strict=True)
        ctx.results = [evaluator.term_for(tensor, like, values) for tensor, like in pairs]
        ctx.evaluator, ctx.call, ctx.values = evaluator, call, values
        ctx.versions = {term: x._version for term, x in values.items()}
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        evaluator, call, values = ctx.evaluator, ctx.call, ctx.__dict__.pop("values")
        needs = zip(call.operands, ctx.needs_input_grad[2:], strict=True)
        wanted = [term for term, is_needed in needs if is_needed]
        given = [
            None if x is None else evaluator.term_for(x, like, values)
            for x, like in zip(gradients, call.results, strict=True)
        ]
        found: dict[Term, torch.Tensor | None] = {}
        if not any(given):
            return (None,) * len(ctx.needs_input_grad)
        declared = _declared_gradients(call, given, ctx.results)
        terms = {x: own for x in wanted if (own := declared.get(x))}
        undeclared = [x for x in wanted if x not in declared]
        read = [x for own in ancestor_calls(terms.values()) for x in own.operands]
        for term in (*read, *call.operands) if undeclared else read:
            if term in ctx.versions and values[term]._version != ctx.versions[term]:
                raise NotCompiled(f"a tensor is overwritten that the gradient of {call.key} needs")
        found |= zip(terms, evaluator.evaluate(list(terms.values()), values), strict=True)
        if undeclared:
            found |= _derived_gradients(evaluator, call, values, undeclared, gradients)
        return None, None, *map(found.get, call.operands)


def _declared_gradients(
    call: Call, given: Sequence[Any], results: Sequence[Term]
) -> dict[Term, Term | None]:
    assert issubclass(call.kind, FusedOp)
    arguments, gradient = call.arguments.values(), call.kind.GRADIENT
    found = gradient(given, results, *arguments) if gradient else ()
    declared: dict[Term, Term | None] = {}
    for argument, own in zip(arguments, found, strict=False):
        if isinstance(argument, Term):
            declared[argument] = own
        elif argument:
            declared |= zip(argument, own, strict=True)
    return declared


def _derived_gradients(
    evaluator: Evaluator,
    call: Call,
    values: Values,
    wanted: Sequence[Term],
    gradients: Sequence[torch.Tensor | None],
) -> dict[Term, torch.Tensor | None]:
    """Differentiate the decomposition, which the backward recomputes. The forward stays fused."""
    own = {x: values[x].detach().requires_grad_(x in wanted) for x in call.operands}
    terms = evaluator.selection(call).require_tier(Quality.DECOMPOSITION).terms
    with torch.enable_grad():
        results = evaluator.evaluate(terms, own)
    pairs = zip(results, gradients, strict=True)
    if not (used := [(x, g) for x, g in pairs if g is not None and x.requires_grad]):
        return {}
    outputs, given = zip(*used, strict=True)
    found = torch.autograd.grad(outputs, [own[x] for x in wanted], given, allow_unused=True)
    return dict(zip(wanted, found, strict=True))
