"""Edits of a block as plain data, for the passes that do what no rule can.

A rule replaces values and the driver checks its plan. These passes reorder operations, or add ones
that have effects, so each answers for its own edits. All of them are read before any is made.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ascir.ir import Call, CallOp, Term, ancestor_calls
from ascir.ir.call import literal_attribute
from ascir.ir.terms import Result
from ascir.rewrite.commit import Builder, name_results
from ascir.rewrite.context import PassContext
from ascir.rewrite.passes import Pass
from ascir.rewrite.provenance import inherit


class Insert(NamedTuple):
    """Builds the call, and the calls that it needs, before an operation."""

    call: Call
    before: Operation
    origin: Operation | None = None
    """The operation whose source location it takes, if that is not `before`."""


class Replace(NamedTuple):
    """Builds the call in place of an operation."""

    op: Operation
    call: Call
    results: Sequence[Term | SSAValue | None] | None = None
    """What stands for each result, if that is not the call's own. An unused result may get None."""


class Erase(NamedTuple):
    """Removes an operation. The calls that its results' stand-ins still need take its place."""

    op: Operation
    results: Sequence[Term | SSAValue | None] = ()


class Name(NamedTuple):
    """Names a result of an earlier edit, in the IR's text and in emitted code."""

    term: Term
    name: str


class Move(NamedTuple):
    """Puts the operations before another, in the given order."""

    ops: Sequence[Operation]
    before: Operation


Edit = Insert | Replace | Erase | Name | Move


def call_like(op: CallOp, /, **changes: Any) -> Call:
    """Return the operation as a planned call, with other values for some of its arguments."""
    attributes = {name: literal_attribute(op.attributes, name) for name in op.attributes}
    return Call(type(op), op.arguments() | changes, op.result_types, attributes=attributes)


def apply_edits(edits: Iterable[Edit]) -> None:
    """Make the edits in order. One may name a call, operation or value of an earlier one."""
    editor = _Editor()
    for edit in list(edits):
        match edit:
            case Insert(call, before, origin):
                editor.build(call, before, origin or before)
            case Replace(op, call, results):
                inherit(editor.build(call, op, op), op)
                editor.erase(op, call.results if results is None else results)
            case Erase(op, results):
                editor.erase(op, results)
            case Name(term, name):
                editor.builder.ssa(term).name_hint = name
            case Move(ops, before):
                assert before.parent is not None
                before.parent.insert_ops_before(list(map(detached, ops)), before)
    editor.finish()


class _Editor:
    def __init__(self) -> None:
        self.builder, self._built = Builder(), dict[Call, Operation]()
        self._replaced: list[Operation] = []
        self._replacements: dict[SSAValue, SSAValue] = {}

    def build(self, call: Call, before: Operation, origin: Operation) -> Operation:
        if call in self._built:
            return self._built[call]
        assert before.parent is not None
        self.builder.location = origin.location
        for each in (*ancestor_calls(call.operands), call):
            if each not in self._built:
                op = self._built[each] = self.builder.operation(each)
                before.parent.insert_op_before(op, before)
                name_results(op)
        return self._built[call]

    def erase(self, op: Operation, results: Sequence[Term | SSAValue | None]) -> None:
        self._replaced.append(op)
        for old, term in zip(op.results, results, strict=True):
            if isinstance(term, Result):
                self.build(term.call, op, op)
            if term is not None:
                new = self.builder.ssa(term)
                self._replacements[old] = self._replacements.get(new, new)
            if isinstance(term, Term):
                new.name_hint = old.name_hint or new.name_hint

    def finish(self) -> None:
        """Redirect the uses last, so that an edit may still name what an earlier one replaced."""
        replace_uses(self._replacements)
        for op in reversed(self._replaced):
            detached(op).erase()


def detached(op: Operation) -> Operation:
    assert op.parent is not None
    return op.parent.detach_op(op)


def replace_uses(replacements: Mapping[SSAValue, SSAValue]) -> None:
    """Set each user's operands once, since xDSL copies them all for each one that it sets."""
    for user in dict.fromkeys(use.operation for old in replacements for use in old.uses):
        user.operands = [replacements.get(operand, operand) for operand in user.operands]


class EditPass(Pass):
    def edits(self, context: PassContext, module: ModuleOp) -> Iterable[Edit]:
        raise NotImplementedError

    def run(self, context: PassContext, module: ModuleOp) -> None:
        apply_edits(self.edits(context, module))
