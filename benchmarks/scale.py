"""How the compiler's time and memory grow with the program: `python -m benchmarks.scale`.

It exits with 1 if ten times the size costs more than 15 times as much, or a result is not eager's.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

import ascir
from ascir.compiler.building import build
from ascir.import_fx import import_traced
from ascir.rewrite.context import Options
from ascir.runtime.artifact import Artifact
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from benchmarks.tables import Table
from benchmarks.workloads import large

MOST_GROWTH = 15
MOST_MEGABYTES_FOR_7B = 2000
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    launches: int
    seconds_to_load: float
    """A part of `seconds`."""
    is_right: bool


def compile_all_the_way(recording: large.Recording, target: str) -> Artifact:
    """The importer, the text both ways, the cache's key, the passes and the printers."""
    imported = import_traced(recording.traced)
    parse_module(print_module(imported.module))
    return build(imported, find_target(target), Options())


def _loaded(artifact: Artifact, target: str) -> ascir.CompiledProgram:
    return ascir.CompiledProgram(artifact, torch.device("cpu"), target != "cpu", 0)


def _seconds() -> float:
    return time.process_time() + os.times().children_user + os.times().children_system


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _measure(shape, size: int, target: str) -> Cost:
    dtype = torch.float32 if target == "cpu" else torch.float16
    _loaded(compile_all_the_way(large.Recording(shape, 50, dtype), target), target)
    recording = large.Recording(shape, size, dtype)
    start, held = _seconds(), _peak_megabytes()
    artifact = compile_all_the_way(recording, target)
    built = _seconds()
    program = _loaded(artifact, target)
    loaded, peak = _seconds(), _peak_megabytes()
    pairs = zip(program(recording.inputs), recording.expected, strict=True)
    is_right = all((a - b).abs().max() <= _TOLERANCES[dtype] * b.abs().max() for a, b in pairs)
    launches = program.report.launches_after
    return Cost(loaded - start, peak - held, launches, loaded - built, is_right)


def _measure_7b(target: str) -> tuple[float, float]:
    """The peak is the whole process's, with torch, transformers and the export in it."""
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(use_cache=False)).to(torch.bfloat16).eval()
        program = torch.export.export(model, (torch.zeros(1, 2048, dtype=torch.int64),))
    start = _seconds()
    ascir.compile(program, target, simulate=target != "cpu")
    return _seconds() - start, _peak_megabytes()


def _in_a_fresh_process(function, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASCIR_CACHE_DIR"] = folder
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(function, *arguments).result()


def main() -> int:
    shapes = {shape.__name__: shape for shape in large.SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*shapes, "7b"], default=[*shapes, "7b"])
    parser.add_argument("--target", default="cpu", help="any other than cpu is simulated")
    parser.add_argument("--largest", type=int, default=100_000, help="leave out larger sizes")
    options = parser.parse_args()
    torch.set_num_threads(1)  # Threads do not survive a fork.
    headings = ["Graph", "Size", "CPU s", "Growth", "Peak MB", "Growth", "Launches", "Load s"]
    table, passes = Table("scale", [*headings, "Result"]), True
    for name in (name for name in options.only if name in shapes):
        sizes = itertools.takewhile(options.largest.__ge__, large.SIZES[shapes[name]])
        last = None
        for size in sizes:
            cost = _in_a_fresh_process(_measure, shapes[name], size, options.target)
            print(name, size, cost, file=sys.stderr)
            growth = ("", "")
            if last is not None:
                growth = (cost.seconds / last.seconds, cost.megabytes / max(last.megabytes, 1))
                passes &= max(growth) <= MOST_GROWTH
            passes &= cost.is_right
            spent = (cost.seconds, growth[0], cost.megabytes, growth[1])
            result = "eager's" if cost.is_right else "WRONG"
            table.add(name, size, *spent, cost.launches, cost.seconds_to_load, result)
            last = cost
    if "7b" in options.only:
        seconds, megabytes = _in_a_fresh_process(_measure_7b, options.target)
        table.add("Llama on meta", "7B", seconds, "", megabytes, "", "", "", "not run")
        passes &= megabytes < MOST_MEGABYTES_FOR_7B
    print(table)
    return int(not passes)


if __name__ == "__main__":
    sys.exit(main())
