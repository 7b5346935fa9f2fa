"""Runs `ascir generate` on several ranks. Rank 0 is the command, and the others follow it."""

import contextlib
import datetime
import itertools
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing import connection
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessException, start_processes

from ascir.checkpoints.sources import Source
from ascir.checkpoints.tokenizers import load_tokenizer
from ascir.runtime import ranks
from ascir.runtime.api import load
from ascir.runtime.saving import read_header
from ascir.torch_internals.distributed import store_of

_IDLE = datetime.timedelta(days=365)
"""A follower waits for a person to type, so it waits in the store and not in a collective."""
_GRACE_SECONDS = 5
Announce = Callable[[list[int], dict[str, Any]], None]


def is_follower(artifact: str) -> bool:
    """Return whether torchrun has started this process as one of the artifact's other ranks."""
    return os.environ.get("RANK", "0") != "0" and read_header(artifact).ranks > 1


def follow(artifact: str, tokenizer_name: str | None, **options: Any) -> None:
    """Load this rank's part, and generate what rank 0 announces, until it has no more."""
    model, store = load(artifact, **options), store_of(dist.group.WORLD)
    tokenizer = load_tokenizer(Source(tokenizer_name)) if tokenizer_name else model.load_tokenizer()
    for key in _keys():
        store.wait([key], _IDLE)
        if (request := json.loads(store.get(key))) is None:
            return
        model.generate([request[0]], tokenizer=tokenizer, **request[1])


def _keys() -> Iterator[str]:
    return (f"ascir/request/{number}" for number in itertools.count())


@contextlib.contextmanager
def leading(artifact: str, **options: Any) -> Iterator[Announce]:
    """Start any other ranks that the artifact needs. Yield what tells them of a request."""
    count, keys = read_header(artifact).ranks, _keys()
    if count == 1:
        yield lambda ids, settings: None
        return

    def post(request: Any) -> None:
        store_of(dist.group.WORLD).set(next(keys), json.dumps(request))

    with contextlib.ExitStack() as stack:
        if "RANK" not in os.environ:  # Otherwise torchrun has started them.
            stack.enter_context(_started(artifact, count, options))
        yield lambda ids, settings: post([ids, settings])
        post(None)


@contextlib.contextmanager
def _started(artifact: str, count: int, options: dict[str, Any]) -> Iterator[None]:
    # The ranks meet in a file, and gloo listens only on the loopback interface.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        given = artifact, count, Path(folder, "store").as_uri(), options
        is_ending = threading.Event()
        others = start_processes(_follower, given, count - 1, join=False)
        watcher = threading.Thread(target=_watch, args=(others, is_ending), daemon=True)
        watcher.start()
        try:
            _start(0, *given)
            yield
            is_ending.set()
            for process in others.processes:
                process.join(_GRACE_SECONDS)
        finally:
            is_ending.set()
            for process in others.processes:
                process.kill()
            watcher.join()
            ranks.end_group()


def _watch(others: Any, is_ending: threading.Event) -> None:
    """End this process if a follower fails, since a device's collective would only hang."""
    connection.wait([process.sentinel for process in others.processes])
    if is_ending.wait(_GRACE_SECONDS):  # Rank 0 may notice by itself, and then says more.
        return
    try:
        others.join()
    except ProcessException as error:
        *_, cause = str(error).strip().splitlines()
        print(f"ascir: error: rank {error.error_index + 1} has ended: {cause}", file=sys.stderr)
        os._exit(1)


def _start(rank: int, artifact: str, count: int, store: str, options: dict[str, Any]) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // count, 1))
    group = {"init_method": store, "rank": rank, "world_size": count}
    ranks.start_group(read_header(artifact).machine, options["simulate"], rank, **group)


def _follower(index: int, artifact: str, count: int, store: str, options: dict[str, Any]) -> None:
    _start(index + 1, artifact, count, store, options)
    follow(artifact, **options)
