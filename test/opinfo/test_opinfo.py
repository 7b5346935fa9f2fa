"""PyTorch's own operator samples, on `cpu` and in Ascend simulation. `--whole` runs them all."""

import re
from collections import Counter

import pytest
import torch
from audit import Audit
from chains import GENERATED, chains_of, must_reach_a_kernel
from exclusions import exclusion_of, why_untestable
from running import TARGETS, outcomes_of
from samples import OPERATORS, copied, dtypes_of, in_place, pick, samples_of, usual_dtype

from ascir.targets.catalog import find_target

_SLICE = {"operators": 120, "samples": 6, "chains": 45, "writes": 15, "chained samples": 2}
_WHOLE = {"operators": None, "samples": None, "chains": None, "writes": None, "chained samples": 3}


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    most = _WHOLE if option.whole else _SLICE
    if metafunc.function in (test_operator, test_effects):
        metafunc.parametrize("name", pick(OPERATORS, most["operators"], option.seed))
    elif metafunc.function is test_in_place:
        names = [name for name, op in OPERATORS.items() if op.inplace_variant]
        metafunc.parametrize("name", pick(names, most["writes"], option.seed))
    elif metafunc.function is test_chain:
        pairs = [(name, dtype) for name in GENERATED for dtype in dtypes_of(OPERATORS[name])]
        pairs = pick(pairs, most["chains"], option.seed)
        metafunc.parametrize(("name", "dtype"), pairs, ids=lambda x: str(x).removeprefix("torch."))


@pytest.fixture
def most(request):
    option = request.config.option
    if option.samples:
        return {"samples": option.samples, "chained samples": option.samples}
    return _WHOLE if option.whole else _SLICE


@pytest.fixture
def seed(request):
    return request.config.option.seed


def judge(outcomes):
    """The counts, and a line for each sample that did not do as expected."""
    counts, complaints = Counter(samples=len(outcomes)), []
    for sample, outcome in outcomes.items():
        verdict = outcome.unusable or "passed"
        for target in TARGETS:
            fault, exclusion = outcome.faults.get(target), exclusion_of(sample, target)
            if fault and exclusion and re.search(exclusion.fault, fault):
                verdict = "excluded" if verdict != "failed" else verdict
            elif fault or (exclusion and not outcome.unusable):
                verdict = "failed"
                complaints.append(f"{sample.label} on {target}: {fault or 'excluded, but passes'}")
        counts[verdict] += 1
        counts.update(f"wholly in kernels on {target}" for target in outcome.in_kernel)
    return counts, complaints


def is_any_usable(outcomes):
    return any(not outcome.unusable for outcome in outcomes.values())


def require_evidence(test, name, has_any):
    """A test that compared nothing must not pass. It is skipped if that is known, or else fails."""
    reason = why_untestable(test, name)
    if has_any:
        assert reason is None, f"{name} is listed as untestable ({reason}), but was tested"
    elif reason is None:
        pytest.fail(f"no sample of {name} was usable", pytrace=False)
    else:
        pytest.skip(reason)


@pytest.fixture
def check(record_property, request):
    def run(name, outcomes):
        counts, complaints = judge(outcomes)
        record_property("counts", (name, dict(counts)))
        if complaints:
            pytest.fail("\n".join(complaints), pytrace=False)
        require_evidence(request.function.__name__, name, is_any_usable(outcomes))

    return run


def test_operator(name, most, seed, check):
    op = OPERATORS[name]
    for count in (most["samples"], None):  # A few may all be unusable.
        outcomes = outcomes_of(samples_of(op, usual_dtype(op), count, seed))
        if is_any_usable(outcomes):
            break
    check(name, outcomes)


def test_in_place(name, most, seed, check):
    """On a temporary, where the compiler may use the pure form, whose dtype could be another."""
    op = in_place(OPERATORS[name])
    usual = (torch.float16, torch.float32, torch.int32, torch.bool)
    for count, dtypes in ((most["chained samples"], usual), (None, dtypes_of(op))):
        found = (samples_of(op, d, count, seed) for d in dtypes if d in dtypes_of(op))
        outcomes = outcomes_of([sample for samples in found for sample in samples])
        if is_any_usable(outcomes):
            break
    check(name, outcomes)


@torch.inference_mode()
def test_effects(name, most, seed, record_property):
    op, audit = OPERATORS[name], Audit()
    for count in (most["samples"], None):
        for sample in samples_of(op, usual_dtype(op), count, seed):
            try:
                sample.function(copied(sample.calls[0]))
            except Exception:
                continue
            with audit:
                sample.function(sample.calls[0])
        if audit.calls:
            break
    record_property("counts", (name, {"calls": audit.calls}))
    assert not audit.surprises
    require_evidence("test_effects", name, audit.calls)


def test_chain(name, dtype, most, seed, check):
    wanted = {t for t in TARGETS if must_reach_a_kernel(name, dtype, find_target(t))}
    # A few samples may all be of kinds that kernels refuse, such as empty ones.
    for count in (most["chained samples"], None):
        outcomes = outcomes_of(chains_of(name, dtype, count, seed))
        missing = wanted.difference(*(o.in_kernel for o in outcomes.values()))
        if is_any_usable(outcomes) and not missing:
            break
    check(name, outcomes)
    assert not missing, f"no kernel took it on {missing}"
