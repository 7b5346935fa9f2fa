"""vllm-ascend's operators on a CPU, under their own names and schemas.

They are written from its source, apart from `ascir.vllm.operators`, so that each checks the other.
"""

import functools

import torch

from ascir.runtime.simulation.operators import simulated_torch_npu


def _norm(x, gain, epsilon):
    rstd = 1 / (x.double().pow(2).mean(-1, keepdim=True) + epsilon).sqrt()
    return x.double() * rstd * gain.double(), rstd.float()


def _add_rms_norm_bias(x1, x2, gamma, beta=None, epsilon=1e-6):
    y, rstd = _norm(x1 + x2, gamma, epsilon)
    return (y if beta is None else y + beta).to(x1.dtype), rstd, x1 + x2


def _gemma_rms_norm(x, gamma, epsilon=1e-6):
    y, rstd = _norm(x, gamma.double() + 1, epsilon)
    return y.to(x.dtype), rstd


def _rope(positions, query, key, table, head_size, width, is_neox, offsets=None, out_dtype=None):
    half = width // 2
    rows = table[positions if offsets is None else positions + offsets].double()[:, None]
    firsts = torch.arange(half) if is_neox else torch.arange(half) * 2
    seconds = firsts + (half if is_neox else 1)

    def turn(x):
        heads = x.double().reshape(x.shape[0], -1, head_size).clone()
        a, b = heads[..., firsts], heads[..., seconds]
        heads[..., firsts] = a * rows[..., :half] - b * rows[..., half:]
        heads[..., seconds] = a * rows[..., half:] + b * rows[..., :half]
        return heads.to(out_dtype or x.dtype).view(x.shape)

    return turn(query), turn(key)


_OPERATORS = {
    "vllm::unquantized_gemm(Tensor x, Tensor weight, Tensor? bias=None) -> Tensor": (
        torch.nn.functional.linear
    ),
    "vllm::muls_add(Tensor x, Tensor y, float scale) -> Tensor": lambda x, y, scale: x * scale + y,
    "vllm::npu_rotary_embedding(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache, "
    "SymInt head_size, SymInt rotary_dim, bool is_neox_style, Tensor? offsets=None, "
    "ScalarType? out_dtype=None) -> (Tensor, Tensor)": _rope,
    "_C_ascend::npu_add_rms_norm_bias(Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, "
    "float epsilon=1e-6) -> (Tensor y, Tensor rstd, Tensor x)": _add_rms_norm_bias,
    "_C_ascend::npu_gemma_rms_norm(Tensor x, Tensor gamma, float epsilon=1e-6) -> "
    "(Tensor y, Tensor rstd)": _gemma_rms_norm,
}
_SHAPES_OF_TORCH_NPU = {
    "npu::npu_rms_norm": _gemma_rms_norm,
    "npu::npu_add_rms_norm": lambda x1, x2, gamma, *_: _add_rms_norm_bias(x1, x2, gamma),
    "npu::npu_swiglu": lambda x, dim=-1: x.chunk(2, dim)[0].contiguous().clone(),
}


@functools.cache
def register():
    simulated_torch_npu("A2")
    for schema, function in _OPERATORS.items():
        name, _, signature = schema.partition("(")
        torch.library.define(name, f"({signature}")
        torch.library.impl(name, "CPU", function)
        torch.library.register_fake(name, function)
    for name, function in _SHAPES_OF_TORCH_NPU.items():
        torch.library.register_fake(name, function)
