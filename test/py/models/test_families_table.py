"""The script that writes docs/families.md, and the small models that it builds."""

import os
import time

import pytest

from benchmarks import families
from benchmarks.families import Counted, Failed, Family
from benchmarks.small_configs import small_config


def test_a_small_model_keeps_its_heads_depth_and_each_kind_of_layer():
    config = small_config("qwen3_5_text", periods=2)
    assert config.layer_types == ["linear_attention", "full_attention"] * 2
    assert (config.num_attention_heads, config.head_dim) == (4, 256)
    assert config.linear_num_value_heads == 2 * config.linear_num_key_heads
    latent = small_config("deepseek_v3", periods=1)
    assert (latent.kv_lora_rank, latent.n_routed_experts) == (512, 8)
    assert (latent.num_hidden_layers, latent.first_k_dense_replace) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("bloom", 9), ("mpt", 10)])
def test_alibi_by_name_is_fused_and_right(name, most):
    result = families.measure(Family(name), check=True)
    assert isinstance(result, Counted), result
    assert 0 < result.step <= most


def test_a_refusal_is_reported_with_its_reason():
    result = families.measure(Family("gpt_neo"))
    assert result.outcome == "refused" and "cache" in result.reason
    *_, others = families.tables({Family("gpt_neo"): result})
    assert others.column("Reason") == [result.reason]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: os._exit(1), "its process ended"),
        (lambda: time.sleep(600), "it took more than 2 s"),
    ],
)
def test_a_crash_or_a_hang_loses_one_family(fault, reason, monkeypatch):
    monkeypatch.setattr(families, "measure", lambda *_: fault())
    monkeypatch.setattr(families, "_SECONDS", 2)
    found = dict(families.measure_apart([Family("llama")], check=False))
    assert found == {Family("llama"): Failed("crashed", reason)}
