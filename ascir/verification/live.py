"""Checks any callable form of a program against the limits of the third layer."""

from collections.abc import Callable
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.torch_internals.pytree import tree_leaves
from ascir.verification.accuracy import describe_findings, identical
from ascir.verification.references import BLANK, References
from ascir.verification.state import seeded
from ascir.verification.subject import Subject
from ascir.verification.tracing import Trace


class LiveCheck:
    """A check of calls on the program's own example inputs and buffers, which they may write."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._live = subject, subject.state(None)
        self._initial = self._live.copy(subject.origin, subject.origin)
        self._references = References(subject, self._initial)
        if self._references.is_blank:
            raise AscirError(f"the results cannot be checked, since {BLANK}")

    def restore(self) -> None:
        initial = self._subject.named_state(self._initial)
        with torch.no_grad():
            for name, tensor in self._subject.named_state(self._live).items():
                if not identical(tensor, initial[name]):
                    tensor.copy_(initial[name])

    def mismatches(self, call: Callable[[], Any]) -> list[str]:
        self.restore()
        with seeded(self._subject.origin):
            run = self._subject.named(tree_leaves(call()), self._live, Trace())
        return describe_findings(self._references.findings(run), ok=False)
