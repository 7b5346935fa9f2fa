import functools

import pytest
import torch
from harness import batched, export

SPELLINGS = {
    "stack": lambda parts: torch.stack(parts).sum(0),
    "inner axis": lambda parts: torch.stack(parts, -2).sum(1, keepdim=True),
    "unsqueezes": lambda parts: torch.cat([x.unsqueeze(0) for x in parts]).sum(0),
    "reshaped cat": lambda parts: torch.cat(parts).view(len(parts), -1, 9).sum(0),
    "wider result": lambda parts: torch.stack(parts).sum(0, dtype=torch.float32),
}


def slices(x, count, width=9):
    return [x[:, 5 * i : 5 * i + width] for i in range(count)]


@functools.cache
def exported_pool(spelling, count, width, dtype, decomposed=False):
    """The function and its program. Export costs more than compiling, so the backends share it."""

    def pool(x):
        return SPELLINGS[spelling](slices(x, count, width))

    x = torch.randn(4, 5 * count + width, dtype=dtype)
    program = export(pool, x, dynamic=batched(x))
    return pool, program.run_decompositions() if decomposed else program


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("decomposed", [False, True])
def test_is_one_kernel_at_any_batch(backend, spelling, decomposed):
    pool, program = exported_pool(spelling, 6, 9, torch.float16, decomposed)
    compiled = backend.compile(program)
    assert compiled.report.applied["stack_sum"] == 1
    assert compiled.report.launches_after == 1
    for rows in (2, 133):
        backend.compare(compiled, pool, torch.randn(rows, 5 * 6 + 9).half())


def test_28_fp16_operands_are_within_an_ulp_of_eager(backend):
    def pool(x):
        return torch.stack(slices(x, 28)).sum(0)

    x = torch.randn(64, 160).half()
    compiled = backend.check(pool, x, applied={"stack_sum": 1})
    exact, eager = pool(x.float()), pool(x)
    ulp = torch.nextafter(eager.abs(), torch.tensor(torch.inf).half()).float() - eager.abs().float()
    error = (compiled(backend.place(x)).cpu().float() - exact).abs()
    assert (error <= (eager.float() - exact).abs() + ulp).all()


def test_two_pools_and_their_product_share_a_kernel(backend):
    def crossed(x):
        return torch.stack(slices(x, 2)).sum(0) * torch.stack(slices(x[:, 20:], 7)).sum(0)

    backend.check(crossed, torch.randn(5, 80), applied={"stack_sum": 2, "generated_kernel": 1})


@pytest.mark.parametrize("width", [1, 33, 5000])
def test_64_summands(backend, width):
    pool, program = exported_pool("stack", 64, width, torch.bfloat16)
    compiled = backend.compile(program)
    backend.compare(compiled, pool, torch.randn(3, 5 * 64 + width).bfloat16())
    assert compiled.report.applied["stack_sum"] == 1
    assert compiled.report.launches_after == 1
    assert compiled.source.count("tl.load") <= 3


def test_64_separate_summands(backend):
    parts = list(torch.randn(64, 70, 300).half())
    compiled = backend.check(
        lambda parts: torch.stack(parts).sum(0), parts, applied={"stack_sum": 1}
    )
    assert compiled.report.launches_after == 2


def test_a_narrower_dtype_rounds_each_operand_first(backend):
    def pool(a, b):
        return torch.stack([a, b]).sum(0, dtype=torch.float16)

    a, b = torch.tensor([2049.0, 1.0]), torch.tensor([-2048.0, 1e-4])
    backend.check(pool, a, b, exact=True, applied={"stack_sum": 1})
