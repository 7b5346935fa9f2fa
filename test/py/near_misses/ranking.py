"""Near misses of slice-concat, grouped matmul and stack-sum."""

import torch
import torch.nn.functional as F

from near_misses.inputs import INF, NAN, randn, towers


def slicecat_negative_and_oob_bounds():
    """Slice bounds used without wrapping negatives and clamping to the axis."""

    def f(x):
        return torch.cat([x[:, 1:-2], x[:, -40:2], x[:, 5:90], x[:, -3:]], dim=-1)

    return f, randn((3, 7))


def slicecat_not_the_identity():
    """Pieces that add up to the base's width are taken for the base itself."""

    def f(x, y):
        a, b, tail = x.split(3, dim=1)  # widths 3, 3, 2
        return torch.cat([b, a, tail], 1), torch.cat([y[:, 0::2], y[:, 1::2]], 1)

    return f, randn((2, 8), (2, 8))


def slicecat_nan_under_mask():
    """Pieces selected by multiplying with a 0/1 mask, so unselected NaN and inf leak."""

    def f(x, y):
        return torch.cat([x[:, :3], y[:, 3:]], dim=1)

    x, y = randn((2, 6), (2, 6))
    x[:, 3:] = NAN
    y[:, :3] = INF
    return f, (x, y)


def slicecat_negative_zero_fill():
    """-0.0 becomes +0.0 when masked pieces are added or the fill is taken for zero."""

    def f(x):
        out = torch.cat([x[:, :2], x.new_full((2, 2), -0.0), x[:, 3:]], dim=1)
        return out, out.reciprocal()

    return f, (torch.tensor([[-0.0, 1.0, 2.0, 0.0], [4.0, 0.0, 5.0, -0.0]]),)


def slicecat_noncontiguous_inputs():
    """A kernel that assumes dense rows reads transposed, offset or expanded inputs wrongly."""

    def f(a, b, c):
        return torch.cat([a[:, 1:4], b[:, :2], c[:, 2:]], dim=1)

    a, b, c = randn((5, 4), (5, 11), (1, 5))
    return f, (a.t(), b[1:, 1::2], c.expand(4, 5))


def gmm_dependent_matmuls():
    """Matmuls put in one group although one consumes another's result."""

    def f(x, y, w0, w1, w2):
        first = x @ w0
        return torch.cat([first, y @ w1, first.tanh() @ w2], dim=0)

    return f, randn((4, 8), (4, 8), (8, 8), (8, 8), (8, 8))


def gmm_bias_not_a_row():
    """A full, column, 0-d, Python or output-enlarging addend taken for a per-column bias."""

    def f(x, one_row, w0, w1, w2, w3, w4, full, column, zero_d):
        parts = [x @ w0 + full, x @ w1 + column, x @ w2 + zero_d, x @ w3 + 1.5, one_row @ w4 + full]
        return torch.cat(parts, dim=0)

    return f, randn((4, 8), (1, 8), *[(8, 4)] * 5, (4, 4), (4, 1), ())


def gmm_alpha_beta():
    """alpha or beta dropped; with beta=0 the bias is ignored even when it is NaN."""

    def f(x, w0, w1, w2, b, poison):
        parts = [
            torch.addmm(b, x, w0, beta=0.5, alpha=-2.0),
            torch.add(x @ w1, b, alpha=3),
            torch.addmm(poison, x, w2, beta=0),
        ]
        return torch.cat(parts, dim=0)

    return f, (*randn((3, 8), (8, 4), (8, 4), (8, 4), (4,)), torch.full((4,), NAN))


def gmm_transposed_square_weights():
    """One layout assumed for a group whose square weights are only partly transposed."""

    def f(x, w0, w1, w2, w3):
        return torch.cat([x @ w0, x @ w1.t(), F.linear(x, w2), x @ w3], dim=0)

    x, w0, w1, w2, w3 = randn((3, 8), *[(8, 8)] * 4)
    return f, (x, w0, w1, w2, w3.t())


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


def stacksum_reshape_not_a_stack():
    """cat, reshape and sum with a stack's shapes, but the reduced axis is not the stacked one."""

    def f(a, b, c, d):
        return (torch.cat([a, b], dim=1).reshape(2, 4, 3).sum(0), torch.stack([c, d], dim=0).sum(1))

    return f, randn((4, 3), (4, 3), (2, 3), (2, 3))


def towers_one_feeds_another():
    """The last tower reads the first one's result, so they cannot share a call."""

    def f(xs, ws, last):
        parts = [x @ w for x, w in zip(xs, ws, strict=True)]
        return torch.cat([*parts, parts[0].clamp(-1, 1) @ last], 1)

    xs, ws, _ = towers(10, torch.float16)
    return f, (xs, ws, ws[0].clone())


def towers_bf16_bias():
    """The vendor op wants an fp32 bias beside bf16 operands."""

    def f(xs, ws, bs):
        return torch.cat([torch.addmm(b, x, w) for x, w, b in zip(xs, ws, bs, strict=True)], 1)

    return f, towers(9, torch.bfloat16)


def towers_mixed_layouts():
    """Some weights are transposed views and one input is; the vendor op takes neither mix."""

    def f(xs, ws):
        return torch.cat([x @ w for x, w in zip(xs, ws, strict=True)], 1)

    xs, ws, _ = towers(18, torch.float16)
    xs[3] = xs[3].t().contiguous().t()
    return f, (xs, [w.t().contiguous().t() if i % 2 else w for i, w in enumerate(ws)])


def masked_rows_hide_nan():
    """A row mask applied as a product lets NaN and inf through."""

    def f(x, m):
        return torch.cat(
            [torch.where(m, torch.zeros(4, 8), x[:, o : o + 8]) for o in (0, 24, 9)], 1
        )

    (x,) = randn((4, 40))
    x[1], x[2] = NAN, INF
    return f, (x, torch.tensor([[False], [True], [True], [False]]))


def stacksum_wide_accumulator():
    """The accumulator follows dtype= and the widest operand, not the first operand."""

    def f(a, b, c, h):
        return (
            torch.stack([a, b, c]).sum(0, dtype=torch.float64),
            torch.stack([h, a.double() + 1, c.double()]).sum(0),
        )

    return f, (torch.tensor([1e8]), torch.tensor([1.0]), torch.tensor([-1e8]), torch.ones(1).half())
