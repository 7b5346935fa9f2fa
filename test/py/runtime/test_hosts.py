"""The software and the chips that real Ascend hosts have."""

import json
import sys
import types
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, assert_close, export

import ascir
from ascir.compiler.building import build, on_this_host
from ascir.import_fx import import_with_state
from ascir.rewrite.context import Options
from ascir.runtime import devices, loader
from ascir.runtime.legacy_operators import without_legacy_operators
from ascir.runtime.simulation.contracts import ContractError
from ascir.runtime.simulation.operators import held_to_the_oldest, simulated_torch_npu
from ascir.runtime.vendor_module import checked_torch_npu
from ascir.targets.catalog import find_target, target_of_soc
from ascir.tools.cli import main
from ascir.verification.state import full_fp32
from benchmarks.workloads import zoo

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format-1"
Q, KV = torch.randn(2, 4, 32, 16).half(), torch.randn(2, 2, 32, 16).half()


def attention(q, kv):
    return F.scaled_dot_product_attention(q, kv, kv, is_causal=True, enable_gqa=True)


def built(target, **changes):
    imported = import_with_state(export(attention, Q, KV))
    return build(imported, replace(find_target(target), **changes), Options())


def test_a_default_compile_is_simulated_on_the_oldest_torch_npu():
    compiled = Backend("ascend910b").check(attention, Q, KV, applied={"attention": 1})
    torch_npu = compiled._modules[""].scope["torch_npu"]
    assert "torch_npu.npu_fusion_attention(" in compiled.source
    assert not hasattr(torch_npu, "npu_fusion_attention_v3")
    with pytest.raises(ContractError, match=r"in 2\.9\.0 it has no 'rotate'"):
        torch_npu.npu_rotary_mul(Q, Q.sin(), Q.sin(), rotate=None)


def test_format_1_says_which_operator_an_old_torch_npu_lacks(monkeypatch):
    oldest = held_to_the_oldest(simulated_torch_npu("A2"))
    monkeypatch.setattr(loader, "simulated_torch_npu", lambda series: oldest)
    message = r"npu_fusion_attention_v3, which torch_npu 2\.9\.0 lacks; compile .* 2\.10\.0"
    with pytest.raises(ascir.AscirError, match=message):
        ascir.load(FORMAT_1 / "ascend910b", simulate=True)


@pytest.mark.parametrize(
    ("target", "lacks", "operator"),
    [
        ("ascend910b", (), "npu_fusion_attention_v3"),
        ("ascend910b", ["npu_fusion_attention_v3"], "npu_fused_infer_attention_score"),
        ("ascend950", (), "npu_fused_infer_attention_score"),
    ],
)
def test_capture_asks_for_what_a_graph_takes(target, lacks, operator):
    artifact = built(target, for_capture=True, lacks=frozenset(lacks))
    assert f"torch_npu.{operator}(" in artifact.source
    assert not artifact.compiled.capture.refusals
    compiled = ascir.CompiledProgram(artifact, torch.device("cpu"), True, 0)
    assert_close(compiled(Q, KV), attention(Q, KV))


def test_loading_for_capture_chooses_the_newer_attention():
    artifact, torch_npu = built("ascend910b"), simulated_torch_npu("A2")
    assert not artifact.compiled.capture.refusals
    scope = loader.load_module(artifact.compiled, artifact.machine, simulate=True)
    calls = artifact.compiled.vendor_calls
    del torch_npu.npu_fusion_attention
    scope["torch_npu"] = checked_torch_npu(torch_npu, calls, is_captured=True)
    (result,) = loader.load_forward(scope, {}, torch.device("cpu"))(Q, KV)
    assert_close(result, attention(Q, KV))
    with pytest.raises(ascir.AscirError, match="npu_fusion_attention_v3"):
        checked_torch_npu(held_to_the_oldest(torch_npu), calls, is_captured=True)
    assert "on the 950" in built("ascend950").compiled.capture.refusals[0]


def test_310p_gets_a_key_head_for_each_query_head():
    compiled = Backend("ascend310p").check(attention, Q, KV, applied={"attention": 1})
    assert "npu_prompt_flash_attention" in compiled.source
    assert "num_key_value_heads" not in compiled.source


def test_310p_captures_no_legacy_rope():
    def rope(x, angles):
        return x * angles.cos() + torch.cat((-x[..., 64:], x[..., :64]), -1) * angles.sin()

    program, target = export(rope, *torch.randn(2, 1, 2, 4, 128).half()), find_target("ascend310p")
    plain, captured = (
        build(import_with_state(program), replace(target, for_capture=flag), Options()).compiled
        for flag in (False, True)
    )
    assert "npu_rotary_mul is a legacy operator" in plain.capture.refusals[0]
    assert "npu_rotary_mul" not in captured.source and not captured.capture.refusals


