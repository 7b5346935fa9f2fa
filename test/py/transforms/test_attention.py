import pytest
import torch
import torch.nn.functional as F
from harness import BATCH, Backend, assert_close, export, python_of, refusals, run_passes

from ascir.runtime.execution import execute
from ascir.targets.catalog import find_target
from benchmarks.launches import count_launches


def qkv(queries=5, keys=7, heads=4, key_heads=4, depth=16, batch=2, dtype=torch.float16):
    shapes = [(batch, heads, queries, depth), *[(batch, key_heads, keys, depth)] * 2]
    return [torch.randn(shape).to(dtype) for shape in shapes]


def sdpa(**options):
    return lambda *operands: F.scaled_dot_product_attention(*operands, **options)


def mask_of(*shape):
    """With a query that keeps no key."""
    mask = torch.rand(shape) < 0.7
    mask.view(-1, shape[-1])[0] = False
    return mask


FUSED = {
    "plain": lambda: (sdpa(), qkv()),
    "bf16": lambda: (sdpa(), qkv(dtype=torch.bfloat16)),
    "fp32": lambda: (sdpa(), qkv(dtype=torch.float32)),
    "scale": lambda: (sdpa(scale=-0.3), qkv()),
    "causal": lambda: (sdpa(is_causal=True), qkv()),
    "causal, more queries": lambda: (sdpa(is_causal=True), qkv(queries=9)),
    "causal, one query": lambda: (sdpa(is_causal=True), qkv(queries=1)),
    "gqa": lambda: (sdpa(enable_gqa=True), qkv(key_heads=2)),
    "one key head": lambda: (sdpa(), qkv(key_heads=1)),
    "2-D mask": lambda: (sdpa(), [*qkv(), mask_of(5, 7)]),
    "padding mask": lambda: (sdpa(), [*qkv(), mask_of(2, 1, 1, 7)]),
    "head mask": lambda: (sdpa(), [*qkv(), mask_of(4, 5, 7)]),
    "decode": lambda: (sdpa(enable_gqa=True), [*qkv(1, key_heads=2), mask_of(2, 1, 1, 7)]),
    "additive mask": lambda: (sdpa(), [*qkv(), mask_of(5, 7).half().log()]),
    "query with a gain": lambda: (lambda q, k, v: sdpa()(q * k[:, :, :1], k, v), qkv()),
    "query times 3": lambda: (lambda q, k, v: sdpa()(q * 3, k, v), qkv()),
    "rank 2": lambda: (sdpa(), [x[0, 0] for x in qkv()]),
    "rank 3": lambda: (sdpa(), [*(x[0] for x in qkv()), mask_of(4, 5, 7)]),
    "rank 3 gqa": lambda: (sdpa(enable_gqa=True), [x[0] for x in qkv(key_heads=2)]),
}
UNFUSED = {
    "bias, rounded scale": lambda: (sdpa(scale=0.3), [*qkv(), mask_of(5, 7).half().log()]),
    "broadcast batch": lambda: (sdpa(), [qkv()[0], *qkv(batch=1)[1:]]),
    "other value depth": lambda: (sdpa(), [*qkv()[:2], qkv(depth=24)[2]]),
    "rank 5": lambda: (sdpa(is_causal=True), [x.unflatten(1, (2, 2)) for x in qkv()]),
    "deep heads": lambda: (sdpa(), qkv(depth=1024, dtype=torch.float32)),
    "large scores": lambda: (sdpa(), [*(x * 200 for x in qkv()[:2]), qkv(depth=24)[2]]),
}


@pytest.mark.parametrize("name", FUSED)
def test_fuses(ascend, name):
    function, args = FUSED[name]()
    ascend.check(function, *args, applied={"attention": 1, "decompose": 0})


@pytest.mark.parametrize("name", UNFUSED)
def test_says_why_it_does_not_fuse(ascend, name):
    function, args = UNFUSED[name]()
    compiled = ascend.check(function, *args, applied={"attention": 0})
    assert len(refusals(compiled, "attention")) == 1


def test_keys_that_are_repeated_after_their_transpose_meet_the_right_queries(ascend):
    def attention(q, k, v):
        keys, values = (x.repeat_interleave(2, 1) for x in (k.mT, v))
        return (q @ keys / 4).softmax(-1) @ values

    args = qkv(key_heads=2, dtype=torch.float32)
    ascend.check(attention, *args, applied={"written_out_attention": 1})


def decomposed(program):
    module, remarks = run_passes(
        program, "canonicalize", "decompose=legal-ops=", "lower", target="cpu"
    )
    assert any(remark.applied and remark.rule == "decompose" for remark in remarks)
    source = python_of(module, find_target("cpu"))
    assert "scaled_dot_product_attention(" not in source
    return execute(source)["load"](program.state_dict, torch.device("cpu"))


@pytest.mark.parametrize("name", FUSED | UNFUSED)
def test_decomposes(name):
    function, args = (FUSED | UNFUSED)[name]()
    assert_close(decomposed(export(function, *args))(*args), function(*args))


def test_decomposes_with_every_size_symbolic():
    queries, keys, depth = torch.export.dims("queries", "keys", "depth")
    dynamic = ({0: BATCH, 2: queries, 3: depth}, *[{0: BATCH, 2: keys, 3: depth}] * 2)
    function = sdpa(is_causal=True, enable_gqa=True)
    forward = decomposed(export(function, *qkv(key_heads=2), dynamic=dynamic))
    other = qkv(queries=11, keys=3, key_heads=2, depth=40, batch=3)
    assert_close(forward(*other), function(*other))


