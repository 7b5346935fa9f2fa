"""Collects what export assumed of a call and left out of its graph."""

import ast
from collections.abc import Iterator

import torch.distributed as dist
from xdsl.dialects.func import FuncOp

from ascir.dialects.torch import TorchOp
from ascir.dialects.torch.collectives import is_functional
from ascir.errors import AscirError
from ascir.frontend.autocast import Autocast, neutral_modes
from ascir.frontend.model_code import ModelCode, callee_name
from ascir.frontend.small_sizes import least_sizes
from ascir.frontend.strides import Strides
from ascir.frontend.values import Values
from ascir.runtime.assumptions import Assumptions
from ascir.runtime.calling import Signature
from ascir.runtime.collectives import Group, find_group, members_of

_DICT_VIEWS = ("keys", "values", "items", "popitem")
_ITERATING = (
    *("list", "tuple", "iter", "zip", "enumerate", "map", "filter", "reversed", "chain"),
    *("reduce", "accumulate", "starmap", "islice", "zip_longest", "deque", "extend"),
)
_FORWARDING = ("dict", "OrderedDict", "copy", "get", "pop")
_DEFAULT_GROUP = "0"


def assumptions_of(
    function: FuncOp, values: Values, code: ModelCode, autocast: Autocast | None
) -> Assumptions:
    traced, strides = values.symbols.traced, Strides(function, values, code)
    iterations = list(_iterations_over_inputs(code, traced.signature))
    reads_order = None
    if iterations:
        reads_order = f"{code.names.location(iterations[0])} may read that order"
    elif code.unread:
        reads_order = f"the source of {code.unread} is not here to show that it ignores the order"
    return Assumptions(
        tuple(least_sizes(traced, code, strides.tests_of_contiguity())),
        tuple(strides.fixed_layouts()),
        tuple(_groups(function, code)),
        tuple(strides.result_layouts()),
        reads_order,
        _collected_keywords(code, traced.signature) if iterations else (),
        tuple(neutral_modes(traced.graph_module, autocast)),
    )


def _iterations_over_inputs(code: ModelCode, signature: Signature) -> Iterator[ast.expr]:
    """Yield each operand of an unsorted iteration that may be a dict of the caller's."""
    for node in code.syntax:
        operands: list[ast.expr] = []
        match node:
            case ast.Call(ast.Attribute(subject, name)) if name in _DICT_VIEWS:
                operands = [subject]
            case ast.Call(_, given) if (name := callee_name(node)) in _ITERATING or "tree_" in name:
                operands = given
            case ast.For(_, subject) | ast.comprehension(_, subject) | ast.Starred(subject):
                operands = [subject]
            case ast.Assign([ast.Tuple()], subject):
                operands = [subject]
        for operand in operands:
            callers = (x for x in code.names.ancestors(operand) if isinstance(x, ast.Call))
            is_sorted = any(callee_name(call) == "sorted" for call in callers)
            is_plain = is_sorted or _is_starred_parameter(operand, code)
            if not is_plain and _may_be_a_given_dict(operand, code, signature, set()):
                yield operand


def _is_starred_parameter(node: ast.AST, code: ModelCode) -> bool:
    """Return whether the node is the `args` of `*args`, which is a tuple whatever that holds."""
    match code.names.definitions(node):
        case [ast.arg() as parameter]:
            return parameter is getattr(code.names.parent(parameter), "vararg", None)
    return False


def _may_be_a_given_dict(
    node: ast.AST, code: ModelCode, signature: Signature, seen: set[ast.AST]
) -> bool:
    seen.add(node)
    match node:
        case ast.arg(name) if code.names.function_around(node) is code.root:
            structure = dict(zip(signature.names, signature.structures, strict=True)).get(name)
            return name != "self" and (structure is None or "dict" in str(structure))
        case ast.arg(name):
            function = code.names.function_around(node)
            return name != "self" and getattr(function, "name", "") != "__init__"
        case ast.Attribute(_, "shape"):
            return False
        case ast.Name():
            parts = code.names.definitions(node)
        case ast.Attribute(owner) | ast.Subscript(owner):
            parts = [owner]
        case ast.Call(callee, operands) if callee_name(node) in _FORWARDING:
            parts = [callee, *operands]
        case ast.Call(callee, operands) if code.names.definitions(callee):
            parts = [*operands]  # The model's own function may hand its argument back.
        case ast.Dict() | ast.IfExp() | ast.BoolOp() | ast.BinOp(_, ast.BitOr()):
            parts = list(ast.iter_child_nodes(node))
        case _:
            return False
    return any(x not in seen and _may_be_a_given_dict(x, code, signature, seen) for x in parts)


def _collected_keywords(code: ModelCode, signature: Signature) -> tuple[str, ...]:
    """Return the inputs that the model's `**kwargs` takes."""
    if code.root is None or (parameters := code.root.args).kwarg is None:
        return ()
    named = {x.arg for x in (*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs)}
    starred = f"{parameters.vararg.arg}_" if parameters.vararg else " "
    return tuple(x for x in signature.names if x not in named and not x.startswith(starred))


def _groups(function: FuncOp, code: ModelCode) -> Iterator[Group]:
    calls = (op for op in function.walk() if isinstance(op, TorchOp) and is_functional(op.schema))
    names = {name for op in calls if isinstance(name := op.arguments()["group_name"], str)}
    asks_rank = bool(names and code.calls("get_rank", "get_local_rank", "rank"))
    for name in sorted(names):
        try:
            members = members_of(find_group(name))
        except AscirError:
            # The default group is every rank there is, in eager too, unless the model counts them.
            if name != _DEFAULT_GROUP or asks_rank or code.calls("get_world_size"):
                yield Group(name, None, None)
        else:
            yield Group(name, members, dist.get_rank() if asks_rank else None)
