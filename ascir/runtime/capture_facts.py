"""Defines what the compiler tells the runtime of a program's effects. It imports no torch."""

from dataclasses import dataclass

from ascir.errors import AscirError

_MAX_REASONS = 8


@dataclass(frozen=True)
class CaptureFacts:
    """The facts that graph capture and the overlap checks need. Artifacts store these fields."""

    refusals: tuple[str, ...] = ()
    """The reasons why the program cannot be captured, each with its source line."""
    written_inputs: tuple[int, ...] = ()
    """The indices of the flat inputs that the program may write."""
    number_inputs: tuple[int, ...] = ()
    """The indices of host tensors that are read only by `.item()`, and so are scalar arguments."""
    written_weights: tuple[str, ...] = ()
    apart_inputs: tuple[int, ...] = ()
    """The indices of inputs that are assumed to overlap neither themselves nor another input."""

    def check(self) -> None:
        """Raise if the program cannot be captured."""
        if self.refusals:
            reasons = list(self.refusals[:_MAX_REASONS])
            if more := len(self.refusals) - len(reasons):
                reasons.append(f"and {more} more")
            raise AscirError("\n  ".join(["the program cannot be captured as a graph:", *reasons]))
