"""Lets a program whose caches are inputs be compiled as if they were its own buffers."""

from xdsl.dialects.builtin import ModuleOp

from ascir.analysis.storage import with_separate_arguments
from ascir.dialects.torch import Fact, facts_of
from ascir.ir import CallOp, arguments_of, main_function
from ascir.ir.function import APART, mark_arguments
from ascir.transforms.cache_writes import INDEXED_WRITES


def assume_caches_apart(module: ModuleOp) -> bool:
    """If an input is written by index, mark each written input as overlapping no other.

    Return whether any was marked. Each call must then check that, and have another program at hand.
    """
    function = main_function(module)
    calls = [op for op in function.body.block.ops if isinstance(op, CallOp)]
    caches = [op.operands[0] for op in calls if op.key in INDEXED_WRITES]
    if not caches or any(Fact.READS_OFFSET in facts_of(op.key) for op in calls):
        return False
    arguments, storage = arguments_of(function), with_separate_arguments(function)
    written = {a.ssa for a in arguments if not a.is_weight and storage.of(a.ssa).is_written}
    if set(map(storage.of, written)).isdisjoint(map(storage.of, caches)):
        return False
    mark_arguments(function, written, APART)
    return True
