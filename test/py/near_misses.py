"""Near misses and importer edges for ascir.

Each case returns (f, args) and builds fresh state, so call it once for the
reference and once for the compiler under test. Do not clone args: strides and
storage offsets are part of some cases. Compare values (NaN equal to NaN),
dtypes, the sign of zeros, mutated inputs and buffers, and storage sharing.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

CASES = {}


def case(fn):
    CASES[fn.__name__] = fn
    return fn


INF = float("inf")
NAN = float("nan")


def _randn(*shapes, seed=0):
    """One float32 tensor per shape, without touching the global generator."""
    gen = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(shape, generator=gen) for shape in shapes)


def _qkv(lq=4, lk=4, heads=2, kv_heads=2, dim=16):
    return _randn((2, heads, lq, dim), (2, kv_heads, lk, dim), (2, kv_heads, lk, dim))


def _angles(length, width):
    return _randn((length, width), seed=1)[0]


def _towers(count, dtype, rows=6, width=16):
    """Small integers keep every half-precision product exact."""
    sizes = [16 * (1 + i % 3) for i in range(count)]
    shapes = [(rows, k) for k in sizes] + [(k, width) for k in sizes] + [(width,)] * count
    tensors = [t.round().clamp(-1, 1).to(dtype) for t in _randn(*shapes)]
    return tensors[:count], tensors[count : 2 * count], tensors[2 * count :]


@case
def slicecat_negative_and_oob_bounds():
    """Slice bounds used without wrapping negatives and clamping to the axis."""

    def f(x):
        return torch.cat([x[:, 1:-2], x[:, -40:2], x[:, 5:90], x[:, -3:]], dim=-1)

    return f, _randn((3, 7))


@case
def slicecat_not_the_identity():
    """Pieces that add up to the base's width are taken for the base itself."""

    def f(x, y):
        a, b, tail = x.split(3, dim=1)  # widths 3, 3, 2
        return torch.cat([b, a, tail], 1), torch.cat([y[:, 0::2], y[:, 1::2]], 1)

    return f, _randn((2, 8), (2, 8))


@case
def slicecat_nan_under_mask():
    """Pieces selected by multiplying with a 0/1 mask, so unselected NaN and inf leak."""

    def f(x, y):
        return torch.cat([x[:, :3], y[:, 3:]], dim=1)

    x, y = _randn((2, 6), (2, 6))
    x[:, 3:] = NAN
    y[:, :3] = INF
    return f, (x, y)


@case
def slicecat_negative_zero_fill():
    """-0.0 becomes +0.0 when masked pieces are added or the fill is taken for zero."""

    def f(x):
        out = torch.cat([x[:, :2], x.new_full((2, 2), -0.0), x[:, 3:]], dim=1)
        return out, out.reciprocal()

    return f, (torch.tensor([[-0.0, 1.0, 2.0, 0.0], [4.0, 0.0, 5.0, -0.0]]),)


@case
def slicecat_noncontiguous_inputs():
    """A kernel that assumes dense rows reads transposed, offset or expanded inputs wrongly."""

    def f(a, b, c):
        return torch.cat([a[:, 1:4], b[:, :2], c[:, 2:]], dim=1)

    a, b, c = _randn((5, 4), (5, 11), (1, 5))
    return f, (a.t(), b[1:, 1::2], c.expand(4, 5))


@case
def gmm_dependent_matmuls():
    """Matmuls put in one group although one consumes another's result."""

    def f(x, y, w0, w1, w2):
        first = x @ w0
        return torch.cat([first, y @ w1, first.tanh() @ w2], dim=0)

    return f, _randn((4, 8), (4, 8), (8, 8), (8, 8), (8, 8))


@case
def gmm_bias_not_a_row():
    """A full, column, 0-d, Python or output-enlarging addend taken for a per-column bias."""

    def f(x, one_row, w0, w1, w2, w3, w4, full, column, zero_d):
        parts = [x @ w0 + full, x @ w1 + column, x @ w2 + zero_d, x @ w3 + 1.5, one_row @ w4 + full]
        return torch.cat(parts, dim=0)

    return f, _randn((4, 8), (1, 8), *[(8, 4)] * 5, (4, 4), (4, 1), ())


