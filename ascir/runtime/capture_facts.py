"""What the compiler tells graph capture. Imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CaptureFacts:
    """What capture must know of a program. Saved artifacts store these fields."""

    refusals: tuple[str, ...] = ()
    """Why it cannot be captured, each at its source line."""
    written_inputs: tuple[int, ...] = ()
    """The places, among the flat inputs, of those that it may write."""
    number_inputs: tuple[int, ...] = ()
    """Those of host tensors that it only reads with `.item()`. They are scalar arguments."""
