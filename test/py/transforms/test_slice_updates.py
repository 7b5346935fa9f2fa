"""Updates of a temporary's slice, which become a concatenation where nothing can tell."""

import pytest
import torch
from diffusers.models.attention_processor import Attention, CogVideoXAttnProcessor2_0

from benchmarks.launches import count_launches


def updated(x):
    y = x.cumsum(1)
    y[:, 2:7] = y[:, 2:7] * 2
    return y


def in_turn(x):
    y, z = x + 1, x.cumsum(1)
    y[:, 2:] = y[:, 2:] * 2
    y[:, :6] = y[:, 1:7] + 1
    z[:, 1:] = y[:, 1:] - z[:, :7]
    return y, z


def copied_on(x):
    y, z = x[:, 1:] + 1, x.cumsum(1)
    y[:, 2:] = y[:, 2:] * 2
    z[:, 1:] = y
    return z


def seen_through_a_view(x):
    y = x.cumsum(1)
    view = y[1:].t()
    y[:, 2:] = y[:, 2:] * 2
    return view + 1


def seen_through_its_base(x):
    y = x.cumsum(1)
    y.t()[2:] = y.t()[2:] * 2
    return y


def of_an_input(x):
    x[:, 2:] = x[:, 2:] * 2
    return x + 1


@pytest.mark.parametrize(
    "function",
    [updated, in_turn, copied_on, seen_through_a_view, seen_through_its_base, of_an_input],
)
def test_an_update_is_seen_wherever_eager_sees_it(function, backend):
    backend.check(function, torch.randn(4, 8))


class JointAttention(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        processor = CogVideoXAttnProcessor2_0()
        self.attention = Attention(256, heads=4, dim_head=64, qk_norm=norm, processor=processor)

    def forward(self, video, text, cos, sin):
        return self.attention(video, text, image_rotary_emb=(cos, sin))


@pytest.mark.parametrize("norm", ["layer_norm", None])
@torch.no_grad()
def test_rope_on_only_the_videos_tokens_takes_no_copy(norm, ascend):
    video, text = torch.randn(2, 48, 256).bfloat16(), torch.randn(2, 5, 256).bfloat16()
    given = video, text, *torch.rand(2, 48, 64)
    compiled = ascend.check(JointAttention(norm).bfloat16().eval(), *given, applied={"rope": 2})
    launches = count_launches(lambda: compiled(*ascend.place(given)))
    assert not {"aten::copy_", "aten::clone", "operand copy"} & launches.keys()
