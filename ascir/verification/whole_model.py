"""The third layer: the results of a whole call, and the rewrite that spoils them."""

from __future__ import annotations

import bisect

from ascir.errors import AscirError, first_line
from ascir.report import Remark
from ascir.verification.accuracy import Finding, compare, identical
from ascir.verification.kernels import listed
from ascir.verification.result import Layer
from ascir.verification.state import State
from ascir.verification.subject import Build, Run, Subject


class WholeModel:
    def __init__(self, subject: Subject, build: Build, state: State) -> None:
        self._subject, self._build, self._state = subject, build, state
        self.compiled = subject.run(build, state)
        # If it fails without any rewrite too, the inputs or the environment are at fault.
        if self.compiled.error and isinstance(error := self._prefix(0).error, AscirError):
            raise error
        try:
            self.eager = subject.run_eager(state)
        except Exception as error:
            raise AscirError(f"eager fails on these inputs: {first_line(error)}") from error
        self._narrow: set[str] = set()
        try:
            self._wide = subject.run_wide(state, self._narrow)
        except Exception as error:
            raise AscirError(f"the wider reference fails: {first_line(error)}") from error

    def _prefix(self, rewrites: int) -> Run:
        return self._subject.run(self._subject.build(rewrites), self._state)

    def _findings(self, run: Run) -> dict[str, Finding]:
        if error := run.error:
            return {"the call": Finding(False, f"{type(error).__name__}: {first_line(error)}")}
        eager, wide = self.eager, self._wide
        found = {n: compare(x, eager.outputs[n], wide.outputs[n]) for n, x in run.outputs.items()}
        for name, initial in self._subject.named_state(self._state).items():
            if not (identical(run.state[name], initial) and identical(eager.state[name], initial)):
                found[name] = compare(run.state[name], eager.state[name], wide.state[name])
        return found

    def _diverges(self, rewrites: int) -> bool:
        return not all(finding.ok for finding in self._findings(self._prefix(rewrites)).values())

    def _blame(self) -> tuple[str, Remark | None]:
        rewrites = self._build.report.rewrites
        count = bisect.bisect_left(range(len(rewrites)), True, key=self._diverges)
        if count == 0:
            return "it differs with no rewrite at all, so no rule is to blame", None
        culprit = rewrites[count - 1]
        return f"it first differs after rewrite {count} of {len(rewrites)}: {culprit}", culprit

    def check(self) -> tuple[Layer, Remark | None]:
        findings = self._findings(self.compiled).items()
        failures = [f"{name}: {finding.text}" for name, finding in findings if not finding.ok]
        details = [f"{name}: {finding.text}" for name, finding in findings if finding.ok]
        details += listed("not widened in the reference", sorted(self._narrow))
        if self._subject.options.fast_math:
            details.append("fast_math: lossy rewrites were allowed; the limits are the same")
        culprit = None
        if failures:
            blame, culprit = self._blame()
            failures[0] += f"\n  {blame}"
        return Layer("whole model", tuple(failures), tuple(details)), culprit
