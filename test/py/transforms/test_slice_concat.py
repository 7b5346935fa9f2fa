import functools

import pytest
import torch
from harness import Backend, batched, export

from benchmarks.launches import count_launches

PLAN = [(3, 100), (500, 17), (900, 256), (1, 1), (1501, 63)]


def gather(x, plan=PLAN):
    return torch.cat([x[:, offset : offset + width] for offset, width in plan], -1)


def masked(x, y, m):
    parts = [
        torch.where(m, torch.zeros_like(x[:, :5]), x[:, :5]),
        y,
        x[:, 9:20].masked_fill(m.expand(-1, 11), 0),
        x.narrow(1, 30, 3),
        torch.where(m.view(-1)[:, None], 0.0, y),
    ]
    return torch.cat(parts, 1)


def random_bits(*shape, dtype):
    size = torch.empty(0, dtype=dtype).element_size()
    return torch.randint(256, (*shape[:-1], shape[-1] * size), dtype=torch.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_copies_every_bit_pattern(backend, dtype):
    x = random_bits(37, 2000, dtype=dtype)
    compiled = backend.compile(export(gather, x))
    assert compiled.report.applied["slice_concat"] == 1
    assert torch.equal(
        compiled(backend.place(x)).cpu().view(torch.uint8), gather(x).view(torch.uint8)
    )


@pytest.mark.parametrize("decomposed", [False, True])
def test_masked_and_bare_segments_mix_at_any_batch(backend, decomposed):
    def inputs(rows):
        x, y = torch.randn(rows, 40).bfloat16(), torch.randn(rows, 7).bfloat16()
        x[::2], y[1::3] = torch.nan, -0.0
        return x, y, torch.rand(rows, 1) < 0.5

    model = torch.nn.Module()
    model.forward = masked  # torch 2.9 cannot decompose a guarded program that takes *args.
    program = export(model, *inputs(6), dynamic=batched(*inputs(6)))
    compiled = backend.compile(program.run_decompositions() if decomposed else program)
    assert compiled.report.applied["slice_concat"] == 1
    assert compiled.report.launches_after == 1
    for rows in (0, 1, 6, 301):
        backend.compare(compiled, masked, *inputs(rows), exact=True)


def test_a_column_mask_of_the_same_size_is_no_row_mask(backend):
    def by_column(x, m):
        columns = m.reshape(1, 4).expand(4, 4)
        return torch.cat([torch.where(columns, 0.0, x[:, o : o + 4]) for o in (0, 5)], 1)

    m = torch.tensor([[True], [False], [False], [True]])
    backend.check(by_column, torch.randn(4, 12), m, exact=True, applied={"slice_concat": 0})


def test_split_pieces_in_another_order(backend):
    def shuffled(x):
        a, b, c = x.split([3, 4, 5], 1)
        return torch.cat([c, a, x.sin()[:, :2], b, a], 1)

    backend.check(shuffled, torch.randn(5, 12), applied={"slice_concat": 2})


def test_reads_a_wider_table_in_place():
    compiled = Backend("ascend910b").check(
        gather, torch.randn(8, 2000), applied={"slice_concat": 1}
    )
    window = torch.randn(8, 5000)[:, 1000:3000]
    assert torch.equal(compiled(window), gather(window))
    assert count_launches(lambda: compiled(window)) == {"triton kernel": 1}


EXTREMES = {
    "200 segments": [(7 * i, 1 + i % 5) for i in range(200)],
    "width 1": [(3 * i, 1) for i in range(200)],
    "100000 columns": [(1, 100_000), (0, 99_999), (5, 3)],
    "odd widths": [(i, 1000 - i) for i in range(4)],
}


@functools.cache
def exported_extreme(name):
    """Export costs more than compiling, so the backends share it."""
    x = torch.empty(3, 100_001).half()
    return export(lambda x: gather(x, EXTREMES[name]), x, dynamic=batched(x))


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes_are_one_short_kernel(backend, name):
    compiled, x = backend.compile(exported_extreme(name)), torch.randn(3, 100_001).half()
    backend.compare(compiled, lambda x: gather(x, EXTREMES[name]), x, exact=True)
    assert compiled.report.applied["slice_concat"] >= 1
    assert compiled.report.launches_after == 1
    assert compiled.source.count("tl.store") <= 3


def test_32_sources_and_4_masks(backend):
    def wide(xs, ms):
        return torch.cat(
            [torch.where(ms[i % 4], 0.0, x[:, i : i + 70]) for i, x in enumerate(xs)], 1
        )

    xs, ms = list(torch.randn(32, 50, 128).half()), list(torch.rand(4, 50, 1) < 0.5)
    backend.check(wide, xs, ms, exact=True, applied={"slice_concat": 1, "generated_kernel": 1})


@pytest.mark.parametrize("target", ["cpu", "ascend910b"])
def test_offsets_past_2_to_the_31(target):
    # Untouched pages take no memory.
    x = torch.empty(2**32 + 2**30, dtype=torch.int8).view(5, 2**30)
    plan = [(0, 8), (2**30 - 8, 8), (2**29, 8)]
    for offset, width in plan:
        x[:, offset : offset + width] = torch.randint(100, (5, width))
    for cut in (lambda x: gather(x, plan), lambda x: gather(x.view(5, 2, -1)[3:, 1], plan[:1] * 2)):
        compiled = Backend(target).compile(export(cut, x))
        assert compiled.report.applied["generated_kernel"] == (
            cut(x).shape[0] == 5 or target != "cpu"
        )
        assert torch.equal(compiled(x), cut(x))
