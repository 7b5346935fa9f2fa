"""The fallbacks that the compiler emits and the simulator's arithmetic check each other."""

import pytest
import torch
import torch.nn.functional as F
from harness import TOLERANCE, Backend, assert_close, batched, export, python_of
from test_contracts import OPERATORS, cases, prepare
from torch.utils._pytree import tree_leaves, tree_map_only

from ascir.dialects.torch import build, vendor_operator
from ascir.errors import AscirError
from ascir.ir import DType, ObjectType, TensorType, sizes
from ascir.ir.terms import Overwritten, Placeholder, terms_in
from ascir.rewrite.commit import module_of
from ascir.runtime.loader import execute, simulating_import
from ascir.targets.catalog import find_target

ASCEND = Backend("ascend910b")
DTYPES = {
    torch.float16: DType.f16, torch.bfloat16: DType.bf16, torch.float32: DType.f32,
    torch.bool: DType.bool, torch.uint8: DType.u8, torch.int8: DType.i8,
    torch.int32: DType.i32, torch.int64: DType.i64, torch.float8_e4m3fn: DType.f8e4m3fn,
}  # fmt: skip
DEFINED_RESULTS = {
    "npu_geglu": 1, "npu_group_norm_silu": 1, "npu_rotary_mul_backward": 1,
    "npu_fused_infer_attention_score": 1, "npu_moe_gating_top_k_softmax": 2,
    "npu_moe_gating_top_k": 2, "npu_moe_init_routing_v2": 3, "npu_fusion_attention": 3,
    "npu_fusion_attention_v3": 3, "npu_fusion_attention_grad": 3,
    "npu_sparse_flash_attention": 1, "npu_lightning_indexer": 1,
}  # fmt: skip
"""For each operator whose later results no compiled program reads, the number that one may."""
REFUSED = {
    ("npu_rms_norm", "two axes"): "the weight or bias is not one value",
    ("npu_add_rms_norm", "two axes"): "the weight or bias is not one value",
    ("npu_swiglu", "a middle axis"): "'dim' is set",
    ("npu_geglu", "a middle axis"): "'dim' is set",
}
"""The valid calls that the compiler never makes, with the reason that their fallback gives."""


def type_of(x):
    return TensorType.of(tuple(x.shape), DTYPES[x.dtype]) if torch.is_tensor(x) else ObjectType()


def planned(value):
    if isinstance(value, list | tuple):
        return tuple(map(planned, value))
    if isinstance(value, torch.dtype):
        return DTYPES[value]
    return Placeholder(type_of(value)) if torch.is_tensor(value) else value


def emitted_fallback(name, arguments, results, count=None):
    """Emit the call under a guard that fails, and return what the module then gives."""
    vendor, rows = vendor_operator(f"npu.{name}"), sizes.symbol("rows")
    given = {key: planned(value) for key, value in arguments.items()}
    gives, guards = list(map(type_of, results)), [sizes.apply("lt", 1, rows)]
    call = build.torch_npu(vendor, **given, gives=gives, guards=guards)
    outputs = call.results[:count] or [Overwritten(call, x) for x in call.written]
    parameters = [Placeholder(TensorType.of((rows,), DType.f32)), *terms_in(given.values())]
    source = python_of(module_of(parameters, outputs), find_target("ascend910b"))
    forward = execute(source, simulating_import("none"))["load"]({}, torch.device("cpu"))
    return forward(torch.zeros(1), *filter(torch.is_tensor, tree_leaves(arguments)))


def is_for_no_rows(name, arguments):
    return "quant" in name or arguments.get("group_type") == 0


def compare(name, operator, arguments):
    own = tree_map_only(torch.Tensor, torch.clone, arguments)
    returned = operator(**own)
    results = [] if returned is None else tree_leaves(returned)
    count = 1 if arguments.keys() & {"pse", "sink"} else DEFINED_RESULTS.get(name)
    count = 2 if arguments.get("softmax_lse_flag") else count
    expected = results[:count] or [own[x] for x in OPERATORS[name].writes]
    actual = emitted_fallback(name, arguments, results, count)
    tolerance = TOLERANCE.get(tree_leaves(arguments)[0].dtype, 0)
    for got, want in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype) and got.is_contiguous()
        is_documented = ~want.isnan()
        torch.testing.assert_close(
            got[is_documented], want[is_documented], rtol=2 * tolerance, atol=2 * tolerance
        )


@pytest.mark.parametrize(("name", "case"), [x for x in cases("valid") if "int4pack" not in x[0]])
def test_the_fallback_computes_what_the_simulator_does(name, case):
    operator, arguments = prepare(name, **OPERATORS[name].valid[case])
    if (name, case) in REFUSED:
        with pytest.raises(AscirError, match=f"cannot fall back: {REFUSED[name, case]}"):
            compare(name, operator, arguments)
    elif is_for_no_rows(name, arguments):
        results = tree_leaves(operator(**arguments))
        with pytest.raises(RuntimeError, match="invalid for input of size 0"):
            emitted_fallback(name, arguments, results)
        first, empty = next(iter(arguments)), [x[:0] for x in results]
        arguments[first] = tree_map_only(torch.Tensor, lambda x: x[:0], arguments[first])
        assert_close(emitted_fallback(name, arguments, empty), empty)
    else:
        compare(name, operator, arguments)


FIXED = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
IN_A_BAND = ~torch.ones(3, 5, dtype=torch.bool).tril(1).triu(-1)


