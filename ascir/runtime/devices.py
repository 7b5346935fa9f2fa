"""Finds and checks the devices of this machine."""

import importlib
import inspect
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from ascir.errors import AscirError, NoKernelCompiler, first_line
from ascir.hosts import refuse_first_generation
from ascir.runtime.cache import open_to_others


@dataclass(frozen=True)
class Machine:
    """The part of a target's description that running its code needs."""

    name: str
    device: str
    series: str | None
    socs: tuple[str, ...]
    needs_newer_torch_npu: bool
    """Whether the code may call what the oldest supported release lacks."""


def missing_device(kind: str) -> str | None:
    """Return why there is no device of this type, or None if there is one."""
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


def require_triton(kind: str) -> None:
    """Raise unless Triton has the device's backend. triton-ascend also installs as `triton`."""
    name, backend = ("triton-ascend", "ascend") if kind == "npu" else ("Triton", "nvidia")
    try:
        importlib.import_module(f"triton.backends.{backend}")
        if kind == "npu":
            restore_slices()
    except Exception as error:  # One that is half overwritten fails in many ways.
        raise NoKernelCompiler(f"{name} is missing or broken ({first_line(error)})") from None
    home = Path(os.environ.get("TRITON_HOME") or os.path.expanduser("~"))
    folder = Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton" / "cache")
    if place := open_to_others(folder):
        raise NoKernelCompiler(
            f"{name} would run code from {folder}, and other users may write {place} "
            "(set TRITON_CACHE_DIR)"
        )


def restore_slices() -> None:
    """Put back into `tl` the functions that triton-ascend moved to an extension after 3.2.0."""
    language = importlib.import_module("triton.language")
    cast = getattr(language, "cast", None)
    saturates = cast is None or "overflow_mode" in inspect.signature(cast).parameters
    for name in ("extract_slice", "insert_slice", "cast"):
        if not (saturates if name == "cast" else hasattr(language, name)):
            extension = importlib.import_module("triton.language.extra.cann.extension")
            setattr(language, name, getattr(extension, name))


def find_device(
    machine: Machine, simulate: bool, exported_on: torch.device | None = None
) -> torch.device:
    kind = machine.device
    if simulate or kind == "cpu":
        return torch.device("cpu")
    if reason := missing_device(kind):
        raise AscirError(
            f"target '{machine.name}' needs a device: {reason}. "
            "Pass simulate=True to run the same source on CPU tensors"
        )
    device = exported_on
    if device is None or device.type != kind or device.index is None:
        device = torch.device(kind, getattr(torch, kind).current_device())
    if kind == "npu":
        refuse_first_generation(soc_name(device))
    return device


def check_soc(machine: Machine, device: torch.device) -> None:
    """Raise on another SoC, since contracts, tiles and core counts were chosen for the target's."""
    if device.type != "npu":
        return
    soc = soc_name(device)
    is_family = len(machine.socs) > 1
    if soc not in machine.socs and not (is_family and soc.lower().startswith(machine.name)):
        raise AscirError(
            f"the artifact is for target '{machine.name}', but this device is an {soc}; "
            "compile the program for it"
        )


def soc_name(device: torch.device) -> str:
    if reason := missing_device("npu"):
        raise AscirError(f"cannot detect the SoC: {reason}. Name a target, such as 'ascend910b'")
    return str(getattr(torch, device.type).get_device_name(device.index))
