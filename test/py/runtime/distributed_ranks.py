"""What each of two gloo ranks runs. Only `test_distributed.py` starts these tests."""

import copy
import datetime
import os
import re

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
import transformers
from harness import Backend, Function, assert_close, export, without_fallbacks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import ascir
from examples import generate, tensor_parallel

RANK = int(os.environ["RANK"])
ASCEND, CPU = Backend("ascend910b"), Backend("cpu")
FUSED = {"matmul_all_reduce": 1}
operators = torch.ops._c10d_functional


@pytest.fixture(scope="module", autouse=True)
def world():
    store = dist.FileStore(os.environ["STORE"], 2)
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=2, timeout=patience)
    yield
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def own(*shape, dtype=torch.float16):
    """Other values on each rank."""
    return (torch.randn(2, *shape) / 2)[RANK].to(dtype)


def summed(x):
    return operators.wait_tensor(operators.all_reduce(x, "sum", dist.group.WORLD.group_name))


def collectives_in(compiled):
    source = without_fallbacks(compiled.source)
    return re.findall(r"(?:_c10d_functional\.|torch_npu\.(?=npu_mm_all))(\w+)", source)


def sharded_block(dtype):
    whole = tensor_parallel.Block().to(dtype)
    return whole, tensor_parallel.shard(copy.deepcopy(whole))


@pytest.mark.parametrize(
    ("backend", "dtype", "fused"), [(CPU, torch.float32, 0), (ASCEND, torch.bfloat16, 2)]
)
def test_a_sharded_block_equals_the_whole_also_when_saved(backend, dtype, fused, tmp_path):
    whole, part = sharded_block(dtype)
    x = torch.randn(2, 12, 64).to(dtype)
    compiled = backend.compile(export(part, x))
    assert compiled.report.applied["matmul_all_reduce"] == fused, compiled.report
    assert compiled.report.applied["add_rms_norm" if fused else "generated_kernel"], compiled.report
    apart = ["all_reduce_", "wait_tensor"]
    assert collectives_in(compiled) == (["npu_mm_all_reduce_base"] if fused else apart) * 2
    assert_close(compiled(x), whole(x))
    compiled.save(tmp_path / "rank")
    assert_close(ascir.load(tmp_path / "rank", simulate=bool(fused))(x), compiled(x), exact=True)


def test_the_example_runs(capsys):
    tensor_parallel.run("cpu")
    assert ("matmul_all_reduce" in capsys.readouterr().out) == (RANK == 0)


def assert_torch_compile_fuses(model, x, expected, times):
    programs = []
    options = {"target": "ascend910b", "simulate": True, "on_compile": programs.append}
    assert_close(torch.compile(model, backend="ascir", options=options)(x), expected)
    assert [program.report.applied["matmul_all_reduce"] for program in programs] == [times]


def test_torch_compile_fuses_a_sharded_block():
    whole, part = sharded_block(torch.bfloat16)
    x = torch.randn(2, 12, 64).bfloat16()
    assert_torch_compile_fuses(part, x, whole(x), times=2)


def test_torch_compile_fuses_a_dtensor_model():
    layers = torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16)
    model, x = torch.nn.Sequential(*layers).half(), torch.randn(2, 5, 16).half()
    expected = model(x)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
    assert_torch_compile_fuses(model, x, expected, times=1)


def test_a_write_to_a_frozen_dtensor_is_seen():
    layers = torch.nn.Linear(16, 32), torch.nn.Linear(32, 16)
    model, x = torch.nn.Sequential(*layers), torch.randn(5, 16)
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
    scaled = torch.compile(
        lambda x: model(x) * model[1].bias.to_local().exp(),
        backend="ascir",
        options={"freeze": True},
    )
    for _ in range(2):
        assert_close(scaled(x), model(x) * model[1].bias.to_local().exp())
        model[1].bias.add_(1)


