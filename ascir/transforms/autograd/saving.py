"""Chooses what the forward saves, and what the backward recomputes from that."""

from collections.abc import Iterable
from typing import Any

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.npu.norm_gradients import AddLayerNormForwardOp, AddRmsNormForwardOp
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, Operation, OpResult, SSAValue, effects, is_tensor, sizes, tensor_type
from ascir.transforms.autograd.joint import JointFunction

_NORMS = {AddRmsNormForwardOp.name: "rms_norm", AddLayerNormForwardOp.name: "layer_norm"}
_ONE_PASS = ("_to_copy", "clone", "cat", "stack", "layer_norm", "native_layer_norm", "rms_norm")
_MAX_DEPTH = 4


def _is_aten(op: Operation) -> bool:
    return isinstance(op, TorchOp) and op.schema.namespace == "aten"


def _is_view(op: Operation) -> bool:
    """Return whether it gives the same view of its operand, wherever that lies in its storage."""
    if not (isinstance(op, TorchOp) and effects.is_pure(op)):
        return False
    return effects.may_alias(op) and Fact.READS_OFFSET not in facts_of(op.key)


def _is_cheap(op: Operation) -> bool:
    if isinstance(op, TorchOp):
        return "pointwise" in op.schema.tags or (_is_aten(op) and op.schema.operator in _ONE_PASS)
    return isinstance(op, FusedOp) and type(op).FORMULA is not None


def _norm_of_the_sum(value: SSAValue) -> Call | None:
    """Plan the result of an add-and-norm as a norm of its sum, which is saved anyway."""
    if not isinstance(op := value.owner, FusedOp) or op.name not in _NORMS:
        return None
    if value is not op.results[0] or not isinstance(width := tensor_type(value).shape[-1], int):
        return None
    parameters = {name: x for name, x in op.arguments().items() if name not in ("x", "y")}
    arguments = {"input": op.results[1], "normalized_shape": (width,), **parameters}
    return Call(overload_class(f"torch.aten.{_NORMS[op.name]}"), arguments, [value.type])


class SavingPlan:
    """A plan keeps the saved bytes within eager's, as far as cheap recomputation can."""

    def __init__(self, joint: JointFunction) -> None:
        self.saved: dict[SSAValue, None] = {}
        self.recomputed: set[Any] = set()
        """The operations of the forward that the backward runs again."""
        self.substitutes: dict[SSAValue, Call] = {}
        """The values that the backward computes in another way than the forward did."""
        self._joint, self._bases = joint, joint.bases
        self._constants = set(joint.weights)
        for op in joint.forward:
            if _is_aten(op) and self._constants.issuperset(op.operands) and self._is_repeatable(op):
                self._constants.update(op.results)
        self._need(joint.needed)
        self._shrink_to(joint.eager_bytes)

    def is_copied(self, value: SSAValue) -> bool:
        """Return whether a copy is saved, because the caller may overwrite the value."""
        return is_tensor(value) and self._bases[value] in self._joint.writable

    @property
    def bytes(self) -> int:
        distinct = {x if self.is_copied(x) else self._bases[x]: x for x in self.saved}
        return sum(map(self._cost_of_saving, distinct.values()))

    def _size_in_bytes(self, value: SSAValue) -> int:
        """Return the bytes at the hints. As in eager's, a size that depends on data is 0."""
        if not is_tensor(value):
            return 0
        elements = sizes.product((kind := tensor_type(value)).shape)
        is_known = sizes.symbols_of(elements) <= self._joint.input_symbols
        return sizes.typical(elements) * kind.dtype.size if is_known else 0

    def _cost_of_saving(self, value: SSAValue) -> int:
        if self.is_copied(value):
            return self._size_in_bytes(value)
        base = self._bases[value]
        return self._size_in_bytes(base) if isinstance(base, OpResult) else 0

    def _need(self, values: Iterable[SSAValue]) -> None:
        pending = list(values)
        while pending:
            value = pending.pop()
            if value.owner in self.recomputed or value in self.substitutes:
                continue
            if isinstance(value, OpResult) and (value in self._constants or self._is_viewed(value)):
                self.recomputed.add(value.op)
                pending += value.op.operands
            elif value not in self._constants:
                self.saved[value] = None

    def _is_viewed(self, value: OpResult) -> bool:
        """Return whether the backward makes this view again, and so sees its strides.

        If it is a part of a tensor that would be copied, only that part is copied instead.
        """
        if not _is_view(value.op):
            return False
        whole = self._size_in_bytes(value.op.operands[0])
        return not self.is_copied(value) or self._size_in_bytes(value) >= whole

    def _shrink_to(self, budget: int) -> None:
        """Give up the largest values that follow cheaply from the rest, until the budget is met."""
        excess = self.bytes - budget
        for value in sorted(self.saved, key=self._cost_of_saving, reverse=True):
            if excess <= 0:
                break
            norm = _norm_of_the_sum(value)
            given = [x for x in norm.arguments.values() if isinstance(x, SSAValue)] if norm else []
            if norm and self._is_unwritten([value, *given]):
                steps = self._steps_to_all(given, _MAX_DEPTH - 1)
            else:
                steps = self._steps_to(value, _MAX_DEPTH)
            if steps is not None:
                excess -= self._cost_of_saving(value)
                del self.saved[value]
                self.substitutes |= {value: norm} if norm else {}
                self.recomputed.update(steps)
                self._need([*given, *(x for op in steps for x in op.operands)])

    def _is_unwritten(self, values: Iterable[SSAValue]) -> bool:
        return self._joint.written.isdisjoint(map(self._joint.storage.of, values))

    def _is_repeatable(self, op: Operation) -> bool:
        return effects.is_pure(op) and self._is_unwritten((*op.operands, *op.results))

    def _steps_to(self, value: SSAValue, depth: int) -> list[Operation] | None:
        """Return the operations that recompute the value with nothing more saved, if any do."""
        if not isinstance(value, OpResult):
            return None
        is_cheap = _is_cheap(op := value.op) and self._is_repeatable(op)
        if not (_is_view(op) or (depth and is_cheap)):
            return None
        earlier = self._steps_to_all(op.operands, depth - is_cheap)
        return None if earlier is None else [op, *earlier]

    def _steps_to_all(self, values: Iterable[SSAValue], depth: int) -> list[Operation] | None:
        steps: list[Operation] = []
        for x in values:
            is_free = not (isinstance(x, OpResult) or self.is_copied(x)) or x in self._constants
            if is_free or x in self.saved or x in self.substitutes or x.owner in self.recomputed:
                continue
            if (earlier := self._steps_to(x, depth)) is None:
                return None
            steps += earlier
        return steps
