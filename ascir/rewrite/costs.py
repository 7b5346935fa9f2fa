"""This module estimates the cost of calls that the program has, or that a plan would make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.dialects.torch import Fact, collectives, facts_of
from ascir.ir import CallOp, Term, is_tensor, layouts, sizes, terms_in
from ascir.rewrite.graph import Node
from ascir.rewrite.launches import launches_of, planned_launches
from ascir.targets.catalog import Target
from ascir.targets.recurrences import IN_PYTORCH
from ascir.targets.timing import Cost
from ascir.targets.work import compute_time, elements, unread_bytes

UNFUSED = "unfused (host plus device time)"
"""The end of a remark that compares a plan's `Cost.us` with that of what it replaces."""


def bytes_of(term: Term) -> int:
    real = (size for size, stride in zip(term.shape, term.strides, strict=True) if stride != 0)
    return sizes.typical(sizes.product(real)) * term.dtype.size


def traffic(terms: Iterable[Term]) -> int:
    return sum(bytes_of(term) for term in terms if is_tensor(term))


def _cost_of_bags(given: Mapping[str, Any], pooled: Term, target: Target) -> Cost:
    """Return the cost of bags. A core reads each id as a scalar, and then waits for its row."""
    speeds, rows = target.speeds, 1 if given["offsets"] else pooled.shape[0]
    counts = [sizes.typical(rows * count) for count, *_ in given["layout"]]
    widths = (table.shape[1] * pooled.dtype.size for table in given["tables"])
    moved = traffic([pooled]) + sum(n * width for n, width in zip(counts, widths, strict=True))
    reads = sum(counts) * (2 if given["weights"] else 1)
    reads += 2 * len(counts) * sizes.typical(pooled.shape[0]) if given["offsets"] else 0
    waiting = 2 * speeds.scalar_read_us * reads + speeds.transfer_us * sum(counts)
    return speeds.kernel(
        moved, max(speeds.memory_time(moved), waiting / (target.vector_cores or 1))
    )


def _communication_us(key: str, result: Term, target: Target) -> float:
    links, size, ranks = target.speeds.links, bytes_of(result), target.ranks
    if "all_reduce" in key:
        return links.all_reduce(size, ranks)
    # A gather's result has every rank's share, and an exchange sends a share to each.
    return links.all_gather(size / ranks, ranks)


def _cost(
    key: str,
    arguments: Mapping[str, Any],
    written: Sequence[str],
    results: Sequence[Term],
    target: Target,
) -> Cost:
    if key == EmbeddingBagsOp.name:
        return _cost_of_bags(arguments, results[0], target)
    if key in IN_PYTORCH:
        count, moved = IN_PYTORCH[key](arguments)
        device_us = count * target.speeds.launch_us + target.speeds.memory_time(moved)
        return Cost(count, moved, device_us, count * target.speeds.call_us)
    if key.startswith(("aten.embedding_bag", "aten._embedding_bag")) and "weight" in arguments:
        row = sizes.typical(arguments["weight"].shape[-1]) * results[0].dtype.size
        return target.speeds.call(elements(arguments["indices"]) * row + traffic(results))
    read = terms_in(value for name, value in arguments.items() if name not in written)
    if written:  # Of a cache, no more is touched than what goes into it.
        return target.speeds.call(2 * traffic(read) or traffic(results))
    if Fact.SELECTS in facts_of(key):  # Nor is more of a table read than what is picked.
        moved = traffic(results) + min(traffic(read), traffic(results) + traffic(read[1:]))
    else:
        moved = traffic((*read, *results)) - unread_bytes(key, arguments)
    cost = target.speeds.call(moved, compute_time(key, arguments, results[0], target))
    if key in ("aten.cat", "aten.stack") and target.copies_strided_operands:
        copied = (x for x in read if is_tensor(x) and not layouts.is_contiguous(x))
        return sum((target.speeds.call(2 * bytes_of(x)) for x in copied), cost)
    return cost


def cost_of_node(node: Node) -> Cost:
    """Return the cost of the call as it is written. An unused result counts as not computed."""
    if not launches_of(node) or not isinstance(op := node._op, CallOp):
        return Cost()
    results = [*node.results[:1], *(x for x in node.results[1:] if x._ssa.first_use)]
    cost = _cost(node.key, node._bound(), op.schema.written, results, node.target)
    if collectives.communicates(op.schema) and results and is_tensor(results[0]):
        alone = replace(cost, device_us=0) if collectives.is_functional(op.schema) else cost
        return alone + Cost(device_us=_communication_us(node.key, results[0], node.target))
    return cost


def cost_of_terms(terms: Sequence[Term], target: Target) -> Cost:
    each = (
        _cost(call.key, call.arguments, call.schema.written, call.results, target)
        for call in planned_launches(terms)
    )
    return sum(each, Cost())
