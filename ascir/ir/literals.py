"""Literals are the constant arguments of operations. This module prints and parses them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind

from ascir.ir import sizes
from ascir.ir.dtypes import DType
from ascir.ir.sizes import MAX_TERMS, Atom, Polynomial, Size

MAX_NESTING = 32
MAX_BITS = 256
MAX_FACTORS = 64
MAX_LENGTH = 4096

_TOO_LONG = "a size has more than {} numbers and names when it is multiplied out"
_TORCH_NAME = re.compile(
    r"strided|sparse_\w+|jagged|\w+_format|channels_last(_3d)?|per_\w+|ops(\.[A-Za-z_]\w*){2,3}",
    re.ASCII,
)


@dataclass(frozen=True)
class Device:
    """A device by name, or with no name the one that the program runs on."""

    name: str | None = None


@dataclass(frozen=True)
class TorchName:
    """A layout, memory format or operator, by its path under `torch`."""

    path: str


@dataclass(frozen=True)
class Symbol:
    """The name of a kernel of the module, which is written `@name`."""

    name: str


class Slot:
    """A marker for the next operand, among an operation's literals."""


@dataclass(frozen=True)
class NextRegion:
    """A marker for the operation's next region, as a function."""


SLOT = Slot()
_EXACT = frozenset({int, str, Slot, DType})
_WORDS: dict[str, Any] = {
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
    "_": SLOT,
    "region": NextRegion(),
    **DType.__members__,
}
_RESERVED = {*_WORDS, *sizes.FUNCTIONS, "complex", "device", "size"}


def encode(text: str) -> bytes:
    """Encode as UTF-8, even the lone surrogates that Python has in file names that are not."""
    return text.encode(errors="surrogatepass")


def quote(text: str) -> str:
    escaped = re.sub(
        r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]',
        lambda match: "".join(f"\\{byte:02X}" for byte in encode(match[0])),
        text,
    )
    return f'"{escaped}"'


def _atom_text(atom: Atom) -> str:
    if not isinstance(atom, str):
        return f"{atom.function}({to_text(atom.left)}, {to_text(atom.right)})"
    plain = atom.isascii() and atom.isidentifier() and atom not in _RESERVED
    return atom if plain else f"size({quote(atom)})"


def to_text(value: Any, operand_text: Callable[[], str] = lambda: "_") -> str:
    match value:
        case None | bool():
            return str(value).lower()
        case int() | DType():
            return str(value)
        case float():
            # MLIR reads an exponent only after a decimal point.
            return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
        case complex():
            return f"complex({to_text(value.real)}, {to_text(value.imag)})"
        case str():
            return quote(value)
        case tuple():
            return f"[{', '.join(to_text(item, operand_text) for item in value)}]"
        case Polynomial():
            return sizes.render(value, _atom_text)
        case Device(name):
            return "device" if name is None else f"device({quote(name)})"
        case TorchName(path):
            return f"torch.{path}"
        case Symbol(name):
            return f"@{name}"
        case Slot():
            return operand_text()
        case NextRegion():
            return "region"
    raise TypeError(f"{value!r} is not a literal")


