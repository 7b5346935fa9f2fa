"""A cold `ascir.compile` beside another commit's: `python -m benchmarks.compile_time COMMIT`."""

import argparse
import compileall
import gc
import importlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks.tables import Table
from benchmarks.workloads import zoo

ROOT = Path(__file__).parents[1]
LAYERS = {"llama": 24, "flux": 6}
_programs = {}


def _seconds(tree: Path, model: str, target: str) -> float:
    """With the import of the compiler, and on `cpu` with the C compiler's run."""
    sys.path.insert(0, str(tree))
    for name in [name for name in sys.modules if name.partition(".")[0] == "ascir"]:
        del sys.modules[name]
    gc.collect()  # A fork copies each page that it touches first, which a real process would not.
    with tempfile.TemporaryDirectory() as os.environ["ASCIR_CACHE_DIR"]:
        start = time.perf_counter()
        ascir = importlib.import_module("ascir")
        ascir.compile(_programs[model], target, simulate=target != "cpu")
        assert Path(ascir.__file__).is_relative_to(tree)
        return time.perf_counter() - start


def _in_a_fork(*arguments) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_seconds, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--targets", nargs="+", default=["ascend910b", "cpu"])
    options = parser.parse_args()
    torch.set_num_threads(1)  # Threads do not survive a fork.
    table = Table("compile-time", ["Model", "Nodes", "Target", "That, s", "This, s", "Speed-up"])
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit, "ascir"], cwd=ROOT)
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        trees = (Path(folder), ROOT)
        for tree in trees:
            compileall.compile_dir(tree / "ascir", quiet=1)
        for model, layers in LAYERS.items():
            _programs[model] = torch.export.export(*zoo.build(model, torch.bfloat16, layers=layers))
            for target in options.targets:
                rounds = [
                    [_in_a_fork(tree, model, target) for tree in trees]
                    for _ in range(options.rounds)
                ]
                medians = map(statistics.median, zip(*rounds, strict=True))
                ratio = statistics.median(theirs / ours for theirs, ours in rounds)
                table.add(model, len(_programs[model].graph.nodes), target, *medians, ratio)
    print(table)


if __name__ == "__main__":
    main()
