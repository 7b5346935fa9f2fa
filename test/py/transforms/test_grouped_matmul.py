import pytest
import torch
from harness import Backend, batched, export

from ascir.transforms.grouped_matmul import FuseGroupedMatmul, evenly
from benchmarks.launches import count_launches
from benchmarks.measure import relative_error
from benchmarks.workloads.ranker import Towers


def towers(count, dtype=torch.float16, rows=6):
    model = Towers(count, width=16).to(dtype).eval()
    return model, [torch.randn(rows, size, dtype=dtype) for size in model.sizes]


def operands(count):
    """Small integers keep every half-precision product exact."""
    shapes = ((6, 16), (16, 8), (8,))
    return [[torch.randint(-1, 2, shape).half() for _ in range(count)] for shape in shapes]


def products(xs, ws):
    return torch.cat([x @ w for x, w in zip(xs, ws, strict=True)], 1)


@pytest.mark.parametrize(
    ("members", "calls"),
    [(8, [8]), (32, [32]), (33, [17, 16]), (64, [32, 32]), (80, [27, 27, 26]), (100, [25] * 4)],
)
def test_uses_the_fewest_calls_evenly_filled(members, calls):
    groups = evenly(list(range(members)), FuseGroupedMatmul.max_groups)
    assert list(map(len, groups)) == calls


@pytest.mark.parametrize(("members", "calls"), [(16, 1), (80, 3)])
def test_is_as_accurate_as_separate_matmuls(ascend, members, calls):
    model, inputs = towers(members, rows=64)
    compiled = ascend.check(model, inputs, applied={"grouped_matmul": calls})
    assert relative_error(compiled(ascend.place(inputs)), model(inputs)) < 1e-4


def test_takes_the_decomposed_spelling(ascend):
    model, inputs = towers(9)
    compiled = ascend.compile(export(model, inputs).run_decompositions())
    assert compiled.report.applied["grouped_matmul"] == 1
    ascend.compare(compiled, model, inputs)


def test_keeps_the_order_of_interleaved_buckets(ascend):
    def mixed(xs, ws, bs):
        members = enumerate(zip(xs, ws, bs, strict=True))
        return torch.cat([x @ w + b if i % 2 else x @ w for i, (x, w, b) in members], 1)

    compiled = ascend.check(mixed, *operands(20), exact=True, applied={"grouped_matmul": 2})
    assert compiled.source.count("bias=") == 1


def test_a_member_with_another_user_stays(ascend):
    def reused(xs, ws):
        parts = [x @ w for x, w in zip(xs, ws, strict=True)]
        return torch.cat(parts, 1), parts[3] * 2

    compiled = ascend.check(reused, *operands(16)[:2], exact=True, applied={"grouped_matmul": 1})
    assert "15 matmuls in one call" in [remark.message for remark in compiled.report.remarks]


def test_a_bf16_bias_is_widened_once_at_load():
    model, inputs = towers(8, torch.bfloat16)
    compiled = Backend("ascend910b").check(model, inputs, applied={"grouped_matmul": 1})
    assert count_launches(lambda: compiled(inputs)) == {
        "npu::npu_grouped_matmul": 1,
        "aten::cat": 1,
    }


def test_one_compile_serves_any_batch_even_an_empty_one(ascend):
    model, inputs = towers(8)
    compiled = ascend.check(model, inputs, dynamic=batched(inputs), applied={"grouped_matmul": 1})
    for rows in (0, 1, 37):
        ascend.compare(compiled, model, towers(8, rows=rows)[1])


def test_takes_other_strides_than_at_export(ascend):
    xs, ws, _ = operands(8)
    compiled = ascend.check(products, xs, ws, applied={"grouped_matmul": 1})
    xs[1], ws[2] = (x.t().contiguous().t() for x in (xs[1], ws[2]))
    ascend.compare(compiled, products, xs, ws, exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_towers_stay_separate_on_310p_and_still_run(dtype):
    Backend("ascend310p").check(*towers(8, dtype), applied={"grouped_matmul": 0})
