"""The types under which the Ascend profiler lists each operator's launches.

A type's version suffix, as in `MatMulV3`, depends on the CANN release and is left out.
"""

import re

_PRODUCTS = ("MatMul", "BatchMatMul", "Gemm", "Mul", "Add")
_ATTENTIONS = ("FlashAttentionScore", "FusedInferAttentionScore", "PromptFlashAttention")

VENDOR_TYPES = {
    "npu.npu_add_layer_norm": ("AddLayerNorm",),
    "npu.npu_add_rms_norm": ("AddRmsNorm",),
    "npu.npu_fast_gelu": ("FastGelu",),
    "npu.npu_fused_infer_attention_score": ("FusedInferAttentionScore",),
    "npu.npu_fusion_attention": ("FlashAttentionScore",),
    "npu.npu_fusion_attention_v3": ("FlashAttentionScore",),
    "npu.npu_geglu": ("GeGlu",),
    "npu.npu_gelu": ("Gelu",),
    "npu.npu_group_norm_silu": ("GroupNormSilu",),
    "npu.npu_grouped_matmul": ("GroupedMatmul",),
    "npu.npu_mm_all_reduce_base": ("MatmulAllReduce",),
    "npu.npu_prompt_flash_attention": ("PromptFlashAttention",),
    "npu.npu_rms_norm": ("RmsNorm",),
    "npu.npu_rotary_mul": ("RotaryPositionEmbedding", "RotaryMul"),
    "npu.npu_swiglu": ("SwiGlu",),
}
"""Each call is one launch of one of these."""

ATEN_TYPES = {
    **dict.fromkeys(("aten.mm", "aten.bmm", "aten.matmul", "aten.addmm", "aten.linear"), _PRODUCTS),
    **dict.fromkeys(("aten.cat", "aten.stack"), ("ConcatD", "Concat", "Pack")),
    **dict.fromkeys(("aten.softmax", "aten._softmax"), ("Softmax",)),
    **dict.fromkeys(("aten.layer_norm", "aten.native_layer_norm"), ("LayerNorm",)),
    **dict.fromkeys(("aten.group_norm", "aten.native_group_norm"), ("GroupNorm",)),
    **dict.fromkeys(("aten._to_copy", "aten.clone", "aten.copy_"), ()),
    "aten.add": ("Add", "Mul"),
    "aten.sub": ("Sub", "Add", "Mul"),
    "aten.mul": ("Mul",),
    "aten.div": ("RealDiv", "Mul"),
    "aten.neg": ("Neg",),
    "aten.pow": ("Pows", "Pow", "Square"),
    "aten.rsqrt": ("Rsqrt",),
    "aten.mean": ("ReduceMean",),
    "aten.sum": ("ReduceSum",),
    "aten.relu": ("Relu",),
    "aten.sigmoid": ("Sigmoid",),
    "aten.tanh": ("Tanh",),
    "aten.silu": ("Swish",),
    "aten.gelu": ("Gelu",),
    "aten.embedding": ("Gather",),
    "aten.rms_norm": ("RmsNorm", "Pows", "Square", "ReduceMean", "Add", "Rsqrt", "Mul"),
    "aten.scaled_dot_product_attention": (*_ATTENTIONS, *_PRODUCTS, "Softmax"),
}
"""What a call may launch. Casts and layout copies come with any operator, and are not counted."""


def family(kind: str) -> str:
    """A type without its version, or a Triton kernel's name without the kind of its core."""
    return re.sub(r"(v\d+|[ _](mix_)?ai[cv])$", "", kind.lower())


def kernel_name(kind: str) -> str:
    """Triton's driver may add a count to the name each time that it registers one."""
    return re.sub(r"^(kernel_\d+)(_\d+)+$", r"\1", family(kind))
