"""Joins the ranks that run one sharded program, and checks that they stay in step."""

import atexit
import contextlib
import ctypes
import datetime
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from xxhash import xxh3_64

from ascir.errors import AscirError, failing_as, first_line
from ascir.runtime import devices
from ascir.runtime.memory import address_of, has_memory

TIMEOUT = datetime.timedelta(minutes=5)
"""How long a rank waits for the others, in a process group that ascir starts."""
_TURN = threading.RLock()
_BACKENDS = {"cpu": "gloo", "npu": "hccl", "cuda": "nccl"}


def start_group(machine: devices.Machine, simulate: bool, local_rank: int, **given: Any) -> None:
    """Start the default process group, with a device of this host for each of its ranks."""
    kind = devices.find_device(machine, simulate).type
    if kind != "cpu":
        if local_rank >= (count := getattr(torch, kind).device_count()):
            raise AscirError(f"there are more ranks on this host than its {count} devices")
        getattr(torch, kind).set_device(local_rank)
    with failing_as("cannot start the process group"):
        dist.init_process_group(_BACKENDS[kind], timeout=TIMEOUT, **given)
    atexit.register(end_group)


def end_group() -> None:
    """End the group, or its threads may abort the process while Python shuts down."""
    if dist.is_initialized():
        dist.destroy_process_group()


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
    _require_alike(_from_each((ranks, identity)), "a different artifact")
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
def _communicating(is_ours: Callable[[RuntimeError], bool] = lambda _: True) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_ours(error):
            raise
        cause = first_line(error)
        raise AscirError(f"another rank has ended, or does not answer: {cause}") from error


@contextlib.contextmanager
def taking_turn() -> Iterator[None]:
    """Keep other threads' collectives out of a call, and name the cause if one of its own fails."""
    # gloo raises no class of its own.
    with _TURN, _communicating(lambda x: isinstance(x, dist.DistError) or "gloo" in str(x)):
        yield


def _from_each(own: Any) -> list[Any]:
    found = [None] * dist.get_world_size()
    with _communicating():
        dist.all_gather_object(found, own)
    return found


def _require_alike(found: Sequence[Any], what: str) -> None:
    for rank, own in enumerate(found):
        if own != found[0]:
            raise AscirError(f"rank {rank} has {what} from rank 0; all need the same")


def check_alike(values: Iterable[Any], what: str, device: torch.device) -> None:
    """Raise on each rank unless all have these tensors or plain values, by one collective."""
    digest = xxh3_64()
    for x in values:
        if not isinstance(x, Tensor):
            digest.update(repr(x).encode())
        elif has_memory(x):
            own = torch.empty(x.shape, dtype=x.dtype).copy_(x.detach())
            digest.update(repr((x.shape, x.dtype)).encode())
            digest.update((ctypes.c_char * own.nbytes).from_address(address_of(own)))
    own = torch.tensor([digest.intdigest() >> 1], device=device)
    found = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    with _TURN, _communicating():
        dist.all_gather(found, own)
    _require_alike([int(x) for x in found], what)


def of_first_rank(x: Tensor) -> Tensor:
    """Overwrite the tensor with rank 0's."""
    dist.broadcast(x, 0)
    return x
