"""Edits describe changes to a block as plain data, for the passes that do what no rule can.

A rule replaces values and the driver checks its plan. These passes reorder operations, or add ones
that have effects, so each answers for its own edits. All of them are read before any is made.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ascir.ir import Call, CallOp, Term, ancestor_calls
from ascir.ir.terms import Result
from ascir.rewrite.commit import Builder, name_results
from ascir.rewrite.context import PassContext
from ascir.rewrite.passes import Pass
from ascir.rewrite.provenance import inherit


class Insert(NamedTuple):
    """An edit that builds the call, and the calls that it needs, before an operation."""

    call: Call
    before: Operation
    origin: Operation | None = None
    """The operation whose source location it takes, if that is not `before`."""


class Replace(NamedTuple):
    """An edit that builds the call in place of an operation."""

    op: Operation
    call: Call
    results: Sequence[Term | SSAValue | None] | None = None
    """The stand-in for each result, if that is not the call's own. An unused one may get None."""


class Erase(NamedTuple):
    """An edit that removes an operation. Any stand-in that is not built yet takes its place."""

    op: Operation
    results: Sequence[Term | SSAValue | None] = ()


class Redirect(NamedTuple):
    """An edit that changes the operands of some users. It builds new ones before an operation."""

    users: Collection[Operation]
    replacements: Mapping[SSAValue, Term | SSAValue]
    before: Operation


class Name(NamedTuple):
    """An edit that names a result of an earlier one, in the IR's text and in emitted code."""

    term: Term
    name: str


class Move(NamedTuple):
    """An edit that puts the operations before another, in the given order."""

    ops: Sequence[Operation]
    before: Operation


Edit = Insert | Replace | Erase | Redirect | Name | Move


def call_like(op: CallOp, kind: type[CallOp] | None = None, /, **changes: Any) -> Call:
    """Return the operation as a planned call, perhaps of another kind or with other arguments."""
    arguments = op.arguments() | changes
    return Call(kind or type(op), arguments, op.result_types, attributes=op.attributes)


def apply_edits(edits: Iterable[Edit]) -> list[Operation]:
    """Make the edits in order, and return the new operations.

    An edit may name a call, an operation or a value of an earlier one.
    """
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
            case Redirect(users, terms, before):
                _set_operands(users, {x: editor.value(term, before) for x, term in terms.items()})
            case Name(term, name):
                editor.builder.ssa(term).name_hint = name
            case Move(ops, before):
                assert before.parent is not None
                before.parent.insert_ops_before(list(map(detached, ops)), before)
    editor.finish()
    return list(editor.built.values())


class _Editor:
    def __init__(self) -> None:
        self.builder, self.built = Builder(), dict[Call, Operation]()
        self._replaced: list[Operation] = []
        self._replacements: dict[SSAValue, SSAValue] = {}

    def build(self, call: Call, before: Operation, origin: Operation) -> Operation:
        if call in self.built:
            return self.built[call]
        assert before.parent is not None
        self.builder.origin = origin
        for each in (*ancestor_calls(call.operands, self.built), call):
            if each not in self.built:
                op = self.built[each] = self.builder.operation(each)
                before.parent.insert_op_before(op, before)
                name_results(op)
        return self.built[call]

    def value(self, term: Term | SSAValue, before: Operation) -> SSAValue:
        if isinstance(term, Result):
            self.build(term.call, before, before)
        value: SSAValue = self.builder.ssa(term)
        return value

    def erase(self, op: Operation, results: Sequence[Term | SSAValue | None]) -> None:
        self._replaced.append(op)
        for old, term in zip(op.results, results, strict=bool(results)):
            if term is not None:
                new = self.value(term, op)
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
    users = dict.fromkeys(use.operation for old in replacements for use in old.uses)
    _set_operands(users, replacements)


def _set_operands(users: Iterable[Operation], replacements: Mapping[SSAValue, SSAValue]) -> None:
    """Set each user's operands once, since xDSL copies them all for each one that it sets."""
    for user in users:
        user.operands = [replacements.get(operand, operand) for operand in user.operands]


class EditPass(Pass):
    """A pass that only reads the IR, and yields the edits to make."""

    def edits(self, context: PassContext, module: ModuleOp) -> Iterable[Edit]:
        raise NotImplementedError

    def run(self, context: PassContext, module: ModuleOp) -> None:
        apply_edits(self.edits(context, module))
