"""What the compiler tells the runtime of a program's effects. Imports no torch."""

from dataclasses import dataclass

from ascir.errors import AscirError

_MOST_REASONS = 8


@dataclass(frozen=True)
class CaptureFacts:
    """What capture and the checks of sharing must know. Saved artifacts store these fields."""

    refusals: tuple[str, ...] = ()
    """Why it cannot be captured, each at its source line."""
    written_inputs: tuple[int, ...] = ()
    """The places, among the flat inputs, of those that it may write."""
    number_inputs: tuple[int, ...] = ()
    """Those of host tensors that it only reads with `.item()`. They are scalar arguments."""
    written_weights: tuple[str, ...] = ()
    apart_inputs: tuple[int, ...] = ()
    """Those that it takes to overlap neither themselves nor another input."""

    def check(self) -> None:
        """Raises if the program cannot be captured."""
        if self.refusals:
            reasons = list(self.refusals[:_MOST_REASONS])
            if more := len(self.refusals) - len(reasons):
                reasons.append(f"and {more} more")
            raise AscirError("\n  ".join(["the program cannot be captured as a graph:", *reasons]))
