"""Splits the tokens everywhere, and the heads in self-attention, as Ulysses does."""

import functools
from collections.abc import Iterator

from ascir.dialects.torch import build
from ascir.ir import Operation, TensorType, Term, effects, require, sizes
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.links import Slot
from ascir.transforms.sharding.partition import Decisions, Local, Partitioner
from ascir.transforms.sharding.parts import Tokens
from ascir.transforms.sharding.propagation import Programs, Seed
from ascir.transforms.sharding.rows import ATTENTION, MATMULS, Row, blank_row, row_of

RULE = "sequence_parallel"
_HEADS, _TOKENS = 1, 2
_LOOKUPS = ("aten.embedding", "aten.index.Tensor", "aten.index_select", "aten.gather")


def _inputs(row: Row) -> list[Slot]:
    return [row.arguments[name] for name in ("query", "key", "value")]


def _trades_heads(row: Row) -> bool:
    """Return whether it is self-attention. Any other takes whole keys, and its own queries."""
    if getattr(row.op, "key", None) != ATTENTION:
        return False
    query, *others = _inputs(row)
    is_alike = all(x.shape == query.shape for x in (*others, *row.results))
    return is_alike and query.rank == 4 and isinstance(query.shape[_HEADS], int)


def _row(graph: Graph, op: Operation) -> Row:
    row = row_of(graph, op)
    # A rank's tokens are a copy, so no write and no returned view may go through them.
    is_shared = effects.may_alias(op) or not effects.is_pure(op)
    require(
        not (is_shared and row.results[0].value.is_observed), "its result is written or returned"
    )
    # Only one rank would see a bad index, and the others would wait for it.
    require(getattr(op, "key", None) not in _LOOKUPS, "all ranks must check all its indices")
    if _trades_heads(row):
        row = blank_row(graph, op)
        for slot in (*_inputs(row), *row.results):
            row.label(slot, ["tokens", None])
    return row


def _seeds(graph: Graph, ranks: int) -> Iterator[Seed]:
    """Yield the queries of each attention, also of one that is written out."""
    for op in graph.block.ops:
        key = getattr(op, "key", None)
        if key in (ATTENTION, "aten.softmax.int") and (x := graph.value(op.results[0])).rank > 2:
            is_attention = key == ATTENTION or x.shape[-1] == x.shape[-2]
            if is_attention and x.shape[-2] not in (0, 1):
                yield op.results[0], x.rank - 2, Tokens(ranks, (x.shape[-2],), graph.bounds)


def _attention(tokens: Tokens, partitioner: Partitioner, row: Row) -> list[Local]:
    """Trade each rank's tokens of all heads for all tokens of its heads, and back."""
    reshard, ranks, layout = partitioner.reshard, tokens.ranks, {_TOKENS: tokens}
    (batch, count, length, depth), own = row.results[0].shape, sizes.total(tokens.shares)
    heads = Tokens(ranks, (count,), tokens.bounds)
    (share,) = heads.shares

    def by_head(x: Term) -> Term:
        """Plan `[ranks, own tokens, batch, heads of a rank, depth]`."""
        if share * ranks != count:
            x = build.permute(reshard.by_rank(build.permute(x, (1, 0, 2, 3)), heads), (1, 0, 2, 3))
        x = build.reshape(build.permute(x, (0, 2, 1, 3)), (batch, own, ranks, share, depth))
        return build.permute(x, (2, 1, 0, 3, 4))

    parts = tuple(by_head(partitioner.operand(x.ssa, layout)) for x in _inputs(row))
    received = build.all_to_all(build.aten("stack", parts, 2), ranks)
    whole = reshard.in_order(build.reshape(received, (ranks * own, 3, batch, share, depth)), tokens)
    given = {
        name: build.permute(build.select(whole, 1, number), (1, 2, 0, 3))
        for number, name in enumerate(("query", "key", "value"))
    }

    def mask(slot: Slot) -> Term:
        has_heads = slot.rank > 2 and slot.shape[-3] != 1
        return partitioner.operand(slot.ssa, {slot.rank - 3: heads} if has_heads else {})

    kind = TensorType.of((batch, share, length, depth), row.results[0].value.dtype)
    result = build.permute(partitioner.call(row, kind, operand=mask, **given).result, (2, 0, 1, 3))
    sent = build.reshape(reshard.by_rank(result, tokens), (ranks, own, batch, share, depth))
    back = build.permute(build.all_to_all(sent, ranks), (2, 1, 0, 3, 4))
    back = build.narrow(build.reshape(back, (batch, own, ranks * share, depth)), 2, 0, count)
    return [Local(build.permute(back, (0, 2, 1, 3)), layout)]


def split_tokens(graph: Graph, decisions: Decisions) -> None:
    region = Programs([graph], _row).spread(_seeds(graph, decisions.ranks))
    for op, split in region.splits.items():
        row = split.row
        if _trades_heads(row):
            tokens = split.parts[row.results[0], _TOKENS]
            assert isinstance(tokens, Tokens)
            decisions.rewrites[op] = functools.partial(_attention, tokens)
        else:
            decisions.splits[op] = split
    for op in graph.block.ops:
        key = getattr(op, "key", "")
        if op in decisions.rewrites:
            decisions.note(RULE, op, "attention is split by heads, between two all-to-alls")
        elif key == ATTENTION and op in decisions.splits:
            decisions.note(RULE, op, "attention is split by queries")
        elif op in region.refusals and op.results and not graph.value(op.results[0]).is_observed:
            is_gathered = any(getattr(x, "op", None) in region.splits for x in op.operands)
            if is_gathered or key == ATTENTION:
                decisions.miss(RULE, op, f"{key} takes all tokens: {region.refusals[op]}")
        elif (key in MATMULS or key.startswith("aten.conv")) and op not in decisions.splits:
            decisions.miss(RULE, op, "it stays replicated, as it has no axis of the split tokens")
