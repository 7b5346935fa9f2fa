"""What a format says of a layer, in terms that all formats share."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from ascir.checkpoints.files import TRANSFORMERS_FILES
from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.small_floats import widened
from ascir.checkpoints.quantized.stored import Names, Shards, StoredLayer

Elements = Literal["int8", "int4", "fp8", "fp4"]
_WIDENED_BLOCKS = 256


@dataclass(frozen=True)
class Quantized:
    """A linear layer whose weight is `(levels - zero) * scale`, with a scale for each block."""

    elements: Elements
    levels: Callable[[], Tensor]
    """A function that reads `[outputs, inputs]`: signed in int8, or fp8, or two fp4 in a uint8."""
    block: tuple[int, int]
    """The outputs and inputs that share a scale. The last block of an axis may be short."""
    scale: Tensor
    """Floats, or in uint8 the exponents of MX."""
    zero: Tensor | None = None
    bias: Tensor | None = None
    activations: Activations = Activations.FLOAT
    of_input: Mapping[str, Tensor] = field(default_factory=dict)
    """The tensors that apply to the input. `QuantizedLinear` lists them."""

    @property
    def is_float(self) -> bool:
        return self.elements in ("fp8", "fp4")

    @property
    def scheme(self) -> object:
        return self.elements, self.block[1], self.activations

    def widened(self, rows: int, dtype: torch.dtype) -> Iterator[Tensor]:
        """Yield a weight of small floats as matrices of so many rows."""
        smoothing = self.of_input.get("smoothing", 1)
        scales = self.scale.split(-(-rows // self.block[0]))
        for levels, scale in zip(self.levels().split(rows), scales, strict=True):
            pieces = levels.split(_WIDENED_BLOCKS * self.block[0]), scale.split(_WIDENED_BLOCKS)
            wide = (widened(*x, self.block) * smoothing for x in zip(*pieces, strict=True))
            yield torch.cat([x.to(dtype) for x in wide])

    def in_groups(self, groups: Tensor, layer: StoredLayer, part: str) -> "Quantized":
        """Return the layer with its inputs sorted into equal groups. `groups` has each input's."""
        if not 0 <= int(groups.min()) <= int(groups.max()) < self.scale.shape[1]:
            raise layer.error(part, "names a group that has no scale")
        ordered, order = groups.long().sort(stable=True)
        size = math.gcd(*ordered.bincount().tolist())
        picks = ordered[::size]
        zero = None if self.zero is None else self.zero[:, picks]
        equal = replace(self, block=(1, size), scale=self.scale[:, picks], zero=zero)
        if torch.equal(ordered, groups.long()):
            return equal
        of_input = {**self.of_input, "order": order}
        return replace(equal, levels=lambda: self.levels()[:, order], of_input=of_input)


class Format:
    weights: Sequence[str] = TRANSFORMERS_FILES[:2]
    """The names that the file of weights, or the index of several, may have."""

    def layers(self, shards: Shards) -> Mapping[str, Mapping[str, str]]:
        """Return the tensors of each quantised layer, as `by_layer` does."""
        raise NotImplementedError

    def read(self, layer: StoredLayer) -> Quantized:
        raise NotImplementedError

    def check_float(self, names: Names) -> None:
        """Raise if the linear layer, which is stored in floats, should not be."""


def unpacked(words: Tensor, bits: int) -> Tensor:
    """Return the fields of each word along the last axis, lowest first, less half their range."""
    fields = words.contiguous().view(torch.uint8)
    if bits == 8:
        return (fields ^ 128).view(torch.int8)
    wide = fields.to(torch.int16)  # Each half of a byte gets a byte of its own.
    return wide.bitwise_or_(wide << 4).bitwise_and_(0x0F0F).view(torch.int8).sub_(8)


def unless_zero(x: Tensor | None) -> Tensor | None:
    return x if x is not None and bool(x.any()) else None
