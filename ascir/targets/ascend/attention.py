"""Ways to run `npu.attention`.

The vendor's operators drop a key where the mask is true, scale by 1 unless told otherwise, and
need a mask tensor even to be causal. What they give a query with no key is not documented.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ascir.analysis.contents import Band
from ascir.dialects.npu.attention import of_rank_4
from ascir.dialects.npu.host import checked_index
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import Call, DType, IntType, Size, TensorType, Term, layouts, require, sizes
from ascir.targets.ascend.conditions import Limits, require_dtype, require_series
from ascir.targets.inventory import Quality, Query, implementation
from ascir.targets.timing import Speeds
from ascir.targets.work import attention_us

_UNLIMITED = 2147483647
_CAUSAL_MASK_SIZE = 2048
_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL, _BAND = 2, 3, 4
_CORRECT_MASKED_ROWS = 2


def _why_not_captured(series: str | None, arguments: Mapping[str, Any]) -> str | None:
    """Loading for capture takes v3 in place of the plain form."""
    if series == "950":
        return "cannot be captured on the 950"
    return (
        None if arguments["input_layout"] == "BNSD" else "can be captured only in the BNSD layout"
    )


def attending_us(given: Mapping[str, Any], speeds: Speeds) -> float:
    query, axis = given["query"], given["input_layout"].index("S")
    queries, keys, mode = query.shape[axis], given["key"].shape[axis], given["sparse_mode"]
    if given.get("block_table") is not None:
        keys = given["atten_mask"].shape[-1]
    shift = keys - queries if mode > _TOP_LEFT_CAUSAL else 0
    before, after = (given.get(f"{x}_tockens", given.get(f"{x}_tokens")) for x in ("pre", "next"))
    band = Band(before - shift, after + shift) if mode in (0, _BAND) else Band(None, shift)
    return attention_us(query, queries, keys, band, speeds)


FUSION_ATTENTION = VendorOperator(
    "npu::npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, "
    "str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, '
    "int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, "
    "int)\tnondeterministic_seeded",
    profile_types="FlashAttentionScore",
    computing_us=attending_us,
    why_not_captured=_why_not_captured,
)
FUSION_ATTENTION_V3 = VendorOperator(
    "npu::npu_fusion_attention_v3(Tensor query, Tensor key, Tensor value, int head_num, "
    "str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, "
    "Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor, '
    "Tensor, Tensor, Tensor)\tnondeterministic_seeded",
    profile_types="FlashAttentionScore",
    computing_us=attending_us,
    why_not_captured=_why_not_captured,
)
FUSED_INFER_ATTENTION_SCORE = VendorOperator(
    "npu::npu_fused_infer_attention_score(Tensor query, Tensor key, Tensor value, *, "
    "Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None, "
    "SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, "
    "Tensor? quant_scale1=None, Tensor? dequant_scale2=None, Tensor? quant_scale2=None, "
    "Tensor? quant_offset2=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, "
    "Tensor? key_antiquant_scale=None, Tensor? key_antiquant_offset=None, "
    "Tensor? value_antiquant_scale=None, Tensor? value_antiquant_offset=None, "
    "Tensor? block_table=None, Tensor? query_padding_size=None, Tensor? kv_padding_size=None, "
    "Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None, "
    "SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None, "
    "Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1., "
    'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH", '
    "int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0, "
    "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0, "
    "bool softmax_lse_flag=False) -> (Tensor, Tensor)",
    profile_types="FusedInferAttentionScore",
    computing_us=attending_us,
)
PROMPT_FLASH_ATTENTION = VendorOperator(
    "npu::npu_prompt_flash_attention(Tensor query, Tensor key, Tensor value, *, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, Tensor? pse_shift=None, "
    "int[]? actual_seq_lengths=None, Tensor? deq_scale1=None, Tensor? quant_scale1=None, "
    "Tensor? deq_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None, "
    "int num_heads=1, float scale_value=1., int pre_tokens=2147483647, int next_tokens=0, "
    'str input_layout="BSH", int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None, '
    "int sparse_mode=0) -> Tensor",
    profile_types="PromptFlashAttention",
    computing_us=attending_us,
)


@dataclass(frozen=True)
class _Layout:
    name: str
    order: tuple[int, ...]
    """Of the axes [batch, heads, length, depth]. With three letters, the last two are merged."""

    def operand(self, x: Term) -> Term:
        dense = build.contiguous(build.permute(x, self.order))
        if len(self.name) == 4:
            return dense
        return build.reshape(dense, (*dense.shape[:2], dense.shape[2] * dense.shape[3]))

    def result(self, attended: Term, q: Term, mask: Term | None) -> Term:
        result = build.reshape(attended, tuple(q.shape[axis] for axis in self.order))
        if mask is not None:
            result = build.where(
                build.permute(_keeps_a_key(mask), self.order), result, 0, result.dtype
            )
        return build.permute(result, [self.order.index(axis) for axis in range(4)])


_BSND, _BNSD = _Layout("BSND", (0, 2, 1, 3)), _Layout("BNSD", (0, 1, 2, 3))
_SBH = _Layout("SBH", (2, 0, 1, 3))


def _takes_any_layout(x: Term) -> bool:
    """Whether a kernel will write it, which then writes it as it is wanted."""
    while (made := x.definition) and made[0] in ("aten.permute", "aten.reshape"):
        x = made[1]["self"]
    return made is not None and made[0] == "aten.cat" and made[1]["dim"] == x.rank - 1


def _fewest_copies(operands: Sequence[Term], *choices: _Layout) -> _Layout:
    """A tie goes to the first. Put BSND there: an output projection reads it without a copy."""
    fixed = [x for x in operands if not _takes_any_layout(x)]
    return max(
        choices,
        key=lambda layout: sum(
            layouts.is_contiguous(build.permute(x, layout.order)) for x in fixed
        ),
    )


def _static_heads(q: Term, k: Term, v: Term, max_depth: int) -> tuple[int, int, int]:
    heads, key_heads, depth = q.shape[1], k.shape[1], q.shape[3]
    static = isinstance(heads, int) and isinstance(key_heads, int) and isinstance(depth, int)
    require(static, "the number or the depth of the heads is symbolic")
    assert isinstance(heads, int) and isinstance(key_heads, int) and isinstance(depth, int)
    require(1 <= heads <= 256, f"there are {heads} heads, not 1 to 256")
    require(1 <= depth <= max_depth, f"the depth, {depth}, is not 1 to {max_depth}")
    require(v.shape[3] == depth, "the values are deeper than the keys")
    return heads, key_heads, depth


def _dropped(mask: Term, q: Term, k: Term, *, per_batch: bool = False) -> Term:
    """The mask in the vendor's polarity, as [1, 1, Sq, Skv], [B, 1, Sq, Skv] or [B, N, Sq, Skv]."""
    mask = of_rank_4(mask)
    batch = q.shape[0] if per_batch or mask.shape[1] != 1 else mask.shape[0]
    shape = (batch, mask.shape[1], q.shape[2], k.shape[2])
    return build.contiguous(build.expand(build.aten("logical_not", mask), shape))


