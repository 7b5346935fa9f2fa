"""Text to verified IR."""

import bisect
import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import IntegerType, ModuleOp, StringAttr, UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind

from ascir.dialects.registry import FIXED_OPERATIONS, DialectContext
from ascir.dialects.verify import InvalidIR, verify
from ascir.errors import first_line, suggestion
from ascir.ir.literals import MAX_BITS, LiteralParser
from ascir.ir.locations import source_location
from ascir.text.lexer import Lexer, name_character
from ascir.text.limits import check_text
from ascir.text.migrations import INLINE_LAUNCH, InlineLaunchOp, outline_kernels

MAX_ALIASES = 256
_CONTEXT_COLUMNS = 60


class _LocatingParser(Parser):
    """Gives each operation without a `loc` its place, and refuses short text that is huge IR."""

    def __init__(self, text: str, name: str, line_offset: int) -> None:
        super().__init__(DialectContext(), "", name)
        self._parser_state = ParserState(Lexer(text, name))
        self.alias_sizes: dict[str, int] = {}
        """The number of uses of aliases that each alias stands for, its own included."""
        self.aliases_used = 0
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

    def parse_optional_symbol_name(self) -> StringAttr | None:
        if not self._current_token.text.startswith('@"'):
            return super().parse_optional_symbol_name()
        self._resume_from(self.pos + 1)
        return StringAttr(LiteralParser(self).string())

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if not self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack):
            self.raise_error(f"unknown operation '{name}'{suggestion(name, FIXED_OPERATIONS)}")
        if name == InlineLaunchOp.name and INLINE_LAUNCH.match(self.lexer.input.content, self.pos):
            return InlineLaunchOp
        return super()._get_op_by_name(name)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        for value in values:
            # Printed names are ASCII, as MLIR's are, and a suffix is the printer's to give.
            while value.name_hint and value.name_hint != value.extract_valid_name(value.name_hint):
                value.name_hint = value.name_hint
            if not name.isascii():
                value.name_hint = None

    def _parse_alias_def(self) -> None:
        token, self.aliases_used = self._current_token, 0
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        if self.aliases_used > MAX_ALIASES:
            self.raise_error(f"an alias expands to more than {MAX_ALIASES} others", token.span)
        if self.aliases_used:
            str(self.attribute_aliases[token.text])  # If it is too deep to print, it fails here.
        self.alias_sizes[token.text] = self.aliases_used + 1

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: Any) -> Any:
        self.aliases_used += self.alias_sizes.get(
            ("!" if is_type else "#") + attr_or_dialect_name, 0
        )
        return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)

    def parse_optional_attribute(self) -> Attribute | None:
        if self._current_token.text == "dense":
            self.raise_error("the IR holds no tensor data; weights are arguments")
        return super().parse_optional_attribute()

    def parse_optional_type(self) -> TypeAttribute | None:
        kind = super().parse_optional_type()
        if isinstance(kind, IntegerType) and kind.width.data > MAX_BITS:
            self.raise_error(f"an integer has more than {MAX_BITS} bits")
        return kind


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
    """Parse, migrate and verify. Raise InvalidIR, with the place, for any fault in the text."""
    check_text(name, len(text), text)
    parser = None
    try:
        parser = _LocatingParser(text, name, line_offset)
        is_empty = parser._current_token.kind is MLIRTokenKind.EOF
        module = None if is_empty else parser.parse_module()
        if module is not None:
            outline_kernels(module)
    except ParseError as error:
        position, message = error.span.start, name_character(error.msg)
    except RecursionError:
        position, message = parser.pos if parser else 0, "the IR nests too deeply"
    except Exception as error:  # xDSL's parser fails on bad text with errors of every kind.
        position, message = parser.pos if parser else 0, first_line(error)
    else:
        if module is None:
            raise InvalidIR(f"{name}: there is no IR in it")
        verify(module)
        return module
    raise InvalidIR(_quoted_error(text, name, line_offset, min(position, len(text)), message))
