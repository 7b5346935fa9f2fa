"""diffusers' step caches, with a Flux's blocks compiled: python -m examples.step_cache

A step cache is lossy. The compiled model gives what eager gives with the same cache.
"""

import diffusers
import torch

CACHES = {
    # Random weights change more from step to step than trained ones, so the threshold is high.
    "first block": diffusers.FirstBlockCacheConfig(threshold=0.3),
    "TaylorSeer": diffusers.TaylorSeerCacheConfig(taylor_factors_dtype=torch.float32),
}


def small_flux():
    torch.manual_seed(0)
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=16,
        pooled_projection_dim=8,
        axes_dims_rope=(4, 6, 6),
    ).eval()
    absent = dict.fromkeys(["vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"])
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    pipe = diffusers.FluxPipeline(scheduler=scheduler, transformer=transformer, **absent)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def denoise(pipe, steps=20, **more):
    generator = torch.Generator().manual_seed(0)
    return pipe(
        prompt_embeds=torch.randn(1, 3, 16, generator=generator),
        pooled_prompt_embeds=torch.randn(1, 8, generator=generator),
        height=32,
        width=48,
        num_inference_steps=steps,
        generator=generator,
        output_type="latent",
        **more,
    ).images


def main():
    for name, cache in CACHES.items():
        eager, pipe, graphs = small_flux(), small_flux(), []
        exact = denoise(eager)
        eager.transformer.enable_cache(cache)
        expected = denoise(eager)

        # Compile first. The cache's hooks then wrap the compiled blocks, and stay in Python.
        model, options = pipe.transformer, {"freeze": True, "on_compile": graphs.append}
        for block in (*model.transformer_blocks, *model.single_transformer_blocks):
            block.forward = torch.compile(block.forward, backend="ascir", options=options)
        model.enable_cache(cache)
        image = denoise(pipe)

        torch.testing.assert_close(image, expected)
        print(f"{name}: {len(graphs)} graphs for 20 steps")
        print(f"  fused: {', '.join(sorted({x for g in graphs for x in g.report.applied}))}")
        print(f"  largest difference from eager with it: {(image - expected).abs().max():.1e}")
        print(f"  largest difference from eager without it: {(image - exact).abs().max():.1e}")
        torch.compiler.reset()


if __name__ == "__main__":
    main()
