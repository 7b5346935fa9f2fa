"""The two passes that make kernels of loops: from segments, and from an operation's definition."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ascir.analysis.content_rules import is_index_into
from ascir.dialects.kernel import FUNCTIONS, KernelFuncOp, KernelOp, LaunchBuilder, LaunchOp, Table
from ascir.dialects.kernel.functions import MOST_PROGRAMS, kernels_of
from ascir.dialects.npu.embedding import numbers_on
from ascir.errors import AscirError
from ascir.ir import Call, ModuleOp, Size, Term, functions_of, layouts, leaves, sizes
from ascir.ir.terms import Placeholder
from ascir.lower.kernels.cost import cost_of, needed_bytes
from ascir.lower.kernels.scalar_loops import ScalarLoops
from ascir.lower.kernels.schedule import widths_of
from ascir.lower.kernels.tile_loops import TileLoops
from ascir.lower.kernels.tiling import shapes_of
from ascir.rewrite import Node, Pass, PassContext, Plan, exact_rule
from ascir.rewrite.costs import cost_of_node, traffic
from ascir.rewrite.driver import apply_rules
from ascir.rewrite.functions import pin_target
from ascir.rewrite.kernels import KernelPass, Relaunched
from ascir.targets.catalog import KernelSupport, Target
from ascir.targets.inventory import Quality, operations_with
from ascir.targets.timing import Cost

_WORK_FOR_THREADS = 200_000
"""The elements times operations below which waking a second thread costs more than it saves."""


def _threads(work: Size) -> Size:
    """Return one thread or all of them. OpenMP is slow to change between other numbers."""
    return 1 + (MOST_PROGRAMS - 1) * sizes.apply("lt", _WORK_FOR_THREADS - 1, work)


def _programs(items: Size, target: Target) -> Size:
    """Return at most one program for each core, as Huawei's guide advises."""
    return sizes.apply("max", 1, sizes.apply("min", target.vector_cores or MOST_PROGRAMS, items))


def _recorded(cost: Cost) -> tuple[int, float]:
    return cost.moved, round(cost.device_us, 6)


class LowerSegments(KernelPass):
    """Lower tiled segments to loops, and give each launch its grid, its sizes and its tables."""

    name = "lower-segments"

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        return bool(kernel.segments)

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> Relaunched:
        target, first = context.target, launches[0]
        assert target.kernels is not None
        if not all(segment.literal("tile") for segment in kernel.segments):
            raise AscirError(f"@{kernel.symbol} has no tiles; run --tile-kernels first")
        if len({len(node.arg("inputs")) for node in launches}) > 1:
            raise AscirError(f"the launches of @{kernel.symbol} differ in their number of inputs")
        count, properties = len(first.arg("inputs")), dict[str, Any]()

        def is_proved(lookup: KernelOp) -> bool:
            ids, limit = lookup.inputs[0].address.buffer, lookup.address.picks[0].limit
            return ids < count and all(
                is_index_into(x.operands[ids], limit, x.bounds) for x in launches
            )

        loops: TileLoops | ScalarLoops
        if target.kernels.has_tiles:
            loops = TileLoops(kernel, count, target, is_proved)
            programs, passed = _programs(loops.items, target), loops.k.sizes
            # One binary serves every batch size. A pitch is worth specialising: it shows alignment.
            pitches = sizes.symbols_of(*leaves(first.arg("strides")))
            special = tuple(n for n, size in enumerate(passed) if sizes.name_of(size) in pitches)
            needed = None if passed else needed_bytes(kernel, shapes_of(first))
            properties = {"specialize": special, "needed_bytes": needed}
        else:
            loops = ScalarLoops(kernel, count, target)
            programs = _threads(loops.work)
        with sizes.guessing(context.example_sizes):
            cost = _recorded(cost_of(kernel, target))
        # Export takes a dynamic size to be 2 or more. Below that, `n - 2` shortens a buffer.
        extents = dict.fromkeys(n for x in kernel.segments for n in (*x.rows, *widths_of(x)))
        ranges = dict.fromkeys(
            (load.address.buffer, pick.lowest, pick.limit)
            for segment in (() if target.kernels.can_raise else kernel.segments)
            for store in segment.stores
            for load, pick in zip(store.indices, store.address.picks, strict=True)
        )

        @cache
        def numbers(table: Table, block: object) -> Term:
            return numbers_on(leaves(table.entries))

        def relaunch(node: Node) -> Call:
            inputs, strides, has_flags = node.args("inputs", "strides", "flags")
            tables = [numbers(table, node.block) for table in loops.tables]
            return node.changed(
                inputs=(*inputs, *tables),
                strides=(*strides[:count], *(x.strides for x in tables), *strides[count:]),
                sizes=tuple(loops.k.sizes),
                programs=node.results[-1].shape[0] if has_flags else programs,
                extents=tuple(n for n in extents if not node.bounds.at_most(0, n)),
                ranges=tuple(ranges),
                cost=cost,
            )

        return Relaunched(
            loops.k.finish(kernel.symbol, **properties), list(map(relaunch, launches))
        )


