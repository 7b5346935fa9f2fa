"""Everything between fused IR and the printers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.lower.dense_inputs import DenseInputs
from ascir.lower.expand import ExpandNpu
from ascir.lower.fuse_kernels import FuseKernels
from ascir.lower.tiling import TileKernels
from ascir.rewrite.cleanup import CSE, DCE, SinkViews
from ascir.rewrite.passes import Pass, Pipeline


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