@case
def gmm_alpha_beta():
    """alpha or beta dropped; with beta=0 the bias is ignored even when it is NaN."""

    def f(x, w0, w1, w2, b, poison):
        parts = [
            torch.addmm(b, x, w0, beta=0.5, alpha=-2.0),
            torch.add(x @ w1, b, alpha=3),
            torch.addmm(poison, x, w2, beta=0),
        ]
        return torch.cat(parts, dim=0)

    return f, (*_randn((3, 8), (8, 4), (8, 4), (8, 4), (4,)), torch.full((4,), NAN))


@case
def gmm_transposed_square_weights():
    """One layout assumed for a group whose square weights are only partly transposed."""

    def f(x, w0, w1, w2, w3):
        return torch.cat([x @ w0, x @ w1.t(), F.linear(x, w2), x @ w3], dim=0)

    x, w0, w1, w2, w3 = _randn((3, 8), *[(8, 8)] * 4)
    return f, (x, w0, w1, w2, w3.t())


@case
def stacksum_dtype_argument():
    """sum's dtype= dropped, or applied after the additions instead of before."""

    def f(a, b, c, d):
        return (
            torch.stack([a, b]).sum(0, dtype=torch.float32),
            torch.stack([c, d]).sum(0, dtype=torch.int32),
        )

    a = torch.tensor([60000.0, 2048.0, 1.0]).half()
    b = torch.tensor([50000.0, 1.0, 2.0]).half()
    return f, (a, b, torch.tensor([0.75, 1.5, -0.5]), torch.tensor([0.75, 2.5, -0.75]))


@case
def stacksum_bool_and_small_int():
    """sum widens bool and int8 to int64, whereas a chain of adds would OR or wrap."""

    def f(p, q, i, j):
        return torch.stack([p, q]).sum(0), torch.stack([i, j]).sum(0)

    return f, (
        torch.tensor([True, True, False]),
        torch.tensor([True, False, False]),
        torch.tensor([100, -100, 3], dtype=torch.int8),
        torch.tensor([90, -90, 4], dtype=torch.int8),
    )


@case
def stacksum_reshape_not_a_stack():
    """cat, reshape and sum with a stack's shapes, but the reduced axis is not the stacked one."""

    def f(a, b, c, d):
        return (torch.cat([a, b], dim=1).reshape(2, 4, 3).sum(0), torch.stack([c, d], dim=0).sum(1))

    return f, _randn((4, 3), (4, 3), (2, 3), (2, 3))


@case
def attn_nondefault_and_tensor_scale():
    """An absent, negative or per-head scale replaced by 1/sqrt(head_dim)."""

    def f(q, k, v, per_head):
        return (
            (q @ k.mT).softmax(-1) @ v,
            F.scaled_dot_product_attention(q, k, v, scale=-0.5),
            ((k @ q.mT) * per_head).softmax(-1) @ v,
        )

    return f, (*_qkv(), torch.tensor([0.1, 0.7]).view(2, 1, 1))


@case
def attn_causal_lq_ne_lk():
    """Top-left (is_causal) and bottom-right causal masks confused when Lq != Lk."""

    def f(q, k, v):
        keep = torch.arange(6)[None, :] <= torch.arange(3)[:, None] + 3
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v, attn_mask=keep),
        )

    return f, _qkv(lq=3, lk=6)


@case
def attn_bool_mask_polarity_broadcast():
    """True keeps in SDPA but drops in masked_fill; the mask also broadcasts over queries."""

    def f(q, k, v, mask):
        scores = (q @ k.mT / 4).masked_fill(mask, -INF)
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask), scores.softmax(-1) @ v

    rows = [[1, 1, 0, 0, 1], [0, 1, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 1, 1, 1]]
    return f, (*_qkv(lq=3, lk=5), torch.tensor(rows).bool().view(2, 2, 1, 5))


@case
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
    return f, (*_qkv(), keep)


@case
def attn_softmax_wrong_dim():
    """Fused as attention although the softmax runs over queries."""

    def f(q, k, v):
        return (q @ k.transpose(-2, -1) / 4).softmax(dim=-2) @ v

    return f, _qkv()


@case
def attn_weights_also_returned():
    """The probabilities are erased by the fusion although they are an output too."""

    def f(q, k, v):
        probs = (q @ k.mT / 4).softmax(-1)
        return probs @ v, probs

    return f, _qkv(lq=3, lk=5)


@case
def rms_eps_outside_sqrt():
    """x / (rms + eps) fused as x / sqrt(mean_square + eps); small rows expose it."""

    def f(x, w):
        return x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-6) * w

    x, w = _randn((3, 16), (16,))
    return f, (x * 1e-3, w)


