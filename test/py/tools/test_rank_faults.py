"""What the ranks of one artifact do together, and how they fail."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from harness import export
from pretrained_models import error_of, greedy, save_tokenizer, saved
from rank_pool import LOOPBACK, alike_on_ranks, on_ranks

import ascir
from ascir.tools.cli import main

pytestmark = pytest.mark.slow
ONE_LAYER = {"num_hidden_layers": 1, "eos_token_id": None}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    saved(folder := tmp_path_factory.mktemp("ranks"), "Llama", **ONE_LAYER)
    save_tokenizer(folder)
    flags = "--tensor-parallel=2", "--max-batch=2", "--max-length=24", "-o", str(folder / "split")
    assert main(["compile", "--from-pretrained", str(folder / "model"), *flags]) == 0
    return folder


def two_layers():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4))


def messages(count, job, *given):
    results = on_ranks(count, job, *given)
    assert all(isinstance(x, ascir.AscirError) for x in results), results
    return list(map(str, results))


def _sample(artifact):
    return ascir.load(artifact).generate([[5, 6]], do_sample=True, top_k=0, max_new_tokens=12)


def test_ranks_with_other_seeds_sample_the_same_tokens(folder):
    assert len(alike_on_ranks(2, _sample, folder / "split").unique()) > 4


def _load_own(artifacts):
    return ascir.load(artifacts[dist.get_rank()]).generate([[5]], max_new_tokens=1)


def test_a_rank_opens_no_other_ranks_weights(folder, tmp_path):
    files = json.loads((folder / "split/manifest.json").read_text())["sharding"]["weights"]
    copies = [shutil.copytree(folder / "split", tmp_path / str(rank)) for rank in range(2)]
    for copy, other in zip(copies, files[::-1], strict=True):
        (copy / other["file"]).unlink()
    alike_on_ranks(2, _load_own, copies)
    lacking, other = messages(2, _load_own, copies[1:] * 2)
    assert "is missing" in lacking
    assert other.startswith("rank 0 failed") and "is missing" in other


def test_a_wrong_number_of_ranks_is_an_error_on_each(folder):
    assert all("for 2 ranks, but 4" in x for x in messages(4, _load_own, [folder / "split"] * 4))
    with pytest.raises(ascir.AscirError, match="torchrun --nproc-per-node 2"):
        ascir.load(folder / "split")


def test_ranks_with_different_artifacts_each_say_so(folder, tmp_path):
    torch.export.save(export(two_layers(), torch.randn(2, 4)), program := tmp_path / "other.pt2")
    assert (
        main(["compile", str(program), "--tensor-parallel=2", "-o", str(tmp_path / "other")]) == 0
    )
    found = messages(2, _load_own, [folder / "split", tmp_path / "other"])
    assert all("rank 1 has a different artifact" in x for x in found)


def _mistakes(artifact):
    """Each of these would mix the ranks' results, or leave one waiting."""
    rank, program = dist.get_rank(), ascir.load(artifact)
    for given in ({"input_ids": [[5 + rank]]}, {"input_ids": [[5]], "eos_token_id": 7 + rank}):
        with pytest.raises(ascir.AscirError, match="different inputs"):
            program.generate(**given, max_new_tokens=2)
    x = torch.arange(8.0).view(2, 4)
    with pytest.raises(ascir.AscirError, match="different weights"):
        ascir.compile(export(two_layers(), x), tensor_parallel=2, kernels=False)
    torch.manual_seed(0)
    program = ascir.compile(export(two_layers(), x), tensor_parallel=2, kernels=False)
    with pytest.raises(ascir.AscirError, match="different inputs"):
        program(x.roll(rank, 0))


def test_ranks_with_different_inputs_or_weights_each_say_so(folder):
    assert on_ranks(2, _mistakes, folder / "split") == [None, None]


def _swapped(artifact, checkpoint):
    program = ascir.load(artifact)
    with pytest.raises(ascir.AscirError, match="different weights"):
        program.load_state_dict(program.state_dict())
    with pytest.raises(ascir.AscirError, match="must be whole"):
        program.load_state_dict({k: torch.ones_like(x) for k, x in program.state_dict().items()})
    program.load_checkpoint(checkpoint)
    with pytest.raises(ascir.AscirError, match="only its part"):
        program.save(checkpoint / "part")
    return program.generate([[5, 6]], max_new_tokens=8)


def test_each_rank_takes_its_part_of_a_checkpoint(folder, tmp_path):
    model = saved(tmp_path, "Llama", **ONE_LAYER, initializer_range=0.3)
    found = alike_on_ranks(2, _swapped, folder / "split", tmp_path / "model")
    assert found.equal(greedy(model, torch.tensor([[5, 6]]), max_new_tokens=8))


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        (
            {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 3},
            ["--tensor-parallel=2"],
            "among 2 ranks; they divide among 3 or 6",
        ),
        ({}, ["--tensor-parallel=2", "--expert-parallel"], "needs a mixture of experts"),
        ({}, ["--expert-parallel"], "takes its ranks from tensor parallelism"),
        ({}, ["--tensor-parallel=2", "--sequence-parallel=2"], "do not go together"),
    ],
)
def test_what_cannot_be_split_is_refused(tmp_path, capsys, settings, flags, message):
    saved(tmp_path, "Llama", **ONE_LAYER | settings)
    assert message in error_of(capsys, tmp_path / "model", "--max-length=8", *flags)


def test_the_command_starts_its_ranks_and_ends_when_one_dies(folder):
    command = [
        Path(sys.executable).with_name("ascir"),
        "generate",
        folder / "split",
        "--max-new-tokens=4",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=os.environ | LOOPBACK, **pipes) as leader:
        print("w5 w6", file=leader.stdin, flush=True)
        model = saved(folder / "again", "Llama", **ONE_LAYER)
        expected = greedy(model, torch.tensor([[5, 6]]), max_new_tokens=4)[0, 2:]
        assert leader.stdout.readline().split() == [f"w{n}" for n in expected]
        follower = subprocess.check_output(["pgrep", "-P", str(leader.pid), "-f", "spawn_main"])
        os.kill(int(follower), signal.SIGKILL)
        assert leader.wait(60) == 1
        assert "rank 1 has ended" in leader.stderr.read()
