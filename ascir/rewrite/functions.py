"""Changes to whole functions, which the host passes describe as plain data."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, StringAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, BlockArgument, Region

from ascir.dialects import host
from ascir.dialects.kernel.functions import KernelTable
from ascir.ir import Block, FuncOp, LiteralAttr, Operation, SSAValue
from ascir.ir.function import WEIGHT, Attributes, argument_attributes
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.rewrite.edits import detached, replace_uses
from ascir.rewrite.provenance import Provenance, provenance_of, set_provenance
from ascir.targets.catalog import Target


class Occurrence(NamedTuple):
    """Operations that one call can stand for, with the values that enter and leave them."""

    load: Sequence[Operation]
    forward: Sequence[Operation]
    arguments: Sequence[SSAValue]
    results: Sequence[SSAValue]


def set_attribute(op: Operation, name: str, value: Any) -> None:
    op.attributes[name] = LiteralAttr.of(value)


def add_weight(
    function: FuncOp, kind: Attribute, facts: Mapping[str, Any], like: BlockArgument | None = None
) -> BlockArgument:
    """Add an argument with these attributes: last, or beside the one whose others it takes."""
    block, given = function.body.block, argument_attributes(function)
    added = block.insert_arg(kind, len(block.args) if like is None else like.index)
    added.name_hint = like.name_hint if like else "indices"
    kept = {key: x for key, x in given.get(like, {}).items() if key != ORDER_ATTRIBUTE}
    given[added] = kept | {key: LiteralAttr.of(x) for key, x in facts.items()}
    _describe_arguments(function, given)
    return added


def erase_arguments(function: FuncOp, unused: Sequence[BlockArgument]) -> None:
    given = argument_attributes(function)
    for argument in unused:
        function.body.block.erase_arg(argument)
    _describe_arguments(function, given)


def _describe_arguments(function: FuncOp, attributes: Mapping[Any, Attributes]) -> None:
    block = function.body.block
    function.arg_attrs = ArrayAttr(DictionaryAttr(attributes[x]) for x in block.args)
    function.function_type = FunctionType.from_lists(
        block.arg_types, function.function_type.outputs.data
    )


def pin_target(function: FuncOp, target: Target) -> None:
    """Record that the function is now right for this target only, or raise if it has another."""
    host.check_target(function, target.name)
    set_attribute(function, host.TARGET, target.name)


def make_public(functions: Sequence[FuncOp]) -> None:
    for function in functions:
        function.sym_visibility = None


def add_private_function(
    function: FuncOp, name: str, caller: FuncOp, hints: Sequence[str | None]
) -> str:
    """Put the function before all others, and return its name, which may have gained a number."""
    if function.parent is not None:
        detached(function)
    for parameter, hint in zip(function.body.block.args, hints, strict=True):
        parameter.name_hint = hint if SSAValue.is_valid_name(hint) else None
    assert caller.parent is not None
    functions = [op for op in caller.parent.ops if isinstance(op, FuncOp)]
    taken = {*(op.sym_name.data for op in functions), *KernelTable.around(caller)}
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    function.sym_name = StringAttr(next(x for x in names if x not in taken))
    function.sym_visibility = StringAttr("private")
    caller.parent.insert_op_before(function, functions[0])
    return function.sym_name.data


def split_stages(function: FuncOp, load: Collection[Operation]) -> None:
    """Move each operation that is not in `load` into a `host.forward`."""
    *ops, end = function.body.block.ops
    block = Block([detached(op) for op in ops if op not in load])
    block.add_op(host.YieldOp.call({"values": end.operands[:]}, location=end.location))
    forward = host.ForwardOp.call(
        {}, end.operand_types, location=function.location, regions=[Region(block)]
    )
    function.body.block.insert_op_before(forward, end)
    end.operands = forward.results


def outline(
    caller: FuncOp, name: str, occurrences: Sequence[Occurrence], weights: Sequence[str | None]
) -> None:
    """Replace each occurrence with a call of one new function, which takes the first's operations.

    `weights` has a name for each argument that is known at load, and None for each other.
    """
    first = occurrences[0]
    block = Block(arg_types=[x.type for x in first.arguments])
    hints = [weight or x.name_hint for x, weight in zip(first.arguments, weights, strict=True)]
    marks = ({} if x is None else {WEIGHT: LiteralAttr.of(x)} for x in weights)
    types = [x.type for x in first.results]
    callee = FuncOp(
        name,
        (block.arg_types, types),
        Region(block),
        arg_attrs=ArrayAttr(map(DictionaryAttr, marks)),
    )
    name, replacements = add_private_function(callee, name, caller, hints), {}
    for occurrence in occurrences:
        call, start = host.FunctionCallOp(name, occurrence.arguments, types), occurrence.forward[0]
        assert start.parent is not None
        start.parent.insert_op_before(call, start)
        call.location = start.location
        originals = (provenance_of(op).originals for op in occurrence.forward)
        set_provenance(call, Provenance(originals=frozenset[int]().union(*originals)))
        for old, new in zip(occurrence.results, call.results, strict=True):
            replacements[old], new.name_hint = new, old.name_hint
    # The first's operations use each other's results and the parameters, whatever those become.
    parameters = dict(zip(first.arguments, block.args, strict=True))
    block.add_ops(map(detached, (*first.load, *first.forward)))
    wiring = {op: [parameters.get(x, x) for x in op.operands] for op in block.walk()}
    replace_uses(replacements)
    for op, operands in wiring.items():
        op.operands = operands
    block.add_op(ReturnOp(*first.results))
    split_stages(callee, set(first.load))
    for occurrence in occurrences[1:]:
        for op in reversed((*occurrence.load, *occurrence.forward)):
            detached(op).erase()
