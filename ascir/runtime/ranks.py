"""Joins the ranks that run one sharded program, and checks that they stay in step."""

import contextlib
import datetime
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ascir.errors import AscirError, first_line
from ascir.runtime import devices

TIMEOUT = datetime.timedelta(minutes=5)
"""How long a rank waits for the others, in a process group that ascir starts."""
_BACKENDS = {"cpu": "gloo", "npu": "hccl", "cuda": "nccl"}


def start_group(machine: devices.Machine, simulate: bool, local_rank: int, **given: Any) -> None:
    """Start the default process group, with a device of this host for each of its ranks."""
    kind = devices.find_device(machine, simulate).type
    if kind != "cpu":
        if local_rank >= (count := getattr(torch, kind).device_count()):
            raise AscirError(f"there are more ranks on this host than its {count} devices")
        getattr(torch, kind).set_device(local_rank)
    with noticing_lost_ranks():
        dist.init_process_group(_BACKENDS[kind], timeout=TIMEOUT, **given)


def join(ranks: int, machine: devices.Machine, simulate: bool, identity: object = None) -> int:
    """Return this process's rank, once all ranks are seen to have the same program."""
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise AscirError(
                f"the program is compiled for {ranks} ranks, but this process is alone; "
                f"start it with torchrun --nproc-per-node {ranks}"
            )
        start_group(machine, simulate, int(os.environ.get("LOCAL_RANK", os.environ["RANK"])))
    # Each rank must hear of a difference before any gives up for its own reason.
    _require_alike(_from_each((ranks, identity)), "artifact")
    if (size := dist.get_world_size()) != ranks:
        raise AscirError(f"the program is compiled for {ranks} ranks, but {size} were started")
    return dist.get_rank()


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Raise on every rank, if what is inside fails on one."""
    try:
        yield
    except Exception as error:
        _from_each(first_line(error))
        raise
    for rank, cause in enumerate(_from_each(None)):
        if cause is not None:
            raise AscirError(f"rank {rank} failed: {cause}")


@contextlib.contextmanager
def noticing_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # gloo raises no class of its own.
        if not (isinstance(error, dist.DistError) or "gloo" in str(error)):
            raise
        raise AscirError(
            f"another rank has ended, or does not answer: {first_line(error)}"
        ) from error


def _from_each(own: Any) -> list[Any]:
    found = [None] * dist.get_world_size()
    with noticing_lost_ranks():
        dist.all_gather_object(found, own)
    return found


def _require_alike(found: Sequence[Any], what: str) -> None:
    for rank, own in enumerate(found):
        if own != found[0]:
            raise AscirError(f"rank {rank} has a different {what} from rank 0; all need the same")


def check_code(sources: Sequence[str]) -> None:
    """Raise unless all ranks run this code. One that cannot build kernels has other code."""
    _require_alike(_from_each(hashlib.sha256("".join(sources).encode()).digest()), "program")


def check_inputs(inputs: Sequence[Any], device: torch.device) -> None:
    """Raise if the ranks' inputs differ in shape or in a checksum, since results would be mixed."""
    tensors = [x for x in inputs if isinstance(x, Tensor) and x.numel()]
    described = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in inputs]
    digest = int.from_bytes(hashlib.sha256(repr(described).encode()).digest()[:7], "little")
    sums = (x.detach().contiguous().view(-1).view(torch.uint8).sum().to(device) for x in tensors)
    own = sum(sums, torch.tensor([digest], device=device))
    found = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(found, own)
    _require_alike(torch.cat(found).tolist(), "input")


def of_first_rank(x: Tensor) -> Tensor:
    """Overwrite the tensor with rank 0's."""
    dist.broadcast(x, 0)
    return x
