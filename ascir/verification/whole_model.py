"""The third layer: the results of a whole call, and the rewrite that spoils them."""

import bisect
from collections.abc import Callable
from typing import Any

import torch

from ascir.errors import AscirError, failing_as, first_line
from ascir.report import Remark
from ascir.torch_internals.pytree import tree_leaves
from ascir.utils.status import step
from ascir.verification.accuracy import Finding, compare, describe_findings, has_a_number, identical
from ascir.verification.result import Layer, listed
from ascir.verification.state import State, seeded
from ascir.verification.subject import Build, Run, Subject
from ascir.verification.tracing import Trace

_BLANK = "eager's results for these inputs are empty, or all NaN or infinite"


class _References:
    """The results that a run is compared with: eager's, and a wider reference's."""

    def __init__(self, subject: Subject, state: State) -> None:
        self.initial = subject.named_state(state)
        step("running eager")
        with failing_as("eager fails on these inputs"):
            self.eager = subject.run_eager(state)
        self.narrow: set[str] = set()
        """The operators that the reference could not widen."""
        step("running the wider reference")
        with failing_as("the wider reference fails"):
            self._wide = subject.run_wide(state, self.narrow)

    @property
    def is_blank(self) -> bool:
        """Return whether eager gives and writes no finite number, so agreement shows nothing."""
        changed = (x for n, x in self.eager.state.items() if not identical(x, self.initial[n]))
        return not any(map(has_a_number, (*self.eager.outputs.values(), *changed)))

    def findings(self, run: Run) -> dict[str, Finding]:
        """Compare each output, and each input or buffer that a call changes."""
        if error := run.error:
            return {"the call": Finding(False, f"{type(error).__name__}: {first_line(error)}")}
        eager, wide = self.eager, self._wide
        found = {n: compare(x, eager.outputs[n], wide.outputs[n]) for n, x in run.outputs.items()}
        for name, initial in self.initial.items():
            if not (identical(run.state[name], initial) and identical(eager.state[name], initial)):
                found[name] = compare(run.state[name], eager.state[name], wide.state[name])
        return found


class WholeModel:
    def __init__(self, subject: Subject, build: Build, state: State) -> None:
        self._subject, self._build, self._state = subject, build, state
        step("running the compiled program")
        self.compiled = subject.run(build, state)
        # If it fails without any rewrite too, the inputs or the environment are at fault.
        if self.compiled.error and isinstance(error := self._run_prefix(0).error, AscirError):
            raise error
        self.references = _References(subject, state)

    def _run_prefix(self, rewrites: int) -> Run:
        return self._subject.run(self._subject.build(rewrites), self._state)

    def _diverges(self, rewrites: int) -> bool:
        step(f"looking for the rewrite at fault: trying the first {rewrites}")
        findings = self.references.findings(self._run_prefix(rewrites))
        return not all(finding.ok for finding in findings.values())

    def _blame(self) -> tuple[str, Remark | None]:
        rewrites = self._build.compiled.report.rewrites
        count = bisect.bisect_left(range(len(rewrites)), True, key=self._diverges)
        if count == 0:
            return "it differs with no rewrite at all, so no rule is to blame", None
        culprit = rewrites[count - 1]
        return f"it first differs after rewrite {count} of {len(rewrites)}: {culprit}", culprit

    def check(self) -> tuple[Layer, Remark | None]:
        findings = self.references.findings(self.compiled)
        failures, details = (describe_findings(findings, ok=ok) for ok in (False, True))
        details += listed("not widened in the reference", sorted(self.references.narrow))
        if self._subject.options.fast_math:
            details.append("fast_math: lossy rewrites were allowed; the limits are the same")
        if not failures and self.references.is_blank:
            return Layer("whole model", (), (*details, _BLANK), skipped=True), None
        culprit = None
        if failures:
            blame, culprit = self._blame()
            failures[0] += f"\n  {blame}"
        return Layer("whole model", tuple(failures), tuple(details)), culprit


class LiveCheck:
    """A check of calls on the program's own example inputs and buffers, which they may write."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._live = subject, subject.state(None)
        self._references = _References(subject, self._live.copy(subject.origin, subject.origin))
        if self._references.is_blank:
            raise AscirError(f"the results cannot be checked, since {_BLANK}")

    def restore(self) -> None:
        with torch.no_grad():
            for name, tensor in self._subject.named_state(self._live).items():
                if not identical(tensor, initial := self._references.initial[name]):
                    tensor.copy_(initial)

    def mismatches(self, call: Callable[[], Any]) -> list[str]:
        self.restore()
        with seeded(self._subject.origin):
            run = self._subject.named(tree_leaves(call()), self._live, Trace())
        return describe_findings(self._references.findings(run), ok=False)
