"""Evens out the results of torch_npu's operators where its releases differ."""

import torch


def with_dtype(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x if x.dtype is dtype else x.to(dtype)
