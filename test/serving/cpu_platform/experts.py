"""Experts and their router in plain torch."""

import torch
from torch.nn import functional
from vllm import _custom_ops
from vllm.model_executor.custom_op import CustomOp
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)


@CustomOp.register_oot(name="UnquantizedFusedMoEMethod")
class Experts(UnquantizedFusedMoEMethod):
    is_monolithic = False

    def apply(self, layer, x, topk_weights, topk_ids, *args, **kwargs):
        gate, up = torch.einsum("th,tkih->tki", x, layer.w13_weight[topk_ids]).chunk(2, -1)
        each = torch.einsum("tki,tkhi->tkh", functional.silu(gate) * up, layer.w2_weight[topk_ids])
        return (each * topk_weights[..., None]).sum(1).to(x.dtype)


def topk_softmax(weights, ids, places, logits, renormalize=False, *args, **kwargs):
    best, ids[:] = logits.float().softmax(-1).topk(weights.shape[1])
    weights.copy_(best / best.sum(-1, keepdim=True) if renormalize else best)


_custom_ops.topk_softmax = topk_softmax
