"""Loading gives an older artifact the facts that it lacks, and mends format 1's faults."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from harness import Backend, assert_close, export

import ascir
from ascir.runtime.migrations import migrated_module
from ascir.runtime.saving import FORMAT_VERSION, read

FIXTURES = Path(__file__).parents[2] / "fixtures"
FAULTY = FIXTURES / "format-1" / "faulty"


@pytest.mark.parametrize("name", ["cpu", "ascend910b", "aten"])
def test_format_1_is_mended(name):
    message = r"format 1 gives wrong results if .* through / or \*\*"
    with pytest.warns(UserWarning, match=message) as warned:
        loaded = ascir.load(FAULTY / name, simulate=name == "ascend910b")
    assert warned.pop(UserWarning).filename == __file__
    scope = runpy.run_path(FAULTY / "model.py")
    rows, _, *rest = inputs = scope["inputs"](6)
    assert_close(loaded(*inputs), scope["Model"]()(*inputs))
    with pytest.raises(ascir.AscirError, match="shares storage with the program's own 'seen'"):
        loaded(rows, loaded.state_dict()["seen"][:3], *rest)


@pytest.mark.filterwarnings("ignore:this artifact of format 1")
@pytest.mark.parametrize(
    ("folder", "language", "calls"),
    [
        ("format-1/cpu", "c", ""),
        ("format-1/faulty/aten", None, ""),
        ("format-1/ascend910b", "triton", "add_rms_norm fusion_attention_v3 swiglu"),
        ("format-2/ascend910b", "triton", "add_rms_norm fusion_attention swiglu"),
        ("format-3/ascend910b", "triton", "fusion_attention swiglu"),
    ],
)
def test_an_older_format_gets_its_facts_from_its_source(folder, language, calls):
    artifact = read(FIXTURES / folder).last
    assert artifact.compiled.kernel_language == language
    assert artifact.compiled.vendor_calls == tuple(f"npu_{name}" for name in calls.split())
    if not folder.startswith("format-1"):
        bare = artifact.without_kernels()
        assert bare.kernel_language is None and "npu_swiglu" in bare.vendor_calls


def test_format_3_gives_its_fused_all_reduces_and_no_string_is_taken_for_code():
    source = (
        'import torch_npu\nw = weights["""torch_npu.npu_swiglu(x)\nimport triton\n"""]\n'
        'FUSED_ALL_REDUCES = {"0": [1, 3], "1": []}\n'
    )
    facts = migrated_module({"source": source}, 3)
    assert facts["fused_all_reduces"] == {"0": [1, 3], "1": []}
    assert not facts["vendor_calls"] and not facts["kernel_language"]


@pytest.mark.parametrize(
    ("target", "language", "calls"),
    [("cpu", "c", ()), ("ascend910b", "triton", ("npu_mm_all_reduce_base",))],
)
def test_the_manifest_holds_the_facts_of_the_ir(target, language, calls, tmp_path):
    def parallel(x, w):
        reduce, wait = torch.ops._c10d_functional.all_reduce, torch.ops._c10d_functional.wait_tensor
        y = wait(reduce((x * 2 + 1).relu() * x - 3, "sum", "0"))
        return wait(reduce(y @ w, "sum", "0"))

    program = export(parallel, torch.randn(3, 8).half(), torch.randn(8, 4).half())
    Backend(target).compile(program).save(tmp_path)
    stored = read(tmp_path).last.compiled
    assert (stored.kernel_language, stored.vendor_calls) == (language, calls)
    assert stored.fused_all_reduces == {"0": [2] if calls else []}


def test_a_new_format_comes_with_a_new_version():
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    assert re.search(r'(?m)^version = "\d+\.(\d+)\.', project)[1] == str(FORMAT_VERSION)
