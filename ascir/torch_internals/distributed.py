"""Process groups, which a build of torch may lack. Read against torch 2.13."""

from typing import Any

import torch


def resolve_process_group(name: Any) -> Any:
    return torch._C._distributed_c10d._resolve_process_group(name)


def store_of(group: Any) -> Any:
    return torch.distributed.distributed_c10d._get_process_group_store(group)


def backend_of(group: Any, device_type: str) -> Any:
    """Return the group's backend for that type of device, or None if it has none."""
    devices = [device for device in group._device_types if device.type == device_type]
    return group._get_backend(devices[0]) if devices else None


def count_collectives(group_or_backend: Any) -> int:
    return int(group_or_backend._get_sequence_number_for_group())
