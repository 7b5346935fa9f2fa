"""An indexed write of whole rows to a buffer or an input becomes `npu.cache_write`."""

import contextlib

from ascir.analysis.views import alias_chain
from ascir.dialects.npu.caches import INDEX_DTYPES, CacheWriteOp, other_axes, picked_at
from ascir.dialects.torch import build
from ascir.ir import Call, Refusal, Term, require, required, shapes
from ascir.rewrite import Node, Plan, Value, rule, rule_pass
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import is_broadcast, with_rank

INDEXED_WRITES = ("aten.index_copy_", "aten.index_put_")
_LOOK_BACK = 32


def _single_write(root: Node) -> Call:
    """Plan one indexed write as a cache write, with the indexed axes of the rows first."""
    if root.key == "aten.index_copy_":
        cache, dim, index, source = root.args("self", "dim", "index", "source")
        given = [*[None] * (dim % cache.rank), build.reshape(index, index.shape or (1,))]
    else:
        cache, given, source, accumulate = root.args("self", "indices", "values", "accumulate")
        require(not accumulate, "it adds to what is there")
    axes = tuple(axis for axis, index in enumerate(given) if index is not None)
    indices: list[Term] = [index for index in given if index is not None]
    require(all(index.dtype in INDEX_DTYPES for index in indices), "it selects by a mask")
    require(axes and axes[-1] < cache.rank - 1, "it writes single elements, not rows")
    require(not is_broadcast(cache), "the tensor overlaps itself")
    picked = required(
        shapes.broadcast(*(x.shape for x in indices)), "the indices may not broadcast"
    )
    others, place, rank = other_axes(cache.shape, axes), picked_at(axes), len(picked)
    shape = (*others[:place], *picked, *others[place:])
    require(shapes.broadcasts_to(source.shape, shape), "the rows are not proved to fit")
    order = [*range(place, place + rank), *range(place), *range(place + rank, len(shape))]
    rows = build.permute(build.expand(source, shape), order)
    ranked = tuple(with_rank(x, rank) for x in indices)
    wraps = root.key == "aten.index_put_"
    return CacheWriteOp.plan((cache,), (rows,), ranked, axes=axes, wraps=wraps)


def _base(term: Term) -> Value:
    """Return the value of which `_single_write` planned this view."""
    base = alias_chain(term)[-1]
    assert isinstance(base, Value)
    return base


def _merged_write(first: Call, second: Call) -> Call | None:
    """Merge writes to the same places of two tensors, if the second does not read the first."""

    def places(write: Call) -> object:
        indices = [(_base(x), x.shape) for x in write.arguments["indices"]]
        return indices, write.arguments["axes"], write.arguments["wraps"]

    one, other = first.operands[0], second.operands[0]
    if places(first) != places(second) or (
        one.shape == other.shape and one.strides != other.strides
    ):
        return None
    if not all(_base(one).is_apart_from(_base(x)) for x in second.operands):
        return None
    both = {name: (*first.arguments[name], *second.arguments[name]) for name in ("caches", "rows")}
    return CacheWriteOp.plan(**first.arguments | both)


def _is_a_cache_write(node: Node) -> bool:
    cache = node.operands[0]
    return node.key in INDEXED_WRITES and cache.is_state and cache.rank > 1


@rule(*INDEXED_WRITES)
def cache_write(root: Node) -> Plan | None:
    """Fuse the writes of keys and values to a KV cache into one operation."""
    if not _is_a_cache_write(root):
        return None
    writers, call = [root], _single_write(root)
    if (earlier := root.last_write(_LOOK_BACK)) and _is_a_cache_write(earlier):
        with contextlib.suppress(Refusal):  # It is offered next, and says why for itself.
            if earlier.has_known_tensors and (both := _merged_write(_single_write(earlier), call)):
                writers, call = [earlier, root], both
    chosen = root.implementations(call).require(Quality.KERNEL)
    replacements = dict(zip((node.result for node in writers), call.results, strict=True))
    note = f"{chosen.name}, for {'two tensors' if writers[1:] else 'one tensor'}"
    return Plan(replacements, [note], postpones=writers[:-1])


FuseCacheWrites = rule_pass("fuse-cache-writes", cache_write, backward=True)
