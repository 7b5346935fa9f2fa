"""On a CPU, latent attention and its indexer are a few of the library's matmuls."""

from typing import Any

from ascir.dialects.npu.indexer import PickKeysOp
from ascir.dialects.npu.latent_attention import (
    HeadMatmulOp,
    LatentAttentionOp,
    SparseAttentionOp,
    batched_over_heads,
)
from ascir.dialects.torch import build
from ascir.ir import Term
from ascir.targets.inventory import Quality, Query, Recipe, implementation

_KINDS = {kind.name: kind for kind in (LatentAttentionOp, SparseAttentionOp, PickKeysOp)}


@implementation(*_KINDS, quality=Quality.VENDOR, device="cpu")
def library_matmuls(query: Query, *arguments: Any) -> Recipe:
    """Plan the decomposition. In this tier it waits for lowering, which slices the cache first."""
    decomposition = _KINDS[query.operation].DECOMPOSITION
    assert decomposition is not None
    return decomposition(*arguments)


@implementation(HeadMatmulOp.name, quality=Quality.VENDOR, device="cpu")
def library_head_matmul(query: Query, x: Term, weight: Term) -> Term:
    """Close the gaps of a half-precision weight at load, since oneDNN would do so at each call."""
    return batched_over_heads(x, build.contiguous(weight) if x.dtype.is_half else weight)
