"""The `torch_npu` that an emitted module gets, which may be older than the module needs."""

import re
import types
from typing import Any

from ascir.errors import AscirError
from ascir.runtime.simulation.contracts import CONTRACTS

_CALLED = re.compile(r"(?:\btorch_npu|else vendor_fallback\))\.(npu_\w+)\(")
_STRING = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")


def for_source(torch_npu: Any, source: str, is_captured: bool) -> Any:
    """Raises at load, and not halfway through a call, if it lacks an operator."""
    called = {name: name for name in _CALLED.findall(_STRING.sub("", source))}
    if is_captured and "npu_fusion_attention" in called:
        called["npu_fusion_attention"] = "npu_fusion_attention_v3"
    for name in called.values():
        if not hasattr(torch_npu, name):
            raise AscirError(_missing(name, getattr(torch_npu, "__version__", "here")))
    if all(spelled == name for spelled, name in called.items()):
        return torch_npu
    chosen = types.SimpleNamespace(**{name: getattr(torch_npu, name) for name in called.values()})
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