def test_a_tp_plan_keeps_the_fusions_of_a_decoding_step():
    folder = os.path.join(os.path.dirname(os.environ["STORE"]), "llama")
    generate.small_llama().half().save_pretrained(folder)  # Only the first rank writes.
    dist.barrier()
    os.environ["WORLD_SIZE"], os.environ["LOCAL_RANK"] = "2", str(RANK)
    load, steps = transformers.AutoModelForCausalLM.from_pretrained, []
    split = {"distributed_config": transformers.DistributedConfig(tp_size=2)}
    for model in (load(folder), load(folder, **split)):
        expected, graphs = generate.generate(model, "static"), []
        options = {"target": "ascend910b", "simulate": True, "on_compile": graphs.append}
        options["freeze"] = True
        model.forward = torch.compile(model.forward, backend="ascir", options=options)
        got = generate.generate(model, "static")
        assert_close(*(torch.stack(x.logits).half() for x in (got, expected)))  # It widens them.
        steps.append(graphs[-1])
    rules = ("merge_projections", "rope", "cache_write", "attention", "rms_norm", "swiglu")
    for step in steps:
        assert [step.report.applied[rule] for rule in rules] == [4, 4, 2, 2, 5, 2], step.report
    assert collectives_in(steps[1]).count("all_reduce_") == 2 * 2 + 1  # One is the embedding's.


@pytest.mark.parametrize(
    "layer",
    [
        pytest.param(lambda x, w, b: summed(F.linear(x, w, b)), id="bias on each rank"),
        pytest.param(lambda x, w, b: summed(x @ w.t() + b), id="bias added before"),
        pytest.param(lambda x, w, b: summed(F.linear(x, w)) + b, id="bias added after"),
        pytest.param(lambda x, w, b: summed(F.linear(x, w)).add_(b), id="bias added in place"),
        pytest.param(lambda x, w, b: summed(x[..., :4] + F.linear(x, w, b)), id="residual"),
        pytest.param(lambda x, w, b: summed(F.linear(x, w) + x[0, :, :1]), id="broadcast addend"),
        pytest.param(lambda x, w, b: summed(F.linear(x[None], w, b)), id="rank 4"),
        pytest.param(lambda x, w, b: summed(x.flatten(0, 1).mm(w.t()).view(2, 8, 4)), id="flat"),
        pytest.param(lambda x, w, b: summed(x.bmm(w.t().expand(2, 8, 4))), id="repeated weight"),
        pytest.param(lambda x, w, b: summed(F.linear(x.mT, w)), id="transposed input"),
    ],
)
def test_each_spelling_is_fused_and_equals_eager(layer):
    ASCEND.check(layer, own(2, 8, 8), own(4, 8), own(4), applied=FUSED)


def test_a_residual_on_one_rank_leaves_both_fused():
    def layer(x, w):
        total = x @ w + x if RANK == 0 else x @ w
        dist.all_reduce(total)
        return total

    compiled = ASCEND.check(layer, own(3, 8), own(8, 8), applied=FUSED)
    assert compiled.report.launches_after == 1


@pytest.mark.parametrize("unfused", [(None, 0), (0, 1)], ids=["one rank", "each another"])
def test_ranks_that_fuse_differently_all_raise(unfused):
    def layers(x, w):
        for number in range(2):
            product = x @ w
            x = summed(product.neg() if number == unfused[RANK] else product)
        return x

    x, w = own(3, 8), own(8, 8)
    compiled = ASCEND.compile(export(layers, x, w))
    for _ in range(2):
        with pytest.raises(ascir.AscirError, match="were compiled differently"):
            compiled(x, w)


def test_a_rank_that_fuses_nothing_raises_too_but_waits_for_none():
    def layer(x, w):
        return summed(x @ w)

    x, w = own(3, 8), own(8, 4)
    compiled = ASCEND.compile(export(layer, x, w), disable=list(FUSED) * RANK)
    with pytest.raises(ascir.AscirError, match=r"fuses \[1\]"):
        compiled(x, w)
    assert_close((compiled if RANK else layer)(x, w), layer(x, w))


def test_a_rank_with_an_empty_shard_fuses_too():
    x, w = own(3, 8)[:, : 8 * RANK].clone(), own(8, 4)[: 8 * RANK].clone()
    ASCEND.check(lambda x, w: summed(x @ w), x, w, applied=FUSED)


def test_symbolic_rows_outside_the_contract_are_summed_apart():
    def layer(x, w):
        return summed(x @ w)

    w, dynamic = own(8, 4), ({0: torch.export.Dim("rows")}, None)
    compiled = ASCEND.check(layer, own(5, 8), w, dynamic=dynamic, applied=FUSED)
    for rows in (0, 1, 2):
        ASCEND.compare(compiled, layer, own(rows, 8), w)


