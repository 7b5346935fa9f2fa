import copy
import functools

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


@functools.cache
def ranker_for_any_batch():
    model, args = ranker.ranker(8, torch.float16)
    return model, export(model, *args, dynamic=batched(*args))


@functools.cache
@torch.no_grad()
def batch_and_scores(rows):
    model, _ = ranker_for_any_batch()
    # A table of its own for each of 4096 rows would take longer to fill than to test.
    table = torch.randn(rows + ranker.COLUMNS).half().as_strided((rows, ranker.COLUMNS), (1, 1))
    dense = [torch.randn(rows, size).half() for size in model.towers.sizes]
    args = (table, torch.rand(rows, 1) < 0.3, dense)
    return args, model(*args)


def test_one_compile_of_the_ranker_serves_any_batch(backend):
    compiled = backend.compile(ranker_for_any_batch()[1])
    assert compiled.report.applied["slice_concat"] == 3
    assert compiled.report.applied["stack_sum"] == 4
    assert compiled.report.applied["grouped_matmul"] == (
        3 if "ascend" in backend.target.lower() else 0
    )
    # The interpreter is slow. At 700 rows there are already more tiles of 16 than vector cores.
    largest = 700 if backend.is_simulated else 4096
    for rows in (2, 37) if backend == Backend("cuda") else (2, 37, largest):
        args, scores = batch_and_scores(rows)
        with torch.no_grad():
            assert_close(compiled(*backend.place(args)), scores)


@pytest.mark.parametrize("name", zoo.ZOO)
@torch.no_grad()
def test_zoo_in_fp32_on_cpu(name):
    model, args, kwargs = zoo.build(name)
    program = torch.export.export(model, args, kwargs)
    assert_round_trips(ascir.import_program(program))
    result, expected = ascir.compile(program)(*args, **kwargs), model(*args, **kwargs)
    assert type(result) is type(expected)
    assert_close(result, expected)


@functools.cache
def in_bf16(name):
    """The program, its inputs, the result in fp32, eager's error against that, and the model."""
    model, args, kwargs = zoo.build(name, torch.bfloat16)
    wide = torch.nn.Module.to(copy.deepcopy(model), torch.float32)
    golden = wide(*converted(args, torch.float32), **converted(kwargs, torch.float32))
    program = torch.export.export(model, args, kwargs)
    return program, args, kwargs, golden, relative_error(model(*args, **kwargs), golden), model


@pytest.mark.parametrize("backend", ["ascend", "cuda"], indirect=True)
@pytest.mark.parametrize("name", zoo.ZOO)
@torch.no_grad()
def test_zoo_in_bf16_is_as_close_to_fp32_as_eager(name, backend):
    program, args, kwargs, golden, eagers_error, _ = in_bf16(name)
    result = backend.compile(program)(*backend.place(args), **backend.place(kwargs))
    assert relative_error(result, golden) <= 1.25 * eagers_error
