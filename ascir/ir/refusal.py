"""How a rule or an implementation declines."""

from typing import TypeVar

T = TypeVar("T")


class Refusal(Exception):
    """Its message is the reason, as the user will read it."""


def require(fact: object, reason: str) -> None:
    if not fact:
        raise Refusal(reason)


def required(value: T | None, reason: str) -> T:
    if value is None:
        raise Refusal(reason)
    return value
