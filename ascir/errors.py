"""Errors that users can cause."""

import difflib
from collections.abc import Iterable


class AscirError(Exception):
    """The program, its inputs, an option or the environment is at fault; the message says how."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a mistyped word: the nearest choice, or all if they are few."""
    known = sorted(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"; did you mean '{nearest[0]}'?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 12 else ""


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
