"""Private copies of all that a call may write to, so that verifying leaves no mark."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ascir.runtime.formats import base_format
from ascir.runtime.memory import Layout, storage_key

CPU = torch.device("cpu")
_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float64,
    torch.complex32: torch.complex64,
    torch.complex64: torch.complex128,
}


def wider(dtype: torch.dtype) -> torch.dtype:
    return _WIDER.get(dtype, dtype)


@dataclass(frozen=True)
class State:
    inputs: Sequence[Any]
    """The flat inputs, as the emitted `forward` takes them."""
    weights: Mapping[str, Any]
    frozen: frozenset[str]
    """The parameters that the program only reads. They are most of a model, and need no copy."""

    def copy(self, origin: torch.device, device: torch.device, *, widen: bool = False) -> State:
        """Return a copy with what was on `origin` on `device`, keeping strides and aliasing."""
        bases: dict[tuple[int | None, torch.dtype], Tensor] = {}

        def copied(x: Any, is_frozen: bool = False) -> Any:
            if not isinstance(x, Tensor):
                return x
            dtype = wider(x.dtype) if widen else x.dtype
            place = device if x.device == origin else x.device
            if is_frozen or x.layout is not torch.strided:
                return x.detach().to(place, dtype, copy=not is_frozen)
            # Views of one storage in different dtypes cannot stay views once widened.
            unit = x.dtype if widen else torch.uint8
            if (key := (storage_key(x), unit)) not in bases:
                whole = x.new_empty(0, dtype=unit).set_(base_format(x).untyped_storage())
                bases[key] = whole.to(place, wider(unit), copy=True)
            return replace(Layout.of(x), dtype=dtype).over(bases[key])

        weights = {name: copied(x, name in self.frozen) for name, x in self.weights.items()}
        return State(list(map(copied, self.inputs)), weights, self.frozen)


@contextlib.contextmanager
def full_fp32(device: torch.device) -> Iterator[None]:
    """Switch off HF32 and TF32, a device's defaults, whose error would count as ascir's."""
    switches: list[tuple[Any, str]] = []
    if device.type == "npu":
        npu = torch.get_device_module("npu")
        switches = [(npu.conv, "allow_hf32"), (npu.matmul, "allow_hf32")]
    elif device.type == "cuda":
        switches = [(torch.backends.cudnn, "allow_tf32")]
    with contextlib.ExitStack() as restore:
        for owner, name in switches:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, False)
        yield


@contextlib.contextmanager
def seeded(device: torch.device) -> Iterator[None]:
    """Give each run the same random numbers and full fp32, and restore the caller's settings."""
    accelerator = None if device.type == "cpu" else getattr(torch, device.type)
    with (
        torch.random.fork_rng([device] if accelerator else [], device_type=device.type),
        full_fp32(device),
    ):
        torch.default_generator.manual_seed(0)
        if accelerator:
            accelerator.set_rng_state(torch.Generator(device).manual_seed(0).get_state(), device)
        yield
