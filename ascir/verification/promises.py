"""What the IR says that one call runs."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.npu.matmul import EPILOGUES, PackedLinearOp
from ascir.dialects.torch import Fact, HigherOrderOp, TorchOp, facts_of
from ascir.ir import describe_location, effects
from ascir.rewrite import current_graphs
from ascir.targets.catalog import Target
from ascir.verification.result import first_few


@dataclass(frozen=True)
class Site:
    """A call in the IR."""

    location: str
    operands: int
    is_certain: bool
    """Whether it runs exactly once. Inside control flow a call runs any number of times."""
    is_free: bool
    """Whether it is a view, an allocation or a check, which no fusion removes."""


@dataclass(frozen=True)
class Promise:
    name: str
    sites: Sequence[Site]

    @property
    def is_kernel(self) -> bool:
        return "." not in self.name

    @property
    def is_fused(self) -> bool:
        """Return whether it is a generated kernel, a torch_npu call, or a custom operator."""
        return not self.name.startswith(("aten.", "prim.", "prims."))

    @property
    def least(self) -> int:
        return sum(site.is_certain for site in self.sites)

    @property
    def most(self) -> float:
        return len(self.sites) if self.least == len(self.sites) else math.inf

    @property
    def places(self) -> str:
        return first_few(list(dict.fromkeys(site.location for site in self.sites)), 3)


Promises = Mapping[str, Promise]


def _is_free(op: Operation) -> bool:
    if not isinstance(op, TorchOp) or effects.written_operands(op):
        return False
    is_view = effects.may_alias(op)
    return is_view or Fact.ALLOCATES in facts_of(op.schema.name) or not op.results


def _calls(ops: Sequence[Operation]) -> Iterator[tuple[Operation, bool]]:
    """Yield the calls in the source's order, with whether each is outside control flow."""
    for op in ops:
        if isinstance(op, HigherOrderOp):
            inner = [nested for region in op.regions for nested in region.block.ops]
            yield from ((nested, False) for nested, _ in _calls(inner))
        elif isinstance(op, TorchOp | LaunchOp | PackedLinearOp):
            yield op, True


def promises_of(module: ModuleOp, target: Target, is_lowered: bool = False) -> Promises:
    """Group one call's operations by name. A lowered module does its work on weights at load."""
    graph = next(current_graphs(module, target))
    ops = list(graph.block.ops)
    if is_lowered:
        ops = [op for op in ops if not graph.runs_at_load(op)]
    sites = collections.defaultdict(list)
    for op, is_certain in _calls(ops):
        site = Site(describe_location(op), len(op.operands), is_certain, _is_free(op))
        if isinstance(op, PackedLinearOp):  # The host's library may leave the activation apart.
            activation, _ = EPILOGUES.get(op.literal("activation"), (None, None))
            for name in filter(None, ("linear", activation)):
                sites[f"aten.{name}"].append(site)
        elif isinstance(op, LaunchOp):
            sites[op.kernel.symbol].append(site)
        else:
            sites[".".join(op.name.split(".")[1:3])].append(site)
    return {name: Promise(name, found) for name, found in sites.items()}
