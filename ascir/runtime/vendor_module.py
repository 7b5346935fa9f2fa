"""Adapts the installed `torch_npu`, which may be older than an emitted module needs."""

import types
import warnings
from collections.abc import Collection
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.runtime import vendor_fallback
from ascir.runtime.simulation.contracts import CONTRACTS
from ascir.torch_internals.operators import schema_of

STAND_INS = {"npu_scatter_pa_kv_cache": ("cache_mode", vendor_fallback.npu_scatter_pa_kv_cache)}
"""The operators that lack an argument in the oldest release, with it and their replacement."""


def is_too_old(name: str) -> bool:
    if name not in STAND_INS or not hasattr(torch.ops.npu, name):
        return False
    arguments = schema_of(getattr(torch.ops.npu, name).default).arguments
    return STAND_INS[name][0] not in (argument.name for argument in arguments)


def checked_torch_npu(torch_npu: Any, calls: Collection[str], is_captured: bool) -> Any:
    """Return what gives the module these functions. Raise now, not mid-call, if one is missing."""
    needs_v3 = is_captured and "npu_fusion_attention" in calls
    needed = [f"{x}_v3" if needs_v3 and x == "npu_fusion_attention" else x for x in calls]
    for name in needed:
        if not hasattr(torch_npu, name):
            upgrade = f"to {CONTRACTS[name].since} or later" if name in CONTRACTS else "it"
            raise AscirError(
                f"the program needs torch_npu.{name}, which torch_npu "
                f"{getattr(torch_npu, '__version__', 'here')} lacks; "
                f"compile the model again on this host, or upgrade {upgrade}"
            )
    outdated = list(filter(is_too_old, calls))
    if not (outdated or needs_v3):
        return torch_npu
    chosen = types.SimpleNamespace(**{name: getattr(torch_npu, name) for name in needed})
    for name in outdated:
        argument, stand_in = STAND_INS[name]
        message = f"this torch_npu's {name} takes no {argument}, so ATen calls run in its place"
        warnings.warn(message, stacklevel=1)
        setattr(chosen, name, stand_in)
    if needs_v3:
        # A graph takes only this form. Its last results differ, and are about dropout.
        capturable = torch_npu.npu_fusion_attention_v3
        chosen.npu_fusion_attention = lambda *args, **kw: (*capturable(*args, **kw)[:4], 0, 0, 0)
    return chosen


def with_dtype(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Cast an operator's result, whose dtype differs between releases of torch_npu."""
    return x if x.dtype is dtype else x.to(dtype)
