"""C kernels under AddressSanitizer. `scripts/under_asan.py` runs any other test that way."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, export

UNDER_ASAN = Path(__file__).parents[3] / "scripts" / "under_asan.py"

# Each module runs in a fork, since a report ends the process and importing torch takes long.
RUNNER = """
import os, sys, torch
from pathlib import Path
from ascir.runtime.execution import execute

calls = torch.load(sys.argv[1])
for path in map(Path, sys.argv[2:]):
    if os.fork() == 0:
        os.dup2(os.open(path.with_suffix(".log"), os.O_WRONLY | os.O_CREAT), 2)
        forward = execute(path.read_text())["load"]({}, torch.device("cpu"))
        for threads in (1, 3):
            torch.set_num_threads(threads)
            for inputs in calls[path.stem]:
                forward(*(x.clone() for x in inputs))
        print("finished", file=sys.stderr, flush=True)
        os._exit(0)
    os.wait()
"""


def each_kind_of_access(x, table, index):
    columns = [x[:, start : start + 3] for start in range(0, 60, 5)]
    return (
        torch.cat(columns[::-1], 1) + 1,
        torch.stack(columns).sum(0),
        (x[:, 1::2].half() * x[:, :1].half()).t().contiguous(),
        (x * 2).softmax(-1),
        F.embedding(index, table).relu(),
        torch.where(x[:, -1] > 0, x[:, 0], 0.0),
    )


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asan")
    varied = [
        (torch.randn(rows, 67), torch.randn(5, 19), 4 - torch.arange(rows) % 5)
        for rows in (7, 0, 1, 4099)
    ]
    program = export(each_kind_of_access, *varied[0], dynamic=({0: BATCH}, None, {0: BATCH}))
    compiled = Backend("cpu").compile(program)
    assert compiled.report.applied["generated_kernel"] >= 5 and "table0[" in compiled.source

    x = torch.randn(37)
    small = Backend("cpu").compile(export(lambda x: x * 2 + 1, x)).source
    sources = {
        "right": compiled.source,
        "read": small.replace("in0[lane]", "in0[lane + 1]"),
        "write": small.replace("out0[lane]", "out0[lane - 1]"),
    }
    torch.save({"right": varied, "read": [(x,)], "write": [(x,)]}, folder / "calls.pt")
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    modules = [folder / f"{name}.py" for name in sources]
    command = [sys.executable, UNDER_ASAN, "-c", RUNNER, folder / "calls.pt", *modules]
    subprocess.run(command, check=True)
    return {name: (folder / f"{name}.log").read_text() for name in sources}


@pytest.mark.slow
def test_kernels_stay_inside_their_operands_and_broken_ones_are_reported(logs):
    assert logs["right"].endswith("finished\n"), logs["right"]
    for access in ("read", "write"):
        assert "heap-buffer-overflow" in logs[access], logs[access]
        assert f"{access.upper()} of size 4" in logs[access] and "kernel_0" in logs[access]
