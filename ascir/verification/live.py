"""Holds any callable form of a program to the limits of the third layer."""

from collections.abc import Callable
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.torch_internals.pytree import tree_leaves
from ascir.verification.accuracy import identical
from ascir.verification.references import BLANK, References
from ascir.verification.state import seeded
from ascir.verification.subject import Subject
from ascir.verification.tracing import Trace


class LiveCheck:
    """For calls on the program's own example inputs and buffers, which they may overwrite."""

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
        findings = self._references.findings(run).items()
        return [f"{name}: {finding.text}" for name, finding in findings if not finding.ok]
