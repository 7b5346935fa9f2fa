"""Collectives. What needs two real ranks is in `distributed_ranks.py`."""

import contextlib
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import Backend, assert_close, assert_round_trips, export, run_passes
from rank_pool import LOOPBACK, world_of

import ascir
from ascir.runtime import collectives
from ascir.runtime.simulation.contracts import ContractError
from ascir.runtime.simulation.operators import simulated_torch_npu

ASCEND, CPU = Backend("ascend910b"), Backend("cpu")
operators = torch.ops._c10d_functional


@pytest.mark.slow
def test_two_gloo_ranks(tmp_path):
    cases = Path(__file__).with_name("distributed_ranks.py")
    shared = {
        "STORE": str(tmp_path / "store"),
        **LOOPBACK,
        "OMP_NUM_THREADS": "1",
    }
    logs = [tmp_path / f"rank{rank}.log" for rank in range(2)]
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, log in enumerate(logs):
            options = (
                "-xq",
                "--tb=short",
                "--show-capture=no",
                "-p",
                "no:cacheprovider",
                f"--basetemp={tmp_path / str(rank)}",
            )
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *options, cases],
                env=os.environ | shared | {"RANK": str(rank)},
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        statuses = [process.wait(600) for process in ranks]
    assert statuses == [0, 0], "\n".join(log.read_text() for log in logs)


def halves(*shape):
    return torch.randn(shape).half()


def row_parallel(x, w):
    return operators.wait_tensor(operators.all_reduce(x @ w, "sum", "0"))


@pytest.mark.parametrize("backend", [CPU, ASCEND])
def test_compiling_needs_no_group_and_calling_names_the_missing_one(backend):
    x, w = halves(3, 8), halves(8, 4)
    compiled = backend.compile(export(row_parallel, x, w))
    with pytest.raises(ascir.AscirError, match=r"group '0'.*init_process_group"):
        compiled(x, w)
    for _ in range(2):  # It holds on to no group that has been destroyed.
        with world_of(2):
            assert_close(compiled(x, w), x @ w)


@pytest.mark.parametrize(
    ("size", "name", "message"),
    [(4, "0", "exported for 4 ranks in process group '0', not 2"), (2, "7", "'7', which this")],
)
def test_another_group_than_at_export_is_an_error(size, name, message):
    def gather(x):
        return operators.wait_tensor(operators.all_gather_into_tensor(x, size, name))

    compiled = CPU.compile(export(gather, halves(3)))
    with world_of(2), pytest.raises(ascir.AscirError, match=message):
        compiled(halves(3))


def test_a_group_must_have_the_members_that_it_had(tmp_path):
    def total(x):
        return operators.wait_tensor(operators.all_reduce(x, "sum", "1"))

    program, x = export(total, halves(3)), halves(3)
    without_group = CPU.compile(program)
    with world_of(3):
        dist.new_group([0, 1])
        CPU.compile(program).save(tmp_path)
        assert_close(ascir.load(tmp_path)(x), x)
        with pytest.raises(ascir.AscirError, match="its members are not known"):
            without_group(x)
    with world_of(3):
        dist.new_group([0, 2])
        with pytest.raises(ascir.AscirError, match=r"ranks \[0, 1\] in .* '1', not \[0, 2\]"):
            ascir.load(tmp_path)(x)


def test_a_model_that_asks_for_its_rank_runs_on_no_other():
    def shifted(x):
        return operators.wait_tensor(operators.all_reduce(x + dist.get_rank(), "sum", "0"))

    with world_of(2):
        compiled = CPU.compile(export(shifted, x := halves(3)))
    with world_of(2, rank=1), pytest.raises(ascir.AscirError, match="is that of rank 0"):
        compiled(x)


def test_three_ranks_run_apart_and_are_told():
    x, w = halves(3, 8), halves(8, 4)
    compiled = ASCEND.compile(export(row_parallel, x, w))
    with world_of(3), pytest.warns(UserWarning, match="it has 3 ranks, not 1, 2, 4 or 8"):
        assert_close(compiled(x, w), x @ w)


def test_the_communicator_is_hccls_and_lies_on_one_host(monkeypatch):
    hccl = types.SimpleNamespace(get_hccl_comm_name=lambda rank: f"hccl_{rank}")
    monkeypatch.setattr(collectives, "backend_of", lambda group, device_type: hccl)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with world_of(8):
        near = dist.new_group([0, 1])
        assert collectives.hcom(near.group_name) == "hccl_0"
        assert collectives.group_of_hcom("hccl_0") is near
        with pytest.warns(UserWarning, match="it spans 2 hosts"):
            assert not collectives.can_fuse("0")


def test_a_receive_is_refused_since_export_loses_its_wait():
    def receive(x):
        received = torch.empty(3)
        dist.recv(received, 1)
        return x + received * 2

    with world_of(2), pytest.raises(ascir.AscirError, match="outside the compiled part"):
        CPU.compile(export(receive, torch.ones(3)))


def test_fused_and_lowered_text_round_trips():
    program = export(row_parallel, halves(3, 8), halves(8, 4))
    for passes in (["optimize"], ["optimize", "lower"]):
        module, remarks = run_passes(program, *passes)
        assert [remark.rule for remark in remarks if remark.applied] == ["matmul_all_reduce"]
        assert_round_trips(module)


@pytest.mark.parametrize(
    ("complaint", "changes"),
    [
        ("A3 does not have it", {"series": "A3"}),
        ("1, 2, 4 or 8 ranks, not 16", {"ranks": 16}),
        ("rank 2 or 3", {"x1": halves(1, 1, 3, 8)}),
        ("x2 must be a matrix", {"x2": halves(8)}),
        ("not torch.float32", {"x1": torch.ones(3, 8)}),
        ("the dtypes differ", {"bias": torch.ones(4)}),
        ("K differs", {"x2": halves(7, 4)}),
        ("must not be empty", {"x1": halves(0, 8)}),
        ("transposed view", {"x1": halves(8, 3).t()}),
        ("below 2^31", {"x1": halves(1, 8).expand(2**31, 8)}),
        ("the bias must be [N]", {"bias": halves(1, 4)}),
        ("the result's shape", {"x3": halves(4)}),
        ("'reduce_op' is not simulated", {"reduce_op": "max"}),
    ],
)
def test_a_call_outside_the_contract_is_refused(complaint, changes):
    arguments = {"x1": halves(3, 8), "x2": halves(8, 4), "hcom": "0"} | changes
    operator = simulated_torch_npu(arguments.pop("series", "A2")).npu_mm_all_reduce_base
    with world_of(arguments.pop("ranks", 2)), pytest.raises(ContractError) as refusal:
        operator(**arguments)
    assert complaint in str(refusal.value)
