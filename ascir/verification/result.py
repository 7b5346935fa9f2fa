"""What a verification found."""

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.report import Remark, Report

_WIDTH = 96


def listed(title: str, entries: Sequence[str]) -> list[str]:
    """Return lines that break between entries, or none if there is no entry."""
    lines = [f"{title}:"]
    for entry in entries:
        if len(lines[-1]) + len(entry) > _WIDTH:
            lines.append(" ")
        lines[-1] += f" {entry},"
    return [*lines[:-1], lines[-1].removesuffix(",")] if entries else []


def first_few(entries: Sequence[str], count: int) -> str:
    shown = ", ".join(entries[:count])
    return f"{shown} and {len(entries) - count} more" if len(entries) > count else shown


@dataclass(frozen=True)
class Layer:
    """One check of a verification, with its `failures` and `details` as lines of text."""

    name: str
    failures: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    skipped: bool = False

    @property
    def ok(self) -> bool:
        """Whether the check ran and passed."""
        return not (self.failures or self.skipped)

    def __str__(self) -> str:
        verdict = "not checked" if self.skipped else "ok" if self.ok else "FAILED"
        entries = (*(f"error: {failure}" for failure in self.failures), *self.details)
        lines = (f"  {line}" for entry in entries for line in entry.splitlines())
        return "\n".join((f"{self.name}: {verdict}", *lines))


@dataclass(frozen=True)
class Verification:
    """The result of `ascir.verify`. It is true if `ok` is, and prints as the command does."""

    report: Report
    """The `Report` of the compilation."""
    hit: Layer
    """The `Layer` that checks how often each rule applied."""
    kernels: Layer
    """The `Layer` that checks that the fused operations ran."""
    model: Layer
    """The `Layer` that checks the accuracy of the results."""
    culprit: Remark | None = None
    """After a mismatch, the first rewrite that makes the results differ."""
    gradients: Layer | None = None
    """The `Layer` that checks the gradients, if they were asked for."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.hit, self.kernels, self.model, *filter(None, [self.gradients])

    @property
    def ok(self) -> bool:
        """Whether every layer was checked and passed."""
        return all(layer.ok for layer in self.layers)

    @property
    def first_failure(self) -> str | None:
        """The first error, or else the first layer that was not checked."""
        failures = [f"{layer.name}: {text}" for layer in self.layers for text in layer.failures]
        failures += (f"{x.name}: not checked: {x.details[-1]}" for x in self.layers if x.skipped)
        return next(iter(failures), None)

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert ascir.verify(...)` can fail."""
        return self.ok

    def __str__(self) -> str:
        failure = self.first_failure
        verdict = f"FAILED at {failure.splitlines()[0]}" if failure else "verified"
        return "\n".join((f"target: {self.report.target}", *map(str, self.layers), verdict))

    __repr__ = __str__
