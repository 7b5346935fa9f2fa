"""The order in which `ascir.compile` runs the rewrites."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.rewrite.cleanup import CSE, DCE
from ascir.rewrite.passes import Pass, Pipeline
from ascir.transforms.attention import FuseAttention
from ascir.transforms.canonicalize import Canonicalize, RespellFully
from ascir.transforms.decompose import Decompose
from ascir.transforms.fuse_patterns import FusePatterns
from ascir.transforms.grouped_matmul import FuseGroupedMatmul
from ascir.transforms.matmul_all_reduce import FuseMatmulAllReduce
from ascir.transforms.slice_concat import FuseSliceConcat
from ascir.transforms.stack_sum import FuseStackSum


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
        RespellFully(),
        CSE(),
    )


@dataclass(frozen=True)
class Optimize(Pipeline):
    """Canonicalize, then run every fusion with its default options."""

    name = "optimize"

    def steps(self) -> Sequence[Pass]:
        return (*Canonicalize().steps(), *fusions())
