"""The order in which `ascir.compile` runs the passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ascir.codegen.capturable import capture_facts
from ascir.codegen.host import print_python
from ascir.lower.dense_inputs import DenseInputs
from ascir.lower.expand import ExpandNpu
from ascir.lower.fuse_kernels import FuseKernels
from ascir.lower.sink_views import SinkViews
from ascir.lower.tiling import TileKernels
from ascir.report import Report
from ascir.rewrite.cleanup import CSE, DCE
from ascir.rewrite.context import Options, PassContext
from ascir.rewrite.launches import count_launches
from ascir.rewrite.passes import Pass, Pipeline
from ascir.rewrite.reuse import reusing_graphs
from ascir.runtime.artifact import Translation
from ascir.targets.catalog import Target
from ascir.transforms.attention import FuseAttention
from ascir.transforms.canonicalize import Canonicalize, CanonicalizeToFixpoint
from ascir.transforms.decompose import Decompose
from ascir.transforms.fuse_patterns import FusePatterns
from ascir.transforms.grouped_matmul import FuseGroupedMatmul
from ascir.transforms.matmul_all_reduce import FuseMatmulAllReduce
from ascir.transforms.slice_concat import FuseSliceConcat
from ascir.transforms.stack_sum import FuseStackSum
from ascir.utils.collector import collecting_only_young_cycles


def fusions() -> Sequence[Pass]:
    # CSE comes after the rules that want single users: merging two equal products or stacks would
    # give them a second one. A decomposed stack is a cat, so stack-sum precedes slice-concat.
    return (
        DCE(),
        FuseMatmulAllReduce(),
        FuseGroupedMatmul(),
        FuseStackSum(),
        FuseSliceConcat(),
        CSE(),
        FuseAttention(),
        FusePatterns(),
        Decompose(),
        # A plan's views and constants are its own, and may repeat those around it.
        CanonicalizeToFixpoint(),
        CSE(),
    )


@dataclass(frozen=True)
class Optimize(Pipeline):
    """Canonicalize, then run every fusion with its default options."""

    name = "optimize"

    def steps(self) -> Sequence[Pass]:
        return (*Canonicalize().steps(), *fusions())


@dataclass(frozen=True)
class Lower(Pipeline):
    """Leave only calls and tiled kernels: expand npu operations, then fuse and tile kernels."""

    name = "lower"

    def steps(self) -> Sequence[Pass]:
        return (
            ExpandNpu(),
            DenseInputs(),
            CSE(),
            DCE(),
            SinkViews(),
            FuseKernels(),
            ExpandNpu(keep_kernels=False),
            CSE(),
            TileKernels(),
        )


Observer = Callable[[str, ModuleOp], None]
"""Hears of the import, and then of each pass, with the module as it then is."""


@collecting_only_young_cycles()
@reusing_graphs()
def translate(
    module: ModuleOp, target: Target, options: Options, observe: Observer | None = None
) -> Translation:
    """Optimises and lowers the module in place, and prints it."""
    context, observe = PassContext(target, options), observe or (lambda name, module: None)

    def run(*passes: Pass) -> None:
        for step in (step for outer in passes for step in outer.steps()):
            step.run(context, module)
            observe(step.name, module)

    observe("import", module)
    run(Canonicalize())
    before = count_launches(module, target, with_constants=True)
    run(*fusions(), Lower())
    after = count_launches(module, target, with_constants=False)
    remarks, rewrites = tuple(context.remarks), tuple(context.rewrites)
    report = Report(target.name, before, after, remarks, rewrites, context.near_misses)
    return Translation(print_python(module, target), report, capture_facts(module, target))
