"""A rule or an implementation declines by raising a refusal."""

from typing import TypeVar

T = TypeVar("T")


class Refusal(Exception):
    """A rule raises this to decline a match. Its message becomes the remark's reason."""


def require(fact: object, reason: str) -> None:
    """Refuse the match with `reason` unless `fact` is true."""
    if not fact:
        raise Refusal(reason)


def required(value: T | None, reason: str) -> T:
    """Return `value`, or refuse the match with `reason` if it is None."""
    if value is None:
        raise Refusal(reason)
    return value
