import pytest
import torch
import torch.nn.functional as F
from harness import Backend, batched
from torch import nn

from benchmarks.launches import count_launches


def llama(x, w):
    h = x.float()
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def gemma(x, w):
    h = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 3e-4)
    return (h * (1.0 + w.float())).type_as(x)


RMS = {
    "llama": llama,
    "gemma": gemma,
    "divided": lambda x, w: x / torch.sqrt(1e-6 + (x * x).mean(2, keepdim=True)) * w,
    "regrouped": lambda x, w: ((x.square().mean(-1, True) + 0.5) ** -0.5 * w) * x,
    "summed": lambda x, w: w * x / ((x**2).sum(-1, True) / x.shape[-1] + 1e-6).sqrt(),
    "no weight": lambda x, w: x * (x.pow(2).mean(-1, True) + 1e-6).sqrt().reciprocal(),
    "called": lambda x, w: F.rms_norm(x, x.shape[-1:], w, 1e-3),
    "called bare": lambda x, w: F.rms_norm(x * 1e-4, x.shape[-1:]) * (1 + w),
    "two axes": lambda x, w: F.rms_norm(x, x.shape[1:], w.expand(x.shape[1:])),
}
NOT_RMS = {
    "eps outside": lambda x, w: x / (x.pow(2).mean(-1, True).sqrt() + 0.1) * w,
    "other axis": lambda x, w: x * torch.rsqrt(x.pow(2).mean(1, True) + 1e-6) * w,
    "other tensor": lambda x, w: x * torch.rsqrt((x + 1).pow(2).mean(-1, True) + 1e-6),
    "sum of squares": lambda x, w: x * torch.rsqrt(x.pow(2).sum(-1, True) + 1e-6),
    "cubes": lambda x, w: x * torch.rsqrt(x.pow(3).mean(-1, True) + 50),
    "lossy detour": lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, True).half().float() + 1e-6),
}


def hidden(dtype=torch.float32, width=40):
    return torch.randn(3, 5, width).to(dtype), (torch.randn(width) * 0.3).to(dtype)


