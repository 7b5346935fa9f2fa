"""Holds the sizes that a model is exported for."""

from dataclasses import dataclass
from typing import Any

from ascir.errors import AscirError

_EXAMPLE_BATCH = 2


@dataclass(frozen=True)
class Sizes:
    """The sizes that the user chose. One that is None follows from the model and its processor."""

    batch: int | None = None
    length: int | None = None
    image: tuple[int, int] | None = None
    default_batch: int = 8
    default_length: int = 2048
    """The defaults size a cache, so an encoder needs neither."""

    @property
    def example_batch(self) -> int:
        return min(self.batch or _EXAMPLE_BATCH, _EXAMPLE_BATCH)

    def check(self, model: Any) -> None:
        if self.length and (own := positions(model)) and self.length > own:
            raise AscirError(f"it has {own} positions, fewer than --max-length {self.length}")

    def cache_length(self, model: Any) -> int:
        return self.length or min(positions(model) or self.default_length, self.default_length)


def positions(model: Any) -> int | None:
    """Return the size of the model's range of positions, or None if it has no limit."""
    config = model.config.get_text_config()
    count = getattr(config, "max_position_embeddings", getattr(config, "max_seq_len", None))
    return count if isinstance(count, int) and count > 0 else None