def _above_diagonal(rows: Any, columns: Any) -> Term:
    return build.aten("triu", build.full((rows, columns), True, DType.bool), 1)


def _keeps_a_key(mask: Term) -> Term:
    return build.aten("any.dim", of_rank_4(mask), 3, True)


def _to_zero(query: Query) -> Term | None:
    """The mask whose empty rows the result must have as zeros."""
    mask: Term | None = query.arguments["mask"]
    return mask if query.arguments["zeroes_empty"] else None


def _require_plain_mask(query: Query) -> None:
    given = query.arguments
    require(given["bias"] is None, "whether it scales a bias is not documented")
    is_banded = (given["before"], given["after"]) != (None, None)
    require(given["mask"] or not is_banded, "it is used for no band")


def _banding(query: Query, q: Term, k: Term, mask: Term | None) -> dict[str, Any]:
    """The arguments by which it skips the blocks outside the band."""
    before, after, at_most = (
        query.arguments["before"],
        query.arguments["after"],
        query.bounds.at_most,
    )
    if mask is not None:  # With a whole mask, the windows start at the top left.
        windows = {"pre_tockens": before, "next_tockens": after}
        return {name: n for name, n in windows.items() if n is not None and at_most(0, n)}
    if (before, after) == (None, None):
        return {}
    fixed, shift = _above_diagonal(_CAUSAL_MASK_SIZE, _CAUSAL_MASK_SIZE), k.shape[2] - q.shape[2]
    if before is None and after == shift:
        return {"atten_mask": fixed, "sparse_mode": _BOTTOM_RIGHT_CAUSAL}
    earlier = k.shape[2] if before is None else before + shift
    later = q.shape[2] if after is None else after - shift
    holds_diagonal = at_most(0, earlier) and at_most(0, later)
    require(holds_diagonal, "the band is not proved to reach the last query's last key")
    return {
        "atten_mask": fixed,
        "sparse_mode": _BAND,
        "pre_tockens": earlier,
        "next_tockens": later,
    }


