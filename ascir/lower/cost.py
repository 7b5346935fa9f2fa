"""The cost model of kernel fusion. Its unit is the time to move one byte.

It only has to tell a launch-bound region from a memory-bound one, and to notice a kernel that
would compute one thing many times over. No figure in it was measured on an NPU.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ascir.dialects.kernel import Formula, Kernel, Segment, Step, formulas
from ascir.dialects.kernel.primitives import FUNCTIONS, PRIMITIVES, REDUCTIONS
from ascir.ir import Term, sizes
from ascir.rewrite import Node, launches_of, planned_launches
from ascir.targets.catalog import Target
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    moved: int = 0
    work: float = 0
    padding: int = 0
    """What strided transfers move besides their elements."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.launches + other.launches,
            self.moved + other.moved,
            self.work + other.work,
            self.padding + other.padding,
        )

    def on(self, target: Target) -> float:
        assert target.kernels is not None
        return self.launches * target.kernels.launch_cost + self.moved + self.work + self.padding

    def __str__(self) -> str:
        size, unit = float(self.moved + self.padding), "B"
        for larger in ("kB", "MB", "GB"):
            size, unit = (size / 1000, larger) if size >= 1000 else (size, unit)
        return f"{self.launches} launch{'es' * (self.launches != 1)} moving {size:.3g} {unit}"


def is_costly(formula: Formula) -> bool:
    """Whether it takes longer than reading its result would."""
    is_slow = isinstance(formula, formulas.Apply) and FUNCTIONS[formula.function].cost > 1
    return is_slow or isinstance(formula, formulas.Reduce)


def bytes_of(term: Term) -> int:
    real = (size for size, stride in zip(term.shape, term.strides, strict=True) if stride != 0)
    return sizes.typical(sizes.product(real)) * term.dtype.size


def _traffic(terms: Iterable[Term]) -> int:
    return sum(map(bytes_of, terms))


def cost_alone(node: Node, formula: Formula) -> Cost:
    """Of running the operation in the best way that is no generated kernel."""
    work = sum(
        PRIMITIVES[part.function].cost
        * sizes.typical(sizes.product(max(part, part.parts[0], key=_elements).shape))
        for part in formula.walk()
        if isinstance(part, formulas.Apply | formulas.Reduce)
    )
    if node.key.startswith("npu.") and (candidate := node.implementations().best_call):
        calls = planned_launches(candidate.terms)
        moved = sum(_traffic((*call.operands, *call.results)) for call in calls)
        # A decomposition is never as good as one launch: its views, too, take time or copies.
        fewest = 2 if candidate.quality is Quality.DECOMPOSITION else 1
        return Cost(max(len(calls), fewest), moved, work)
    launches = 0 if node.result.is_constant else launches_of(node)
    read = node.operands[1:] if isinstance(formula, formulas.Lookup) else node.operands
    return Cost(launches, _traffic((*read, node.result)), work) if launches else Cost()


def _elements(formula: Formula) -> int:
    return sizes.typical(sizes.product(formula.shape))


def cost_of(kernel: Kernel, target: Target) -> Cost:
    each = (_step_cost(step, part, target) for part in kernel.segments for step in part.steps)
    return sum(each, Cost(launches=1))


def _step_cost(step: Step, segment: Segment, target: Target) -> Cost:
    width = segment.steps[step.operands[0]].width if step.function in REDUCTIONS else step.width
    if step.access is None:
        each = 0 if step.function == "constant" else PRIMITIVES[step.function].cost
        return Cost(work=each * sizes.typical(sizes.product((*segment.rows, width))))
    extents = (*segment.rows, segment.width if step.function == "store" else width)
    walked = [
        (sizes.typical(extent), stride)
        for extent, stride in zip(extents, step.access.strides, strict=True)
        if extent != 1 and (stride != 0 or step.function == "lookup")
    ]
    moved = step.dtype.size * sizes.typical(sizes.product(extent for extent, _ in walked))
    is_strided = bool(walked) and walked[-1][1] != 1
    blocks = max(target.alignment // step.dtype.size, 1) if is_strided else 1
    return Cost(moved=moved, padding=moved * (blocks - 1))