def test_one_compile_serves_any_batch_and_length(ascend):
    length = torch.export.Dim("length")
    dynamic = (*[{0: BATCH, 2: length}] * 3, {0: BATCH, 3: length})
    args = (*qkv(7, 7), mask_of(2, 1, 1, 7))
    compiled = ascend.check(sdpa(), *args, dynamic=dynamic, applied={"attention": 1})
    for batch, size in ((1, 1), (3, 40), (0, 4)):
        mask = torch.rand(batch, 1, 1, size) < 0.8
        ascend.compare(compiled, sdpa(), *qkv(size, size, batch=batch), mask)


def test_a_static_single_query_picks_the_decode_kernel_and_a_symbolic_size_abstains(ascend):
    args = qkv(queries=1)
    assert "npu_fused_infer_attention_score" in ascend.check(sdpa(), *args).source
    assert "npu_fusion_attention" in ascend.check(sdpa(), *args, dynamic=({0: BATCH},) * 3).source


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
def test_reads_each_of_the_vendors_layouts_without_a_copy(order):
    args = [x.permute(order).contiguous().movedim((0, 1, 2, 3), order) for x in qkv()]
    compiled = Backend("ascend910b").check(sdpa(is_causal=True), *args, applied={"attention": 1})
    assert count_launches(lambda: compiled(*args)) == {"npu::npu_fusion_attention": 1}


@pytest.mark.parametrize(
    ("options", "mask"), [({}, None), ({"is_causal": True}, None), ({}, (2, 1, 16, 16))]
)
def test_310p_uses_its_own_operator(options, mask):
    args = qkv(16, 16) + ([mask_of(*mask)] if mask else [])
    compiled = Backend("ascend310p").check(sdpa(**options), *args, applied={"attention": 1})
    assert "npu_prompt_flash_attention" in compiled.source


def test_dropout_stays_random(ascend):
    args = qkv()
    compiled = ascend.compile(export(sdpa(dropout_p=0.5), *args))
    assert not torch.equal(compiled(*ascend.place(args)), compiled(*ascend.place(args)))


class SelfOrCross(torch.nn.Module):
    def __init__(self, packed, batch_first, need_weights):
        super().__init__()
        sizes = {} if packed else {"kdim": 24, "vdim": 24}
        self.attention = torch.nn.MultiheadAttention(32, 4, batch_first=batch_first, **sizes)
        self.packed, self.need_weights = packed, need_weights

    def forward(self, x, memory, padding, mask):
        memory = x if self.packed else memory
        return self.attention(x, memory, memory, padding, self.need_weights, mask)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("need_weights", [True, False])
def test_multihead_attention(ascend, packed, batch_first, need_weights):
    model = SelfOrCross(packed, batch_first, need_weights).eval()
    x, memory = (torch.randn((2, 6, size) if batch_first else (6, 2, size)) for size in (32, 24))
    padding = torch.tensor([[False] * 6, [False] * 4 + [True] * 2])
    future = torch.ones(6, 6, dtype=torch.bool).triu(1)
    args = (x, memory, padding, future)
    if not need_weights:
        ascend.check(model, *args, disable=["attention"], applied={"decompose": 1})
    ascend.check(model, *args, applied={"attention": int(not need_weights)})


@pytest.mark.parametrize("queries", [1, 16])
def test_values_may_be_shallower_than_keys(ascend, queries):
    q, k, v = (torch.randn(2, 4, *sizes).half() for sizes in ((queries, 48), (16, 48), (16, 32)))
    attend = torch.nn.functional.scaled_dot_product_attention
    ascend.check(attend, q, k, v, applied={"attention": 1})


def capped(repeat):
    def attend(q, k, v):
        scores = (q @ repeat(k).mT / 20).tanh() * 5
        return scores.softmax(-1) @ repeat(v)

    return attend


REPEATS = {
    "interleaved": lambda x: x.repeat_interleave(2, 1),
    "expanded": lambda x: x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2),
    "by token": lambda x: x.transpose(1, 2).repeat_interleave(2, 2).transpose(1, 2),
}


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("repeat", REPEATS)
def test_written_out_products_read_repeated_heads_once(backend, repeat, queries):
    given = qkv(queries, key_heads=2, dtype=torch.float32)
    function, dynamic = capped(REPEATS[repeat]), ({0: BATCH},) * 3
    compiled = backend.check(function, *given, dynamic=dynamic, applied={"repeated_heads": 2})
    backend.compare(compiled, function, *qkv(queries, key_heads=2, batch=3, dtype=torch.float32))


@pytest.mark.parametrize(
    "repeat",
    [
        lambda x: x.repeat(1, 2, 1, 1),
        lambda x: x[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2),
        lambda x: x[:1].repeat_interleave(2, 1),
    ],
    ids=["tiled", "tiled by expand", "one batch for all"],
)
def test_heads_that_are_repeated_otherwise_stay(backend, repeat):
    given = qkv(key_heads=2, dtype=torch.float32)
    backend.check(capped(repeat), *given, applied={"repeated_heads": 0})
