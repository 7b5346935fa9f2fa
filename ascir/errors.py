"""Defines the errors that ascir raises, and the parts of their messages."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class AscirError(Exception):
    """The program, an input, an option or the environment is at fault. The message says how."""


class NoKernelCompiler(AscirError):
    """This host cannot build generated kernels. The program can still run without them."""


class Crash(RuntimeError):
    """A bug in a pass or in a user's pattern. The message says where, and how to repeat it."""


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or first_line(error)
    return f"{error.filename}: {cause}" if error.filename else cause


@contextlib.contextmanager
def os_errors(task: str) -> Iterator[None]:
    """Raise an OSError as an AscirError, since a full disk or the like is the user's to mend."""
    try:
        yield
    except OSError as error:
        raise AscirError(f"cannot {task}: {describe_os_error(error)}") from error


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Turn any error of code that is not ascir's into an AscirError that starts so."""
    try:
        yield
    except Exception as error:
        raise AscirError(f"{message}: {first_line(error)}") from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about a typo: the nearest choice, or all if they are few."""
    known = sorted(choices)
    alike = [choice for choice in known if choice.lower() == word.lower()]
    if nearest := alike or difflib.get_close_matches(word, known, n=1):
        return f"; did you mean '{nearest[0]}'?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 12 else ""


def unregistered(operator: str) -> str:
    return f"the operator {operator} is not registered; import the library that defines it"


def first_line(error: BaseException) -> str:
    """Return another library's error, cut to fit in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def whole_cause(error: BaseException) -> str:
    """Return another library's error in full, with those that led to it."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    text = ""
    for link in chain:
        said = str(link).strip()
        if isinstance(link, KeyError) or not said:
            said = f"{type(link).__name__}: {said}".removesuffix(": ")
        if said not in text:
            text += f"\n  because: {said}" if text else said
    return text[:4000]


def listed(names: Iterable[str]) -> str:
    """Return the first few names, quoted for a message."""
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - 4} more" if len(quoted) > 4 else ""
    return ", ".join(quoted[:4]) + more
