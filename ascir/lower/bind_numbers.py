"""Turns run-time scalar arguments into symbols, which kernels can take."""

import itertools

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ascir.dialects.torch import BindOp, Fact, TorchOp, facts_of
from ascir.ir import Polynomial, sizes
from ascir.ir.types import FloatType, IntType, is_tensor, tensor_type
from ascir.rewrite.graph import blocks_of
from ascir.rewrite.provenance import inherit
from ascir.targets.inventory import Quality, operations_with


def bind_numbers(module: ModuleOp) -> None:
    """No rule before kernel fusion may see this, since they take every symbol for an integer."""
    fusable = operations_with(Quality.KERNEL)
    work = [
        (block, op)
        for block, _ in blocks_of(module)
        for op in block.ops
        if isinstance(op, TorchOp) and op.key in fusable and _takes_a_scalar(op)
    ]
    if not work:
        return
    taken = {name for _, bounds in blocks_of(module) for name in bounds.ranges}
    values = (value for op in module.walk() for value in op.results if is_tensor(value))
    taken.update(*(sizes.symbols_of(*tensor_type(value).shape) for value in values))
    names = (name for n in itertools.count() if (name := f"scalar{n}") not in taken)
    symbols: dict[SSAValue, Polynomial] = {}
    for block, op in work:
        for number in filter(_is_number, op.operands):
            if number not in symbols:
                symbols[number] = sizes.symbol(next(names))
                _insert_after_definition(block, number, symbols[number])
        arguments = {
            name: symbols.get(value, value) if isinstance(value, SSAValue) else value
            for name, value in op.arguments().items()
        }
        twin = op.call(arguments, op.result_types, attributes=op.attributes, location=op.location)
        inherit(twin, op)
        Rewriter.replace_op(op, twin)


def _is_number(value: SSAValue) -> bool:
    return isinstance(value.type, IntType | FloatType)


def _takes_a_scalar(op: TorchOp) -> bool:
    """Whether it has numbers among its operands, each of which stands for an element."""
    if not (count := sum(map(_is_number, op.operands))):
        return False
    arguments, parameters = op.arguments(), op.schema.parameters
    if Fact.KEEPS_LAYOUT in facts_of(op.key):
        parameters = parameters[1:]  # The first gives the result its shape and strides.
    elements = (arguments[p.name] for p in parameters if p.type.rstrip("?") in ("Scalar", "Tensor"))
    return count == sum(isinstance(x, SSAValue) and _is_number(x) for x in elements)


def _insert_after_definition(block: Block, number: SSAValue, symbol: Polynomial) -> None:
    bind = BindOp.call({"number": number, "size": symbol})
    if isinstance(number, OpResult):
        block.insert_op_after(bind, number.op)
    else:
        Rewriter.insert_op(bind, InsertPoint.at_start(block))
