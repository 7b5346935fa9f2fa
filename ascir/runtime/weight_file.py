"""Stores weights in a safetensors file, with their strides and shared storage in the manifest.

Each storage is stored once, under the name of its first weight: as that weight where it is
contiguous and fills the storage, and otherwise as bytes.
"""

import contextlib
import ctypes
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints.deferred import Deferred, Pieces, lazy_zeros
from ascir.checkpoints.files import DTYPE_NAMES, StoredTensors
from ascir.errors import AscirError
from ascir.report import in_bytes
from ascir.runtime.memory import Layout, address_of, has_memory, storage_bytes, storage_key
from ascir.runtime.sharding import Cut, Sharding
from ascir.runtime.weights import Weights, has_data, storage_groups
from ascir.utils.status import step

# Every release of safetensors has these.
_PLAIN = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
}
_RESERVED_KEY = "__metadata__"
_Pieces = Iterable[Iterable[torch.Tensor]]
"""The consecutive pieces of a tensor, each with a form for each file."""


def write_weights(
    weights: Weights, deferred: Deferred, paths: Sequence[Path], sharding: Sharding | None
) -> list[dict[str, Any]]:
    """Write the weights that all ranks have to the first file, and each rank's parts to another.

    Return the manifest's table for the first, and one for the others if there are any.
    """
    for name, value in weights.values.items():
        _check_storable(name, value)
    assert deferred.keys() <= weights.values.keys(), "a deferred weight would be saved as zeros"
    host, cuts = torch.device("cpu"), sharding.cuts if sharding else {}
    values = {
        name: value.detach().resolve_conj().resolve_neg()
        for name, value in weights.to(host).restored(host).values.items()
    }
    common = replace(weights, values={name: x for name, x in values.items() if name not in cuts})
    alone = {name: ([piece] for piece in _read(read)) for name, read in deferred.items()}
    tables = [_write(common, alone, paths[:1])]
    if sharding:
        parts, by_rank = dict[str, torch.Tensor](), {}
        for names in sharding.groups(values):
            whole, cut = values[names[0]], cuts[names[0]]
            shape = cut.shape_of_part(whole)
            read = next(filter(None, map(deferred.get, names)), None)
            part = lazy_zeros(shape, whole.dtype) if has_data(whole) else whole.new_empty(shape)
            parts |= dict.fromkeys(names, part)
            if read or not _is_empty_cache(weights, names, whole):
                by_rank[names[0]] = _parts_of(_read(read) if read else [whole], cut)
        tables.append(_write(replace(weights, values=parts), by_rank, paths[1:]))
    return tables


def _read(pieces: Pieces) -> Iterator[torch.Tensor]:
    """Read nothing until the first piece is asked for."""
    yield from pieces()


def _parts_of(pieces: Iterable[torch.Tensor], cut: Cut) -> _Pieces:
    """Yield each rank's part of each piece, so that the weight is read once for all."""
    start = 0
    for piece in pieces:
        yield (cut.part(piece, rank, start) for rank in range(len(cut.ranges)))
        start += len(piece)


def _is_empty_cache(weights: Weights, names: Sequence[str], first: torch.Tensor) -> bool:
    """An empty cache is not worth its gigabytes."""
    is_scratch = has_data(first) and weights.persistent.isdisjoint(names)
    return is_scratch and not storage_bytes(first).count_nonzero()


def _write(
    weights: Weights, pieces: Mapping[str, _Pieces], paths: Sequence[Path]
) -> dict[str, Any]:
    """Write files with these weights, or `pieces` in their place. A meta weight has only a row."""
    values, stored = weights.values, dict[str, tuple[torch.Tensor, _Pieces]]()
    table = {}
    for names in storage_groups(values):
        # A key must be UTF-8, which a name with a lone surrogate is not.
        first, key = values[names[0]], names[0].encode(errors="backslashreplace").decode()
        while key == _RESERVED_KEY or (key != names[0] and key in values):
            key += "_"
        size = first.untyped_storage().nbytes()
        given = next((pieces[name] for name in names if name in pieces), None)
        is_zero = given is None and _is_empty_cache(weights, names, first)
        if has_data(first) and not is_zero:
            is_whole = first.dtype in _PLAIN and first.is_contiguous() and first.nbytes == size
            whole = first if is_whole else storage_bytes(first)
            stored[key] = whole, [[whole]] if given is None else _as_dtype(given, first.dtype)
        for name in names:
            layout = Layout.of(values[name])
            table[name] = {
                "dtype": str(layout.dtype).removeprefix("torch."),
                "shape": layout.shape,
                "strides": layout.strides,
                "offset": layout.offset,
                "storage": key,
                "storage_bytes": size,
                "persistent": name in weights.persistent,
                "on_host": name in weights.on_host,
            } | ({"zeros": True} if is_zero else {})
    _write_files(stored, paths)
    return {name: table[name] for name in values}


