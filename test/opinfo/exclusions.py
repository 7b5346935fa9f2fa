"""Samples that are known to fail, each with its reason. One that passes fails the run."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Exclusion:
    reason: str
    label: str
    """A pattern for the samples' labels."""
    fault: str
    """A pattern for how they fail."""
    targets: tuple[str, ...] = ("cpu", "ascend910b")


EXCLUSIONS = ()


def exclusion_of(sample, target):
    return next(
        (e for e in EXCLUSIONS if target in e.targets and re.match(e.label, sample.label)), None
    )
