"""Generated kernels, function by function and view by view."""

import functools
import os
import re
import sys

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, refusals

from ascir.runtime import c_library

EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-4, -3e-8, 20.0, -20.0, 100.0, -100.0, 60000.0, 1e-40]
FLOATS = [torch.float16, torch.bfloat16, torch.float32]

EXACT = [
    *(torch.add, torch.sub, torch.mul, torch.div, torch.rsub),
    *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge),
    *(torch.logical_and, torch.logical_or, torch.logical_xor),
    lambda x, y: -x,
    lambda x, y: x.abs() + y.floor() * x.ceil(),
    lambda x, y: (x + 0.1) * 0.1 / 0.3 - 1e-3,
    lambda x, y: 1 - x * x.square(),
    lambda x, y: torch.where((x > 0.1) & ~(y == 1), x, -0.0),
    lambda x, y: x.masked_fill(y < 0, -torch.inf),
    lambda x, y: (y > x).to(x.dtype) * 3,
    lambda x, y: (x.float() * 3.3).to(x.dtype).half().bfloat16(),
    lambda x, y: F.leaky_relu(x, 0.2),
]
CLOSE = [
    *(torch.maximum, torch.minimum),
    lambda x, y: x.clamp(-1, 0.5) + y.relu() + F.hardtanh(x) + x.clamp(min=y),
    *(
        lambda x, y, f=f: f(x)
        for f in (
            *(torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal, torch.erf),
            *(torch.sin, torch.cos, torch.sigmoid, torch.tanh, F.silu, F.softplus),
        )
    ),
    # Eager's own GELU of an infinity is NaN or not, by the length of its vectors.
    lambda x, y: F.gelu(x.clamp(-1e4, 1e4)),
    lambda x, y: F.gelu(x.clamp(-1e4, 1e4), approximate="tanh"),
    lambda x, y: x**3,
]


def awkward_pairs(dtype):
    values = torch.tensor([*EDGES, torch.inf, -torch.inf, torch.nan])
    x, y = (
        torch.cat([torch.cartesian_prod(values, values), torch.randn(761, 2) * 3])
        .to(dtype)
        .unbind(1)
    )
    return x.contiguous(), y.contiguous()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("functions", [EXACT, CLOSE], ids=["exact", "close"])
def test_functions_on_awkward_values(backend, dtype, functions):
    def each(x, y):
        # The copy makes each function part of a chain, and so of a kernel.
        return [function(x, y).clone() for function in functions]

    # Devices may divide approximately and flush subnormals, so only the CPU is held to the bit.
    exact = functions is EXACT and backend.device == "cpu"
    compiled = backend.check(each, *awkward_pairs(dtype), exact=exact)
    lacks_some = backend.target == "cpu" and functions is CLOSE
    left_to_aten = {"log", "softplus", "sin", "cos"} if lacks_some else set()
    assert set(re.findall(r"aten\.(\w+)", compiled.source)) - {"clone"} == left_to_aten
    assert compiled.source.count("aten.clone") == len(left_to_aten)


@pytest.mark.parametrize("function", [torch.exp, torch.erf, torch.tanh, torch.sigmoid])
def test_own_vector_math_is_within_three_ulps(function):
    x = torch.cat([torch.linspace(-87, 88, 200_001), torch.logspace(-30, 1, 100_000)])
    compiled = Backend("cpu").check(
        lambda x: function(x).clone(), x, applied={"generated_kernel": 1}
    )
    exact = function(x.double())
    assert ((compiled(x) - exact).abs() <= 3 * 2**-23 * exact.abs()).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_conversions_are_exact(backend, dtype):
    every = torch.arange(2**16).to(torch.int16).view(dtype)
    neighbours = (every.float()[:-1] + every.float()[1:]) / 2
    ties = torch.cat(
        [neighbours, neighbours * (1 + 2**-22), torch.tensor([65519.9, 65520, 3.4e38])]
    )
    for x, wanted in ((every, torch.float32), (ties, dtype)):
        backend.check(
            lambda x, to=wanted: x.to(to).clone(), x, exact=True, applied={"generated_kernel": 1}
        )


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers_wrap(backend, dtype):
    limits = torch.iinfo(dtype)
    x = torch.tensor([limits.min, limits.max, 0, 1, 100], dtype=dtype)

    def wrapping(x, y):
        return (
            torch.maximum(torch.add(x * y, y, alpha=3) - 7, -x),
            (x + 1 > x) | (y == 0),
            x * 0.5 + 1,
        )

    compiled = backend.check(wrapping, x, x.flip(0), exact=True)
    is_scalar_there = "ascend" in backend.target.lower() and dtype is not torch.int32
    assert bool(refusals(compiled, "generated_kernel")) == is_scalar_there
    assert is_scalar_there or "aten." not in compiled.source


