"""Compiles the ranking model for Ascend, checks it in simulation, and times the CPU build.

Run it from the repository's root: python -m examples.demo
"""

from pathlib import Path

import torch

import ascir
from benchmarks.launches import count_launches
from benchmarks.measure import interleaved, relative_error
from benchmarks.workloads import ranker

ROWS = 200


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model, inputs = ranker.ranker(ROWS, torch.float16)
    compiled = ascir.compile(torch.export.export(model, inputs), "ascend910b", simulate=True)
    print(f"The ranking model, {ROWS} rows in fp16\n\n{compiled.report}\n")

    before, after = (count_launches(lambda f=f: f(*inputs)).total() for f in (model, compiled))
    print(f"Launches counted in a real call: {before} in eager, {after} compiled")
    path = Path("build", "ranker_ascend910b.py")
    path.parent.mkdir(exist_ok=True)
    path.write_text(compiled.source)
    print(f"Emitted source: {path}")
    result, expected = compiled(*inputs), model(*inputs)
    torch.testing.assert_close(result, expected)
    print(f"Simulation matches eager: relative error {relative_error(result, expected):.1e}\n")

    print("The cpu target in fp32, median of interleaved calls:")
    for build in (ranker.features, ranker.ranker):
        for rows in (8, ROWS):
            print(f"  {build.__name__}, {rows} rows: {time_on_cpu(*build(rows))}")


def time_on_cpu(model: torch.nn.Module, inputs: tuple) -> str:
    compiled = ascir.compile(torch.export.export(model, inputs), "cpu")
    torch.testing.assert_close(compiled(*inputs), model(*inputs))
    calls = {"eager": lambda: model(*inputs), "ascir": lambda: compiled(*inputs)}
    eager, ours = interleaved(calls, seconds=1).values()
    return f"eager {eager * 1e6:.0f} us, ascir {ours * 1e6:.0f} us ({eager / ours:.1f}x)"


if __name__ == "__main__":
    main()
