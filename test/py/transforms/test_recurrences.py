"""ascir's own operators, as kernels and in PyTorch, against loops over tokens in f64."""

import pytest
import torch
import torch.nn.functional as F
from harness import export

import ascir
from ascir.runtime import recurrences
from ascir.runtime.recurrences import causal_conv, delta_rule, selective_scan
from benchmarks.launches import count_launches

TOKENS = torch.export.Dim("tokens", max=256)
NEAR = {torch.float32: 2e-6, torch.float16: 4e-4, torch.bfloat16: 3e-3}
"""Little more than one rounding of the result."""


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual.cpu().double() - expected).norm() < NEAR[actual.dtype] * expected.norm()


def check(backend, function, reference, make, lengths, kernels=True):
    """Each function takes a state that it overwrites. One program must serve all the lengths."""
    example = make(lengths[0])
    dynamic = tuple({1: TOKENS} if x.shape[1:2] == lengths[:1] else None for x in example)
    program = export(function, *example, dynamic=dynamic if lengths[1:] else None)
    compiled = backend.compile(program, kernels=kernels)
    assert compiled.report.applied.get("recurrence", 0) == kernels, compiled.report
    assert ("torch.ops.ascir" in compiled.source) != kernels and not (
        kernels and "copy_" in compiled.source
    )
    for length in lengths:
        given = make(length)
        expected, last = reference(*(x.double() for x in given))
        state, *rest = backend.place(given)
        assert_near(compiled(state, *rest), expected)
        assert_near(state, last)
    return compiled


def kept(state, results):
    state.copy_(results[1])
    return results[0]


def delta_loop(state, q, k, v, g, beta, scale, eps):
    if eps is not None:
        q, k = (x / (x.square().sum(-1, keepdim=True) + eps).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q * scale, k))
    g, results = g if g.dim() == 4 else g[..., None], []
    for n in range(v.shape[1]):
        state, update = state * g[:, n, :, :, None].exp(), v[:, n]
        if beta is not None:
            update = (update - (state * k[:, n, :, :, None]).sum(-2)) * beta[:, n, :, None]
        state = state + k[:, n, :, :, None] * update[:, :, None]
        results.append((state * q[:, n, :, :, None]).sum(-2))
    return torch.stack(results, 1), state


def gated_layer(rule, key, value, resumes):
    """Qwen3.5's spelling, with every operand a slice of one projection."""

    def layer(state, x, rate, bias):
        q, k, v, a, b = x.split([key, key, 2 * value, 2, 2], -1)
        q, k, v = q[:, :, None], k[:, :, None], v.unflatten(-1, (2, value))
        wide = torch.promote_types(x.dtype, torch.float32)
        g, beta = rate * F.softplus(a.to(wide) + bias), 2 * b.sigmoid()
        if rule is delta_loop:
            return rule(state if resumes else 0 * state, q, k, v, g, beta, key**-0.5, 1e-6)
        return kept(state, rule(state if resumes else None, q, k, v, g, beta, key**-0.5, 1e-6))

    return layer


@pytest.mark.parametrize(
    ("key", "value", "dtype", "resumes", "lengths"),
    [
        (128, 128, torch.bfloat16, True, (1,)),
        (128, 128, torch.bfloat16, False, (65,)),
        (24, 40, torch.float32, True, (1,)),
        (48, 40, torch.float32, True, (7, 1, 64, 130)),
        (16, 16, torch.float16, False, (7, 128)),
    ],
)
def test_the_delta_rule_takes_its_gates_and_its_state(backend, key, value, dtype, resumes, lengths):
    def make(length):
        x = torch.randn(2, length, 2 * key + 2 * value + 4).to(dtype)
        # One head forgets at once, past what the vendor's operator allows, and one hardly does.
        return torch.randn(2, 2, key, value), x, torch.tensor([-16, -0.01]), torch.randn(2)

    layers = (gated_layer(rule, key, value, resumes) for rule in (delta_rule, delta_loop))
    source = check(backend, *layers, make, lengths).source
    assert "softplus" not in source and "sigmoid" not in source
    assert ("tl.dot" in source) == (backend.target != "cpu" and lengths != (1,))


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("form", ["by channel", "without beta", "equal keys"])
def test_other_forms_of_the_delta_rule(backend, form, kernels):
    def make(length):
        (q, k, v), beta = torch.randn(3, 1, length, 2, 16), torch.rand(1, length, 2)
        k = k[:, :1] + 1e-3 * k if form == "equal keys" else k
        g = -0.1 * torch.rand(q.shape if form == "by channel" else beta.shape)
        return torch.randn(1, 2, 16, 16), q.clone(), k.clone(), v.clone(), g, beta

    def arguments(*given):
        return (*given[:-1], None, 0.5, None) if form == "without beta" else (*given, 0.5, 1e-6)

    def function(*given):
        return kept(given[0], delta_rule(*arguments(*given)))

    check(backend, function, lambda *x: delta_loop(*arguments(*x)), make, (5, 66), kernels)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("channels", "taps", "resumes", "lengths"),
    [(1100, 4, True, (1,)), (24, 3, True, (5, 70)), (24, 4, False, (5, 1, 2, 64, 66))],
)
def test_a_causal_convolution(backend, channels, taps, resumes, lengths, kernels):
    def make(length):
        shapes = (2, taps, channels), (2, length, channels + 8), (taps, channels), (channels,)
        return tuple(torch.randn(shape).half() for shape in shapes)

    def function(state, x, weight, bias):
        return kept(state, causal_conv(state if resumes else None, x[..., 8:], weight, bias, True))

    def reference(state, x, weight, bias):
        whole = torch.cat([state * resumes, x[..., 8:]], 1)
        y = F.conv1d(whole[:, 1:].mT, weight.T[:, None], bias, groups=channels)
        return F.silu(y.mT), whole[:, -taps:]

    check(backend, function, reference, make, lengths, kernels)


