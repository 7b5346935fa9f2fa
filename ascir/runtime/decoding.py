"""Describes a model that generates, as its artifact stores it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decoding:
    """The facts that `generate` needs of a language model with `prefill` and `decode` entries."""

    max_batch: int
    max_length: int
    vocabulary: int
    settings: str
    """The model's `generation_config`, as JSON."""
    restarts: tuple[int, ...] = ()
    """The lengths at which the model drops its cache and reads the whole text again."""
    max_input_length: int | None = None
    """The most tokens that an encoder takes. It is None if the input is no text."""
    cache_shapes: tuple[tuple[int, int], ...] = ()
    """The heads and the depth of each tensor of a cache that the entries take as an input."""
    masked_padding: int | None = None
    """A token that an encoder masks by itself if it gets no mask. The entries cannot."""
    refuses_images: str | None = None
    """Why an image-text model was compiled for text alone."""
    shortest_prompt: int = 1
    """The fewest tokens that `prefill` takes. `generate` pads a shorter prompt on the left."""