def _position_bias(query: Query, q: Term, k: Term, scale: float) -> Term | None:
    if (bias := query.arguments["bias"]) is None:
        return None
    require(scale == 1, "it adds a bias before it scales, and the scale is not 1")
    bias = of_rank_4(bias)
    is_per_key = bias.shape[2] == 1
    batch, queries = (q.shape[0], 1) if is_per_key else (bias.shape[0], q.shape[2])
    return build.contiguous(build.expand(bias, (batch, q.shape[1], queries, k.shape[2])))


def _with_shallow_values(attend: Callable[..., Term]) -> Callable[..., Term]:
    """The vendor's pages disagree on values shallower than the keys, so those get zeros added."""

    @functools.wraps(attend)
    def padded(query: Query, q: Term, k: Term, v: Term, *rest: Any) -> Term:
        if not query.bounds.at_most(v.shape[3] + 1, k.shape[3]):
            return attend(query, q, k, v, *rest)
        zeros = build.full((), 0, v.dtype)
        wide = build.cat([v, build.expand(zeros, (*v.shape[:3], k.shape[3] - v.shape[3]))], 3)
        return build.narrow(attend(query, q, k, wide, *rest), 3, 0, v.shape[3])

    return padded


@dataclass(frozen=True)
class Fusion:
    """What the calls of fusion attention and of its gradient have in common."""

    query: Query
    layout: _Layout
    masking: Mapping[str, Any]
    guards: Sequence[Size]

    @staticmethod
    def of(query: Query, q: Term, k: Term, v: Term) -> "Fusion":
        require_series(query, "A2", "A3", "950", lacking="fusion attention")
        target, mask = query.target, query.arguments["mask"]
        name = (FUSION_ATTENTION_V3 if target.for_capture else FUSION_ATTENTION).name
        is_there = name not in target.lacks and not (target.for_capture and target.series == "950")
        require(is_there, f"a graph captures only {name}, which this device or torch_npu lacks")
        require_dtype(query, q, DType.f16, DType.bf16, DType.f32)
        *_, depth = _static_heads(q, k, v, max_depth=512)
        require(q.dtype.is_half or depth % 4 == 0, "in f32 the depth must be a multiple of 4")
        limits = Limits(query)
        limits.within(q.shape[0], 2_000_000, "the batch")
        limits.within(q.shape[2], 1_000_000, "the number of queries")
        limits.within(k.shape[2], 1_000_000, "the number of keys")
        masking: dict[str, Any] = {}
        if query.arguments["causal"]:
            fixed = _above_diagonal(_CAUSAL_MASK_SIZE, _CAUSAL_MASK_SIZE)
            masking = {"atten_mask": fixed, "sparse_mode": _TOP_LEFT_CAUSAL, "next_tockens": 0}
        elif mask is not None:
            precision = 0 if q.shape[2] == 1 else _CORRECT_MASKED_ROWS
            masking = {"atten_mask": _dropped(mask, q, k), "inner_precise": precision}
        masking |= _banding(query, q, k, mask)
        # A graph can capture it only in BNSD.
        layout = _BNSD if target.for_capture else _fewest_copies((q, k, v), _BSND, _BNSD, _SBH)
        return Fusion(query, layout, masking, limits.guards)

    def call(self, q: Term, k: Term, v: Term, bias: Term | None = None) -> Call:
        for_capture = self.query.target.for_capture
        operands = [self.layout.operand(x) for x in (q, k, v)]
        statistics = TensorType.of((*q.shape[:3], 8), DType.f32)
        unused, counter = TensorType.of((0,), q.dtype), TensorType.of((1,), DType.i64, "cpu")
        about_dropout = [counter] * 2 if for_capture else [IntType()] * 3
        return build.torch_npu(
            FUSION_ATTENTION_V3 if for_capture else FUSION_ATTENTION,
            *(*operands, q.shape[1], self.layout.name),
            pse=bias,
            scale=float(self.query.arguments["scale"]),
            **self.masking,
            gives=[operands[0].type, statistics, statistics, unused, *about_dropout],
            guards=self.guards,
        )