@pytest.mark.parametrize("name", RMS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_rms_norm(backend, name, dtype):
    x, w = hidden(dtype)
    compiled = backend.check(RMS[name], x, w, dynamic=(*batched(x), None), applied={"rms_norm": 1})
    backend.compare(compiled, RMS[name], x[:0], w)


@pytest.mark.parametrize("name", NOT_RMS)
def test_what_resembles_rms_norm_keeps_its_values(ascend, name):
    ascend.check(NOT_RMS[name], *hidden(), applied={"rms_norm": 0})


class Block(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm = norm
        for parameter in norm.parameters():
            nn.init.normal_(parameter)

    def forward(self, x, y):
        total = x + y
        return self.norm(total), total


@pytest.mark.parametrize("target", ["ascend910b", "ascend310p"])
@pytest.mark.parametrize(
    ("rule", "norm"),
    [
        ("add_rms_norm", lambda: nn.RMSNorm(40, 1e-4)),
        ("add_rms_norm", lambda: nn.RMSNorm(40, elementwise_affine=False)),
        ("add_layer_norm", lambda: nn.LayerNorm(40, 1e-3)),
        ("add_layer_norm", lambda: nn.LayerNorm(40, bias=False)),
    ],
)
def test_the_residual_add_joins_the_vendors_norm(target, rule, norm):
    args = (hidden(torch.float16)[0], hidden(torch.float16)[0])
    compiled = Backend(target).check(Block(norm()).half(), *args, applied={rule: 1})
    assert count_launches(lambda: compiled(*args)) == {f"npu::npu_{rule}": 1}


def test_a_broadcast_residual_goes_to_a_kernel(backend):
    args = (torch.randn(3, 5, 40), torch.randn(5, 40))
    applied = {"add_layer_norm": 0, "generated_kernel": 1}
    assert backend.check(Block(nn.LayerNorm(40)), *args, applied=applied).report.launches_after == 1


def test_the_vendors_rms_norm_takes_rows_as_they_are_stored():
    x, w = hidden(torch.bfloat16)
    compiled = Backend("ascend910b").check(llama, x.transpose(0, 1), w, applied={"rms_norm": 1})
    assert count_launches(lambda: compiled(x.transpose(0, 1), w)) == {"npu::npu_rms_norm": 1}


@pytest.mark.parametrize(
    ("target", "count"), [("ascend910b", 1), ("ascend310p", 1), ("ascend910_93", 0)]
)
@pytest.mark.parametrize("affine", [True, False])
def test_group_norm_silu(target, count, affine):
    model = nn.Sequential(nn.GroupNorm(4, 16, 1e-3, affine), nn.SiLU()).half()
    Backend(target).check(
        model, torch.randn(2, 16, 5, 3).half(), applied={"group_norm_silu": count}
    )


@pytest.mark.parametrize("shape", [(3, 40), (3, 1, 40), (3, 5, 40)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_modulation_and_gated_residual_share_a_kernel(backend, shape, dtype):
    def block(x, y, gate, scale, shift):
        gate, scale, shift = (z[:, None] if z.dim() == 2 else z for z in (gate, scale, shift))
        x = x + gate * y
        return (shift + F.layer_norm(x.float(), (40,), eps=1e-4) * (scale.float() + 1)).to(dtype), x

    args = (hidden(dtype)[0], hidden(dtype)[0], *(torch.randn(3, *shape) * 0.3).to(dtype))
    applied = {"ada_layer_norm": 1, "gated_residual": 1, "generated_kernel": 1}
    assert backend.check(block, *args, applied=applied).report.launches_after == 1


REDUCTIONS = {
    "softmax": lambda x: (x * 2).softmax(-1),
    "sum": lambda x: (x * x).sum(-1),
    "mean": lambda x: x - x.mean(-1, keepdim=True),
    "amax": lambda x: x.amax(-1) - x.amin(-1),
    "any": lambda x: (x > 2).any(-1),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("width", [2, 33, 4096, 100_000])
@pytest.mark.parametrize("backend", ["ascend", "cpu"], indirect=True)
def test_row_reductions_of_any_width(backend, name, width):
    x = torch.randn(3, width)
    x[1, -1], x[2, 0] = torch.nan, -torch.inf
    assert backend.check(REDUCTIONS[name], x).report.launches_after == 1


def test_a_symbolic_row_length(backend):
    def normalised(x):
        return (x - x.mean(-1, keepdim=True)).softmax(-1)

    dynamic = ({0: torch.export.Dim("rows"), 1: torch.export.Dim("length")},)
    compiled = backend.check(
        normalised, torch.randn(3, 9), dynamic=dynamic, applied={"generated_kernel": 1}
    )
    for shape in ((1, 1), (5, 700)):
        backend.compare(compiled, normalised, torch.randn(shape))


@pytest.mark.parametrize("width", [1024, 3072, 8192])
def test_wide_modulation_fits_on_chip(ascend, width):
    def block(x, y, gate, scale, shift):
        x = x + gate * y
        return F.layer_norm(x, (width,)) * (1 + scale) + shift, x

    args = (*torch.randn(2, 1, 3, width).half(), *(torch.randn(3, 1, 1, width) * 0.1).half())
    ascend.check(block, *args, applied={"ada_layer_norm": 1, "generated_kernel": 1})


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 24), nn.Embedding(9, 24)
        self.norm = nn.LayerNorm(24)

    def forward(self, words, places):
        return self.norm(self.words(words) + self.places(places))


def test_lookups_join_their_norm_and_never_read_outside_their_table(backend):
    words, places = torch.randint(50, (3, 7)), torch.arange(7, dtype=torch.int32)
    compiled = backend.check(Embeddings(), words, places, applied={"generated_kernel": 1})
    assert compiled.report.launches_after == 1
    for outside in (50, -1, 2**40):
        words[1, 2] = outside
        with pytest.raises(IndexError, match="out of range"):
            compiled(*backend.place((words, places)))
