"""What the printers share: indented lines, safe identifiers, and sizes as code."""

import builtins
import contextlib
import keyword
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ascir.ir import sizes
from ascir.ir.sizes import Atom, Size

_LINE_LENGTH = 100
_PYTHON = frozenset({*keyword.kwlist, *dir(builtins)})


class Lines:
    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self.depth = depth

    def add(self, *lines: str) -> None:
        self.lines += ("    " * self.depth + line if line else "" for line in lines)

    def add_wrapped(
        self, head: str, items: Sequence[str], tail: str, *, trailing: str = ",", single: str = ""
    ) -> None:
        """Add `head`, the items with commas, and `tail`, over several lines if one is too short.

        `trailing` follows the last item of a wrapped list, and `single` an only item.
        """
        line = f"{head}{', '.join(items)}{single if len(items) == 1 else ''}{tail}"
        if len(line) + 4 * self.depth <= _LINE_LENGTH or not items:
            self.add(line)
            return
        room = _LINE_LENGTH - 4 * self.depth - 4
        with self.block(head, tail):
            current = ""
            for item in items:
                if current and len(current) + len(item) + 2 > room:
                    self.add(current)
                    current = ""
                current += f" {item}," if current else f"{item},"
            self.add(current.removesuffix(",") + trailing)

    def add_assignment(
        self,
        targets: Sequence[str],
        head: str,
        items: Sequence[str],
        tail: str,
        unpacks: bool = False,
    ) -> None:
        """Add a call whose result goes to the targets, if there are any."""
        if len(targets) > 1 or (targets and unpacks):
            self.add_wrapped("(", targets, f") = {head}", single=",")
            head = self.lines.pop().lstrip()
        elif targets:
            head = f"{targets[0]} = {head}"
        self.add_wrapped(head, items, tail)

    def add_function(self, name: str, parameters: Sequence[str], body: "Lines") -> None:
        self.add_wrapped(f"def {name}(", parameters, "):")
        self.lines += [*body.lines, ""]

    def add_gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.add("")

    def add_deletion(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), 6):
            self.add(f"del {', '.join(names[start : start + 6])}")

    @contextlib.contextmanager
    def block(self, opening: str, closing: str | None = None) -> Iterator[None]:
        self.add(opening)
        self.depth += 1
        yield
        self.depth -= 1
        if closing is not None:
            self.add(closing)

    def __str__(self) -> str:
        return "\n".join(self.lines)


def identifier(hint: str | None) -> str:
    stem = re.sub(r"[\W_]+", "_", hint or "", flags=re.ASCII).strip("_")[:72] or "value"
    return f"v{stem}" if stem[0].isdigit() else stem


class Names:
    """Hands out distinct ASCII identifiers, so that a name from the model is never code."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.reserved = {*_PYTHON, *reserved}
        """The module's globals, which no variable of a function may hide."""
        self.taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str | None) -> str:
        name = stem = identifier(hint)
        while name in self.taken or name in self.reserved:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name


def python_size(size: Size, symbol_name: Callable[[str], str]) -> str:
    def atom_text(atom: Atom) -> str:
        if isinstance(atom, str):
            return symbol_name(atom)
        left, right = (python_size(side, symbol_name) for side in (atom.left, atom.right))
        if atom.function in ("min", "max"):
            return f"{atom.function}({left}, {right})"
        sign = {"floordiv": "//", "mod": "%", "eq": "==", "lt": "<"}[atom.function]
        return f"({grouped(left)} {sign} {grouped(right)})"

    return sizes.render(size, atom_text, " * ")


def grouped(code: str) -> str:
    """Return the expression as an operand of any other."""
    return code if re.fullmatch(r"[\w.]+(\([^()]*\))?|\([^()]*\)", code) else f"({code})"
