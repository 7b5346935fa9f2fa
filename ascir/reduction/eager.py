"""The built-in test: the compiled program differs from eager, as `ascir verify` would say."""

from collections.abc import Iterator
from typing import Any

from torch.export import ExportedProgram

from ascir.compiler.pass_manager import PassCrash
from ascir.errors import AscirError
from ascir.reduction.failures import Failure
from ascir.text.parts import functions_in
from ascir.verification import verify
from ascir.verification.ir_program import IRProgram, ir_program


def eager_failure(candidate: str | ExportedProgram, name: str, **options: Any) -> Failure | None:
    """Return the first failure in IR text or a program. The options are `ascir.verify`'s.

    A mismatch is known by the rule that causes it, and a crash by its pass and line.
    """
    for program in _programs(candidate, name):
        try:
            result = verify(program, **options)
        except PassCrash as crash:
            return Failure(str(crash).partition(" (")[0], repr(crash.__cause__)[:300])
        if failures := result.model.failures:
            verb = "raises" if failures[0].startswith("the call:") else "differs from eager"
            cause = f"after {result.culprit.rule}" if result.culprit else "with no rewrite"
            return Failure(f"the program {verb} {cause}", failures[0].partition("\n")[0])
    return None


def _programs(candidate: str | ExportedProgram, name: str) -> Iterator[IRProgram | ExportedProgram]:
    """Yield each program. One without a reference is an error only if no other fails."""
    if not isinstance(candidate, str):
        yield candidate
        return
    errors = []
    for function in functions_in(candidate, name):
        try:
            yield ir_program(function)
        except AscirError as error:
            errors.append(error)
    if errors:
        raise errors[0]