@implementation("npu.attention", quality=Quality.VENDOR)
@_with_shallow_values
def npu_fusion_attention(
    query: Query, q: Term, k: Term, v: Term, mask: Term | None, scale: float, *rest: Any
) -> Term:
    """The call that torch_npu's own scaled_dot_product_attention makes."""
    require_series(query, "A2", "A3", "950", lacking="fusion attention")
    require(not query.arguments["cached"], "it takes no lengths for a cache")
    fusion = Fusion.of(query, q, k, v)
    call = fusion.call(q, k, v, _position_bias(query, q, k, scale))
    return fusion.layout.result(call.results[0], q, _to_zero(query))


def _inference_heads(q: Term, k: Term, v: Term, mask: Term | None) -> dict[str, int]:
    heads, key_heads, depth = _static_heads(q, k, v, max_depth=512)
    require(depth % 16 == 0, f"the depth, {depth}, is not a multiple of 16")
    require(heads // key_heads <= 64, "a key head serves more than 64 query heads")
    require(heads * depth < 65535, "the heads are too wide in all")
    require(mask is None or of_rank_4(mask).shape[1] == 1, "the mask differs between heads")
    return {"num_heads": heads, "num_key_value_heads": 0 if key_heads == heads else key_heads}


def _for_masked_rows(query: Query, q: Term) -> Size:
    """The kernel for a single query does not have this mode."""
    if query.bounds.at_most(2, q.shape[2]):
        return _CORRECT_MASKED_ROWS
    return _CORRECT_MASKED_ROWS * sizes.apply("min", q.shape[2] - 1, 1)


def _is_decoding(query: Query) -> bool:
    return bool(query.arguments["query"].shape[2] == 1)


@implementation("npu.attention", quality=Quality.VENDOR, suits=_is_decoding)
@_with_shallow_values
def npu_fused_infer_attention_score(
    query: Query,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    scale: float,
    causal: bool,
    *rest: Any,
) -> Term:
    """It has a kernel of its own for a single query."""
    require_series(query, "A2", "A3", "950", lacking="fused inference attention")
    require_dtype(query, q, DType.f16, DType.bf16)
    _require_plain_mask(query)
    heads = _inference_heads(q, k, v, mask)
    limits = Limits(query)
    limits.within(q.shape[0], 65536, "the batch")
    limits.within(q.shape[2], 20_000_000, "the number of queries")
    limits.within(k.shape[2], 262144, "the number of keys")
    masking: dict[str, Any] = {}
    if causal:
        require(query.bounds.at_most(2, q.shape[2]), "its causal mode is ignored for one query")
        fixed = _above_diagonal(_CAUSAL_MASK_SIZE, _CAUSAL_MASK_SIZE)
        masking = {"atten_mask": fixed, "sparse_mode": _TOP_LEFT_CAUSAL}
    elif mask is not None:
        dropped = _dropped(mask, q, k, per_batch=True)
        masking = {"atten_mask": dropped, "inner_precise": _for_masked_rows(query, q)}
    layout = _fewest_copies((k, v) if query.arguments["cached"] else (q, k, v), _BSND, _BNSD)
    operands = [layout.operand(x) for x in (q, k, v)]
    call = build.torch_npu(
        FUSED_INFER_ATTENTION_SCORE,
        *operands,
        scale=float(scale),
        input_layout=layout.name,
        **heads,
        **masking,
        gives=[operands[0].type, TensorType.of((0,), DType.f32)],
        guards=limits.guards,
    )
    return layout.result(call.results[0], q, _to_zero(query))


@implementation("npu.paged_attention", quality=Quality.VENDOR)
def npu_paged_attention_score(
    query: Query, q: Term, k: Term, v: Term, table: Term, mask: Term, scale: float
) -> Term:
    """Fused inference attention with a block table. `read-on-host` then gives it the lengths."""
    require_series(query, "A2", "A3", lacking="paged attention")
    require_dtype(query, q, DType.f16, DType.bf16)
    heads, (blocks, key_heads, block, depth) = _inference_heads(q, k, v, mask), k.shape
    grain = 16 if q.shape[2] == 1 else 128
    is_taken = isinstance(block, int) and 0 < block <= 512 and block % grain == 0
    require(is_taken, f"a block holds {block} tokens, not a multiple of {grain} up to 512")
    limits, capacity = Limits(query), table.shape[1] * block
    limits.within(q.shape[0], 65536, "the batch")
    limits.within(q.shape[2], 20_000_000, "the number of queries")
    limits.within(capacity, 262144, "the number of keys")
    require(query.bounds.at_most(1, blocks), "the cache may have no block")

    layout = _fewest_copies((k, v), _BSND, _BNSD)
    caches = [layout.operand(x) for x in (k, v)]
    if layout is _BSND:
        caches = [build.reshape(x, (blocks, block, key_heads * depth)) for x in caches]
    scores = (q.shape[0], 1, q.shape[2], capacity)
    call = build.torch_npu(
        FUSED_INFER_ATTENTION_SCORE,
        queries := layout.operand(q),
        *caches,
        atten_mask=build.contiguous(
            build.expand(build.aten("logical_not", of_rank_4(mask)), scores)
        ),
        actual_seq_lengths_kv=(capacity,),
        block_table=checked_index(table, -blocks, blocks, DType.i32),
        block_size=block,
        scale=float(scale),
        input_layout=layout.name,
        inner_precise=_for_masked_rows(query, q),
        **heads,
        gives=[queries.type, TensorType.of((0,), DType.f32)],
        guards=limits.guards,
    )
    return layout.result(call.results[0], q, None)


@implementation("npu.attention", quality=Quality.VENDOR)
@_with_shallow_values
def npu_prompt_flash_attention(
    query: Query,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    scale: float,
    causal: bool,
    *rest: Any,
) -> Term:
    require(query.target.series == "310P", "it is used on 310P only, which has nothing newer")
    require(not query.arguments["cached"], "it takes no lengths for a cache")
    require_dtype(query, q, DType.f16)
    _require_plain_mask(query)
    # On inference cards it takes no grouped heads.
    query_heads, key_heads, _ = _static_heads(q, k, v, max_depth=512)
    k, v = (build.repeat_each(x, 1, query_heads // key_heads) for x in (k, v))
    heads = _inference_heads(q, k, v, mask)
    limits = Limits(query)
    limits.within(q.shape[0], 128, "the batch")
    limits.within(q.shape[2], 65535, "the number of queries")
    limits.within(k.shape[2], 65535, "the number of keys")
    dropped = None
    if causal:
        dropped = _dropped(build.aten("logical_not", _above_diagonal(q.shape[2], k.shape[2])), q, k)
    elif mask is not None:
        # It does not take a query with no key, so such a query attends to all and is zeroed after.
        idle = build.aten("logical_not", _keeps_a_key(mask))
        dropped = _dropped(build.aten("logical_or", mask, idle), q, k, per_batch=True)
    if dropped is not None:
        length = q.shape[2]
        require(length == k.shape[2] and length % 16 == 0, "a mask must be square, in sixteens")
    call = build.torch_npu(
        PROMPT_FLASH_ATTENTION,
        *map(build.contiguous, (q, k, v)),
        atten_mask=dropped,
        scale_value=float(scale),
        next_tokens=_UNLIMITED,
        input_layout="BNSD",
        **heads,
        gives=[q.type],
        guards=limits.guards,
    )
    return _BNSD.result(call.result, q, _to_zero(query))