def test_the_product_moves_to_its_collective_and_no_collective_moves():
    def layer(x, w):
        product = x @ w
        first = summed(x)
        pending = operators.all_reduce(product, "sum", "0")
        last = operators.wait_tensor(operators.broadcast(w, 1, "0"))
        return first, operators.wait_tensor(pending), last

    compiled = ASCEND.check(layer, own(3, 8), own(8, 4), applied=FUSED)
    started = [name for name in collectives_in(compiled) if name != "wait_tensor"]
    assert started == ["all_reduce", "npu_mm_all_reduce_base", "broadcast"]


@pytest.mark.filterwarnings("ignore::FutureWarning")  # The new names are not in torch 2.9.
@pytest.mark.parametrize("backend", [CPU, ASCEND])
def test_each_collective_runs_between_kernels(backend):
    def exchange(x):
        world, y = dist.group.WORLD, (x * 2).relu()
        results = (
            functional.all_gather_tensor(y, 0, world),
            functional.all_gather_tensor(y, 1, world),
            functional.reduce_scatter_tensor(y, "sum", 0, world),
            functional.all_to_all_single(y, [2, 2], [2, 2], world),
            functional.broadcast(y, 1, world),
            functional.all_reduce(y.t(), "max", world),
            *functional.all_reduce_coalesced([x, y], "sum", world),
        )
        dist.barrier()
        return [(result + 1).relu() for result in results]

    compiled = backend.check(exchange, own(4, 6, dtype=torch.float32))
    assert compiled.report.applied["generated_kernel"] >= 2, compiled.report


def test_a_kernel_waits_for_an_input_that_is_still_in_flight():
    x = own(64, 64, dtype=torch.float32)
    compiled = CPU.compile(export(lambda x: (x * 2 + 1).relu(), x))
    assert compiled.report.applied["generated_kernel"] == 1
    pending = functional.all_reduce(x, "sum", dist.group.WORLD)
    assert_close(compiled(pending), (summed(x) * 2 + 1).relu())


def test_in_place_collectives_are_writes():
    def exchange(x, state):
        before = state * 2
        total = operators.wait_tensor(operators.all_reduce_(state, "sum", "0"))
        doubled = total * 2
        state.add_(1)  # The wait's result is this tensor too.
        dist.all_reduce(x)
        return (before + 1).relu(), (doubled + 1).relu(), x + 1

    CPU.check(exchange, own(4, 6, dtype=torch.float32), own(4, 6, dtype=torch.float32))


def test_a_view_sees_the_sum_and_a_strided_target_keeps_its_layout():
    def exchange(x):
        y = x * 2
        row = y[0]
        dist.all_reduce(y)
        return row + 1, (x.t() * 2).copy_(summed(x)).as_strided((4,), (1,))

    CPU.check(exchange, own(4, 4, dtype=torch.float32))


def test_collectives_are_not_merged_dropped_or_run_at_load():
    class Counted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(own(4, dtype=torch.float32))

        def forward(self, x):
            summed(x)
            return summed(x) + summed(x) + summed(self.weight)

    compiled = CPU.check(Counted(), own(4, dtype=torch.float32))
    assert compiled.source.partition("def forward")[2].count("all_reduce.default") == 4


def test_a_collective_inside_control_flow_is_fused():
    def layer(flag, x, w):
        return torch.cond(flag, lambda x, w: summed(x @ w), lambda x, w: x @ w, (x, w))

    ASCEND.check(layer, torch.tensor(True), own(3, 8), own(8, 4), applied=FUSED)


def test_verify_sees_the_fused_call():
    program = export(lambda x, w: summed(x @ w), own(3, 8), own(8, 4))
    result = ascir.verify(program, target="ascend910b", simulate=True, expect=FUSED)
    assert result.ok, result


@pytest.mark.parametrize("width", [16, 600], ids=["one graph", "a graph for each bucket"])
def test_data_parallel_training(width):
    layers = (torch.nn.Linear(width, width), torch.nn.RMSNorm(width), torch.nn.Linear(width, width))
    models = [model := Function(torch.nn.Sequential(*layers)), copy.deepcopy(model)]
    ours, eager = map(DistributedDataParallel, models)
    programs = []
    torch._dynamo.reset()
    compiled = torch.compile(ours, backend="ascir", options={"on_compile": programs.append})
    with torch.enable_grad():
        for rows in (4, 4, 6):
            x = own(rows, width, dtype=torch.float32)
            for run in (compiled, eager):
                run(x).square().mean().backward()
            assert_close(*([p.grad for p in model.parameters()] for model in models))
    assert sum(program.report.applied["rms_norm"] for program in programs) == 2
    assert (len(programs) == 4) == (width == 16)
