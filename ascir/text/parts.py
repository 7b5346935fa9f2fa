"""A test file that holds several modules, with a separator between them."""

import re
from collections.abc import Iterator

from xdsl.dialects.func import FuncOp

from ascir.ir import functions_of
from ascir.text.parser import parse_module

SEPARATOR = "// -----"


def split_parts(text: str) -> Iterator[tuple[str, int]]:
    """Yield each part, with the number of lines before it."""
    line = 0
    for part in re.split(rf"(?m)^[ \t]*{SEPARATOR}[ \t]*$", text):
        yield part, line
        line += part.count("\n")


def functions_in(text: str, name: str) -> list[FuncOp]:
    """Parse the functions of every part."""
    modules = (parse_module(part, name, line) for part, line in split_parts(text))
    return [function for module in modules for function in functions_of(module)]
