import pytest
import torch
from harness import Backend, assert_close, assert_round_trips, batched, export

import ascir
from benchmarks.launches import count_launches
from benchmarks.measure import converted, relative_error
from benchmarks.workloads import ranker, zoo


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("build", "before", "after"),
    [(ranker.features, 155, 1), (ranker.towers, 81, 4), (ranker.ranker, 241, 9)],
)
def test_launches_of_the_ranker(build, before, after, dynamic):
    model, args = build(200, torch.float16)
    compiled = Backend("ascend910b").check(
        model, *args, dynamic=batched(*args) if dynamic else None
    )
    assert count_launches(lambda: model(*args)).total() == compiled.report.launches_before == before
    assert (
        count_launches(lambda: compiled(*args)).total() == compiled.report.launches_after == after
    )


def test_one_compile_of_the_ranker_serves_any_batch(backend):
    model, args = ranker.ranker(8, torch.float16)
    compiled = backend.compile(export(model, *args, dynamic=batched(*args)))
    assert compiled.report.applied["slice_concat"] == 3
    assert compiled.report.applied["stack_sum"] == 4
    assert compiled.report.applied["grouped_matmul"] == (
        3 if "ascend" in backend.target.lower() else 0
    )
    for rows in (2, 37) if backend == Backend("cuda") else (2, 37, 4096):
        # A table of its own for each of 4096 rows would take longer to fill than to test.
        table = torch.randn(rows + ranker.COLUMNS).half().as_strided((rows, ranker.COLUMNS), (1, 1))
        args = (table, torch.rand(rows, 1) < 0.3, ranker.towers(rows, torch.float16)[1][0])
        with torch.no_grad():
            assert_close(compiled(*backend.place(args)), model(*args))


@pytest.mark.parametrize("name", zoo.ZOO)
@torch.no_grad()
def test_zoo_in_fp32_on_cpu(name):
    model, args, kwargs = zoo.build(name)
    program = torch.export.export(model, args, kwargs)
    assert_round_trips(ascir.import_program(program))
    result, expected = ascir.compile(program)(*args, **kwargs), model(*args, **kwargs)
    assert type(result) is type(expected)
    assert_close(result, expected)


@pytest.mark.parametrize("name", zoo.ZOO)
@pytest.mark.parametrize("backend", ["ascend", "cuda"], indirect=True)
@torch.no_grad()
def test_zoo_in_bf16_is_as_close_to_fp32_as_eager(name, backend):
    model, args, kwargs = zoo.build(name, torch.bfloat16)
    compiled = backend.compile(torch.export.export(model, args, kwargs))
    result, eager = compiled(*backend.place(args), **backend.place(kwargs)), model(*args, **kwargs)
    wide = torch.nn.Module.to(model, torch.float32)
    golden = wide(*converted(args, torch.float32), **converted(kwargs, torch.float32))
    assert relative_error(result, golden) <= 1.25 * relative_error(eager, golden)