class ExpandLoopKernels(Pass):
    """Replace each npu operation whose best implementation is a kernel with loops by a launch."""

    name = "expand-loop-kernels"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        rule = expand_loop_kernel.at(operations_with(Quality.LOOP_KERNEL))
        before = len(kernels_of(module))
        apply_rules(context, module, [rule.given(context.example_sizes)])
        for function in functions_of(module) if len(kernels_of(module)) > before else ():
            pin_target(function, context.target)


@exact_rule(is_mandatory=True)
def expand_loop_kernel(node: Node, example_sizes: Mapping[str, int]) -> Plan | None:
    best = node.implementations().best
    if best is None or not isinstance(launch := best.recipe, LaunchBuilder):
        return None
    with sizes.guessing(example_sizes):
        return Plan(dict(zip(node.results, _launched(launch, node), strict=False)))


def _launched(launch: LaunchBuilder, node: Node) -> Sequence[Term]:
    made: dict[Term, Term] = {}
    for first, stand_ins in launch.earlier:
        made |= zip(stand_ins, _launched(first, node), strict=True)
    shapes = (*(x.shape for x in launch.inputs), *(x.shape for x in launch.results))
    arguments = {
        "kernel": launch.kernel,
        "inputs": tuple(made.get(x, x) for x in launch.inputs),
        "into": tuple(launch.into),
        "strides": (*launch.strides, *(layouts.dense_strides(x.shape) for x in launch.results)),
        "flags": launch.has_flags,
        "sizes": tuple(launch.sizes),
        "programs": _programs_of(launch, node.target),
        "extents": tuple(n for n in dict.fromkeys(leaves(shapes)) if not node.bounds.at_most(0, n)),
        "cost": _recorded(_cost_of_launch(launch, node)),
    }
    return Call(LaunchOp, arguments, launch.results).results


def _programs_of(launch: LaunchBuilder, target: Target) -> Size:
    assert target.kernels is not None
    if launch.has_flags:
        return launch.results[-1].shape[0]
    if not target.kernels.has_tiles:
        stores = 2 * sizes.total(sizes.product(x.shape) for x in launch.results)
        return _threads(stores + (launch.work.vector_operations if launch.work else 0))
    if cores := target.vector_cores:
        # A matmul runs on a cube core, of which there is one for two vector cores.
        has_dot = any(op.function == "dot" for op in launch.kernel.all_ops)
        return cores // 2 if has_dot else cores
    return _programs(sizes.total(launch.items), target)


def _cost_of_launch(launch: LaunchBuilder, node: Node) -> Cost:
    if (work := launch.work) is None:
        return cost_of_node(node)
    speeds = node.target.speeds
    moved = traffic((*launch.inputs, *launch.into, *map(Placeholder, launch.results)))
    # A kernel's matmuls are small, and wait for the vector work between them, as attention's do.
    matmuls = speeds.matmul_time(sizes.typical(work.matmul_flops), work.dtype)
    vectors = speeds.memory_time(FUNCTIONS["add"].cost * sizes.typical(work.vector_operations))
    busy = max(speeds.memory_time(moved), vectors + matmuls / speeds.attention_share)
    return speeds.kernel(moved, busy)