@pytest.mark.parametrize(("resumes", "kernels"), [(True, True), (False, True), (True, False)])
def test_a_selective_scan(backend, resumes, kernels):
    def make(length):
        x, b, c = (torch.randn(2, length, n).half() for n in (130, 6, 6))
        return torch.randn(2, 130, 6), x, torch.rand(x.shape).half(), -torch.rand(130, 6), b, c

    def function(state, *rest):
        return kept(state, selective_scan(state if resumes else None, *rest))

    def reference(state, x, dt, a, b, c):
        state, results = state * resumes, []
        for given, step, into, out_of in zip(*(y.unbind(1) for y in (x, dt, b, c)), strict=True):
            state = state * (step[..., None] * a).exp() + (step * given)[..., None] * into[:, None]
            results.append(torch.einsum("bdn,bn->bd", state, out_of))
        return torch.stack(results, 1), state

    check(backend, function, reference, make, (5, 1, 9), kernels)


@pytest.mark.parametrize("use", ["returned", "kept elsewhere", "read between"])
def test_a_state_is_overwritten_only_where_the_program_does_so(backend, use):
    def function(state, other, x, weight):
        y, last = causal_conv(state, x, weight, None, False)
        seen = state + 1
        if use != "returned":
            (other if use == "kept elsewhere" else state).copy_(last)
        return y + seen[:, :1], last if use == "returned" else seen

    given = (torch.randn(shape) for shape in ((2, 4, 8), (2, 4, 8), (2, 3, 8), (4, 8)))
    backend.check(function, *given, applied={"recurrence": 1})


def test_keys_may_be_normalised_without_an_epsilon(ascend):
    def function(x, gate):
        return delta_rule(None, x, x, x, -gate, gate, 0.25, 0.0)

    given = torch.randn(1, 20, 1, 16), torch.rand(1, 20, 1)
    ascend.check(function, *given, applied={"recurrence": 1})


def test_a_user_of_the_output_still_reads_the_first_state(backend):
    def function(state, x, weight):
        y, last = causal_conv(state, x, weight, None, False)
        seen = state * y
        state.copy_(last)
        return seen

    given = (torch.randn(shape) for shape in ((2, 4, 8), (2, 1, 8), (4, 8)))
    backend.check(function, *given, applied={"recurrence": 1})


@pytest.mark.parametrize("tokens", [1, 128])
@pytest.mark.parametrize("form", ["causal_conv", "delta_rule", "by channel", "selective_scan"])
def test_the_report_counts_the_launches_of_an_operator_in_pytorch(form, tokens):
    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.bfloat16)

    x, heads, each = zeros(1, tokens, 32), zeros(1, tokens, 2, 16), zeros(1, tokens, 2)
    state, options = torch.zeros(1, 2, 16, 16), (0.1, 1e-6)
    given = {
        "causal_conv": (zeros(1, 4, 32), x, zeros(4, 32), None, True),
        "delta_rule": (
            state,
            heads[:, :, :1],
            heads[:, :, :1],
            heads,
            each.float(),
            each,
            *options,
        ),
        "by channel": (state, heads, heads, heads, heads.float(), each, *options),
        "selective_scan": (None, x, x, torch.zeros(32, 2), each, each),
    }[form]
    name = "delta_rule" if form == "by channel" else form
    program = export(lambda *args: getattr(recurrences, name)(*args), *given)
    report = ascir.compile(program, "ascend310p", simulate=True).report
    calls = count_launches(lambda: getattr(recurrences, f"_{name}")(*given))
    assert report.launches_after == calls.total()