@case
def rms_one_plus_weight_mixed_dtype():
    """The 1 in (1 + w) dropped, or the float32 gain and result rounded to bfloat16."""

    def f(x, w):
        h = x.float()
        return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * (1 + w.float())

    x, w = _randn((3, 16), (16,))
    return f, (x.bfloat16(), (w * 0.003).bfloat16())


@case
def rms_no_weight_variance_reused():
    """A norm with no weight to pass, whose mean square has a second user."""

    def f(x):
        mean_square = x.pow(2).mean(-1, keepdim=True)
        return x * torch.rsqrt(mean_square + 1e-6), mean_square.log()

    return f, _randn((3, 16))


@case
def rope_interleaved_vs_half():
    """Even/odd pairing lowered in half mode; even/odd slices joined by cat are neither mode."""

    def f(x, y, cos, sin):
        paired = torch.stack([-x[..., 1::2], x[..., 0::2]], dim=-1).flatten(-2)
        neither = torch.cat([-y[..., 1::2], y[..., 0::2]], dim=-1)
        return x * cos + paired * sin, y * cos + neither * sin

    angle = _angles(4, 8).repeat_interleave(2, dim=-1)
    return f, (*_randn((1, 2, 4, 16), (1, 2, 4, 16)), angle.cos(), angle.sin())


@case
def rope_partial_rotary():
    """The head size used as the rotary width when only the first channels rotate."""

    def f(x, cos, sin):
        turned = x[..., :8] * cos + torch.cat([-x[..., 4:8], x[..., :4]], dim=-1) * sin
        return torch.cat([turned, x[..., 8:]], dim=-1)

    angle = _angles(4, 4).repeat(1, 2)
    return f, (*_randn((1, 2, 4, 16)), angle.cos(), angle.sin())


@case
def gelu_wrong_constant():
    """A GELU-shaped expression accepted although one constant is off."""

    def f(x, y):
        return (
            0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.05 * x**3))),
            0.5 * y * (1 + torch.erf(y * 0.7)),
        )

    return f, (torch.linspace(-4, 4, 33), torch.linspace(-4, 4, 33))


@case
def gelu_erf_vs_tanh():
    """Both GELU forms lowered to one kernel; the flag shows it even at loose tolerances."""

    def f(x):
        exact, approx = F.gelu(x), F.gelu(x, approximate="tanh")
        return exact, approx, (approx - exact).abs().amax() > 1e-4

    return f, (torch.linspace(-4, 4, 33),)


@case
def ew_floor_trunc_remainder():
    """C-style / and % used for floor division and remainder of negatives."""

    def f(a, b, x, y):
        return (
            a // b,
            torch.div(a, b, rounding_mode="trunc"),
            a % b,
            torch.fmod(a, b),
            x // y,
            x % y,
        )

    return f, (
        torch.tensor([-9, 9, -9, 9, -8, 2**40 + 1]),
        torch.tensor([4, -4, -4, 4, 4, -3]),
        torch.tensor([-5.5, 5.5, 1.0]),
        torch.tensor([2.0, -2.0, 0.1]),
    )


@case
def ew_nan_in_max_clamp():
    """NaN in either operand lost by maximum, minimum, clamp or relu; fmax must lose it."""

    def f(x, y):
        return (
            torch.maximum(x, y) + 1,
            torch.minimum(x, y) * 2,
            x.clamp(-1, 1).neg(),
            x.relu() - 1,
            torch.fmax(x, y) + 1,
        )

    return f, (torch.tensor([NAN, 2.0, NAN, -3.0]), torch.tensor([1.0, NAN, NAN, INF]))


@case
def ew_scalar_and_0d_promotion():
    """Python scalars and 0-d tensors promoted as if they were dimensioned tensors."""

    def f(h, i, wide_0d, wide_1d, long_0d):
        return h * wide_0d, h * wide_1d, i + long_0d, i * 0.5, i / 2, i.clamp(min=0.5)

    return f, (
        torch.tensor([1.5, -2.0, 3.0]).half(),
        torch.tensor([-3, 0, 120], dtype=torch.int8),
        torch.tensor(2.0),
        torch.tensor([2.0]),
        torch.tensor(20),
    )


@case
def ew_zero_size():
    """An empty grid is launched, or a reduction over nothing is left uninitialised."""

    def f(empty, row):
        y = (empty + row).sigmoid() * 2
        return y, y.sum(0) + row, y.mean(0)

    return f, (torch.zeros(0, 4), *_randn((4,)))


