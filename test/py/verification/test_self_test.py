"""`ascir doctor --self-test`."""

import json
import sys

import pytest

from ascir.runtime.simulation.contracts import CONTRACTS
from ascir.tools.cli import main
from ascir.verification import self_test

FAULTY = """
import os
from ascir.runtime import vendor_fallback
from ascir.verification import self_test_cases

self_test_cases.CASES = [case for case in self_test_cases.CASES if "LU" in case.name][1:]
self_test_cases.sampled_cases = lambda target: ()
vendor_fallback.npu_gelu = lambda input, **_: os.abort()
vendor_fallback.npu_fast_gelu = lambda input: input * 0.5
vendor_fallback.npu_swiglu = lambda **_: 1 / 0
"""

OF_FP8 = {"npu_dynamic_quant", "npu_dynamic_block_quant", "npu_dynamic_mx_quant"}


def run(tmp_path, capsys, *flags):
    status = main(["doctor", "--self-test", "--simulate", "-o", str(tmp_path / "out.json"), *flags])
    return status, json.loads((tmp_path / "out.json").read_text()), capsys.readouterr().out


@pytest.mark.slow
def test_every_vendor_operator_and_kernel_is_right_in_simulation(tmp_path, capsys):
    status, found, text = run(tmp_path, capsys)
    cases = found["self_test"]["cases"]
    assert status == 0 and {case["status"] for case in cases} == {"ok"}, text
    assert found["packages"]["torch"] and found["self_test"]["simulated"]
    assert "says nothing of a device" in text and f"{len(cases)} ok" in text
    called = {call for case in cases for call in case["calls"]}
    assert CONTRACTS.keys() - called == {"npu_prompt_flash_attention", *OF_FP8}


@pytest.mark.parametrize(
    ("target", "operators"),
    [
        ("ascend310p", {"npu_prompt_flash_attention"}),
        ("ascend950", {"npu_fused_infer_attention_score", *OF_FP8}),
    ],
)
def test_other_targets_skip_what_they_lack(tmp_path, target, operators):
    self_test.main([str(tmp_path / "journal"), target, "1", "0"])
    rows = list(map(json.loads, (tmp_path / "journal").read_text().splitlines()))[1::2]
    assert {row["status"] for row in rows} == {"ok", "skipped"} and len(rows) == rows[0]["count"]
    assert operators <= {call for row in rows for call in row["calls"]}


@pytest.mark.slow
def test_it_goes_on_after_a_crash_and_tells_the_faults_apart(tmp_path, capsys, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif '-c' not in sys.orig_argv: exec({FAULTY!r})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, found, text = run(tmp_path, capsys)
    statuses = [case["status"] for case in found["self_test"]["cases"]]
    assert status == 1 and statuses == ["crashed", "wrong", "error", "ok"], text
    assert "ZeroDivisionError" in text and "rms error" in text


@pytest.mark.skipif("torch_npu" in sys.modules, reason="there may be a device")
def test_without_a_device_it_says_what_to_do(capsys):
    assert main(["doctor", "--self-test"]) == 1
    assert "add --simulate" in capsys.readouterr().err