def _as_dtype(pieces: _Pieces, dtype: torch.dtype) -> _Pieces:
    return ((x.to(dtype).contiguous() for x in each) for each in pieces)


def _write_files(stored: Mapping[str, tuple[torch.Tensor, _Pieces]], paths: Sequence[Path]) -> None:
    """Write each tensor from its pieces. safetensors' own writer needs all of them at once."""
    keys = sorted(stored, key=lambda key: -stored[key][0].itemsize)  # So that each is aligned.
    ends = [0, *itertools.accumulate(stored[key][0].nbytes for key in keys)]
    header = {
        key: {"dtype": DTYPE_NAMES[x.dtype], "shape": x.shape, "data_offsets": span}
        for key, span in zip(keys, itertools.pairwise(ends), strict=True)
        for x in stored[key][:1]
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for file in files:
            file.write(len(text).to_bytes(8, "little") + text)
        total = in_bytes(ends[-1] * len(files))
        for key, start, end in zip(keys, ends, ends[1:], strict=False):
            step(f"writing the weights: {start / max(ends[-1], 1):.0%} of {total}")
            for each in stored[key][1]:
                for file, piece in zip(files, each, strict=True):
                    # `numpy()` would leave a mark on a model's tensor, which hides its writes.
                    if piece.numel():
                        file.write((ctypes.c_char * piece.nbytes).from_address(address_of(piece)))
            is_whole = all(file.tell() == 8 + len(text) + end for file in files)
            assert is_whole, f"the pieces of '{key}' do not add up"


def _check_storable(name: str, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        kind = type(value).__name__
    elif value.layout is not torch.strided or value.is_nested or value.is_quantized:
        kind = "sparse, nested or quantized tensor"
    elif has_data(value) and type(value) not in (torch.Tensor, torch.nn.Parameter):
        kind = type(value).__name__
    elif has_data(value) and value.numel() and not has_memory(value):
        kind = "tensor that has no memory of its own"
    else:
        return
    raise AscirError(f"cannot save the weight '{name}': safetensors cannot hold a {kind}")


@torch.inference_mode(False)
def read_weights(
    table: Mapping[str, Any], path: Path, joined: Iterable[tuple[Sequence[str], int]]
) -> Weights:
    """Return copies, which outlive the file. Those in a group of `joined` lie end to end."""
    stored, storages = StoredTensors([path]), dict[str, torch.Tensor]()
    layouts = {name: _layout_of(name, row) for name, row in table.items()}
    for row in table.values():
        key, size = row["storage"], (row["storage_bytes"],)
        if key not in storages and row.get("zeros"):
            storages[key] = lazy_zeros(size, torch.uint8)
        elif key not in storages:
            storages[key] = torch.empty(
                size, dtype=torch.uint8, device="cpu" if key in stored else "meta"
            )
    weights = Weights(
        {name: layouts[name].over(storages[row["storage"]]) for name, row in table.items()},
        frozenset(name for name, row in table.items() if row["persistent"]),
        frozenset(name for name, row in table.items() if row["on_host"]),
    )
    weights.join(
        (x for x in joined if all(y in table and table[y]["storage"] in stored for y in x[0])),
        copies=False,
    )
    names = {row["storage"]: name for name, row in table.items()}
    # The largest go first, while there is room for the mapping beside the copy.
    for key in sorted(stored, key=lambda key: -len(storages[key])):
        value, own = weights.values[names[key]], storages.pop(key)
        if storage_key(value) == storage_key(own):
            own.copy_(stored[key].flatten().view(torch.uint8))
        else:
            layout, flat = layouts[names[key]], stored[key].flatten().view(value.dtype)
            value.copy_(flat[layout.offset :].as_strided(layout.shape, layout.strides))
    return weights


def _layout_of(name: str, row: Mapping[str, Any]) -> Layout:
    if not isinstance(dtype := getattr(torch, row["dtype"], None), torch.dtype):
        raise AscirError(f"torch {torch.__version__} has no {row['dtype']}, for '{name}'")
    return Layout(dtype, tuple(row["shape"]), tuple(row["strides"]), row["offset"])
