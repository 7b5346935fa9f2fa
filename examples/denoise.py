"""A diffusers denoising loop, with the UNet compiled: python -m examples.denoise"""

import diffusers
import torch


def small_unet():
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        mid_block_type=None,
        cross_attention_dim=16,
        attention_head_dim=2,
    ).eval()


@torch.no_grad()
def denoise(unet, steps=4, guidance=2.0):
    generator = torch.Generator().manual_seed(0)
    scheduler = diffusers.EulerDiscreteScheduler(beta_end=0.002)
    scheduler.set_timesteps(steps)
    text = torch.randn(2, 5, 16, generator=generator)
    latents = torch.randn(1, 4, 8, 8, generator=generator) * scheduler.init_noise_sigma
    for time in scheduler.timesteps:
        both = scheduler.scale_model_input(torch.cat([latents] * 2), time)
        plain, prompted = unet(both, time, encoder_hidden_states=text).sample.chunk(2)
        latents = scheduler.step(plain + guidance * (prompted - plain), time, latents).prev_sample
    return latents


def main():
    unet, graphs = small_unet(), []
    compiled = torch.compile(unet, backend="ascir", options={"on_compile": graphs.append})
    image, expected = denoise(compiled), denoise(unet)
    torch.testing.assert_close(image, expected)
    print(f"largest difference from eager: {(image - expected).abs().max():.1e}")
    print(graphs[0].report)


if __name__ == "__main__":
    main()
