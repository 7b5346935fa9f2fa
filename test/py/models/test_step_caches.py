"""diffusers' step caches in its own pipelines, with the transformer under `torch.compile`."""

from collections import Counter

import diffusers
import pytest
import torch
from harness import assert_close

from ascir.backend import backend
from examples import step_cache

pytestmark = pytest.mark.slow

FIRST_BLOCK, TAYLORSEER = step_cache.CACHES.values()
# The default patterns match neither `attn1` nor `attn2`.
WAN_TAYLORSEER = diffusers.TaylorSeerCacheConfig(
    cache_identifiers=[r"blocks\.\d+\.attn\d"], taylor_factors_dtype=torch.float32
)
# What the blocks fuse in one call with no cache, for Flux on the CPU and for Wan on Ascend.
FLUX = Counter(rope=8, rms_norm=12, ada_layer_norm=10, gated_residual=10, merge_projections=8)
WAN = Counter(rope=6, rms_norm=12, ada_layer_norm=6, gated_residual=6, merge_projections=3)


def small_wan():
    torch.manual_seed(0)
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=16,
        in_channels=4,
        out_channels=4,
        text_dim=16,
        freq_dim=16,
        ffn_dim=64,
        num_layers=3,
        rope_max_seq_len=8,
    ).eval()
    pipe = diffusers.WanPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=transformer,
        **dict.fromkeys(["vae", "text_encoder", "tokenizer"]),
    )
    pipe.set_progress_bar_config(disable=True)
    return pipe


def denoise_wan(pipe, steps, **more):
    """Guidance calls the transformer twice at each step, and each call has a cache of its own."""
    generator = torch.Generator().manual_seed(0)
    return pipe(
        prompt_embeds=torch.randn(1, 3, 16, generator=generator),
        negative_prompt_embeds=torch.randn(1, 3, 16, generator=generator),
        height=32,
        width=32,
        num_frames=1,
        num_inference_steps=steps,
        generator=generator,
        output_type="latent",
        **more,
    ).frames


class Watcher:
    """A backend that notes, for each step, the graphs compiled and the fusions in those run."""

    def __init__(self, target):
        self.options = {"target": target, "simulate": target != "cpu", "freeze": True}
        self.compiled, self.fused = [0], [Counter()]

    def __call__(self, graph, inputs):
        programs = []
        run = backend(graph, inputs, options={**self.options, "on_compile": programs.append})
        (program,) = programs
        self.compiled[-1] += 1

        def watched(*args):
            self.fused[-1].update(program.report.applied)
            return run(*args)

        return watched

    def end_step(self, pipe, step, time, tensors):
        self.compiled.append(0)
        self.fused.append(Counter())
        return tensors


def before_the_cache(model, cache, watcher):
    for block in model.modules():
        if type(block).__name__ in model._repeated_blocks:
            block.forward = torch.compile(block.forward, backend=watcher)
    model.enable_cache(cache)


def repeated_blocks(model, cache, watcher):
    model.enable_cache(cache)
    model.compile_repeated_blocks(backend=watcher)


def whole_model(model, cache, watcher):
    model.enable_cache(cache)
    model.compile(backend=watcher)


@pytest.fixture(autouse=True)
def never_eager():
    torch._dynamo.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


def run_twice(make, denoise, cache, compile_model, target, steps=20):
    """Return the graphs compiled and the fusions run at each step, once the values are eager's."""
    eager, pipe, watcher = make(), make(), Watcher(target)
    eager.transformer.enable_cache(cache)
    want = denoise(eager, steps)
    compile_model(pipe.transformer, cache, watcher)
    for _ in range(2):
        assert_close(denoise(pipe, steps, callback_on_step_end=watcher.end_step), want)
    assert not any(watcher.compiled[steps:])
    assert watcher.fused[:steps] == watcher.fused[steps:-1]
    return watcher.compiled[:steps], watcher.fused[:steps]


def kinds_of_step(fused, rules):
    """Return the distinct counts of these fusions, those of the fullest step first."""
    kinds = {tuple(step[rule] for rule in rules) for step in fused}
    return [Counter(dict(zip(rules, kind, strict=True))) for kind in sorted(kinds, reverse=True)]


def test_first_block_cache_around_compiled_blocks_adds_no_graph():
    compiled, fused = run_twice(
        step_cache.small_flux, step_cache.denoise, FIRST_BLOCK, before_the_cache, "cpu"
    )
    assert compiled[0] == sum(compiled) <= 3
    full, skipped = kinds_of_step(fused, FLUX)
    assert (full, skipped["rope"]) == (FLUX, 2)


def test_first_block_cache_in_compiled_blocks_needs_a_higher_limit():
    with torch._dynamo.config.patch(recompile_limit=32):
        compiled, fused = run_twice(
            step_cache.small_flux, step_cache.denoise, FIRST_BLOCK, repeated_blocks, "cpu"
        )
    # The first two steps compile, as do the first skipped step and the next full one.
    assert sum(map(bool, compiled)) <= 4
    full, skipped = kinds_of_step(fused, FLUX)
    assert (full, skipped["rope"]) == (FLUX, 2)


def test_taylorseer_splits_blocks_at_attention():
    compiled, fused = run_twice(
        step_cache.small_flux, step_cache.denoise, TAYLORSEER, before_the_cache, "cpu"
    )
    assert not any(compiled[3:])
    full, skipped = kinds_of_step(fused, FLUX)
    # A single-stream block's MLP runs at every step, so it cannot share attention's matmul.
    assert full == FLUX - Counter(merge_projections=2)
    assert (skipped["rope"], skipped["ada_layer_norm"]) == (0, FLUX["ada_layer_norm"])


@pytest.mark.parametrize(
    ("cache", "compile_model", "attentions_left"),
    [(FIRST_BLOCK, before_the_cache, 4), (WAN_TAYLORSEER, whole_model, 0)],
    ids=["first_block", "taylorseer"],
)
def test_guided_wan_on_ascend(cache, compile_model, attentions_left):
    compiled, fused = run_twice(small_wan, denoise_wan, cache, compile_model, "ascend910b", 6)
    assert not any(compiled[3:])
    both_calls = WAN + WAN + Counter(attention=12)
    full, *_, skipped = kinds_of_step(fused, both_calls)
    assert (full, skipped["attention"]) == (both_calls, attentions_left)
