"""Reduces IR text: first to few functions, then each of those."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue

from ascir.dialects import host
from ascir.dialects.kernel.functions import KernelCallOp, KernelTable
from ascir.dialects.torch.binding import bind_symbol
from ascir.dialects.verify import InvalidIR, verify
from ascir.ir import LiteralAttr, Polynomial, arguments_of, guards_in, leaves, sizes
from ascir.ir.call import literal_attribute
from ascir.ir.function import GUARDS_ATTRIBUTE, RANGES, bounds_of
from ascir.ir.types import TensorType
from ascir.reduction import dataflow
from ascir.reduction.dataflow import Graph, Value
from ascir.reduction.search import reduce_graph, reduce_list
from ascir.rewrite.functions import split_stages
from ascir.text.parts import SEPARATOR, functions_in
from ascir.text.printer import print_module

_LEADING_COMMENTS = re.compile(r"(?:\s*//.*\n)*")


class IRText:
    def __init__(self, text: str, name: str) -> None:
        comments = _LEADING_COMMENTS.match(text)
        self._header = comments[0] if comments else ""  # A reproducer has its settings there.
        self._has_locations = " loc(" in text
        self._graphs = {f: _read(f) for f in functions_in(text, name)}
        self.operations = _count(self._graphs)

    def reduce(self, fails: Callable[[str, int], bool]) -> None:
        """Reduce it. `fails` gets the text of each candidate, which verifies, and its size."""

        def keeps(graphs: Mapping[FuncOp, Graph]) -> bool:
            text = self._text(graphs)
            if text is None or not fails(text, _count(graphs)):
                return False
            self._graphs = dict(graphs)
            return True

        def drop_functions() -> None:
            reduce_list(self._graphs, lambda kept: keeps({f: self._graphs[f] for f in kept}))

        def reduce_function(function: FuncOp) -> None:
            # Releases go first, because a value that is released cannot become an argument.
            if releases := {op for op in function.walk() if isinstance(op, host.ReleaseOp)}:
                rest = dataflow.cut_operations(self._graphs[function], releases)
                keeps(self._graphs | {function: rest})
            reduce_graph(self._graphs[function], lambda new: keeps(self._graphs | {function: new}))

        drop_functions()
        for function in reversed(self._graphs):  # A caller follows the functions that it calls.
            reduce_function(function)
        drop_functions()

    def _text(self, graphs: Mapping[FuncOp, Graph]) -> str | None:
        texts = []
        for original, functions in itertools.groupby(graphs, Operation.parent_op):
            written = [_write(function, graphs[function]) for function in functions]
            assert original is not None
            launches = (op for f in written for op in f.walk() if isinstance(op, KernelCallOp))
            names = dict.fromkeys(op.literal("kernel").name for op in launches)
            module = ModuleOp([*written, *(KernelTable.around(original)[x].clone() for x in names)])
            try:
                verify(module)
            except InvalidIR:
                return None
            texts.append(print_module(module, locations=self._has_locations))
        return self._header + f"{SEPARATOR}\n".join(texts) if texts else None


def _count(graphs: Mapping[FuncOp, Graph]) -> int:
    return sum(len(graph.operations) for graph in graphs.values())


def _shape_symbols(value: SSAValue) -> frozenset[str]:
    return sizes.symbols_of(*getattr(value.type, "shape", ()))


def _symbols_in(op: Operation) -> Iterator[str]:
    for inner in (*op.walk(), *(op.kernel.walk() if isinstance(op, KernelCallOp) else ())):
        given = (*inner.properties.values(), *inner.attributes.values())
        literals = leaves([x.value for x in given if isinstance(x, LiteralAttr)])
        yield from sizes.symbols_of(*(x for x in literals if isinstance(x, Polynomial)))
        for value in (*inner.operands, *inner.results):
            yield from _shape_symbols(value)


def _operands(op: Operation) -> list[SSAValue]:
    """Return the operands, and the values from outside that the operation's regions use."""
    return [x for inner in op.walk() for x in inner.operands if not op.is_ancestor(x.owner)]


