"""Reads the tensors of a quantised checkpoint, and keeps account of those that a format uses."""

import collections
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from ascir.checkpoints.files import DTYPE_NAMES, StoredTensors
from ascir.errors import AscirError, listed

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
Names = tuple[str, str]
"""A layer's name in the files and in the model. Settings may use either."""
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_PIECE_ELEMENTS = 1 << 24


class Shards(StoredTensors):
    """Files that stay open and are read without a mapping, for many small tensors."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(paths)
        self._open: dict[Path, Any] = {
            path: safetensors.safe_open(path, "pt", backend="pread") for path in paths
        }

    def __getitem__(self, name: str) -> Tensor:
        tensor: Tensor = self._open[self.path_of(name)].get_tensor(name)
        return tensor

    def type_of(self, name: str) -> tuple[torch.dtype, tuple[int, ...]]:
        header = self._open[self.path_of(name)].get_slice(name)
        if (dtype := _DTYPES.get(header.get_dtype())) is None:
            raise AscirError(f"{self.path_of(name)} has '{name}' in {header.get_dtype()}")
        return dtype, tuple(header.get_shape())

    def bytes_of(self, names: Iterable[str]) -> int:
        return sum(dtype.itemsize * math.prod(shape) for dtype, shape in map(self.type_of, names))

    def pieces(self, name: str) -> Iterator[Tensor]:
        rows, *rest = self.type_of(name)[1]
        height = max(_PIECE_ELEMENTS // math.prod(rest), 1)
        for start in range(0, rows, height):
            # Only a mapping reads a part of a tensor.
            with safetensors.safe_open(self.path_of(name), "pt") as file:
                yield file.get_slice(name)[start : min(start + height, rows)]


def by_layer(names: Iterable[str], layers: Collection[str]) -> dict[str, dict[str, str]]:
    """Return the names under each layer, by what follows the layer's own name."""
    found: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        layer = name
        while (layer := layer.rpartition(".")[0]) and layer not in layers:
            pass
        if layer:
            found[layer][name.removeprefix(f"{layer}.")] = name
    return dict(found)


def layers_with(names: Collection[str], *parts: str) -> dict[str, dict[str, str]]:
    """Return `by_layer` of the layers that have any of these parts."""
    splits = (name.rpartition(".") for name in names)
    return by_layer(names, {layer for layer, _, part in splits if part in parts})


class StoredLayer:
    """The tensors of one layer. What its format does not take is refused."""

    def __init__(
        self, shards: Shards, names: Names, parts: Mapping[str, str], shape: Sequence[int]
    ) -> None:
        self.names, self.name = names, names[0]
        self._shards, self._parts, self._left = shards, parts, set(parts)
        self.shape = tuple(shape)
        """The model's `[outputs, inputs]`, after the number of experts if they are stacked."""

    def __contains__(self, part: str) -> bool:
        return part in self._parts

    @property
    def nbytes(self) -> int:
        return self._shards.bytes_of(self._parts.values())

    def error(self, part: str, problem: str) -> AscirError:
        name = self._parts.get(part, f"{self.name}.{part}")
        path = self._shards.path_of(self._parts.get(part) or min(self._parts.values()))
        return AscirError(f"{path}: '{name}' {problem}")

    def type_of(self, part: str) -> tuple[torch.dtype, tuple[int, ...]]:
        if part not in self:
            raise self.error(part, "is missing")
        return self._shards.type_of(self._parts[part])

    def later(
        self, part: str, dtypes: Collection[torch.dtype], *shapes: tuple[int, ...]
    ) -> Callable[[], Tensor]:
        """Check that the tensor has one of these dtypes and shapes, and return what reads it."""
        dtype, shape = self.type_of(part)
        if dtype not in dtypes or shape not in shapes:
            wanted = " or ".join(map(str, dtypes)), " or ".join(str(list(x)) for x in shapes)
            problem = f"is {dtype} {list(shape)}, where its scheme has {' '.join(wanted)}"
            raise self.error(part, problem.replace("torch.", ""))
        self._left.discard(part)
        return functools.partial(self._shards.__getitem__, self._parts[part])

    def take(self, part: str, dtypes: Collection[torch.dtype], *shapes: tuple[int, ...]) -> Tensor:
        return self.later(part, dtypes, *shapes)()

    def optional(
        self, part: str, dtypes: Collection[torch.dtype], *shapes: tuple[int, ...]
    ) -> Tensor | None:
        return self.take(part, dtypes, *shapes) if part in self else None

    def bias(self) -> Tensor | None:
        return self.optional("bias", FLOATS, self.shape[:1])

    def skip(self, *parts: str) -> None:
        """Accept tensors that only repeat what the others say."""
        self._left.difference_update(parts)

    def check_all_taken(self) -> None:
        if left := sorted(self._left):
            others = listed(self._parts[part] for part in left[1:])
            also = f", nor {others}" if others else ""
            raise self.error(left[0], f"is no tensor that ascir implements{also}")
