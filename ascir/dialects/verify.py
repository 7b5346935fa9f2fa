"""Verification in one linear walk, with errors that name the operation and not the whole module.

xDSL's own `verify` accepts a use before its definition, which would let a cycle through.
"""

import contextlib
from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator
from xdsl.utils.exceptions import VerifyException

from ascir.dialects import host
from ascir.dialects.kernel.functions import KernelCallOp, KernelFuncOp, kernels_of
from ascir.dialects.torch import HigherOrderOp, TorchOp, find_schema
from ascir.errors import AscirError, first_line
from ascir.ir import CallOp, check, describe_location, function, functions_of, guards_in, leaves
from ascir.ir.literals import SLOT, LiteralAttr, NextRegion, Symbol, TorchName
from ascir.ir.types import NUMBER_TYPES, IntListType, ObjectType, TensorType

_LOADERS = ("load_library", "import_module")


class InvalidIR(AscirError):
    pass


def verify(module: ModuleOp) -> None:
    if [len(region.blocks) for region in module.regions] != [1]:
        raise InvalidIR(f"{describe_location(module)}: {module.name}: it needs a body of one block")
    # Kernels come first, since a launch's verifier reads its kernel.
    for op in sorted(module.body.ops, key=lambda op: not isinstance(op, KernelFuncOp)):
        _verify(op, set())
    names: list[tuple[str, Operation]] = [(x.sym_name.data, x) for x in functions_of(module)]
    named: dict[str, Operation] = {}
    for name, op in (*names, *((x.symbol, x) for x in kernels_of(module))):
        if named.setdefault(name, op) is not op:
            raise InvalidIR(f"{describe_location(op)}: {op.name}: @{name} is defined twice")
    earlier: dict[str, FuncOp] = {}
    for name, op in named.items() if host.is_lowered(module) else ():
        for inner in op.walk() if isinstance(op, FuncOp) else (op,):
            with _blaming(inner):
                host.verify_in_module(inner, earlier)
        earlier |= {name: op} if isinstance(op, FuncOp) else {}


def verify_kernel(kernel: KernelFuncOp) -> None:
    _verify(kernel, set())


@contextlib.contextmanager
def _blaming(op: Operation) -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise InvalidIR(f"{describe_location(op)}: {op.name}: {first_line(error)}") from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # A verifier counts on what the schema says, which for some arguments is little.
        cause = f"an argument has the wrong form ({first_line(error)})"
        raise InvalidIR(f"{describe_location(op)}: {op.name}: {cause}") from error


def _verify(op: Operation, visible: set[SSAValue]) -> None:
    with _blaming(op):
        for operand in (x for x in op.operands if x not in visible):
            is_released = any(isinstance(use.operation, host.ReleaseOp) for use in operand.uses)
            when = "after its release" if is_released else "before it is defined"
            raise VerifyException(f"an operand is used {when}")
        _verify_structure(op)
    if isinstance(op, host.ReleaseOp):
        visible.difference_update(op.operands)
    for region in op.regions:
        _verify_block(region.block, set() if op.has_trait(IsolatedFromAbove) else visible)


def _verify_block(block: Block, visible: set[SSAValue]) -> None:
    defined: list[SSAValue] = list(block.args)
    visible.update(defined)
    for op in block.ops:
        _verify(op, visible)
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def _verify_structure(op: Operation) -> None:
    if isinstance(op.parent_op(), ModuleOp):
        check(isinstance(op, FuncOp | KernelFuncOp), "it is outside a function")
    else:
        kinds = CallOp | ReturnOp | host.FunctionCallOp
        check(isinstance(op, kinds), "ascir does not know this operation")
    if isinstance(op, host.HostOp | host.FunctionCallOp):
        module = op.get_toplevel_object()
        check(isinstance(module, ModuleOp) and host.is_lowered(module), "no function is lowered")
    check(op.next_op is None or not op.has_trait(IsTerminator), "it does not end its block")
    if isinstance(op, FuncOp):
        check(len(op.body.blocks) == 1, "it needs a body of one block")
    op.verify_()
    _verify_literals(op)
    if isinstance(op, FuncOp):
        check(isinstance(op.body.block.last_op, ReturnOp), "it does not end in func.return")
        known = (TensorType, ObjectType, IntListType, *NUMBER_TYPES)
        for argument in op.body.block.args:
            check(isinstance(argument.type, known), f"{argument.type} is not a torch type")
        function.arguments_of(op)
        function.bounds_of(op)
        guards_in(op.attributes)


def _verify_literals(op: Operation) -> None:
    attributes = list(op.attributes.values())
    if isinstance(op, FuncOp):
        attributes += (value for entry in op.arg_attrs or () for value in entry.data.values())
    if isinstance(op, TorchOp):
        _verify_operator(op.schema.name)
    for leaf in leaves([a.value for a in attributes if isinstance(a, LiteralAttr)]):
        check(leaf not in (SLOT, NextRegion()), "an attribute holds '_' or 'region'")
    everything = (*attributes, *op.properties.values())
    for leaf in leaves([a.value for a in everything if isinstance(a, LiteralAttr)]):
        if isinstance(leaf, Symbol):
            check(isinstance(op, KernelFuncOp | KernelCallOp), "it takes no kernel")
        elif isinstance(leaf, NextRegion):
            check(isinstance(op, HigherOrderOp), "it takes no region")
        elif isinstance(leaf, TorchName) and leaf.path.startswith("ops."):
            _verify_operator(leaf.path.removeprefix("ops."))


def _verify_operator(name: str) -> None:
    """Refuse names that lead from `torch.ops`, where emitted code looks, to all of Python."""
    path = name.split(".")
    if path[0] in _LOADERS or any(part.startswith("__") and part.endswith("__") for part in path):
        check(find_schema(name.removesuffix(".default")), f"{name} is no name for an operator")
