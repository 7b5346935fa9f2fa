"""The simulator refuses what the vendor's manuals forbid, and computes what they describe.

To add an operator, give it cases in `contract_cases` and an entry in `OPERATORS`.
"""

import pytest
import torch
from contract_cases import (
    activations,
    attention,
    caches,
    experts,
    gradients,
    latent_attention,
    matmul,
    normalization,
    quantized,
    rotary,
)
from harness import TOLERANCE
from torch import float32
from torch.utils._pytree import tree_leaves, tree_map_only

from ascir.dialects.torch.schemas import vendor_operators
from ascir.runtime import vendor_fallback
from ascir.runtime.simulation.contracts import CONTRACTS, ContractError
from ascir.runtime.simulation.operators import simulated_torch_npu

VECTOR_OPERATORS = {
    "npu_rms_norm": normalization.RMS_NORM,
    "npu_add_rms_norm": normalization.ADD_RMS_NORM,
    "npu_add_layer_norm": normalization.ADD_LAYER_NORM,
    "npu_group_norm_silu": normalization.GROUP_NORM_SILU,
    "npu_rotary_mul": rotary.ROTARY_MUL,
    "npu_fast_gelu": activations.FAST_GELU,
    "npu_gelu": activations.GELU,
    "npu_swiglu": activations.SWIGLU,
    "npu_geglu": activations.GEGLU,
}
OPERATORS = VECTOR_OPERATORS | {
    "npu_grouped_matmul": matmul.GROUPED_MATMUL,
    "npu_fusion_attention": attention.FUSION_ATTENTION,
    "npu_fusion_attention_v3": attention.FUSION_ATTENTION_V3,
    "npu_fused_infer_attention_score": attention.INFER_ATTENTION,
    "npu_prompt_flash_attention": attention.PROMPT_ATTENTION,
    "npu_scatter_pa_kv_cache": caches.SCATTER_PA_KV_CACHE,
    "npu_sparse_flash_attention": latent_attention.SPARSE_FLASH_ATTENTION,
    "npu_lightning_indexer": latent_attention.LIGHTNING_INDEXER,
    "npu_transpose_batchmatmul": latent_attention.TRANSPOSE_BATCHMATMUL,
    "npu_quant_matmul": quantized.QUANT_MATMUL,
    "npu_weight_quant_batchmatmul": quantized.WEIGHT_QUANT,
    "npu_convert_weight_to_int4pack": quantized.INT4PACK,
    "npu_dynamic_quant": quantized.DYNAMIC_QUANT,
    "npu_dynamic_block_quant": quantized.BLOCK_QUANT,
    "npu_dynamic_mx_quant": quantized.MX_QUANT,
    "npu_moe_gating_top_k_softmax": experts.SOFTMAX_GATE,
    "npu_moe_gating_top_k": experts.SIGMOID_GATE,
    "npu_moe_init_routing_v2": experts.ROUTING,
    "npu_moe_token_unpermute": experts.UNPERMUTE,
    "npu_rms_norm_backward": gradients.RMS_NORM,
    "npu_add_layer_norm_backward": gradients.ADD_LAYER_NORM,
    "npu_swiglu_backward": gradients.SWIGLU,
    "npu_rotary_mul_backward": gradients.ROTARY_MUL,
    "npu_fusion_attention_grad": gradients.FUSION_ATTENTION,
}


def cases(kind):
    return [(name, case) for name, entry in OPERATORS.items() for case in getattr(entry, kind)]


def prepare(name, series="A2", **changes):
    return getattr(simulated_torch_npu(series), name), OPERATORS[name].arguments(**changes)


def test_every_operator_has_an_entry():
    names = (*OPERATORS, "npu_mm_all_reduce_base")  # That needs a group: test_distributed.py.
    assert {*names} == CONTRACTS.keys() == {x.name for x in vendor_operators().values()}


@pytest.mark.parametrize(("name", "case"), cases("valid"))
def test_a_valid_call_computes_the_documented_math(name, case):
    operator, arguments = prepare(name, **OPERATORS[name].valid[case])
    expected, dtype = OPERATORS[name].reference(**arguments), tree_leaves(arguments)[0].dtype
    dtype = arguments.get("output_dtype", dtype)
    returned, written = operator(**arguments), [arguments[x] for x in OPERATORS[name].writes]
    results = tree_leaves(written or returned)[: len(expected)]
    assert results[0].is_contiguous()
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        if index in OPERATORS[name].undefined.get(case, ()):
            assert got.shape == want.shape and got.isnan().all()
            continue
        if not want.is_floating_point() or want.itemsize == 1:
            assert got.dtype is want.dtype and torch.equal(got, want)
            continue
        assert got.dtype is (float32 if index in OPERATORS[name].fp32 else dtype)
        # The reference divides 0 by 0 in a row that keeps no key.
        assert bool(got.isnan().any()) == ("idle" in case)
        tolerance = TOLERANCE[got.dtype]
        torch.testing.assert_close(
            got.double(), want, rtol=tolerance, atol=tolerance, equal_nan=True
        )


@pytest.mark.parametrize(("name", "case"), cases("invalid"))
def test_an_invalid_call_is_refused(name, case):
    complaint, changes = OPERATORS[name].invalid[case]
    operator, arguments = prepare(name, **changes)
    with pytest.raises(ContractError, match=name) as refusal:
        operator(**arguments)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", VECTOR_OPERATORS)
def test_the_fallback_takes_an_empty_batch(name, device):
    operator, arguments = prepare(name)
    expected = [((0, *x.shape[1:]), x.dtype, device) for x in tree_leaves(operator(**arguments))]
    for key in arguments.keys() & {"input", "x1", "x2"}:
        arguments[key] = arguments[key][:0]
    arguments = tree_map_only(torch.Tensor, lambda x: x.to(device), arguments)
    results = tree_leaves(getattr(vendor_fallback, name)(**arguments))
    assert [(x.shape, x.dtype, x.device.type) for x in results] == expected


@pytest.mark.parametrize("layout", ["BNSD", "BSND", "SBH"])
def test_attention_statistics_are_batch_heads_queries_8(layout):
    operator, arguments = prepare("npu_fusion_attention", layout=layout)
    assert [x.shape for x in operator(**arguments)[1:3]] == [(2, 4, 3, 8)] * 2
