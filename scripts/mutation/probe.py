"""What an instrumented module calls at each site. Its state lasts for one forked process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_REFUSALS = ("Refusal", "ContractError")

refused: set[str] = set()
"""The sites that have refused, or would have."""
_switched_off: str | None = None
_lends_reason = False
_lost_reason: tuple[object, ...] | None = None


def switch_off(site: str | None, *, lends_reason: bool = False) -> None:
    """With `lends_reason`, the refusal that comes in its place is given this site's words."""
    global _switched_off, _lends_reason
    _switched_off, _lends_reason = site, lends_reason


def guard(site: str, check: Callable[..., Any]) -> Callable[..., Any]:
    """Arguments are evaluated as ever, so that a mutant loses the refusal and nothing else."""

    def guarded(*args: Any, **kwargs: Any) -> Any:
        global _lost_reason
        try:
            return check(*args, **kwargs)
        except Exception as error:
            if type(error).__name__ not in _REFUSALS:
                raise
            refused.add(site)
            if site == _switched_off:
                _lost_reason = error.args if _lends_reason else None
                return None
            if _lost_reason is not None:
                error.args, _lost_reason = _lost_reason, None
            raise

    return guarded


def throw(error: Exception) -> NoReturn:
    raise error