@pytest.mark.parametrize("target", ["ascend910_93", "ascend950"])
def test_swiglu_is_the_vendors(target):
    def swiglu(x):
        return F.silu(x[:, :16]) * x[:, 16:]

    compiled = Backend(target).check(swiglu, torch.randn(4, 32).half(), applied={"swiglu": 1})
    assert "torch_npu.npu_swiglu(" in compiled.source


def test_the_950_has_both_gelus_in_aten():
    def gelu(x):
        return 0.5 * x * (1 + torch.erf(x / 2**0.5))

    compiled = Backend("ascend950").check(gelu, torch.randn(4, 32), applied={"gelu": 1})
    assert "F.gelu(" in compiled.source


@pytest.mark.parametrize(
    ("target", "options"), [("ascend950", {}), ("ascend910b", {"kernels": False})]
)
def test_a_llama(target, options):
    model, inputs, keywords = zoo.build("llama")
    compiled = Backend(target).compile(torch.export.export(model, inputs, keywords), **options)
    assert compiled.report.applied["attention"] == 2 and compiled.report.applied["rms_norm"]
    assert ("triton" in compiled.source) == (not options)
    with torch.no_grad():
        assert_close(compiled(*inputs, **keywords), model(*inputs, **keywords))


@pytest.mark.parametrize(
    ("soc", "name", "cores"),
    [
        ("Ascend950PR_9589", "ascend950pr_9589", 64),
        ("Ascend950XY_1", "ascend950", 56),
        ("Ascend910B4-1", "ascend910b4-1", 40),
    ],
)
def test_a_soc_names_its_target(soc, name, cores):
    assert (target_of_soc(soc).name, target_of_soc(soc).vector_cores) == (name, cores)


@pytest.mark.parametrize("soc", ["Ascend910B", "Ascend910A", "Ascend910ProB", "Ascend910PremiumA"])
def test_a_first_generation_910_is_no_a2(soc, monkeypatch):
    with pytest.raises(ascir.AscirError, match="first-generation"):
        target_of_soc(soc)
    monkeypatch.setattr(devices, "missing_device", lambda kind: None)
    monkeypatch.setattr(devices, "soc_name", lambda device: soc)
    with pytest.raises(ascir.AscirError, match="first-generation"):
        devices.find_device(
            built("ascend910b").machine, False, SimpleNamespace(type="npu", index=0)
        )


@pytest.fixture
def without_triton_ascend(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton.backends.ascend", None)
    monkeypatch.setitem(sys.modules, "torch_npu", held_to_the_oldest(simulated_torch_npu("A2")))


def chain(x):
    return (x * 2 + 1).relu()


@pytest.mark.usefixtures("without_triton_ascend")
def test_a_host_without_triton_ascend():
    said = []
    target = on_this_host(find_target("ascend910b"), said.append)
    assert target.kernels is None and target.lacks == {
        "npu_fusion_attention_v3",
        "npu_dynamic_mx_quant",
    }
    artifact = build(import_with_state(export(chain, Q)), find_target("ascend910b"), Options())
    loaded = ascir.CompiledProgram(artifact, torch.device("cpu"), False, 0, said.append)
    assert "triton" in artifact.source and "triton" not in loaded.source
    assert_close(loaded(Q), chain(Q))
    assert len(said) == 2 and all(text.startswith("triton-ascend is missing") for text in said)


def test_the_commands_build_for_such_a_host(tmp_path, capsys):
    torch.export.save(export(chain, Q), path := tmp_path / "model.pt2")
    words = [str(path), "--target", "ascend910b", "--no-kernels", "--json"]
    for command in (["compile"], ["verify", "--simulate"]):
        assert main([*command, *words]) == 0
        assert not json.loads(capsys.readouterr().out)["report"]["applied"]


def test_a_capture_leaves_the_legacy_operators_for_its_own_time(monkeypatch):
    torch_npu, config = types.ModuleType("torch_npu"), SimpleNamespace(jit_compile=True)
    config.allow_internal_format = True
    torch_npu._C = SimpleNamespace(_npu_getOption=lambda name: None)
    torch_npu.npu = SimpleNamespace(
        config=config,
        is_jit_compile_false=lambda: not config.jit_compile,
        set_compile_mode=vars(config).update,
    )
    monkeypatch.setitem(sys.modules, "torch_npu", torch_npu)
    with without_legacy_operators():
        with without_legacy_operators():
            assert not any(vars(config).values())
        assert not any(vars(config).values())
    assert all(vars(config).values())


def test_verify_switches_hf32_off_and_back(monkeypatch):
    npu = SimpleNamespace(conv=SimpleNamespace(allow_hf32=True))
    npu.matmul = SimpleNamespace(allow_hf32=False)
    monkeypatch.setattr(torch, "get_device_module", lambda kind: npu)
    with full_fp32(SimpleNamespace(type="npu")):
        assert not npu.conv.allow_hf32
    assert npu.conv.allow_hf32 and not npu.matmul.allow_hf32
