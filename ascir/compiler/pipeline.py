"""The named pipelines, which fix the order of the passes."""

from collections.abc import Sequence
from dataclasses import dataclass

from ascir.lower.batch_lookups import BatchLookups
from ascir.lower.bind_numbers import BindNumbers
from ascir.lower.cluster_launches import ClusterLaunches
from ascir.lower.counters import BatchCounters
from ascir.lower.dense_inputs import DenseInputs
from ascir.lower.expand import ExpandNpu
from ascir.lower.fold_views import FoldViews
from ascir.lower.hoist_router_inputs import HoistRouterInputs
from ascir.lower.host.bufferize import Bufferize
from ascir.lower.host.dtypes import PinDtypes
from ascir.lower.host.fallbacks import GuardCalls
from ascir.lower.host.formats import CastFormats
from ascir.lower.host.inputs import CheckInputs
from ascir.lower.host.layers import OutlineLayers
from ascir.lower.host.release import ReleaseMemory
from ascir.lower.host.reuse import ReuseBuffers
from ascir.lower.host.stages import HoistToLoad
from ascir.lower.host.weights import PrepareWeights
from ascir.lower.host_reads import ReadOnHost
from ascir.lower.kernels.faults import FlagFaults
from ascir.lower.kernels.fuse_kernels import FuseKernels
from ascir.lower.kernels.legalize import LegalizeTriton
from ascir.lower.kernels.scalarize import ScalarizeTiles
from ascir.lower.kernels.tiling import TileKernels
from ascir.lower.kernels.to_loops import ExpandLoopKernels, LowerSegments
from ascir.lower.pack_weights import ChooseLibrary, PackWeights
from ascir.lower.reduce_in_place import ReduceInPlace
from ascir.lower.sink_views import SinkViews
from ascir.lower.sink_writes import SinkWrites
from ascir.lower.slice_caches import SliceLatents
from ascir.rewrite.cleanup import CSE, DCE
from ascir.rewrite.kernels import MergeKernels
from ascir.rewrite.passes import Pass, Pipeline, option
from ascir.transforms.attention import FuseAttention
from ascir.transforms.cache_writes import FuseCacheWrites
from ascir.transforms.canonicalize import Canonicalize, CanonicalizeToFixpoint
from ascir.transforms.decompose import Decompose
from ascir.transforms.dense_rows import DenseRows
from ascir.transforms.experts import FuseExperts
from ascir.transforms.fuse_patterns import FuseDifferentiable, FusePatterns
from ascir.transforms.grouped_matmul import FuseGroupedMatmul
from ascir.transforms.hoist_projections import HoistProjections
from ascir.transforms.matmul_all_reduce import FuseMatmulAllReduce
from ascir.transforms.quantized_matmul import FuseQuantized
from ascir.transforms.recurrences import FuseRecurrences
from ascir.transforms.skipped_gradients import AddSkippedGradients
from ascir.transforms.slice_concat import FuseSliceConcat
from ascir.transforms.slice_gradients import FuseSliceGradients
from ascir.transforms.stack_sum import FuseStackSum
from ascir.transforms.statistics import KeepStatistics
from ascir.transforms.weight_gradients import GroupWeightGradients


class FuseGradients(Pipeline):
    """Fuse the forms that autograd gives to gradients."""

    name = "fuse-gradients"

    def steps(self) -> Sequence[Pass]:
        return (DCE(), CSE(), FuseSliceGradients(), AddSkippedGradients(), GroupWeightGradients())


@dataclass(frozen=True)
class Fuse(Pipeline):
    """Run every fusion with its default options, on a canonical program."""

    name = "fuse"
    training: bool = option(False, "the program came from autograd, so fuse gradients first")

    def steps(self) -> Sequence[Pass]:
        # CSE comes after the rules that want single users: merging two equal matmuls or stacks
        # would give them a second one. A decomposed stack is a cat, so stack-sum precedes
        # slice-concat.
        return (
            *(FuseGradients().steps() if self.training else ()),
            DCE(),
            FuseRecurrences(),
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
            HoistProjections(),
            FusePatterns(),
            Decompose(),
            # A plan's views and constants are its own, and may repeat those around it.
            CanonicalizeToFixpoint(),
            CSE(),
            BatchCounters(),
        )


class LowerKernels(Pipeline):
    """Tile each kernel, and lower it to the loops that the target's printer takes."""

    name = "lower-kernels"

    def steps(self) -> Sequence[Pass]:
        return (
            TileKernels(),
            LowerSegments(),
            FlagFaults(),
            LegalizeTriton(),
            ScalarizeTiles(),
            MergeKernels(),
        )


@dataclass(frozen=True)
class LowerToKernels(Pipeline):
    """Lower each operation to a library call or a tiled kernel."""

    name = "lower-to-kernels"
    training: bool = option(
        False, "the program came from autograd, so cluster launches and choose matmul libraries"
    )

    def steps(self) -> Sequence[Pass]:
        return (
            BatchLookups(),
            HoistRouterInputs(),
            SliceLatents(),
            ExpandNpu(),
            ExpandLoopKernels(),
            DenseInputs(),
            CSE(),
            DCE(),
            *([ClusterLaunches()] if self.training else []),
            SinkViews(),
            SinkWrites(),
            BindNumbers(),
            FuseKernels(),
            ExpandNpu(keep_kernels=False),
            *([ChooseLibrary()] if self.training else []),
            PackWeights(),
            FoldViews(),
            DCE(),
            CSE(),
            ReduceInPlace(),
            *LowerKernels().steps(),
            *ReadOnHost().steps(),
        )


@dataclass(frozen=True)
class LowerToHost(Pipeline):
    """Decide what the emitted module does around its calls and kernels."""

    name = "lower-to-host"
    training: bool = option(False, "torch has checked the tensors that the program gets")
    backward: bool = option(
        False, "the program is a backward, which frees the tensors that it gets"
    )

    def steps(self) -> Sequence[Pass]:
        # What looks across layers comes before they are outlined, and the rest sees each once.
        return (
            HoistToLoad(),
            PrepareWeights(),
            Bufferize(),
            CastFormats(),
            ReuseBuffers(),
            OutlineLayers(),
            CheckInputs(tensors=not self.training),
            GuardCalls(),
            PinDtypes(),
            ReleaseMemory(inputs=self.backward),
        )


class Optimize(Pipeline):
    """Canonicalize, then run every fusion with its default options."""

    name = "optimize"

    def steps(self) -> Sequence[Pass]:
        return (*Canonicalize().steps(), *Fuse().steps())


class Lower(Pipeline):
    """Lower the program to what the emitted module does."""

    name = "lower"

    def steps(self) -> Sequence[Pass]:
        return (*LowerToKernels().steps(), *LowerToHost().steps())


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


@dataclass(frozen=True)
class AfterAutograd(Pipeline):
    """Optimize and lower the forward or the backward of a training step."""

    name = "after-autograd"
    backward: bool = option(False, "the program is the backward")

    def steps(self) -> Sequence[Pass]:
        return (
            *Canonicalize().steps(),
            *Fuse(training=True).steps(),
            *LowerToKernels(training=True).steps(),
            *LowerToHost(training=True, backward=self.backward).steps(),
        )