@pytest.mark.parametrize(
    "form",
    [
        {"atten_mask": FIXED, "sparse_mode": 3},
        {"atten_mask": FIXED, "sparse_mode": 4, "pre_tockens": 1, "next": 0},
        {"atten_mask": FIXED, "sparse_mode": 4, "pre_tockens": 2, "next": 1, "layout": "SBH"},
        {"atten_mask": IN_A_BAND, "pre_tockens": 1, "next": 1},
        {"atten_mask": FIXED, "sparse_mode": 2, "pse": torch.randn(2, 4, 3, 5).half()},
    ],
)
def test_each_sparse_mode_falls_back_alike(form):
    compare("npu_fusion_attention", *prepare("npu_fusion_attention", **form))


@pytest.mark.parametrize(("layout", "cache"), [("BNSD", (6, 2, 16, 16)), ("BSND", (6, 16, 32))])
def test_paged_attention_falls_back_alike(layout, cache):
    paging = {
        "key": torch.randn(cache).half(),
        "value": torch.randn(cache).half(),
        "block_table": torch.tensor([[4, 1], [0, 5]], dtype=torch.int32),
        "block_size": 16,
        "actual_seq_lengths_kv": [32],
        "atten_mask": torch.rand(2, 1, 1, 32) < 0.5,
    }
    name = "npu_fused_infer_attention_score"
    compare(name, *prepare(name, layout=layout, sq=1, kv=2, **paging))


@pytest.mark.parametrize("slots", [(3, -1, 17), (-1, -1, -1)])
def test_the_cache_write_skips_a_negative_slot(slots):
    _, arguments = prepare(name := "npu_scatter_pa_kv_cache", slots=slots)
    expected = [arguments[x].clone() for x in ("key_cache", "value_cache")]
    for cache, rows in zip(expected, (arguments["key"], arguments["value"]), strict=True):
        for slot, row in zip(slots, rows, strict=True):
            if slot >= 0:
                cache.flatten(0, 1)[slot] = row
    assert_close(emitted_fallback(name, arguments, []), expected, exact=True)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("npu_fusion_attention", {"keep_prob": 0.5}, "'keep_prob' is set"),
        ("npu_fusion_attention", {"sparse_mode": 5}, "the sparse mode is 5"),
        ("npu_fused_infer_attention_score", {"actual_seq_lengths_kv": [2, 3]}, "a length is"),
        ("npu_grouped_matmul", {"split_item": 2}, "the groups are not separate"),
        ("npu_moe_gating_top_k", {"norm_type": 0}, "it does not choose by"),
        ("npu_moe_init_routing_v2", {"active_num": 1}, "it does not route"),
        ("npu_rotary_mul_backward", {"rotary_mode": "quarter"}, "the rotary mode is"),
        ("npu_geglu", {}, "an undefined result is used"),
    ],
)
def test_a_fallback_refuses_what_it_does_not_implement(name, changes, reason):
    operator, arguments = prepare(name)
    with pytest.raises(AscirError, match=f"{name} cannot fall back: {reason}"):
        emitted_fallback(name, arguments | changes, tree_leaves(operator(**arguments)))


def rope(x):
    angles = torch.arange(x.shape[2])[:, None] * torch.linspace(0, 1, 16)
    turned = torch.cat((-x[..., 8:], x[..., :8]), -1)
    return x * angles.cos().half() + turned * angles.sin().half()


def gated(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def add_and_norm(x):
    return F.layer_norm(total := x + x.flip(-1), x.shape[-1:]), total


def attend(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


@pytest.mark.parametrize(
    ("function", "name", "shape", "batches"),
    [
        (rope, "npu_rotary_mul", (1, 2, 16), (0, 1000)),
        (gated, "npu_swiglu", (32,), (0,)),
        (add_and_norm, "npu_add_layer_norm", (32,), (0,)),
        (lambda x: F.silu(F.group_norm(x, 2)), "npu_group_norm_silu", (4, 8), (0,)),
        (attend, "npu_fusion_attention", (2, 3, 16), (0,)),
    ],
)
def test_a_size_outside_a_guard_gives_eager_s_result(function, name, shape, batches):
    x = torch.randn(3, *shape).half()
    compiled = ASCEND.compile(export(function, x, dynamic=batched(x)), kernels=False)
    assert f"torch_npu.{name}(" in compiled.source and "vendor_fallback" not in compiled.source
    for batch in batches:
        ASCEND.compare(compiled, function, torch.rand(batch, *shape).half())


@pytest.mark.parametrize("keys", [0, 1_000_001])
def test_a_length_outside_a_guard_gives_eager_s_result(keys):
    def decode(query, cache):
        return F.scaled_dot_product_attention(query, cache, cache)

    query, cache = torch.randn(1, 1, 1, 16).half(), torch.randn(1, 1, 5, 16).half()
    program = export(decode, query, cache, dynamic=({}, {2: torch.export.Dim("keys")}))
    compiled = ASCEND.compile(program, kernels=False)
    assert "attention" in compiled.source.partition("torch_npu.")[2].partition("(")[0]
    ASCEND.compare(compiled, decode, query, torch.randn(1, 1, keys, 16).half())


def test_attention_s_statistics_fall_back_for_no_keys():
    name = "npu_fusion_attention"
    operator, arguments = prepare(name)
    results = [x[:, :, :0] for x in operator(**arguments)[:3]]
    _, arguments = prepare(name, sq=0, skv=0)
    assert_close(emitted_fallback(name, arguments, results), results)


def test_a_model_s_own_call_needs_no_fallback():
    _, arguments = prepare("npu_scatter_pa_kv_cache", cache_mode="PA_NZ")
    given = {key: planned(value) for key, value in arguments.items()}
    call = build.torch_npu(vendor_operator("npu.npu_scatter_pa_kv_cache"), **given, gives=[])
    module = module_of(call.operands, [Overwritten(call, call.written[0])])
    source = python_of(module, find_target("ascend910b"))
    assert "torch_npu.npu_scatter_pa_kv_cache(" in source and "else:" not in source
