"""IR to text and back."""

from __future__ import annotations

import bisect
import io
import re

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind

from ascir.dialects.context import FIXED_OPERATIONS, DialectContext
from ascir.dialects.literals import LiteralParser
from ascir.dialects.locations import source_location
from ascir.dialects.verify import InvalidIR, verify
from ascir.errors import first_line, suggestion

_CONTEXT_COLUMNS = 60


class _LocatingParser(Parser):
    """Gives each operation without a `loc` its place in the text."""

    def __init__(self, text: str, name: str, line_offset: int) -> None:
        super().__init__(DialectContext(), text, name)
        self.file_name = name
        self.line_offset = line_offset
        self.line_starts = _line_starts(text)

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            line = bisect.bisect(self.line_starts, start)
            column = start - self.line_starts[line - 1] + 1
            op.location = source_location(self.file_name, line + self.line_offset, column)
        return op

    def parse_optional_str_literal(self) -> str | None:
        if self._current_token.kind is MLIRTokenKind.BYTES_LIT:
            return LiteralParser(self).string()
        return super().parse_optional_str_literal()

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if not self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack):
            self.raise_error(f"unknown operation '{name}'{suggestion(name, FIXED_OPERATIONS)}")
        return super()._get_op_by_name(name)


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in re.finditer("\n", text))]


def _quoted_error(text: str, name: str, line_offset: int, position: int, message: str) -> str:
    starts = _line_starts(text)
    line = bisect.bisect(starts, position)
    column = position - starts[line - 1]
    skipped = max(0, column - _CONTEXT_COLUMNS)
    shown = text[starts[line - 1] + skipped : position + _CONTEXT_COLUMNS].partition("\n")[0]
    shown = "".join(c if c.isprintable() else " " for c in shown)
    caret = " " * (column - skipped) + "^"
    return f"{name}:{line + line_offset}:{column + 1}: {message[:300]}\n  {shown}\n  {caret}"


def parse_module(text: str, name: str = "<text>", line_offset: int = 0) -> ModuleOp:
    """Parses and verifies. Raises InvalidIR, with the place, for anything wrong in the text."""
    parser = None
    try:
        parser = _LocatingParser(text, name, line_offset)
        if parser._current_token.kind is MLIRTokenKind.EOF:
            raise InvalidIR(f"{name}: there is no IR in it")
        module = parser.parse_module()
    except ParseError as error:
        position, message = error.span.start, error.msg
    except RecursionError:
        position, message = parser.pos if parser else 0, "the IR nests too deeply"
    except (VerifyException, ValueError, OverflowError, ZeroDivisionError) as error:
        position, message = parser.pos if parser else 0, first_line(error)
    else:
        verify(module)
        return module
    raise InvalidIR(_quoted_error(text, name, line_offset, min(position, len(text)), message))


def print_module(module: ModuleOp, *, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
