"""The suite must notice a wrong compiler. Each of these breaks it in one way."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from audit import Audit
from exclusions import Exclusion
from running import Outcome, outcomes_of
from samples import OPERATORS, sample_of
from test_opinfo import is_any_usable, judge, require_evidence

from ascir.dialects.kernel.formulas import Formula
from ascir.dialects.kernel.primitives import LANEWISE
from ascir.dialects.torch.facts import Fact
from ascir.runtime.program import CompiledProgram


def faults_of(name, *args):
    """Two operations are the least that make a kernel."""
    op = OPERATORS[name]
    sample = sample_of(op, *args)
    chained = replace(sample, function=lambda xs: [sample.function(xs)[0].clone()])
    (outcome,) = outcomes_of([chained]).values()
    return outcome.faults


def test_a_wrong_value(monkeypatch):
    monkeypatch.setitem(LANEWISE, "sub", LANEWISE["add"])
    assert set(faults_of("sub", torch.ones(3), torch.ones(3))) == {"cpu", "ascend910b"}


def test_a_zero_of_the_wrong_sign(monkeypatch):
    monkeypatch.setattr(Formula, "__neg__", lambda x: 0 - x)
    assert "a sign differs" in faults_of("neg", torch.zeros(3))["cpu"]


def test_a_result_that_shares_the_storage_of_an_input(monkeypatch):
    monkeypatch.setattr(CompiledProgram, "__call__", lambda self, inputs: inputs)
    assert "shared differently" in faults_of("abs", torch.ones(3))["cpu"]


@torch.inference_mode()
def test_an_alias_that_the_compiler_does_not_expect(monkeypatch):
    monkeypatch.setattr("ascir.dialects.torch.traits.facts_of", lambda name: Fact.NONE)
    x = torch.ones(3)
    with Audit() as audit:
        torch.atleast_1d(x, x)
    assert audit.surprises == {"aten.atleast_1d.Sequence returns an operand's storage"}


@pytest.mark.parametrize(
    ("faults", "verdict"),
    [({"cpu": "known"}, "excluded"), ({"cpu": "another"}, "failed"), ({}, "failed")],
)
def test_an_exclusion_covers_only_its_own_fault(monkeypatch, faults, verdict):
    monkeypatch.setattr("exclusions.EXCLUSIONS", [Exclusion("why", "abs", "known", ("cpu",))])
    counts, _ = judge({sample_of(OPERATORS["abs"], torch.ones(3)): Outcome(faults=faults)})
    assert counts == Counter(["samples", verdict])


def test_an_operator_fails_if_none_of_its_samples_can_be_exported(monkeypatch):
    monkeypatch.setattr(torch.export, "export", lambda *args: 1 / 0)
    outcomes = outcomes_of([sample_of(OPERATORS["abs"], torch.ones(3))])
    with pytest.raises(pytest.fail.Exception, match="no sample of abs was usable"):
        require_evidence("test_operator", "abs", is_any_usable(outcomes))
