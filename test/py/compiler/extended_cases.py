"""What `test_extending.py` runs in its copy of the package."""

import itertools
import json

import pytest
import torch
from harness import Backend

from ascir.verification import self_test

each_backend = pytest.mark.parametrize("backend", [Backend("ascend910b"), Backend("cpu")])
GEMMA = """
!x = !torch.tensor<[batch, 64], f16>
func.func @main(%x: !x, %weight: !torch.tensor<[64], f16>) -> !x {
  %y = npu.gemma_norm(%x, %weight, eps=1.0e-6) : !x
  func.return %y : !x
}"""
UPDATE = """
!x = !torch.tensor<[3, WIDTH], f32>
func.func @main(%cache: !x, %x: !x) -> !x {
  %unused = npu.update(%cache, %x) : !x
  %y = npu.above_least(%cache) : !x
  func.return %y : !x
}"""


def gemma(x, weight):
    return torch.rms_norm(x.float(), (64,), 1 + weight.float(), 1e-6).half()


@each_backend
@pytest.mark.parametrize("rows", [5, 0])
def test_the_operator_and_its_derived_fallback(backend, rows):
    weight = torch.randn(64).half()
    compiled = backend.compile_ir(GEMMA, gemma, torch.randn(2, 64).half(), weight)
    assert ("torch_npu.npu_gemma_rms_norm(" in compiled.source) == (backend.target != "cpu")
    assert "vendor_fallback" not in compiled.source
    backend.compare(compiled, gemma, torch.randn(rows, 64).half(), weight)


def test_the_fallback_computes_the_same():
    text = GEMMA.replace(
        "%y = npu.gemma_norm(%x, %weight, eps=1.0e-6) : !x",
        "%y, %rstd = torch.npu.npu_gemma_rms_norm(%x, %weight) attributes "
        "{torch.guards = #torch.literal<[lt(9, batch)]>} : !x, !torch.tensor<[batch, 1], f32>",
    )
    backend, args = Backend("ascend950"), (torch.randn(5, 64).half(), torch.randn(64).half())
    backend.compare(backend.compile_ir(text, gemma, *args), gemma, *args)


def test_the_self_test_reaches_it(tmp_path, monkeypatch):
    monkeypatch.setattr(self_test, "CASES", ())  # The module that derives cases keeps its own.
    self_test.main([str(tmp_path / "journal"), "ascend910b", "1", "0"])
    rows = map(json.loads, (tmp_path / "journal").read_text().splitlines()[1::2])
    row = next(row for row in rows if row["name"] == "npu.gemma_norm")
    assert (row["status"], row["calls"]) == ("ok", ["npu_gemma_rms_norm"]), row


@each_backend
@pytest.mark.parametrize("width", [7, 20_001])
def test_an_operation_that_writes_and_a_new_reduction(backend, width):
    def update(cache, x):
        return cache.add_(x) - cache.amin(-1, keepdim=True)

    args = torch.randn(3, width) + 9, torch.randn(3, width)
    compiled = backend.compile_ir(UPDATE.replace("WIDTH", str(width)), update, *args)
    assert compiled.report.applied["generated_kernel"] == 1
    backend.compare(compiled, update, *args, exact=True)


@each_backend
def test_a_new_function_fuses_atens_operator(backend):
    compiled = backend.check(lambda x: (x * 2).exp2() + 1, torch.randn(4, 8))
    assert compiled.report.launches_after == 1


DECAY = """
!x = !torch.tensor<[batch, 5, 24], f32>
func.func @main(%x: !x) -> !x {
  %y = npu.decayed_sum(%x, decay=0.5) : !x
  func.return %y : !x
}"""


@pytest.mark.parametrize("target", ["ascend910b", "cpu", "cuda", "ascend310p"])
def test_a_kernel_with_a_loop_and_its_decomposition(target):
    def decayed(x):
        sums = itertools.accumulate(x.unbind(1), lambda total, row: total * 0.5 + row)
        return torch.stack(list(sums), 1)

    compiled = (backend := Backend(target)).compile_ir(DECAY, decayed, torch.randn(2, 5, 24))
    assert ("kernel_0_decayed_sum" in compiled.source) == (target != "ascend310p")
    backend.compare(compiled, decayed, torch.randn(3, 5, 24))
