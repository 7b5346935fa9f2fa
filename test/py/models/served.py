"""A decoder in the manner of vLLM's, for the tests that have no vLLM.

Tokens are flat, weights are of a class of their own, and attention is an operator that finds its
cache by the layer's name.
"""

import ascend_operators
import torch
from torch import nn
from torch.nn import functional

CALLS = []
"""The name of each hidden effect, in order, with its number of tokens."""
_CACHES = {}


@torch.library.custom_op("served::write_cache", mutates_args=())
def write_cache(key: torch.Tensor, value: torch.Tensor, name: str) -> torch.Tensor:
    CALLS.append((f"write {name}", len(key)))
    _CACHES[name] = key.clone(), value.clone()
    return key.new_empty(0)


@torch.library.custom_op("served::attention", mutates_args=("output",))
def attention(query: torch.Tensor, output: torch.Tensor, name: str) -> None:
    CALLS.append((f"attend {name}", len(query)))
    heads = (x.transpose(0, 1) for x in (query, *_CACHES.pop(name)))
    attended = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
    output.copy_(attended.transpose(0, 1))


write_cache.register_fake(lambda key, value, name: key.new_empty(0))


class Weight(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs or {})


def _weight(*shape):
    values = torch.randn(shape) / shape[-1] ** 0.5 if shape[1:] else 1 + torch.randn(shape) / 4
    return Weight(values, requires_grad=False)


class Native:
    """The operations as vLLM writes them in PyTorch."""

    linear = staticmethod(functional.linear)

    @staticmethod
    def norm(x, weight):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return wide.to(weight.dtype) * weight.data

    @staticmethod
    def add_norm(x, residual, weight):
        total = x.float() + residual.float()
        return Native.norm(total, weight), total.to(x.dtype)

    @staticmethod
    def swiglu(x):
        half = x.shape[-1] // 2
        return functional.silu(x[..., :half]) * x[..., half:]

    @staticmethod
    def rope(positions, query, key, table, depth):
        rows = table.index_select(0, positions[: query.shape[0]].flatten())
        cos, sin = (x.unsqueeze(-2) for x in rows.chunk(2, -1))

        def turn(x):
            heads, width = x.view(rows.shape[0], -1, depth), table.shape[1]
            a, b = heads[..., :width].chunk(2, -1)
            turned = torch.cat((a * cos - b * sin, b * cos + a * sin), -1)
            return torch.cat((turned, heads[..., width:]), -1).reshape(x.shape)

        return turn(query), turn(key)


class OnAscend:
    """The operations as vllm-ascend calls them."""

    def __init__(self):
        ascend_operators.register()

    def linear(self, x, weight):
        return torch.ops.vllm.unquantized_gemm(x, weight, None)

    def norm(self, x, weight):
        return torch.ops.npu.npu_rms_norm(x, weight, 1e-6)[0]

    def add_norm(self, x, residual, weight):
        return torch.ops._C_ascend.npu_add_rms_norm_bias(x, residual, weight, None, 1e-6)[::2]

    def swiglu(self, x):
        return torch.ops.npu.npu_swiglu(x)

    def rope(self, positions, query, key, table, depth):
        given = positions, query, key, table, depth, table.shape[1], True
        return torch.ops.vllm.npu_rotary_embedding(*given)


class Layer(nn.Module):
    def __init__(self, name, ops, heads, depth, qk_norm):
        super().__init__()
        self.name, self.ops, self.depth, width = name, ops, depth, heads * depth
        self.widths = [width, width // 4, width // 4]
        self.qkv, self.out = _weight(sum(self.widths), width), _weight(width, width)
        self.gate_up, self.down = _weight(2 * width, width), _weight(width, width)
        self.before, self.after = _weight(width), _weight(width)
        self.q_norm, self.k_norm = (_weight(depth) if qk_norm else None for _ in range(2))

    def forward(self, positions, x, residual, table):
        ops, by_head = self.ops, (x.shape[0], -1, self.depth)
        if residual is None:
            x, residual = ops.norm(x, self.before), x
        else:
            x, residual = ops.add_norm(x, residual, self.before)
        q, k, v = ops.linear(x, self.qkv).split(self.widths, -1)
        if self.q_norm is not None:
            q = ops.norm(q.view(by_head), self.q_norm).view(q.shape)
            k = ops.norm(k.view(by_head), self.k_norm).view(k.shape)
        q, k = ops.rope(positions, q, k, table, self.depth)
        output = torch.empty(q.shape, dtype=q.dtype, device=q.device)
        q, k, v, heads = (y.view(by_head) for y in (q, k, v, output))
        torch.ops.served.write_cache(k, v, self.name)
        torch.ops.served.attention(q, heads, self.name)
        x, residual = ops.add_norm(ops.linear(output, self.out), residual, self.after)
        return ops.linear(ops.swiglu(ops.linear(x, self.gate_up)), self.down), residual


class Decoder(nn.Module):
    def __init__(self, layers=3, ops=Native, heads=4, depth=32, qk_norm=True, turned=None):
        super().__init__()
        self.ops, width = ops(), heads * depth
        self.embedding, self.norm = _weight(50, width), _weight(width)
        self.layers = nn.ModuleList(
            Layer(f"layer {n}", self.ops, heads, depth, qk_norm) for n in range(layers)
        )
        angles = torch.arange(64.0)[:, None] * torch.rand((turned or depth) // 2)
        self.register_buffer("table", torch.cat([angles.cos(), angles.sin()], -1))

    def forward(self, input_ids, positions):
        x, residual = functional.embedding(input_ids.long(), self.embedding), None
        for layer in self.layers:
            x, residual = layer(positions, x, residual, self.table)
        return self.ops.add_norm(x, residual, self.norm)[0]


def step(tokens):
    return torch.randint(50, (tokens,), dtype=torch.int32), torch.randint(64, (tokens,))
