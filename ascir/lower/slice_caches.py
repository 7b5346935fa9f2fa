"""torch's attention takes no key lengths, so it gets the part of a cache that is in use."""

from collections.abc import Iterator

from ascir.dialects.npu.host import key_lengths, masks_a_cache
from ascir.dialects.torch import build
from ascir.ir import CallOp, ModuleOp, TensorType, Term, shapes, sizes
from ascir.rewrite import Edit, EditPass, PassContext, Replace, call_like, current_graphs

_KEY_AXES = {"key": 2, "value": 2, "attn_mask": 3}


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


def _prefix(x: Term, axis: int, end: Term, size: sizes.Size) -> Term:
    kind = TensorType.of(shapes.with_size(x.shape, axis, size), x.dtype)
    return build.aten("slice.Tensor", x, axis, 0, end, gives=kind)
