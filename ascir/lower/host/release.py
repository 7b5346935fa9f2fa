"""Frees each temporary after its last use."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

from ascir.analysis.liveness import Liveness
from ascir.dialects import host
from ascir.ir import Block, ModuleOp
from ascir.ir.function import is_private
from ascir.lower.host.stages import editable_functions
from ascir.rewrite import Edit, Insert, Pass, PassContext, option
from ascir.rewrite.edits import apply_edits
from ascir.rewrite.functions import set_attribute


@dataclass(frozen=True)
class ReleaseMemory(Pass):
    """Release each temporary after its last use. No host pass edits the program after this one."""

    name = "release-memory"

    inputs: bool = option(False, "release the inputs too, as a backward does its saved tensors")

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for function in editable_functions(module, self):
            frees_inputs = self.inputs and not is_private(function)
            set_attribute(function, host.RELEASES, "inputs" if frees_inputs else "temporaries")
            regions = (region for op in function.walk() for region in op.regions)
            apply_edits(edit for region in regions for edit in _releases(region.block))


def _releases(block: Block) -> Iterator[Edit]:
    ops, dying = list(block.ops), collections.defaultdict(list)
    for value, place in Liveness(ops).last_use.items():
        if host.owns(block, value) and host.holds_memory(value):
            dying[place].append(value)
    for place, values in dying.items():
        # What `host.forward` uses is needed again by the next call.
        if (following := ops[place].next_op) and not isinstance(ops[place], host.ForwardOp):
            yield Insert(host.ReleaseOp.plan(tuple(values)), following, ops[place])
