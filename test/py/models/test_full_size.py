"""Counts at published widths, and values at small ones on the same plans."""

import copy
from dataclasses import replace

import pytest
import torch
from harness import IS_PINNED_TORCH

import ascir
from ascir.compiler.graph_compiler import GraphCompiler
from ascir.targets.catalog import find_target
from benchmarks.dry_run import dry_run
from benchmarks.layers import compiled_hollow, counted
from benchmarks.measure import converted, relative_error
from benchmarks.workloads.full_size import FULL_SIZE
from benchmarks.workloads.serving import SERVING

pytestmark = pytest.mark.skipif(not IS_PINNED_TORCH, reason="the counts are of one export")

# A layer's launches, host calls and MB, and how many times smaller the small model's tensors are.
LAYERS = {
    "qwen3": (9, 13, 340, 512),
    "llama3": (9, 13, 365, 512),
    "bert_large": (10, 20, 355, 1024),
    "flux_double": (17, 36, 630, 1152),
    "flux_single": (9, 16, 520, 1152),
    "wan": (18, 33, 7900, 10240),
}
STEPS = {
    "qwen3_decode": 9,
    "llama3_decode": 9,
    "qwen3_w8a8": 11,
    "qwen3_w8a16": 9,
    "qwen3_moe": 14,
    "deepseek_mla": 14,
}


def plan(calls):
    return [
        call.name.split("_", 2)[-1] if "kernel_" in call.name else call.name.rstrip("_")
        for call in calls
        if call.is_launch
    ]


def on_a_slower_chip(program, times):
    """On which a small tensor takes as long as a large one, so that each choice falls alike."""
    target = find_target("ascend910b")
    rates = ("bandwidth", "f16_flops", "bf16_flops", "f32_flops")
    chip = replace(target.chip, **{rate: getattr(target.chip, rate) / times for rate in rates})
    return GraphCompiler(replace(target, chip=chip), simulate=True).compile_program(program)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer(name):
    *most, times = LAYERS[name]
    built = [compiled_hollow(FULL_SIZE[name], layers) for layers in (1, 2)]
    one, two = (calls_of(compiled) for compiled, _, calls_of in built)
    assert len(plan(two)) - len(plan(one)) <= most[0]
    assert len(two) - len(one) <= most[1]
    assert sum(x.moved for x in two) - sum(x.moved for x in one) <= most[2] * 1e6
    estimate = built[1][0].report.estimate
    assert (
        estimate.device_us < estimate.eager.device_us and estimate.host_us < estimate.eager.host_us
    )
    assert estimate.weight_bytes < 1.05 * estimate.eager.weight_bytes
    del built

    model, args, kwargs = FULL_SIZE[name](2, small=True)
    compiled = on_a_slower_chip(torch.export.export(model, args, kwargs), times)
    layer = len(plan(two)) - len(plan(one))
    assert plan(dry_run(lambda: compiled(*args, **kwargs)))[-layer:] == plan(two)[-layer:]
    wide = torch.nn.Module.to(copy.deepcopy(model), torch.float32)
    golden = wide(*converted(args, torch.float32), **converted(kwargs, torch.float32))
    ours, eager = (relative_error(run(*args, **kwargs), golden) for run in (compiled, model))
    assert ours <= 1.1 * eager


@pytest.mark.parametrize("name", SERVING)
def test_a_layer_of_a_decoding_step(name):
    (_, one), (eager, two) = (counted(SERVING[name], layers) for layers in (1, 2))
    assert (two - one).launches <= STEPS[name]
    assert two.largest < 16e6 or "mla" in name  # That model expands its whole cache.
    assert two.weight_bytes < 1.01 * eager.weight_bytes


@pytest.mark.parametrize("name", ["qwen3_w8a8", "qwen3_w8a16", "qwen3_moe", "deepseek_mla"])
def test_a_small_step_passes_verify(name):
    program = torch.export.export(*SERVING[name](2, small=True))
    result = ascir.verify(program, target="ascend910b", simulate=True, expect={"attention": 2})
    assert result.ok, result
