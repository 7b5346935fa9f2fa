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
ABOUT = """\
The demo's model ranks candidates for a recommender, and has random weights. Two parts are timed:
  features  cuts a table of 69,876 columns into blocks, and concatenates or pools them
  ranker    is the whole model: those features, 80 small linear towers, and an MLP on both
In eager PyTorch it spends its time launching small kernels, so fusion gains much.
No NPU is used. The Ascend code runs in simulation, and its times are estimates.
"""
NEXT = """
To try next:
  .venv/bin/ascir-opt build/ranker.pt2 --optimize --remarks | less    # the IR, and what fused
  .venv/bin/ascir compile build/ranker.pt2 --target ascend910b --report build/ranker.html
  docs/tutorial.md follows one small model down to its kernel
  docs/tutorial-pattern.md adds a fusion of your own"""


@torch.no_grad()
def main() -> None:
    print(ABOUT)
    torch.manual_seed(0)
    model, inputs = ranker.ranker(ROWS, torch.float16)
    program = torch.export.export(model, inputs)
    compiled = ascir.compile(program, "ascend910b", simulate=True)
    print(f"The ranker for an Ascend 910B, {ROWS} rows in fp16\n\n{compiled.report}\n")

    before, after = (count_launches(lambda f=f: f(*inputs)).total() for f in (model, compiled))
    print(f"Launches counted in a real call: {before} in eager, {after} compiled")
    path = Path("build", "ranker_ascend910b.py")
    path.parent.mkdir(exist_ok=True)
    path.write_text(compiled.source)
    torch.export.save(program, path.with_name("ranker.pt2"))
    print(f"Emitted source: {path}")
    result, expected = compiled(*inputs), model(*inputs)
    torch.testing.assert_close(result, expected)
    print(f"Simulation matches eager: relative error {relative_error(result, expected):.1e}\n")

    print("Both parts on this CPU in fp32, median of interleaved calls:")
    for build in (ranker.features, ranker.ranker):
        for rows in (8, ROWS):
            print(f"  {build.__name__}, {rows} rows: {time_on_cpu(*build(rows))}")
    print(NEXT)


def time_on_cpu(model: torch.nn.Module, inputs: tuple) -> str:
    compiled = ascir.compile(torch.export.export(model, inputs), "cpu")
    torch.testing.assert_close(compiled(*inputs), model(*inputs))
    calls = {"eager": lambda: model(*inputs), "ascir": lambda: compiled(*inputs)}
    eager, ours = interleaved(calls, seconds=1).values()
    return f"eager {eager * 1e6:.0f} us, ascir {ours * 1e6:.0f} us ({eager / ours:.1f}x)"


if __name__ == "__main__":
    main()
