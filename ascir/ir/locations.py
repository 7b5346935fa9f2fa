"""An operation's location holds the model's source line and the FX node's name."""

from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Operation


def source_location(file: str, line: int, column: int = 0) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))


def node_location(name: str, source: FileLineColLoc | None) -> LocationAttr:
    return NameLoc(StringAttr(name), source or NoneAttr())


def describe_location(op: Operation) -> str:
    """Return a text such as `model.py:12`, or the node's name if that is all that is known."""
    location: Attribute = op.location
    name = "<unknown>"
    if isinstance(location, NameLoc):
        name, location = f"<{location.desc.data}>", location.location
    if not isinstance(location, FileLineColLoc):
        return name
    column = f":{location.column.data}" if location.column.data else ""
    return f"{location.filename.data}:{location.line.data}{column}"
