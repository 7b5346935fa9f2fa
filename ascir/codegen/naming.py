"""Names for variables, from the modules whose weights they come from."""

import itertools
import re
from collections.abc import Mapping

from ascir.dialects.host import GuardedOp
from ascir.dialects.torch import BindOp, TorchOp
from ascir.ir import CallOp, OpResult, SSAValue, sizes

_ROLES = ("query", "key", "value")
_SUFFIXES = {
    "aten.permute": "_t",
    "aten.contiguous": "_dense",
    "aten.reshape": "_view",
    "aten._to_copy": "_cast",
    "host.fit": "_fit",
    "host.base_format": "_base",
    "host.fractal_nz": "_nz",
    "host.packed_linear": "_packed",
}


class NameHints:
    def __init__(self, weights: Mapping[SSAValue, str]) -> None:
        self._paths = dict(weights)
        """The paths of the weights, and of what is only another form of one."""

    def of(self, value: SSAValue, variables: Mapping[SSAValue, str]) -> str | None:
        """Return a hint for a value, given the variables of those before it."""
        if not isinstance(value, OpResult) or not isinstance(op := value.op, CallOp):
            return value.name_hint
        if not isinstance(op, TorchOp) and (role := _role(value)):
            return role
        paths = [self._paths[operand] for operand in op.operands if operand in self._paths]
        if op.key in _SUFFIXES and paths:
            return self._paths.setdefault(value, paths[0] + _SUFFIXES[op.key])
        if op.key in _SUFFIXES and not isinstance(op, TorchOp):
            return variables[op.operands[0]] + _SUFFIXES[op.key]
        if not paths or value.index:
            return _own_hint(value) or op.schema.operator
        if op.key in ("aten.cat", "host.concatenated") and len(paths) > 1:
            return self._paths.setdefault(value, _joined(paths))
        module = paths[-1].rpartition(".")[0] if len(paths) < len(op.operands) else None
        return module or _own_hint(value) or op.schema.operator


def _own_hint(value: SSAValue) -> str | None:
    """Return its hint, or that of the result of the guarded call that yields it."""
    for use in value.uses:
        if isinstance(parent := use.operation.parent_op(), GuardedOp) and not use.operation.next_op:
            value = parent.results[use.index]
    return value.name_hint


def _role(value: SSAValue) -> str | None:
    """Return the size that the value is bound to, or the part that it plays in attention."""
    for user in (use.operation for use in value.uses):
        if isinstance(user, BindOp):
            return sizes.name_of(user.literal("size"))
        if isinstance(user, CallOp) and "query" in user.schema.defaults:
            return next((role for role in _ROLES if user.arguments().get(role) is value), None)
    return None


def _joined(paths: list[str]) -> str:
    """Return `attn.q_k_v_proj.weight` for the weights of `attn.q_proj` and its like."""
    words = [re.split(r"(?<=[._])", path) for path in paths]
    head = _common(words)
    tail = _common([own[len(head) :][::-1] for own in words])[::-1]
    middles = ("".join(own[len(head) : len(own) - len(tail)]) for own in words)
    *others, last = list(middles)[:4]
    return "".join((*head, *(f"{x.strip('._')}_" for x in others), last, *tail))


def _common(lists: list[list[str]]) -> list[str]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))
    return [column[0] for column in columns]
