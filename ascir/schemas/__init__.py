"""Operator schemas as text, so that reading IR needs neither torch nor torch_npu.

`scripts/update_schemas.py` writes the tables. A line is a schema, then a tab and its tags.
"""

from functools import cache
from importlib import resources


@cache
def table(namespace: str) -> dict[str, str]:
    """The lines of one namespace, by qualified name and overload. Empty if it has no table."""
    if namespace not in ("aten", "npu"):
        return {}
    lines = resources.files(__name__).joinpath(f"{namespace}.txt").read_text().splitlines()
    return {line[: line.index("(")]: line for line in lines}