def same(left: Any, right: Any) -> bool:
    """Compare by type and bits: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    return type(left) is type(right) and to_text(left) == to_text(right)


class LiteralParser:
    """A parser of literals. `take_operand` consumes an SSA name if one comes next."""

    def __init__(
        self, parser: AttrParser, take_operand: Callable[[], bool] = lambda: False
    ) -> None:
        self.parser = parser
        self.take_operand = take_operand

    def literal(self, depth: int = 0) -> Any:
        if self.take_operand():
            return SLOT
        if depth > MAX_NESTING:
            self.parser.raise_error(f"a literal nests more than {MAX_NESTING} deep")
        if self.parser.parse_optional_punctuation("[") is None:
            return self._sum(depth)
        items: list[Any] = []
        while self.parser.parse_optional_punctuation("]") is None:
            if items:
                self.parser.parse_punctuation(",", " or ']'")
            items.append(self.literal(depth + 1))
        return tuple(items)

    def size(self, depth: int = 0) -> Size:
        return self._as_size(self.literal(depth))

    def dtype(self) -> DType:
        start = self.parser.pos
        name = self.parser.parse_identifier(context_msg=": an element type such as f16")
        if name not in DType.__members__:
            self.parser.raise_error(f"unknown element type '{name}'", start)
        return DType[name]

    def string(self) -> str:
        # xDSL takes a string with escaped non-ASCII bytes for a bytes literal.
        if (encoded := self.parser.parse_optional_bytes_literal()) is None:
            return self.parser.parse_str_literal()
        try:
            return encoded.decode(errors="surrogatepass")
        except UnicodeDecodeError:
            self.parser.raise_error("the string is not valid UTF-8")

    def _as_size(self, value: Any) -> Size:
        if type(value) is not int and not isinstance(value, Polynomial):
            self.parser.raise_error(f"expected a size, found {to_text(value)}")
        terms = sizes.terms_of(value)
        self._limit(len(terms), MAX_TERMS, "a size has more than {} terms")
        self._limit(sizes.length_of(value), MAX_LENGTH, _TOO_LONG)
        for factors, scale in terms:
            self._limit(len(factors), MAX_FACTORS, "a size multiplies more than {} factors")
            self._limit(scale.bit_length(), MAX_BITS, "an integer has more than {} bits")
        return value

    def _limit(self, count: int, most: int, complaint: str) -> None:
        if count > most:
            self.parser.raise_error(complaint.format(most))

    def _sum(self, depth: int) -> Any:
        value = self._product(depth)
        while sign := self._punctuation("+") or self._punctuation("-"):
            left, right = self._as_size(value), self._as_size(self._product(depth))
            value = left + right if sign == "+" else left - right
        return self._as_size(value) if type(value) in (int, Polynomial) else value

    def _product(self, depth: int) -> Any:
        negative = self._punctuation("-")
        value = self._primary(depth)
        if negative:
            value = -value if isinstance(value, float) else -self._as_size(value)
        while self._punctuation("*"):
            left, right = self._as_size(value), self._as_size(self._primary(depth))
            self._limit(len(sizes.terms_of(left)) * sizes.length_of(right), MAX_LENGTH, _TOO_LONG)
            self._limit(len(sizes.terms_of(right)) * sizes.length_of(left), MAX_LENGTH, _TOO_LONG)
            value = left * right
        return value

    def _punctuation(self, spelling: Any) -> str | None:
        return self.parser.parse_optional_punctuation(spelling)

    def _primary(self, depth: int) -> Any:
        parser = self.parser
        if parser._current_token.kind in (MLIRTokenKind.STRING_LIT, MLIRTokenKind.BYTES_LIT):
            return self.string()
        if parser._current_token.kind is MLIRTokenKind.AT_IDENT:
            name = parser.parse_symbol_name().data
            if not (name.isascii() and name.isidentifier()):
                parser.raise_error("a kernel's name must be an ASCII identifier")
            return Symbol(name)
        if (number := parser.parse_optional_number()) is not None:
            return number
        if self._punctuation("("):
            size = self.size(depth + 1)
            parser.parse_punctuation(")")
            return size
        if (word := parser.parse_optional_identifier()) is None:
            parser.raise_error("expected a value")
        if word in _WORDS:
            return _WORDS[word]
        if self._punctuation("("):
            value = self._call(word, depth + 1)
            parser.parse_punctuation(")")
            return value
        if word == "device":
            return Device()
        if word.startswith("torch.") and _TORCH_NAME.fullmatch(word[6:]):
            return TorchName(word[6:])
        if not word.isidentifier():
            parser.raise_error(f"'{word}' is neither a size nor a known constant")
        return sizes.symbol(word)

    def _call(self, function: str, depth: int) -> Any:
        if function == "device":
            return Device(self.string())
        if function == "size":
            return sizes.symbol(self.string())
        left = self.literal(depth)
        self.parser.parse_punctuation(",")
        right = self.literal(depth)
        if function == "complex" and isinstance(left, float) and isinstance(right, float):
            return complex(left, right)
        if function not in sizes.FUNCTIONS:
            self.parser.raise_error(f"unknown function '{function}' for these operands")
        if function in ("floordiv", "mod") and right == 0:
            self.parser.raise_error("a size is divided by zero")
        return sizes.apply(function, self._as_size(left), self._as_size(right))


@irdl_attr_definition
class LiteralAttr(Data[Any]):
    """A literal. It is compared by its text, since Python holds that `1 == 1.0 == True`."""

    name = "torch.literal"

    @staticmethod
    def of(value: Any) -> LiteralAttr:
        # Only these can be found by Python's equality.
        is_common = _EXACT.issuperset(map(type, value if type(value) is tuple else (value,)))
        return _interned(value) if is_common else LiteralAttr.new(value)

    @property
    def value(self) -> Any:
        return self.data

    @cached_property
    def text(self) -> str:
        return to_text(self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiteralAttr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return LiteralParser(parser).literal()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")


_interned = lru_cache(maxsize=1024)(LiteralAttr.new)
