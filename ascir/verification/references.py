"""The results that a run is compared with: eager's, and a wider reference's."""

import contextlib
from collections.abc import Iterator

from ascir.errors import AscirError, first_line
from ascir.utils.status import step
from ascir.verification.accuracy import Finding, compare, has_a_number, identical
from ascir.verification.state import State
from ascir.verification.subject import Run, Subject

BLANK = "eager's results for these inputs are empty, or all NaN or infinite"


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Turn any error of code that is not ascir's into an AscirError that starts so."""
    try:
        yield
    except Exception as error:
        raise AscirError(f"{message}: {first_line(error)}") from error


class References:
    def __init__(self, subject: Subject, state: State) -> None:
        self._initial = subject.named_state(state)
        step("running eager")
        with failing_as("eager fails on these inputs"):
            self.eager = subject.run_eager(state)
        self.narrow: set[str] = set()
        """The operators that the reference could not widen."""
        step("running the wider reference")
        with failing_as("the wider reference fails"):
            self._wide = subject.run_wide(state, self.narrow)

    @property
    def is_blank(self) -> bool:
        """Return whether eager gives and writes no finite number, so agreement shows nothing."""
        changed = (x for n, x in self.eager.state.items() if not identical(x, self._initial[n]))
        return not any(map(has_a_number, (*self.eager.outputs.values(), *changed)))

    def findings(self, run: Run) -> dict[str, Finding]:
        """Compare each output, and each input or buffer that a call changes."""
        if error := run.error:
            return {"the call": Finding(False, f"{type(error).__name__}: {first_line(error)}")}
        eager, wide = self.eager, self._wide
        found = {n: compare(x, eager.outputs[n], wide.outputs[n]) for n, x in run.outputs.items()}
        for name, initial in self._initial.items():
            if not (identical(run.state[name], initial) and identical(eager.state[name], initial)):
                found[name] = compare(run.state[name], eager.state[name], wide.state[name])
        return found
