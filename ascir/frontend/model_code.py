"""The model's Python functions that may have run during export.

Export answers some of their questions from its example, and leaves no mark of that in the graph.
It does record the `forward` frames of each node, and from there the source names the rest.
"""

from __future__ import annotations

import ast
import collections
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from ascir.frontend.python_names import Function, Names, is_library, package_of
from ascir.ir import leaves
from ascir.utils.graphs import reachable

_FRAME = re.compile(r'File "(.*)", line (\d+)(?:, in (\S+))?(?:\n +(?!File ")(.*))?')
_LAYOUT_READS = {"shape", "size", "numel", "len", "stride", "storage_offset"}
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.MatMult: "matmul",
    ast.Pow: "pow", ast.USub: "neg", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.Eq: "eq", ast.NotEq: "ne", ast.BitAnd: "and", ast.BitOr: "or", ast.Invert: "invert",
}  # fmt: skip


class Frame(NamedTuple):
    file: str
    line: int
    name: str
    text: str


@dataclass
class Scope:
    """A function in which export recorded nodes."""

    functions: set[Function] = field(default_factory=set)
    """The function itself, and those that it may call and export did not record."""
    values: set[tuple[int, Node]] = field(default_factory=set)
    """The values that it may have held, each with the line that made it, or 0 if it was given."""
    nodes: list[tuple[int, Node]] = field(default_factory=list)
    """The nodes that it made without another recorded function, each with its line."""


def nodes_of(module: GraphModule) -> Iterator[Node]:
    graphs = (inner.graph for inner in module.modules() if isinstance(inner, GraphModule))
    return (node for graph in graphs for node in graph.nodes)


def function_name(node: Node) -> str:
    """Return the name of the torch function whose call made the node, such as `mean`."""
    return str(node.meta.get("torch_fn", ("", ""))[1]).rpartition(".")[2].strip("_")


@functools.lru_cache(maxsize=4096)
def frames_of(stack_trace: str | None) -> tuple[Frame, ...]:
    found = _FRAME.findall(stack_trace or "")
    return tuple(Frame(file, int(line), name, text.strip()) for file, line, name, text in found)


