"""torch's attention takes no key lengths, so it gets the part of a cache that is in use."""

from collections.abc import Iterator, Mapping
from typing import Any

from ascir.dialects.npu.host import key_lengths, masks_a_cache
from ascir.dialects.npu.indexer import PickKeysOp, candidates
from ascir.dialects.npu.latent_attention import LatentAttentionOp, SparseAttentionOp
from ascir.dialects.torch import BindOp, build
from ascir.ir import Call, CallOp, ModuleOp, TensorType, Term, shapes, sizes
from ascir.rewrite import Edit, EditPass, Insert, PassContext, Replace, call_like, current_graphs
from ascir.rewrite.graph import Graph

_KEY_AXES = {"key": 2, "value": 2, "attn_mask": 3}
_LATENT_AXES = {
    LatentAttentionOp.name: {"latent": 1, "key_rope": 1, "mask": 3},
    SparseAttentionOp.name: {"picks": 2},
    PickKeysOp.name: {"keys": 1},
}


class SliceCaches(EditPass):
    """Give scaled_dot_product_attention a cache only up to the last key that its mask keeps."""

    name = "slice-caches"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        if context.target.has_vendor_library:
            return
        for graph in current_graphs(module, context.target):
            numbers: dict[Term, int] = {}
            for op in graph.block.ops:
                if not isinstance(op, CallOp) or op.key != "aten.scaled_dot_product_attention":
                    continue
                given = op.arguments(graph.value)
                mask, is_only_masked = given["attn_mask"], not given["is_causal"]
                is_plain = graph.is_plain(op) and not given["dropout_p"]
                if mask and is_only_masked and is_plain and masks_a_cache(mask, given["key"]):
                    name = graph.bounds.unused_name(f"used{numbers.setdefault(mask, len(numbers))}")
                    end, used = key_lengths(mask, longest=True), sizes.symbol(name)
                    sliced = {
                        x: _prefix(given[x], axis, end, used) for x, axis in _KEY_AXES.items()
                    }
                    yield Replace(op, call_like(op, **sliced))


class SliceLatents(EditPass):
    """Give latent attention and its indexer a cache only up to the last key that is in use."""

    name = "slice-latents"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        if not context.target.has_vendor_library:
            for graph in current_graphs(module, context.target):
                yield from _sliced_latents(graph)


def _sliced_latents(graph: Graph) -> Iterator[Edit]:
    lengths: dict[Term, sizes.Size] = {}
    for op in graph.block.ops:
        if not (isinstance(op, CallOp) and op.key in _LATENT_AXES and graph.is_plain(op)):
            continue
        given = op.arguments(graph.value)
        if (found := _keys_in_use(op.key, given)) is None:
            continue
        source, mask = found
        if source not in lengths:  # Kernels come of the operation, and they need a symbol.
            lengths[source] = sizes.symbol(graph.bounds.unused_name(f"latents{len(lengths)}"))
            bound = {
                "number": key_lengths(mask, longest=True),
                "size": lengths[source],
                "lowest": 1,
            }
            yield Insert(Call(BindOp, bound, []), op)
        used = lengths[source]
        if isinstance(op, SparseAttentionOp):
            used = sizes.apply("min", used, given["picks"].shape[2])
        axes = ((name, axis) for name, axis in _LATENT_AXES[op.key].items() if given[name])
        yield Replace(
            op, call_like(op, **{x: build.narrow(given[x], axis, 0, used) for x, axis in axes})
        )


def _keys_in_use(key: str, given: Mapping[str, Any]) -> tuple[Term, Term] | None:
    """Return the tensor that says which of a cache's keys are in use, and a mask of those."""
    if key == LatentAttentionOp.name:
        mask = given["mask"]
        return (mask, mask) if given["latent"].is_state and not mask.is_constant else None
    if key == SparseAttentionOp.name:  # A query has no more picks than its indexer had keys.
        maker, given = given["picks"].definition or ("", {})
        return _keys_in_use(maker, given) if maker == PickKeysOp.name else None
    ends, keys = given["ends"], given["keys"]
    if not keys.is_state or ends.is_constant:
        return None
    longest = build.aten("amax", ends, (1,), True)
    return ends, build.reshape(
        candidates(longest, keys.shape[1]), (keys.shape[0], 1, 1, keys.shape[1])
    )


def _prefix(x: Term, axis: int, end: Term, size: sizes.Size) -> Term:
    kind = TensorType.of(shapes.with_size(x.shape, axis, size), x.dtype)
    return build.aten("slice.Tensor", x, axis, 0, end, gives=kind)
