"""Near misses of attention, norms, RoPE and GELU."""

import math

import torch
import torch.nn.functional as F

from near_misses.inputs import INF, angles, qkv, randn


def attn_nondefault_and_tensor_scale():
    """An absent, negative or per-head scale replaced by 1/sqrt(head_dim)."""

    def f(q, k, v, per_head):
        return (
            (q @ k.mT).softmax(-1) @ v,
            F.scaled_dot_product_attention(q, k, v, scale=-0.5),
            ((k @ q.mT) * per_head).softmax(-1) @ v,
        )

    return f, (*qkv(), torch.tensor([0.1, 0.7]).view(2, 1, 1))


def attn_causal_lq_ne_lk():
    """Top-left (is_causal) and bottom-right causal masks confused when Lq != Lk."""

    def f(q, k, v):
        keep = torch.arange(6)[None, :] <= torch.arange(3)[:, None] + 3
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, attn_mask=keep),
        )

    return f, qkv(lq=3, lk=6)


def attn_bool_mask_polarity_broadcast():
    """True keeps in SDPA but drops in masked_fill; the mask also broadcasts over queries."""

    def f(q, k, v, mask):
        scores = (q @ k.mT / 4).masked_fill(mask, -INF)
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask), scores.softmax(-1) @ v

    rows = [[1, 1, 0, 0, 1], [0, 1, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 1, 1, 1]]
    return f, (*qkv(lq=3, lk=5), torch.tensor(rows).bool().view(2, 2, 1, 5))


def attn_fully_masked_row():
    """A fully masked row is zero in SDPA, NaN with a -inf fill, and uniform with a finite fill."""

    def f(q, k, v, keep):
        return (
            F.scaled_dot_product_attention(q, k, v, attn_mask=keep),
            (q @ k.mT / 4).masked_fill(~keep, -INF).softmax(-1) @ v,
            (k @ q.mT / 4).masked_fill(~keep, -1e9).softmax(-1) @ v,
        )

    keep = torch.ones(4, 4, dtype=torch.bool).tril()
    keep[2] = False
    return f, (*qkv(), keep)


def attn_softmax_wrong_dim():
    """Fused as attention although the softmax runs over queries."""

    def f(q, k, v):
        return (q @ k.transpose(-2, -1) / 4).softmax(dim=-2) @ v

    return f, qkv()


def attn_weights_also_returned():
    """The probabilities are erased by the fusion although they are an output too."""

    def f(q, k, v):
        probs = (q @ k.mT / 4).softmax(-1)
        return probs @ v, probs

    return f, qkv(lq=3, lk=5)


def rms_eps_outside_sqrt():
    """x / (rms + eps) fused as x / sqrt(mean_square + eps); small rows expose it."""

    def f(x, w):
        return x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-6) * w

    x, w = randn((3, 16), (16,))
    return f, (x * 1e-3, w)


def rms_one_plus_weight_mixed_dtype():
    """The 1 in (1 + w) dropped, or the float32 gain and result rounded to bfloat16."""

    def f(x, w):
        h = x.float()
        return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + w.float())

    x, w = randn((3, 16), (16,))
    return f, (x.bfloat16(), (w * 0.003).bfloat16())


def rms_no_weight_variance_reused():
    """A norm with no weight to pass, whose mean square has a second user."""

    def f(x):
        mean_square = x.pow(2).mean(-1, keepdim=True)
        return x * torch.rsqrt(mean_square + 1e-6), mean_square.log()

    return f, randn((3, 16))


def rope_interleaved_vs_half():
    """Even/odd pairing lowered in half mode; even/odd slices joined by cat are neither mode."""

    def f(x, y, cos, sin):
        paired = torch.stack([-x[..., 1::2], x[..., 0::2]], dim=-1).flatten(-2)
        neither = torch.cat([-y[..., 1::2], y[..., 0::2]], dim=-1)
        return x * cos + paired * sin, y * cos + neither * sin

    angle = angles(4, 8).repeat_interleave(2, dim=-1)
    return f, (*randn((1, 2, 4, 16), (1, 2, 4, 16)), angle.cos(), angle.sin())


def rope_partial_rotary():
    """The head size used as the rotary width when only the first channels rotate."""

    def f(x, cos, sin):
        turned = x[..., :8] * cos + torch.cat([-x[..., 4:8], x[..., :4]], dim=-1) * sin
        return torch.cat([turned, x[..., 8:]], dim=-1)

    angle = angles(4, 4).repeat(1, 2)
    return f, (*randn((1, 2, 4, 16)), angle.cos(), angle.sin())


def gelu_wrong_constant():
    """A GELU-shaped expression accepted although one constant is off."""

    def f(x, y):
        return (
            0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.05 * x**3))),
            0.5 * y * (1 + torch.erf(y * 0.7)),
        )

    return f, (torch.linspace(-4, 4, 33), torch.linspace(-4, 4, 33))


def gelu_erf_vs_tanh():
    """Both GELU forms lowered to one kernel; the flag shows it even at loose tolerances."""

    def f(x):
        exact, approx = F.gelu(x), F.gelu(x, approximate="tanh")
        return exact, approx, (approx - exact).abs().amax() > 1e-4

    return f, (torch.linspace(-4, 4, 33),)


def norms_in_double_precision():
    """A model that widens to f64 needs its range and digits, and gets its smaller default eps."""

    def f(tiny, huge, shifted, weight):
        wide, far = huge.double(), shifted.double()
        centred = far - far.mean(-1, keepdim=True)
        narrow = (far + 1 - (far + 1).mean(-1, keepdim=True)).float()
        return (
            F.rms_norm(tiny.double(), (16,)).float(),
            (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).float(),
            (centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-6)).float(),
            narrow * torch.rsqrt(narrow.pow(2).mean(-1, keepdim=True) + 1e-6),
            (F.layer_norm(far, (16,)) * weight + weight.flip(0)).float(),
        )

    x, weight = randn((3, 16), (16,))
    return f, (x * 1e-4, x * 1e25, x + 1e6, weight)


def attn_in_double_precision():
    """Scores that differ only beyond the digits of f32."""

    def f(q, k, v):
        return ((q.double() @ k.double().mT).softmax(-1) @ v.double()).float()

    q, k, v = qkv()
    return f, (q + 100, k / 100 + 100, v)


def constants_in_integer_tensors():
    """An integer tensor that is filled with 2.5 holds 2."""

    def f(q, k, v):
        scale, eps = (torch.full((), number, dtype=torch.int64) for number in (2.5, 0.5))
        normed = v * torch.rsqrt(v.pow(2).mean(-1, keepdim=True) + eps)
        return (q @ k.mT * scale).softmax(-1) @ v, normed

    return f, qkv()
