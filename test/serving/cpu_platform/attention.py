"""Paged attention. As on Ascend, the cache is written by an operator of its own."""

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.v1.attention import backend
from vllm.v1.kv_cache_interface import KVCacheLayout


class Builder(backend.AttentionMetadataBuilder):
    def __init__(self, *args):
        super().__init__(*args)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class Attention(backend.AttentionImpl):
    def __init__(self, heads, depth, scale, kv_heads, slopes, window, *args, **kwargs):
        self.num_heads, self.head_size, self.scale, self.window = heads, depth, scale, window

    def do_kv_cache_update(self, layer, key, value, cache, slots):
        size = cache.shape[2]
        cache[slots // size, :, slots % size] = torch.cat([key, value], -1)[: len(slots)]

    def forward(self, layer, query, key, value, cache, step, output, **_):
        if step is None:  # A warm-up.
            return output.zero_()
        size, starts = cache.shape[2], step.query_start_loc.tolist()
        for n, length in enumerate(step.seq_lens[: step.num_reqs].tolist()):
            first, end = starts[n : n + 2]
            blocks = cache[step.block_table_tensor[n, : -(-length // size)]]
            keys, values = blocks.transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, -1)
            past = length - (end - first)
            mask = torch.ones(end - first, length, dtype=torch.bool).tril(past)
            mask = mask.triu(past - self.window + 1) if self.window else mask
            operands = (x[None] for x in (query[first:end].transpose(0, 1), keys, values))
            attended = scaled_dot_product_attention(
                *operands, mask, scale=self.scale, enable_gqa=True
            )
            output[first:end] = attended[0].transpose(0, 1)
        return output


class Backend(backend.AttentionBackend):
    forward_includes_kv_cache_update = False
    supported_dtypes = (torch.float16, torch.bfloat16, torch.float32)
    get_name = staticmethod(lambda: "CUSTOM")
    get_impl_cls = staticmethod(lambda: Attention)
    get_builder_cls = staticmethod(lambda: Builder)
    supported_kv_cache_layouts = classmethod(lambda cls: (KVCacheLayout.LBHNC,))