@case
def imp_input_mutation():
    """Input write-backs lost or reordered, or an overlapping shift done in place."""

    def f(state, saved, ring):
        saved.copy_(state[:])
        state.mul_(-2)
        ring[:, 2:] = ring[:, :-2].clone()
        return state + saved

    return f, _randn((3, 4), (3, 4), (3, 6))


@case
def imp_buffer_mutation():
    """Mutated buffers frozen as constants; a non-persistent one is missing from state_dict."""

    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(4))
            self.register_buffer("calls", torch.zeros((), dtype=torch.long), persistent=False)

        def forward(self, x):
            before = self.total.clone()
            self.total.add_(x.sum(0))
            self.calls.add_(1)
            return before, self.total / self.calls

    return Tally().eval(), _randn((3, 4))


@case
def imp_output_aliasing():
    """No-op removal or CSE makes fresh outputs share storage, or views come back as copies."""

    def f(x, y):
        shared = y.exp()
        return x * 1, x.clone(), y.sin(), y.sin(), y, y[1:].t(), shared, shared

    return f, _randn((3, 4), (3, 4))


@case
def imp_inf_nan_literals():
    """inf and nan printed as bare names in generated code, or folded away."""

    def f(x):
        return (
            torch.where(x > 0, x, -INF).exp(),
            x.masked_fill(x < 0, NAN) + 1,
            x.clamp(max=INF) * 0,
            torch.maximum(x, torch.full_like(x, NAN)),
        )

    return f, (torch.tensor([-2.0, 0.0, 1.5, INF]),)


@case
def towers_one_feeds_another():
    """The last tower reads the first one's result, so they cannot share a call."""

    def f(xs, ws, last):
        parts = [x @ w for x, w in zip(xs, ws, strict=True)]
        return torch.cat([*parts, parts[0].clamp(-1, 1) @ last], 1)

    xs, ws, _ = _towers(10, torch.float16)
    return f, (xs, ws, ws[0].clone())


@case
def towers_bf16_bias():
    """The vendor op wants an fp32 bias beside bf16 operands."""

    def f(xs, ws, bs):
        return torch.cat([torch.addmm(b, x, w) for x, w, b in zip(xs, ws, bs, strict=True)], 1)

    return f, _towers(9, torch.bfloat16)


@case
def towers_mixed_layouts():
    """Some weights are transposed views and one input is; the vendor op takes neither mix."""

    def f(xs, ws):
        return torch.cat([x @ w for x, w in zip(xs, ws, strict=True)], 1)

    xs, ws, _ = _towers(18, torch.float16)
    xs[3] = xs[3].t().contiguous().t()
    return f, (xs, [w.t().contiguous().t() if i % 2 else w for i, w in enumerate(ws)])


@case
def masked_rows_hide_nan():
    """A row mask applied as a product lets NaN and inf through."""

    def f(x, m):
        return torch.cat(
            [torch.where(m, torch.zeros(4, 8), x[:, o : o + 8]) for o in (0, 24, 9)], 1
        )

    (x,) = _randn((4, 40))
    x[1], x[2] = NAN, INF
    return f, (x, torch.tensor([[False], [True], [True], [False]]))


@case
def stacksum_wide_accumulator():
    """The accumulator follows dtype= and the widest operand, not the first operand."""

    def f(a, b, c, h):
        return (
            torch.stack([a, b, c]).sum(0, dtype=torch.float64),
            torch.stack([h, a.double() + 1, c.double()]).sum(0),
        )

    return f, (torch.tensor([1e8]), torch.tensor([1.0]), torch.tensor([-1e8]), torch.ones(1).half())


@case
def ew_int64_stays_wide():
    """int64 arithmetic narrowed to int32 or float32 for speed."""

    def f(i):
        return i.long() * 100000 + 1, (torch.arange(4) * 2**30 + 1) % 7, (i + 2**24 + 1) // 3

    return f, (torch.tensor([100000, 1, -7], dtype=torch.int32),)


@case
def imp_view_after_fusion():
    """A view that is valid only for the strides that eager gives an intermediate."""

    def f(x, w):
        h = x.transpose(1, 2)
        y = (h * 2 + w).relu()
        return y.transpose(1, 2).view(2, -1), y

    return f, _randn((2, 3, 8), (3,))
