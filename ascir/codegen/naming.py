"""Names for variables, from the modules whose weights they come from."""

import itertools
import re
from collections.abc import Mapping

from xdsl.ir import OpResult, SSAValue

from ascir.ir import CallOp

_ROLES = ("query", "key", "value")
_SUFFIXES = {
    "aten.permute": "_t",
    "aten.contiguous": "_dense",
    "aten.reshape": "_view",
    "aten._to_copy": "_cast",
}


class ModuleNames:
    def __init__(self, weights: Mapping[SSAValue, str]) -> None:
        self._paths = dict(weights)
        """Of the weights, and of what is only another form of one."""

    def hint(self, value: SSAValue) -> str | None:
        """Ask in program order."""
        if not isinstance(value, OpResult) or not isinstance(op := value.op, CallOp):
            return value.name_hint
        for use in value.uses if op.key == "kernel.launch" else ():
            if isinstance(user := use.operation, CallOp) and "query" in user.schema.defaults:
                roles = (role for role in _ROLES if user.arguments().get(role) is value)
                return next(roles, value.name_hint)
        paths = [self._paths[operand] for operand in op.operands if operand in self._paths]
        if not paths or op.key == "kernel.launch" or value.index:
            return value.name_hint
        if op.key in _SUFFIXES:
            return self._paths.setdefault(value, paths[0] + _SUFFIXES[op.key])
        if op.key == "aten.cat" and len(paths) > 1:
            return self._paths.setdefault(value, _joined(paths))
        is_applied = len(paths) < len(op.operands)
        return (is_applied and paths[-1].rpartition(".")[0]) or value.name_hint


def _joined(paths: list[str]) -> str:
    """`attn.q_k_v_proj.weight` for the weights of `attn.q_proj` and its like."""
    words = [re.split(r"(?<=[._])", path) for path in paths]
    head = _common(words)
    tail = _common([own[len(head) :][::-1] for own in words])[::-1]
    middles = ("".join(own[len(head) : len(own) - len(tail)]) for own in words)
    *others, last = list(middles)[:4]
    return "".join((*head, *(f"{x.strip('._')}_" for x in others), last, *tail))


def _common(lists: list[list[str]]) -> list[str]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))
    return [column[0] for column in columns]
