"""The `torch_npu` that an emitted module gets, which may be older than the module needs."""

import re
import types
import warnings
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.runtime import vendor_fallback
from ascir.runtime.simulation.contracts import CONTRACTS
from ascir.torch_internals.operators import schema_of

_CALLED = re.compile(r"(?:\btorch_npu|else vendor_fallback\))\.(npu_\w+)\(")
_STRING = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")


STAND_INS = {"npu_scatter_pa_kv_cache": ("cache_mode", vendor_fallback.npu_scatter_pa_kv_cache)}
"""For an operator that the oldest release has without an argument that ascir needs."""


def is_too_old(name: str) -> bool:
    if name not in STAND_INS or not hasattr(torch.ops.npu, name):
        return False
    arguments = schema_of(getattr(torch.ops.npu, name).default).arguments
    return STAND_INS[name][0] not in (argument.name for argument in arguments)


def for_source(torch_npu: Any, source: str, is_captured: bool) -> Any:
    """Raises at load, and not halfway through a call, if it lacks an operator."""
    called = {name: name for name in _CALLED.findall(_STRING.sub("", source))}
    if is_captured and "npu_fusion_attention" in called:
        called["npu_fusion_attention"] = "npu_fusion_attention_v3"
    for name in called.values():
        if not hasattr(torch_npu, name):
            raise AscirError(_missing(name, getattr(torch_npu, "__version__", "here")))
    outdated = list(filter(is_too_old, called))
    if not outdated and all(spelled == name for spelled, name in called.items()):
        return torch_npu
    chosen = types.SimpleNamespace(**{name: getattr(torch_npu, name) for name in called.values()})
    for name in outdated:
        argument, stand_in = STAND_INS[name]
        message = f"this torch_npu's {name} takes no {argument}, so ATen calls run in its place"
        warnings.warn(message, stacklevel=1)
        setattr(chosen, name, stand_in)
    if called.get("npu_fusion_attention") == "npu_fusion_attention_v3":
        # A graph takes only this form. Its last results differ, and are about dropout.
        capturable = torch_npu.npu_fusion_attention_v3
        chosen.npu_fusion_attention = lambda *args, **kw: (*capturable(*args, **kw)[:4], 0, 0, 0)
    return chosen


def _missing(name: str, version: str) -> str:
    upgrade = f"to {CONTRACTS[name].since} or later" if name in CONTRACTS else "it"
    return (
        f"the program needs torch_npu.{name}, which torch_npu {version} lacks; "
        f"compile the model again on this host, or upgrade {upgrade}"
    )
