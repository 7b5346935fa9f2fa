"""`ascir verify` on IR text."""

import json
import sys

import pytest
import torch

from ascir.text.parts import functions_in
from ascir.tools.cli import main
from ascir.verification.random_inputs import random_inputs

TEXT = """\
!x = !torch.tensor<[batch, 64], f16>
!w = !torch.tensor<[64], f16>
func.func @norm(%x: !x, %w: !w {torch.weight = #torch.literal<"norm.weight">}) -> !x {
  %r = torch.aten.rms_norm(%x, [64], %w, 1.0e-06) : !x
  func.return %r : !x
}
func.func @sine(%x: !x) -> !x {
  %r = torch.aten.sin(%x) : !x
  func.return %r : !x
}
// -----
!x = !torch.tensor<[4, 64], f16>
func.func @fused(%x: !x) {
  %r = npu.rms_norm(%x, eps=1.0e-06, dtype=f16) : !x
  func.return
}
func.func @lowered(%x: !x) -> !x {
  %r = torch.npu.npu_fast_gelu(%x) : !x
  func.return %r : !x
}
func.func @mistyped(%x: !x) -> !torch.tensor<[4, 64], i32> {
  %r = torch.aten.sin(%x) : !torch.tensor<[4, 64], i32>
  func.return %r : !torch.tensor<[4, 64], i32>
}
func.func @huge(%x: !torch.tensor<[1099511627776], f16>) {
  func.return
}
"""
WRONG = """
from ascir.patterns import call, op, pattern, variables

@pattern(op("aten.sin", *variables("x")))
def wrong_sine(x):
    return call("aten.cos", x, like=x)
"""


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "in.mlir").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "wrong_for_verify.py").write_text(WRONG)

    def run(*flags):
        status = main(["verify", "in.mlir", "--target", "ascend910b", "--simulate", *flags])
        return status, "".join(capsys.readouterr()[: 1 if "--json" in flags else 2])

    return run


def test_each_function_has_its_own_verdict(verify):
    status, printed = verify("--json", "--import", "wrong_for_verify.py")
    found = json.loads(printed)["entries"]
    assert status == 1
    assert found["@norm"]["first_failure"] is None and found["@fused"]["first_failure"] is None
    assert "norm.weight [64]" in found["@norm"]["layers"]["model"]["details"][0]
    assert (
        "decomposed in the reference: npu.rms_norm" in found["@fused"]["layers"]["model"]["details"]
    )
    assert "ran: npu.npu_rms_norm x1" in found["@fused"]["layers"]["kernels"]["details"]
    assert found["@sine"]["culprit"].startswith("in.mlir:8:3: applied wrong_sine")
    for name, cause in {
        "@lowered": "in.mlir:18:3: eager has no torch.npu.npu_fast_gelu",
        "@mistyped": "torch gives float16[4, 64], not int32[4, 64]",
        "@huge": "too many to compare",
    }.items():
        assert found[name].keys() == {"error"} and cause in found[name]["error"]["message"]


def test_functions_are_chosen_by_name_and_each_meets_the_expectation(verify):
    status, printed = verify("--function", "norm", "--expect", "rms_norm=1")
    assert status == 0 and printed.startswith("@norm:\n") and printed.endswith("\nverified\n")
    status, printed = verify("--function", "@norm,sine", "--expect", "rms_norm=1")
    assert status == 1 and printed.endswith("1 of 2 functions verified\nnot verified: @sine\n")
    assert "did you mean 'norm'" in verify("--function", "nrom")[1]


def test_random_inputs_are_in_range_varied_and_repeatable():
    (function,) = functions_in(
        """
        !table = !torch.tensor<[5, 32], f32>
        !rows = !torch.tensor<[40, 32], f32>
        !ids = !torch.tensor<[40], i64>
        !bags = !torch.tensor<[4, 32], f32>
        !counts = !torch.tensor<[4], i64>
        func.func @main(%table: !table, %ids: !ids, %variance: !rows, %divisor: !ids,
                        %offsets: !counts, %mask: !torch.tensor<[40, 32], bool>)
            -> (!rows, !ids, !bags) {
          %rows = torch.aten.embedding(%table, %ids) : !rows
          %scale = torch.aten.rsqrt(%variance) : !rows
          %r = torch.aten.where.self(%mask, %rows, %scale) : !rows
          %q = torch.aten.floor_divide(%ids, %divisor) : !ids
          %bags, %a, %b, %c = torch.aten.embedding_bag(%table, %ids, %offsets)
              : !bags, !ids, !counts, !counts
          func.return %r, %q, %bags : !rows, !ids, !bags
        }
        """,
        "in.mlir",
    )
    table, ids, variance, divisor, offsets, mask = values = random_inputs(function)
    assert table.min() < 0 < variance.min() and divisor.min() > 0
    assert ids.unique().tolist() == [0, 1, 2, 3, 4]
    assert offsets[0] == 0 and (offsets.diff() > 0).all()
    assert mask.any() and not mask.all()
    torch.manual_seed(7)
    assert all(map(torch.equal, values, random_inputs(function)))
