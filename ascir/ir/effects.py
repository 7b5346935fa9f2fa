"""An operation declares its effects with a trait. Without one, it may do anything."""

from functools import cache

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ascir.ir.call import CallOp, tensors_in
from ascir.ir.operands import cached_per_op


class SchemaEffects(MemoryEffect):
    """The operation reads its operands, and writes and returns those that its schema marks."""

    def writes(self, op: CallOp) -> list[SSAValue]:
        return op.tensors_named(op.schema.written)

    def aliases(self, op: CallOp) -> list[SSAValue]:
        return op.tensors_named(op.schema.aliased)

    def is_ordered(self, op: CallOp) -> bool:
        """Return whether the operation must run once and at its place, whatever it writes."""
        return False

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        """Return the effects in the form that xDSL's own passes read."""
        kind = MemoryEffectKind
        found = {EffectInstance(kind.READ, x) for x in op.operands}
        found |= {EffectInstance(kind.ALLOC, x) for x in op.results}
        written = [*written_operands(op), *([None] if is_ordered(op) else [])]
        return found | {EffectInstance(kind.WRITE, x) for x in written}


class PairedEffects(SchemaEffects):
    """The first results are the written operands, in their order. Any others are new."""


class OrderedEffects(SchemaEffects):
    """The operation also communicates, uses the RNG or keeps state."""

    def is_ordered(self, op: CallOp) -> bool:
        return True


class UnknownEffects(OrderedEffects):
    """The operation may write and return any of its operands."""

    def writes(self, op: CallOp) -> list[SSAValue]:
        return tensors_in(tuple(op.operands))

    aliases = writes


@cache
def _effects_of(kind: type[CallOp]) -> SchemaEffects:
    return kind.get_trait(SchemaEffects) or UnknownEffects()


def written_operands(op: Operation) -> list[SSAValue]:
    return _effects_of(type(op)).writes(op) if isinstance(op, CallOp) and not is_pure(op) else []


def aliased_operands(op: Operation) -> list[SSAValue]:
    """Return the operands whose storage a result may share."""
    return _effects_of(type(op)).aliases(op) if isinstance(op, CallOp) else []


def pairs_results(kind: type[Operation]) -> bool:
    return issubclass(kind, CallOp) and isinstance(_effects_of(kind), PairedEffects)


def sources_of(result: OpResult) -> list[SSAValue]:
    """Return the operands whose storage this result may share."""
    sources = aliased_operands(result.op)
    return sources[result.index :][:1] if pairs_results(type(result.op)) else sources


@cached_per_op
def may_alias(op: Operation) -> bool:
    return bool(aliased_operands(op))


def is_ordered(op: Operation) -> bool:
    return not (isinstance(op, CallOp) and op.results) or _effects_of(type(op)).is_ordered(op)


@cached_per_op
def is_pure(op: Operation) -> bool:
    """Return whether the operation may be erased, merged with its like, or run at load."""
    return isinstance(op, CallOp) and not (is_ordered(op) or _effects_of(type(op)).writes(op))
