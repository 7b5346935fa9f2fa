"""Verification in one linear walk, with errors that name the operation and not the whole module.

xDSL's own `verify` accepts a use before its definition, which would let a cycle through.
"""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator
from xdsl.utils.exceptions import VerifyException

from ascir.dialects import function, kernel
from ascir.dialects.call import CallOp, check
from ascir.dialects.locations import describe_location
from ascir.dialects.torch import guards_in
from ascir.dialects.types import NUMBER_TYPES, ObjectType, TensorType
from ascir.errors import AscirError, first_line


class InvalidIR(AscirError):
    pass


def functions_of(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.body.ops if isinstance(op, FuncOp)]


def main_function(module: ModuleOp) -> FuncOp:
    functions = functions_of(module)
    if len(functions) > 1:
        functions = [function for function in functions if function.sym_name.data == "main"]
    if len(functions) != 1:
        raise AscirError("emitting needs one function, or one named @main")
    return functions[0]


def verify(module: ModuleOp) -> None:
    for op in module.body.ops:
        _verify(op, set())
    named: dict[str, FuncOp] = {}
    for op in functions_of(module):
        if named.setdefault(name := op.sym_name.data, op) is not op:
            raise InvalidIR(f"{describe_location(op)}: {op.name}: @{name} is defined twice")


def _verify(op: Operation, visible: set[SSAValue]) -> None:
    try:
        check(all(x in visible for x in op.operands), "an operand is used before it is defined")
        _verify_structure(op)
    except VerifyException as error:
        raise InvalidIR(f"{describe_location(op)}: {op.name}: {first_line(error)}") from None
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
        check(isinstance(op, FuncOp), "it is outside a function")
    else:
        check(isinstance(op, CallOp | ReturnOp), "ascir does not know this operation")
    check(op.next_op is None or not op.has_trait(IsTerminator), "it does not end its block")
    if isinstance(op, kernel.RowOp):
        check(op.segment, "it is outside a segment")
    if isinstance(op, FuncOp):
        check(len(op.body.blocks) == 1, "it needs a body of one block")
    op.verify_()
    if isinstance(op, FuncOp):
        check(isinstance(op.body.block.last_op, ReturnOp), "it does not end in func.return")
        known = (TensorType, ObjectType, *NUMBER_TYPES)
        for argument in op.body.block.args:
            check(isinstance(argument.type, known), f"{argument.type} is not a torch type")
        function.bounds_of(op)
        guards_in(op.attributes)
