"""IR to text."""

import io

from xdsl.dialects.builtin import ModuleOp
from xdsl.printer import Printer

from ascir.ir.literals import encode


class _Printer(Printer):
    def print_string_literal(self, string: str) -> None:
        self.print_bytes_literal(encode(string))


def print_module(module: ModuleOp, *, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    _Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"
