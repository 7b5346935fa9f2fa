"""The third layer: the results of a whole call, and the rewrite that spoils them."""

import bisect

from ascir.errors import AscirError
from ascir.report import Remark
from ascir.utils.status import step
from ascir.verification.accuracy import describe_findings
from ascir.verification.references import BLANK, References
from ascir.verification.result import Layer, listed
from ascir.verification.state import State
from ascir.verification.subject import Build, Run, Subject


class WholeModel:
    def __init__(self, subject: Subject, build: Build, state: State) -> None:
        self._subject, self._build, self._state = subject, build, state
        step("running the compiled program")
        self.compiled = subject.run(build, state)
        # If it fails without any rewrite too, the inputs or the environment are at fault.
        if self.compiled.error and isinstance(error := self._run_prefix(0).error, AscirError):
            raise error
        self.references = References(subject, state)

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
            return Layer("whole model", (), (*details, BLANK), skipped=True), None
        culprit = None
        if failures:
            blame, culprit = self._blame()
            failures[0] += f"\n  {blame}"
        return Layer("whole model", tuple(failures), tuple(details)), culprit