def _read(function: FuncOp) -> Graph:
    """Read the function. A `torch.bind` is an operand of each operation that uses its size."""
    given, bounds = bounds_of(function), bounds_of(function)
    values: dict[SSAValue, Value] = {}
    bound: dict[str, Value] = {}

    def define(value: SSAValue) -> Value:
        kind = value.type if isinstance(value.type, TensorType) else None
        values[value] = Value(value, kind, not _shape_symbols(value) <= given.ranges.keys())
        return values[value]

    arguments, operations = list(map(define, function.body.block.args)), []
    *body, end = function.body.block.ops
    if forward := host.forward_of(function):
        *body, end = *body[:-1], *forward.body.ops
    for op in body:
        binds = (bound[name] for name in sorted(set(_symbols_in(op))) if name in bound)
        operands = (*(values[x] for x in _operands(op)), *binds)
        results = list(map(define, op.results))
        if name := bind_symbol(op, bounds):
            results.append(bound.setdefault(name, Value(op, None)))
        operations.append(dataflow.Operation(op, operands, tuple(results)))
    return Graph.of(arguments, operations, (values[x] for x in end.operands))


def _arguments(function: FuncOp, graph: Graph) -> list[SSAValue]:
    """Return the graph's arguments, and any of the function's that alone gives a size."""
    own = {argument.ssa: argument.sizes for argument in arguments_of(function)}
    chosen: dict[SSAValue, sizes.Shape] = {
        x.source: own[x.source] if x.source in own else getattr(x.type, "shape", ())
        for x in graph.arguments
    }
    needed = {name for shape in chosen.values() for name in sizes.symbols_of(*shape)}
    ops = (x.source for x in graph.operations)
    needed.update(name for op in ops for name in _symbols_in(op))
    # An argument that has the size by itself is the better source.
    for gives in (lambda size: {sizes.name_of(size)}, sizes.symbols_of):
        for value, shape in (*chosen.items(), *own.items()):
            if found := {name for size in shape for name in gives(size)} & needed:
                chosen[value] = shape
                needed -= found
    return [*(x for x in own if x in chosen), *(x for x in chosen if x not in own)]


def _write(function: FuncOp, graph: Graph) -> FuncOp:
    arguments = _arguments(function, graph)
    block = Block(arg_types=[x.type for x in arguments])
    new: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
    at_load = set()
    for operation in graph.operations:
        op = operation.source
        operands = zip(_operands(op), operation.operands, strict=False)
        block.add_op(copy := op.clone({old: new[x.source] for old, x in operands}))
        if op.parent_op() is function:
            at_load.add(copy)
        new.update(zip(op.results, copy.results, strict=True))
    for old, value in new.items():
        value.name_hint = old.name_hint
    block.add_op(end := ReturnOp(*(new[x.source] for x in graph.results)))
    described = function.arg_attrs and ArrayAttr(
        function.arg_attrs.data[x.index] if isinstance(x, BlockArgument) else DictionaryAttr({})
        for x in arguments
    )
    kind = (block.arg_types, end.operand_types)
    name, visibility = function.sym_name.data, function.sym_visibility
    copy = FuncOp(name, kind, Region(block), visibility, arg_attrs=described or None)
    if host.forward_of(function):
        split_stages(copy, at_load)
    known = bounds_of(copy).ranges.keys()
    ranges = literal_attribute(function.attributes, RANGES, ())
    guards = (x for x in guards_in(function.attributes) if sizes.symbols_of(x) <= known)
    facts = {RANGES: tuple(x for x in ranges if x[0] in known), GUARDS_ATTRIBUTE: tuple(guards)}
    copy.attributes.update({k: x for k, x in function.attributes.items() if k not in facts})
    copy.attributes.update({key: LiteralAttr.of(fact) for key, fact in facts.items() if fact})
    return copy
