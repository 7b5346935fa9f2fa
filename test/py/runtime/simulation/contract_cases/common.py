"""What describes an operator, and the cases that several families share."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import bfloat16, float16, float32, float64


@dataclass(frozen=True)
class Operator:
    arguments: Callable[..., dict]
    """A valid call. A case is this function's keywords, and may name a `series`."""
    reference: Callable[..., list]
    """The leading results in float64, from the call's arguments."""
    valid: dict[str, dict]
    invalid: dict[str, tuple[str, dict]]
    """With a part of the message, so that no case passes by breaking another rule."""
    undefined: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The results that a valid case must fill with NaN."""
    fp32: tuple[int, ...] = ()
    """The results that are float32 whatever the operands are."""
    writes: tuple[str, ...] = ()
    """The arguments that stand for its results."""


def values(*shape, dtype=float16):
    # A case at a size limit is refused before anything reads it.
    is_huge = torch.Size(shape).numel() > 1 << 21
    return torch.empty(shape, dtype=dtype) if is_huge else torch.randn(shape).to(dtype)


ON_310P = {"series": "310P"}
ON_A3 = {"series": "A3"}
VALID_FLOATS = {"plain": {}, "bf16": {"dtype": bfloat16}, "fp32": {"dtype": float32}}
INVALID_FLOATS = {
    "an unlisted series": ("does not have it", {"series": "910"}),
    "fp64": ("cannot be torch.float64", {"dtype": float64}),
    "integers": ("cannot be torch.int32", {"dtype": torch.int32}),
    "rank 9": ("to 8", {"shape": (1,) * 7 + (4, 16)}),
}
EMPTY = {"empty": ("must not be empty", {"shape": (0, 4, 16)})}
NO_BF16 = {"310P, bf16": ("cannot be torch.bfloat16", ON_310P | {"dtype": bfloat16})}
NOT_ON_A3 = {"A3": ("does not have it", ON_A3)}
STRIDED = values(16, 4, 2).permute(2, 1, 0)
