"""The first layer: how often each rule applied, against what the user expects."""

from collections.abc import Mapping

from ascir.compiler.registry import checked_options
from ascir.errors import AscirError
from ascir.report import Report, summarise
from ascir.rewrite import Options
from ascir.verification.result import Layer


def checked_expectations(expect: Mapping[str, int] | None, options: Options) -> Mapping[str, int]:
    if expect is None:
        return {}
    if not isinstance(expect, Mapping):
        raise AscirError(f"expect must map rule names to counts, not be {expect!r}")
    checked_options(expect, options.rules, fast_math=False)  # It refuses an unknown rule.
    for rule, count in expect.items():
        if type(count) is not int or count < 0:
            raise AscirError(f"the count expected of {rule} must be 0 or more, not {count!r}")
    return expect


def _why_not(rule: str, report: Report, options: Options) -> list[str]:
    if rule in options.disabled:
        return ["it is disabled"]
    reasons = list(summarise(r for r in report.remarks if r.rule == rule and not r.applied))
    if miss := report.nearest_miss(rule):
        reasons.append(f"nearest miss: {miss}")
    return reasons or ["it refused nothing, so nothing else in the program has its form"]


def check_hits(report: Report, expect: Mapping[str, int], options: Options) -> Layer:
    applied = report.applied
    failures, details = [], []
    for rule in sorted({*applied, *expect}):
        count, wanted = applied.get(rule, 0), expect.get(rule)
        if wanted is None or wanted == count:
            details.append(f"{rule}: {count}{'' if wanted is None else ', as expected'}")
            continue
        evidence = (
            _why_not(rule, report, options)
            if count < wanted
            else summarise(r for r in report.remarks if r.rule == rule and r.applied)
        )
        failures.append("\n  ".join((f"{rule}: {count} applied, {wanted} expected", *evidence)))
    details = details if details or failures else ["no rule applied"]
    return Layer("hit", tuple(failures), tuple(details))