class ModelCode:
    def __init__(self, module: GraphModule, model: torch.nn.Module | None) -> None:
        self.names, self._module = Names(), module
        self.scopes: dict[Function, Scope] = collections.defaultdict(Scope)
        self.unread: str | None = None
        """A part of the model whose source is missing or has changed, if there is one."""
        self._function_at = functools.cache(self._find_function)
        self._callees = functools.cache(lambda x: self._named_in(ast.iter_child_nodes(x), True))
        self._record_nodes()
        recorded = list(self.scopes)
        # Strict export records every frame, and so the functions that a wrapper was given.
        is_whole = any(getattr(function, "name", "") != "forward" for function in recorded)
        self._record_unseen(model)
        for function, scope in self.scopes.items():
            scope.functions = reachable([function], self._callees)
            nodes = (node for part in scope.functions for node in body_of(part))
            calls = [x for x in nodes if isinstance(x, ast.Call) and self.is_parameter(x.func)]
            if calls and not is_whole:
                scope.functions |= self._passed_to(function, calls)

    @cached_property
    def syntax(self) -> list[ast.AST]:
        """Return every node of every function, in the order of the source."""
        return syntax_of({x for scope in self.scopes.values() for x in scope.functions})

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for name in names for call in self._calls.get(name, ())]

    @cached_property
    def _calls(self) -> dict[str, list[ast.Call]]:
        calls = collections.defaultdict(list)
        for node in self.syntax:
            if isinstance(node, ast.Call):
                calls[callee_name(node)].append(node)
        return calls

    def mentions(self, *attributes: str) -> bool:
        return any(isinstance(x, ast.Attribute) and x.attr in attributes for x in self.syntax)

    @cached_property
    def root(self) -> Function | None:
        """Return the exported `forward`, unless it is a library's."""
        stacks = (frames_of(node.meta.get("stack_trace")) for node in self._module.graph.nodes)
        for stack in filter(None, stacks):
            return self._function_at(next((x for x in stack if "_dynamo" not in x.file), stack[0]))
        fields = getattr(getattr(self._fake_mode, "shape_env", None), "co_fields", None)
        if not fields:
            return None
        place = fields["co_filename"], fields["co_firstlineno"], fields["co_name"]
        return self._function_at(Frame(*place, ""))

    @cached_property
    def _fake_mode(self) -> Any:
        inputs = self._module.graph.find_nodes(op="placeholder")
        modes = (getattr(node.meta.get("val"), "fake_mode", None) for node in inputs)
        return next(filter(None, modes), None)

    def _find_function(self, frame: Frame) -> Function | None:
        if is_library(frame.file):
            return None
        file = self.names.open(frame.file)
        if file and frame.text in "".join(file.lines[frame.line - 1 : frame.line]):
            for node in reversed(file.parents):
                if isinstance(node, Function) and getattr(node, "name", "<lambda>") == frame.name:
                    first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
                    if first <= frame.line <= (node.end_lineno or 0):
                        return node
            if frame.name.endswith(("comp>", "expr>")):  # The frame before it has the function.
                return None
        self.unread = frame.file
        return None

    def _record_nodes(self) -> None:
        stacks = {node: frames_of(node.meta.get("stack_trace")) for node in nodes_of(self._module)}

        def record(frames: Iterable[Frame], node: Node, is_given: bool) -> None:
            for frame in frames:
                if function := self._function_at(frame):
                    self.scopes[function].values.add((0 if is_given else frame.line, node))

        if self.root:
            inputs = self._module.graph.find_nodes(op="placeholder")
            self.scopes[self.root].values.update((0, node) for node in inputs)
        elif not any(stacks.values()):
            self.unread = "the model"
        for node, stack in stacks.items():
            functions = [self._function_at(frame) for frame in stack]
            self.scopes.update((x, Scope()) for x in functions if x and x not in self.scopes)
            if functions and functions[-1]:
                self.scopes[functions[-1]].nodes.append((stack[-1].line, node))
            record(stack[-1:], node, is_given=False)
            for operand in node.all_input_nodes if self.scopes else ():
                # A tensor is returned up to the last frame that both nodes share, and passed down.
                source = stacks[operand]
                pairs = enumerate(zip(source, stack, strict=False))
                last = next((n for n, (a, b) in pairs if a != b), min(len(source), len(stack)) - 1)
                if last >= 0 and self._function_at(source[last]) is not functions[last]:
                    last -= 1
                record(source[max(last, 0) :], operand, is_given=False)
                record(stack[last + 1 :], operand, is_given=True)

    def _record_unseen(self, model: torch.nn.Module | None) -> None:
        """Add scopes, which may have held any value, for the functions that leave no frame.

        Those are hooks, a `forward` that made no node, and the modules of a library's container.
        """
        found: list[Function | None] = []
        for module in () if model is None else model.modules():
            hooks = (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
            found += map(self._function_of, hooks)
            if (forward := self._function_of(module.forward)) and self._may_run_unrecorded(forward):
                found.append(forward)
        if self.root is None:
            found += (x for x in self._named_by_the_caller if self._may_run_unrecorded(x))
        for function in set(filter(None, found)) - self.scopes.keys():
            self.scopes[function].values.update((0, node) for node in nodes_of(self._module))

    def _function_of(self, called: Any) -> Function | None:
        called = getattr(called, "func", called)
        code = getattr(called, "__code__", None) or getattr(type(called).__call__, "__code__", None)
        if code is None or package_of(code.co_filename) == "python":
            return None
        return self._function_at(Frame(code.co_filename, code.co_firstlineno, code.co_name, ""))

    def _named_in(self, starts: Iterable[ast.AST], is_running: bool) -> set[Function]:
        """Return the functions that the code names or defines.

        Code that ran before export, such as `__init__`, counts only for the functions that it
        hands on.
        """
        reached = reachable(((x, is_running) for x in starts), lambda x: self._successors(*x))
        return {node for node, _ in reached if isinstance(node, Function)}

    def _successors(self, node: ast.AST, is_running: bool) -> Iterator[tuple[ast.AST, bool]]:
        if isinstance(node, ast.ClassDef):
            yield from ((x, True) for x in node.body if self._may_run_unrecorded(x))
        elif isinstance(node, ast.arg):
            owner = self.names.function_around(node)
            defaults = owner.args.defaults if owner else ()
            yield from ((x, False) for x in (*getattr(owner, "decorator_list", ()), *defaults))
        elif not isinstance(node, Function | ast.Module):
            yield from ((x, is_running) for x in ast.iter_child_nodes(node))
            yield from ((x, False) for x in self._values_of(node, is_running))

    def _values_of(self, node: ast.AST, is_running: bool) -> Iterator[ast.AST]:
        for value in self.names.definitions(node):
            if not isinstance(value, Function):
                yield value
            elif not is_running and getattr(self.names.parent(node), "func", None) is node:
                yield from results_of(value)
            elif value not in self.scopes and getattr(value, "name", "") != "__init__":
                yield value

    def _may_run_unrecorded(self, method: ast.AST) -> bool:
        """Return whether it is a `__call__`, or a `forward` that may just return its argument."""
        if not isinstance(method, ast.FunctionDef) or method in self.scopes:
            return False
        results = (x for result in results_of(method) for x in alternatives(result))
        is_identity = any(self.is_parameter(x) for x in results if isinstance(x, ast.Name))
        return method.name == "__call__" or (method.name == "forward" and is_identity)

    def is_parameter(self, node: ast.AST, depth: int = 0) -> bool:
        """Return whether the node may be an argument of some function, or an item of one."""
        if isinstance(node, ast.Subscript):
            return self.is_parameter(node.value, depth)
        if isinstance(node, ast.arg):
            return node.arg != "self"
        values = self.names.definitions(node) if depth < 4 else ()
        return any(self.is_parameter(x, depth + 1) for v in values for x in alternatives(v))

    def _passed_to(self, wrapper: Function, calls: Sequence[ast.Call]) -> set[Function]:
        """Return the functions that these calls of a parameter may run, with those that they call.

        They are the ones that the call of export names, or else any in the files at hand, that
        explain most of the nodes.
        """
        scope = self.scopes[wrapper]
        lines = {n for call in calls for n in lines_of(call)}
        is_direct = all(self.names.function_around(call) is wrapper for call in calls)
        nodes = [node for line, node in scope.nodes if line in lines or not is_direct]
        spelled = _words(calls if is_direct else scope.functions)
        operators = set(map(function_name, nodes)) - {"", *spelled}
        numbers = {x for node in nodes for x in leaves(node.args) if isinstance(x, int | float)}
        candidates = self._named_by_the_caller or (self._unrecorded_values() if operators else ())
        closures = [reachable([x], self._callees) for x in set(candidates)]
        words = list(map(_words, closures))
        if best := max((len(operators & x) for x in words), default=0):
            pairs = zip(closures, words, strict=True)
            fitting = [(closure, x) for closure, x in pairs if len(operators & x) == best]
            # Numbers rule a function out only if another spells them all. A layout may give any.
            if any(numbers <= x for _, x in fitting):
                fitting = [(c, x) for c, x in fitting if numbers <= x or x & _LAYOUT_READS]
            return set().union(*(closure for closure, _ in fitting))
        # It may be one of torch's own, such as an activation, which some file then names.
        if operators and operators.isdisjoint(_words(x.tree for x in self.names.opened.values())):
            self.unread = f"a function that {self.names.location(calls[0])} calls"
        return reachable(filter(_may_make_no_node, self._named_by_the_caller), self._callees)

    @cached_property
    def _named_by_the_caller(self) -> set[Function]:
        # The fake mode keeps the stack of the call of export, or else of load.
        stack, calls = getattr(self._fake_mode, "_stack_trace", ()), []
        is_export = any(x.name == "_export" and is_library(x.filename) for x in stack)
        for frame in stack:
            is_own = not (is_library(frame.filename) or package_of(frame.filename))
            if is_own and (file := self.names.open(frame.filename)) and is_export:
                for node in file.parents:
                    if isinstance(node, ast.Call) and frame.lineno in lines_of(node):
                        calls.append(node)
        return self._named_in(calls, is_running=False)

    def _unrecorded_values(self) -> Iterator[Function]:
        """Yield each function that the open files use as a value."""
        for file in self.names.opened.values():
            for node, parent in file.parents.items():
                if isinstance(node, ast.Lambda):
                    yield node
                elif isinstance(node, ast.Name) and getattr(parent, "func", None) is not node:
                    yield from (x for x in self.names.definitions(node) if isinstance(x, Function))


def body_of(function: Function) -> Iterator[ast.AST]:
    statements = function.body if isinstance(function.body, list) else [function.body]
    return (node for statement in statements for node in ast.walk(statement))


def syntax_of(functions: Iterable[Function]) -> list[ast.AST]:
    nodes = {node for function in functions for node in body_of(function)}
    return sorted(nodes, key=lambda node: getattr(node, "lineno", 0))


def lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


@functools.lru_cache(maxsize=4096)
def results_of(function: Function) -> list[ast.expr]:
    if isinstance(function, ast.Lambda):
        return [function.body]
    return [x.value for x in body_of(function) if isinstance(x, ast.Return) and x.value]


def alternatives(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the operands that a conditional expression, an `or` or an `and` may give."""
    if isinstance(node, ast.IfExp | ast.BoolOp):
        parts = (node.body, node.orelse) if isinstance(node, ast.IfExp) else node.values
        yield from (x for part in parts for x in alternatives(part))
    else:
        yield node


def _may_make_no_node(function: Function) -> bool:
    """Return whether the function may return its argument, or what a module gives."""
    results = (x for result in results_of(function) for x in alternatives(result))
    return any(
        isinstance(x, ast.Name | ast.Tuple)
        or (isinstance(x, ast.Call) and not hasattr(torch.Tensor, getattr(x.func, "attr", "")))
        for x in results
    )


def callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _words(trees: Iterable[ast.AST]) -> set[Any]:
    """Return the names, operators and constants that the code spells."""
    return set().union(*map(_words_of, trees))


@functools.lru_cache(maxsize=4096)
def _words_of(tree: ast.AST) -> set[Any]:
    words: set[Any] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Constant(word):
                words.add(word)
            case ast.Attribute(_, name) | ast.Name(name):
                words.add(name.strip("_"))
            case ast.Subscript(ctx=context):
                words.add("setitem" if isinstance(context, ast.Store) else "getitem")
            case _:
                words.add(_OPERATORS.get(type(node)))
    return words