VIEWS = {
    "broadcast": lambda x: x[:, :1] * x[..., :1] + x[0, 0, 0],
    "transposed operand": lambda x: x[..., :6] + x[..., 6:].transpose(1, 2) * 2,
    "merged heads": lambda x: (x.transpose(1, 2) * 2 + 1).reshape(x.shape[0], -1),
    "split heads": lambda x: (x + 1).unflatten(2, (3, 4)).transpose(1, 2).contiguous(),
    "steps": lambda x: (x[:, 1::2, ::5] - 1)[:, 1:] * 2,
    "rotate half": lambda x: x * 2 + torch.cat([-x[..., 6:], x[..., :6]], -1),
    "interleave": lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) + x,
    "cat of rows": lambda x: torch.cat([x + 1, x.new_full((2, 6, 12), 3), x * 2]).neg(),
    "cat under reshape": lambda x: torch.cat([x[..., :5] + 1, x[..., 5:]], 2).flatten(1) * 2,
    "slice of cat": lambda x: torch.cat([x + 1, x * 2], 2)[..., 7:20:3] + 1,
    "repeat": lambda x: (x + 1)[:, :, None].expand(-1, -1, 2, -1).flatten(1, 2),
    "odd columns, twice": lambda x: torch.cat([x[..., 1:9:2].relu(), x[..., 1:9:2] * 2], -1) * 0.5,
    "two interleaved sources": lambda x: -torch.stack([x[..., :8], x[..., 4:]], -1),
    "to a scalar": lambda x: x[0, 1, 2] * x[1, 2, 3] + 1,
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_fold_into_one_kernel(backend, name):
    function, dynamic = VIEWS[name], ({0: torch.export.Dim("batch", min=3)},)
    for options in ({}, {"dynamic": dynamic}):
        compiled = backend.check(function, torch.randn(4, 6, 12), exact=True, **options)
        assert compiled.report.applied["generated_kernel"] == compiled.report.launches_after == 1
    backend.compare(compiled, function, torch.randn(12, 6, 35).permute(2, 1, 0), exact=True)


def test_a_reshape_that_is_not_affine_becomes_an_input(backend):
    def scrambled(x):
        return (x.t() + 1).contiguous().view(4, 15)[:, 1:8] * 2 + 1

    backend.check(scrambled, torch.randn(10, 6), exact=True, applied={"generated_kernel": 2})


def test_a_long_chain_is_split(backend):
    def chain(x):
        for step in range(200):
            x = x * 0.999 + step
        return x

    compiled = backend.check(chain, torch.randn(40), exact=backend.device == "cpu")
    assert 2 <= compiled.report.applied["generated_kernel"] == compiled.report.launches_after <= 12


def test_channels_last_stays_so(backend):
    x = torch.randn(2, 8, 5, 5).to(memory_format=torch.channels_last)
    args = (x, torch.randn(8, 1, 1))
    compiled = backend.check(lambda x, b: (x + b).relu(), *args, applied={"generated_kernel": 1})
    assert compiled(*backend.place(args)).stride() == x.stride()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("rows", "helpers"), [(2, 0), (1001, 2)])
def test_threads_share_the_work_if_there_is_enough(request, rows, helpers):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    function, x = VIEWS["rotate half"], torch.randn(rows, 67, 12)
    compiled = Backend("cpu").check(function, x, exact=True, applied={"generated_kernel": 1})
    x = torch.randn_like(x)  # No freed memory holds the result for this one.
    c_library._end_idle_threads()
    before = set(os.listdir("/proc/self/task"))
    result = compiled(x)
    assert len(set(os.listdir("/proc/self/task")) - before) == helpers
    assert torch.equal(result, function(x))


def test_a_loop_of_many_strided_loads_is_left_scalar():
    def pool(x, count):
        return torch.stack([x[:, 5 * i : 5 * i + 1] for i in range(count)]).sum(0)

    x = torch.randn(300, 200)
    few, many = (Backend("cpu").check(functools.partial(pool, count=n), x) for n in (4, 40))
    assert "omp simd" in few.source and "omp simd" not in many.source


def test_a_large_temporary_is_overwritten_but_an_input_or_a_shared_value_is_not():
    def activate(x, w):
        shared = w @ x
        return (x @ w).relu(), x.relu(), shared.relu(), shared

    compiled = Backend("cpu").check(activate, *torch.randn(2, 200, 200))
    assert compiled.source.count("aten.relu_") == 1


def test_kernels_that_differ_only_in_the_name_of_a_size_are_built_once():
    def function(x, y):
        return x.relu() * 2, y.relu() * 2

    x, y = torch.randn(3, 8), torch.randn(5, 8)
    dynamic = tuple({0: torch.export.Dim(name)} for name in ("rows", "others"))
    compiled = Backend("cpu").check(
        function, x, y, dynamic=dynamic, applied={"generated_kernel": 2}
    )
    assert compiled.source.count("library.kernel(") == 1
