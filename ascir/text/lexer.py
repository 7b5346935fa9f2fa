"""xDSL's lexer, in linear time, and with names in any script."""

import re
import unicodedata

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

MAX_BRACKETS = 64
MAX_NUMBER_LENGTH = 1000

_WIDE = r"[^\x00-\x7f\s\ufeff]"
_STRING = r'"(?:[^"\\\n\v\f]|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*"'
_BRACKET = re.compile(r'//.*|"(?:[^"\\\n]|\\.)*"?|->|([(\[{<])|([)\]}>])')
_STRING_START = re.compile(_STRING[:-1])


class Lexer(MLIRLexer):
    # xDSL's pattern takes time exponential in the length of a string that is not closed.
    _unescaped_characters_regex = re.compile(_STRING)
    # Joined files have a byte-order mark in the middle, and pasted text has other spaces.
    _whitespace_regex = re.compile(r"(?://[^\n]*|[\s\ufeff]+)*")
    bare_identifier_suffix_regex = re.compile(rf"(?:[a-zA-Z0-9_$.]+|{_WIDE})*")
    _suffix_id = re.compile(rf"[0-9]+|(?:[a-zA-Z0-9$._-]+|{_WIDE})+")

    def __init__(self, text: str, name: str) -> None:
        super().__init__(Input(text, name))
        depth = 0
        for match in _BRACKET.finditer(text):
            depth = max(0, depth + bool(match[1]) - bool(match[2]))
            if depth > MAX_BRACKETS:
                message = f"the IR nests too deeply: more than {MAX_BRACKETS} open brackets"
                raise self._error(match.start(), message)

    def _error(self, position: int, message: str) -> ParseError:
        return ParseError(Span(position, position + 1, self.input), message)

    def _form_token(self, kind: MLIRTokenKind, start_pos: int) -> MLIRToken:
        text = self.input.content[start_pos : self.pos]
        is_number = kind in (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT)
        if is_number and len(text) > MAX_NUMBER_LENGTH:
            raise self._error(start_pos, f"a number has more than {MAX_NUMBER_LENGTH} digits")
        if not text.isascii() and '"' not in text:
            for position, character in enumerate(text, start_pos):
                is_letter = not is_number and f"a{character}".isidentifier()
                if not (character.isascii() or is_letter):
                    raise self._error(position, f"Unexpected character: {character}")
        return super()._form_token(kind, start_pos)

    def _lex_prefixed_ident(self, start_pos: int) -> MLIRToken:
        # xDSL's message has a placeholder that it never fills in.
        if not self._suffix_id.match(self.input.content, self.pos):
            raise self._error(start_pos, f"expected a name after '{self.input.at(start_pos)}'")
        return super()._lex_prefixed_ident(start_pos)

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        start = _STRING_START.match(self.input.content, start_pos)
        if start and self.input.at(start.end()) == "\\":
            raise self._error(start.end(), "unknown escape; write a backslash as \\\\")
        return super()._lex_string_literal(start_pos)


def name_character(message: str) -> str:
    """Spell out an unexpected character, which may look like another or like nothing."""
    if not (match := re.fullmatch("(Unexpected character: )([^!-~])", message)):
        return message
    return f"{match[1]}U+{ord(match[2]):04X} {unicodedata.name(match[2], '')}".rstrip()
