"""A test that names a rule wrongly must fail, although such a rule never applies."""

import pytest
import torch
from harness import Backend, refusals


def test_a_misspelt_rule_is_not_counted_as_zero():
    cpu, misspelt = Backend("cpu"), pytest.raises(AssertionError, match="named 'rms_nrom'")
    compiled = cpu.check(torch.neg, torch.ones(2), applied={"rms_norm": 0})
    assert compiled.report.applied["rms_norm"] == 0 and not refusals(compiled, "rms_norm")
    with misspelt:
        cpu.check(torch.neg, torch.ones(2), applied={"rms_nrom": 0})
    with misspelt:
        compiled.report.applied["rms_nrom"]
    with misspelt:
        refusals(compiled, "rms_nrom")
