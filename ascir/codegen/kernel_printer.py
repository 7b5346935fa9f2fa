"""What the Triton and C printers share: a kernel's parameters, its work items and its addresses."""

import re
from collections.abc import Collection, Iterator

from ascir.codegen.source import Lines, Names, grouped
from ascir.dialects.kernel import Access, Kernel, Segment, Table
from ascir.ir import sizes
from ascir.ir.sizes import Atom, Opaque, Polynomial, Size
from ascir.lower.schedule import work_axes


class KernelPrinter:
    """Prints a body with `segment`, and meanwhile collects the sizes that the host must pass."""

    DIVIDE = "/"

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.buffers = [f"in{number}" for number in range(len(kernel.inputs))]
        self.buffers += [f"out{number}" for number in range(len(kernel.outputs))]
        self.tables: dict[Table, str] = {}
        self.variables: dict[Atom, str] = {}
        self.scalars: dict[Atom, str] = {}
        """Symbols, and whatever else is no polynomial: the host has Python's rounding."""
        self._names = Names()
        self.lines = Lines(depth=1)

    @property
    def scalar_sizes(self) -> list[Size]:
        return [Polynomial((((atom,), 1),)) for atom in self.scalars]

    def size(self, size: Size) -> str:
        return sizes.render(size, self._atom, " * ")

    def float_bits(self, number: Size) -> str:
        """The parameter that holds the bits of a run-time number, as f32."""
        return self._atom(Opaque("float_bits", number, 0))

    def _atom(self, atom: Atom) -> str:
        if atom in self.variables:
            return self.variables[atom]
        if atom not in self.scalars:
            # The prefix keeps a name from the model apart from every keyword and local.
            self.scalars[atom] = self._names.fresh(f"n_{atom if isinstance(atom, str) else 'size'}")
        return self.scalars[atom]

    def read_table(self, table: Table, entry: str) -> Iterator[tuple[str, str, str]]:
        """For each variable: its name, the table's, and the index at which it stands there."""
        for column, variable in enumerate(table.variables):
            name = self.tables.setdefault(table, f"table{len(self.tables)}")
            if variable not in self.variables:
                self.variables[variable] = self._names.fresh(f"t_{variable}")
            count = len(table.variables)
            index = entry if count == 1 else f"{count} * {entry}"
            yield self.variables[variable], name, f"{index} + {column}" if column else index

    def coordinates(
        self, segment: Segment, skipped: Collection[str] = (), code: str = "item"
    ) -> dict[str, str]:
        """Each axis of the work as an expression in a counter. Rows and columns count elements."""
        axes = {k: n for k, n in work_axes(segment).items() if n != 1 and k not in skipped}
        steps = dict(zip(("row", "column"), segment.tile, strict=True))
        found = {}
        for position, (name, extent) in reversed(list(enumerate(axes.items()))):
            count = grouped(self.size(extent)) if position else ""
            index = f"{code} % {count}" if position else code
            found[name] = index if steps.get(name, 1) == 1 else f"{index} * {steps[name]}"
            code = f"{code} {self.DIVIDE} {count}"
        return dict(reversed(found.items()))

    def scaled(self, index: str, stride: Size) -> list[str]:
        if stride in (0, 1):
            return [index] if stride else []
        return [f"{index} * {grouped(self.size(stride))}"]

    def address_terms(self, access: Access, row: str | None, lane: str | None) -> list[str]:
        """The terms of an address, given the names of the last two indices where they exist."""
        indices = [*(f"index{axis}" for axis in range(len(access.strides) - 2)), row, lane]
        terms = [self.size(access.offset)] if access.offset != 0 else []
        for index, stride in zip(indices, access.strides, strict=True):
            terms += self.scaled(index, stride) if index else []
        return terms


def flat_table(table: Table) -> list[str]:
    return [str(number) for entry in table.entries for number in entry]


def without_size_names(definition: str) -> str:
    """With the scalar parameters numbered in their order."""
    numbers: dict[str, str] = {}
    return re.sub(r"\bn_\w+", lambda n: numbers.setdefault(n[0], f"n_{len(numbers)}"), definition)
