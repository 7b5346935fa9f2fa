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
# For each test, the operators of which it can use no sample. Any other such operator fails it.
_UNTESTABLE = {
    "test_operator": {
        "it runs only on CUDA": r"jiterator_\w+",
        "export cannot trace it": r"allclose|corrcoef|cov|equal|linalg\.lstsq.*"
        r"|nn\.functional\.(ctc|gaussian_nll)_loss",
    },
    "test_effects": {
        "it runs only on CUDA": r"jiterator_\w+",
        "it gives no dense tensor": r"allclose|broadcast_shapes|equal|item|sparse\.sampled_addmm"
        r"|to_sparse",
        "it gives its operand back and calls no operator": r"conj|contiguous",
    },
}


def exclusion_of(sample, target):
    return next(
        (e for e in EXCLUSIONS if target in e.targets and re.match(e.label, sample.label)), None
    )


def why_untestable(test, name):
    reasons = _UNTESTABLE.get(test, {})
    return next((reason for reason, names in reasons.items() if re.fullmatch(names, name)), None)
