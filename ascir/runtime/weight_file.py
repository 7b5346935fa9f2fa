"""Stores weights in a safetensors file, with their strides and shared storage in the manifest.

Each storage is stored once, under the name of its first weight: as that weight where it is
contiguous and fills the storage, and otherwise as bytes.
"""

import ctypes
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ascir.checkpoints.deferred import Deferred, Pieces, lazy_zeros
from ascir.checkpoints.files import DTYPE_NAMES, StoredTensors
from ascir.errors import AscirError
from ascir.report import in_bytes
from ascir.runtime.memory import Layout, address_of, has_memory, storage_bytes, storage_key
from ascir.runtime.weights import Weights, has_data, storage_groups
from ascir.utils.status import step

# Every release of safetensors has these.
_PLAIN = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8),
}
_RESERVED_KEY = "__metadata__"


def write_weights(weights: Weights, deferred: Deferred, path: Path) -> dict[str, Any]:
    """Write the file and return the manifest's table. A meta weight has only its row there."""
    for name, value in weights.values.items():
        _check_storable(name, value)
    assert deferred.keys() <= weights.values.keys(), "a deferred weight would be saved as zeros"
    host = torch.device("cpu")
    values = {
        name: value.detach().resolve_conj().resolve_neg()
        for name, value in weights.to(host).restored(host).values.items()
    }
    stored: dict[str, tuple[torch.Tensor, Iterable[torch.Tensor]]] = {}
    table = {}
    for names in storage_groups(values):
        # A key must be UTF-8, which a name with a lone surrogate is not.
        first, key = values[names[0]], names[0].encode(errors="backslashreplace").decode()
        while key == _RESERVED_KEY or (key != names[0] and key in values):
            key += "_"
        size = first.untyped_storage().nbytes()
        # An empty cache is not worth its gigabytes.
        is_scratch = has_data(first) and weights.persistent.isdisjoint(names)
        is_zero = is_scratch and not storage_bytes(first).count_nonzero()
        if has_data(first) and not is_zero:
            is_whole = first.dtype in _PLAIN and first.is_contiguous() and first.nbytes == size
            whole = first if is_whole else storage_bytes(first)
            read = next((deferred[name] for name in names if name in deferred), None)
            stored[key] = whole, [whole] if read is None else _read(read, first.dtype)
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
    _write_file(stored, path)
    return {name: table[name] for name in values}


def _read(pieces: Pieces, dtype: torch.dtype) -> Iterable[torch.Tensor]:
    for piece in pieces():
        yield piece.to(dtype).contiguous()


def _write_file(
    stored: Mapping[str, tuple[torch.Tensor, Iterable[torch.Tensor]]], path: Path
) -> None:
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
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for key, start, end in zip(keys, ends, ends[1:], strict=False):
            step(f"writing the weights: {start / max(ends[-1], 1):.0%} of {in_bytes(ends[-1])}")
            # `numpy()` would leave a mark on a model's tensor, which makes its writes hard to see.
            for piece in filter(torch.numel, stored[key][1]):
                file.write((ctypes.c_char * piece.nbytes).from_address(address_of(piece)))
            assert file.tell() == 8 + len(text) + end, f"the pieces of '{key}' do not add up"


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
        (x for x in joined if all(table[y]["storage"] in stored for y in x[0])), copies=False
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
