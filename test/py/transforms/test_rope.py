import pytest
import torch
from harness import Backend, batched, export


def half(x, angle):
    cos, sin = (torch.cat([t, t], -1).to(x.dtype) for t in (angle.cos(), angle.sin()))
    a, b = x.chunk(2, -1)
    return sin * torch.cat([-b, a], -1) + x * cos


def by_unbind(x, angle):
    cos, sin = (t.repeat_interleave(2, -1) for t in (angle.cos(), angle.sin()))
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (x.float() * cos + torch.stack([-b, a], -1).flatten(-2).float() * sin).to(x.dtype)


def by_writes(x, angle):
    a, b, out = x[..., 0::2], x[..., 1::2], torch.empty_like(x)
    out[..., 1::2] = a * angle.sin() + angle.cos() * b
    out[..., 0::2] = a * angle.cos() - b * angle.sin()
    return out


def by_complex(x, angle):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return (
        torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(3).type_as(x)
    )


def pairwise_halves(x, angle):
    (a, b), cos, sin = x.float().chunk(2, -1), angle.cos(), angle.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def partial(x, angle):
    return torch.cat([half(x[..., :8], angle[:, :4]), x[..., 8:]], -1)


def inputs(dtype=torch.float32, batch=2):
    return torch.randn(batch, 3, 5, 24).to(dtype), torch.randn(5, 12)


@pytest.mark.parametrize(
    "function", [half, by_unbind, by_writes, by_complex, pairwise_halves, partial]
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_each_spelling(backend, function, dtype):
    x, angle = inputs(dtype)
    compiled = backend.check(function, x, angle, dynamic=(*batched(x), None), applied={"rope": 1})
    backend.compare(compiled, function, *inputs(dtype, batch=7))


@pytest.mark.parametrize("function", [half, by_unbind, by_writes])
def test_the_decomposed_spelling(ascend, function):
    args = inputs()
    compiled = ascend.compile(export(function, *args).run_decompositions())
    assert compiled.report.applied["rope"] == 1
    ascend.compare(compiled, function, *args)


def test_the_complex_spelling_keeps_a_rounding_to_bf16(backend):
    def rounded(x, angle):
        return by_complex(x.bfloat16().float(), angle)

    backend.check(rounded, *inputs(torch.float16), applied={"rope": 1})


class WithTables(torch.nn.Module):
    def __init__(self, function, length=5):
        super().__init__()
        self.function = function
        self.register_buffer("angle", torch.randn(length, 12))

    def forward(self, x):
        return self.function(x, self.angle)


@pytest.mark.parametrize("function", [half, by_unbind])
def test_the_vendors_operator_runs_within_its_limits_and_aten_beyond(function):
    x = torch.randn(2, 5, 3, 24).transpose(1, 2)
    model = WithTables(function)
    compiled = Backend("ascend910b").check(model, x, dynamic=batched(x), applied={"rope": 1})
    assert "npu_rotary_mul" in compiled.source and compiled.report.launches_after == 1
    Backend("ascend910b").compare(compiled, model, torch.randn(1001, 3, 5, 24))


def test_tables_that_may_be_scaled_never_reach_the_vendors_operator(ascend):
    def given(x, cos, sin):
        return x * cos + torch.cat([-x[..., 12:], x[..., :12]], -1) * sin

    compiled = ascend.check(given, inputs()[0], *torch.randn(2, 5, 24) * 3, applied={"rope": 1})
    assert "npu_rotary_mul" not in compiled.source and compiled.report.launches_after == 1
