"""The devices of this machine."""

from __future__ import annotations

import importlib
import sys

import torch

from ascir.errors import AscirError, first_line


def missing_device(kind: str) -> str | None:
    """Why there is no device of this type, or None if there is one."""
    if kind == "cpu":
        return None
    if kind == "npu" and "torch_npu" not in sys.modules:
        try:
            importlib.import_module("torch_npu")
        except ModuleNotFoundError:
            return "torch_npu is not installed"
        except Exception as error:  # Without CANN it fails in several ways.
            return f"torch_npu does not load: {first_line(error)}"
    return None if getattr(torch, kind).is_available() else f"torch finds no {kind} device"


def find_device(kind: str, exported_on: torch.device, target: str) -> torch.device:
    if reason := missing_device(kind):
        raise AscirError(
            f"target '{target}' needs a device: {reason}. "
            "Pass simulate=True to run the same source on CPU tensors"
        )
    if kind == "cpu":
        return torch.device("cpu")
    has_index = exported_on.type == kind and exported_on.index is not None
    return exported_on if has_index else torch.device(kind, getattr(torch, kind).current_device())


def soc_name(device: torch.device) -> str:
    if reason := missing_device("npu"):
        raise AscirError(f"cannot detect the SoC: {reason}. Name a target, such as 'ascend910b'")
    return str(getattr(torch, device.type).get_device_name(device.index))
