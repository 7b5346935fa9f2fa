"""The order in which `ascir.compile` runs the passes."""

from collections.abc import Sequence

from ascir.lower.batch_lookups import BatchLookups
from ascir.lower.cluster_launches import ClusterLaunches
from ascir.lower.counters import BatchCounters
from ascir.lower.dense_inputs import DenseInputs
from ascir.lower.expand import ExpandNpu
from ascir.lower.fold_views import FoldViews
from ascir.lower.fuse_kernels import FuseKernels
from ascir.lower.host_reads import ReadOnHost
from ascir.lower.pack_weights import ChooseLibrary, PackWeights
from ascir.lower.sink_views import SinkViews
from ascir.lower.sink_writes import SinkWrites
from ascir.lower.tiling import TileKernels
from ascir.rewrite.cleanup import CSE, DCE
from ascir.rewrite.passes import Pass, Pipeline
from ascir.transforms.attention import FuseAttention
from ascir.transforms.cache_writes import FuseCacheWrites
from ascir.transforms.canonicalize import Canonicalize, CanonicalizeToFixpoint
from ascir.transforms.decompose import Decompose
from ascir.transforms.dense_rows import DenseRows
from ascir.transforms.experts import FuseExperts
from ascir.transforms.fuse_patterns import FuseDifferentiable, FusePatterns
from ascir.transforms.grouped_matmul import FuseGroupedMatmul
from ascir.transforms.matmul_all_reduce import FuseMatmulAllReduce
from ascir.transforms.quantized_matmul import FuseQuantized
from ascir.transforms.skipped_gradients import AddSkippedGradients
from ascir.transforms.slice_concat import FuseSliceConcat
from ascir.transforms.slice_gradients import FuseSliceGradients
from ascir.transforms.stack_sum import FuseStackSum
from ascir.transforms.statistics import KeepStatistics
from ascir.transforms.weight_gradients import GroupWeightGradients


def fusions() -> Sequence[Pass]:
    # CSE comes after the rules that want single users: merging two equal products or stacks would
    # give them a second one. A decomposed stack is a cat, so stack-sum precedes slice-concat.
    return (
        DCE(),
        FuseExperts(),
        FuseQuantized(),
        FuseMatmulAllReduce(),
        FuseGroupedMatmul(),
        FuseStackSum(),
        FuseSliceConcat(),
        CSE(),
        FuseCacheWrites(),
        DenseRows(),
        FuseAttention(),
        FusePatterns(),
        Decompose(),
        # A plan's views and constants are its own, and may repeat those around it.
        CanonicalizeToFixpoint(),
        CSE(),
        BatchCounters(),
    )


class Optimize(Pipeline):
    """Canonicalize, then run every fusion with its default options."""

    name = "optimize"

    def steps(self) -> Sequence[Pass]:
        return (*Canonicalize().steps(), *fusions())


class BeforeAutograd(Pipeline):
    """Run the fusions that preserve gradients, on a canonical program that will be trained."""

    name = "before-autograd"

    def steps(self) -> Sequence[Pass]:
        return (
            DCE(),
            FuseGroupedMatmul(),
            FuseStackSum(),
            FuseSliceConcat(),
            CSE(),
            DenseRows(),
            FuseAttention(),
            FuseDifferentiable(),
            KeepStatistics(),
            CanonicalizeToFixpoint(),
            CSE(),
        )


def after_autograd() -> Sequence[Pass]:
    """The fusions and the lowering of a training step's forward or backward."""
    lowering = list(Lower().steps())
    lowering.insert(lowering.index(SinkViews()), ClusterLaunches())
    lowering.insert(lowering.index(PackWeights()), ChooseLibrary())
    of_gradients = (FuseSliceGradients(), AddSkippedGradients(), GroupWeightGradients())
    return (DCE(), CSE(), *of_gradients, *fusions(), *lowering)


class Lower(Pipeline):
    """Lower the program to library calls and tiled kernels."""

    name = "lower"

    def steps(self) -> Sequence[Pass]:
        return (
            BatchLookups(),
            ExpandNpu(),
            DenseInputs(),
            CSE(),
            DCE(),
            SinkViews(),
            SinkWrites(),
            FuseKernels(),
            ExpandNpu(keep_kernels=False),
            PackWeights(),
            FoldViews(),
            DCE(),
            CSE(),
            TileKernels(),
            ReadOnHost(),
        )
