"""Inputs that the cases share."""

import torch

INF = float("inf")
NAN = float("nan")


def randn(*shapes, seed=0):
    """One float32 tensor per shape, without touching the global generator."""
    gen = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(shape, generator=gen) for shape in shapes)


def qkv(lq=4, lk=4, heads=2, kv_heads=2, dim=16):
    return randn((2, heads, lq, dim), (2, kv_heads, lk, dim), (2, kv_heads, lk, dim))


def angles(length, width):
    return randn((length, width), seed=1)[0]


def towers(count, dtype, rows=6, width=16):
    """Small integers keep every half-precision product exact."""
    sizes = [16 * (1 + i % 3) for i in range(count)]
    shapes = [(rows, k) for k in sizes] + [(k, width) for k in sizes] + [(width,)] * count
    tensors = [t.round().clamp(-1, 1).to(dtype) for t in randn(*shapes)]
    return tensors[:count], tensors[count : 2 * count], tensors[2 * count :]
