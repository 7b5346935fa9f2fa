"""Runs passes in order, and says which one crashed."""

import contextlib
import traceback
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.verify import InvalidIR
from ascir.errors import AscirError, Crash, first_line
from ascir.ir import sizes
from ascir.rewrite import Pass, PassContext
from ascir.utils.paths import shorten_path

Instrument = Callable[[Pass, ModuleOp], contextlib.AbstractContextManager[object]]
"""An instrument is entered before each step of a pipeline, and left after it."""


class PassCrash(Crash):
    """The last of `steps` raised an error, or left IR that does not verify."""

    def __init__(self, steps: Sequence[Pass], context: PassContext, error: Exception) -> None:
        self.steps, self.context = steps, context
        if isinstance(error, InvalidIR):
            cause = f"left invalid IR ({error})"
        else:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{shorten_path(frame.filename)}:{frame.lineno}"
            cause = f"crashed at {place} ({type(error).__name__}: {first_line(error)})"
        super().__init__(f"the pass {steps[-1].name} {cause}")


class PassManager:
    def __init__(self, context: PassContext, module: ModuleOp, *instruments: Instrument) -> None:
        self.context, self.module, self.instruments = context, module, instruments
        self._started: list[Pass] = []

    def run(self, *passes: Pass) -> None:
        for step in (step for given in passes for step in given.steps()):
            self._started.append(step)
            try:
                with contextlib.ExitStack() as stack:
                    for instrument in self.instruments:
                        stack.enter_context(instrument(step, self.module))
                    with sizes.guessing(dict(self.context.options.size_hints)):
                        step.run(self.context, self.module)
            except Exception as error:
                if isinstance(error, AscirError | OSError) and not isinstance(error, InvalidIR):
                    raise
                raise PassCrash(self._started, self.context, error) from error
