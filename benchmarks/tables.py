"""Results as Markdown tables."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Table:
    name: str
    headings: list[str]
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    texts: int = 1
    """The number of leading columns that hold text, and so are aligned left."""

    def add(self, *cells: Any) -> None:
        self.rows.append(cells)

    def column(self, heading: str) -> list[Any]:
        return [row[self.headings.index(heading)] for row in self.rows]

    def __str__(self) -> str:
        def text(cell: Any) -> str:
            if isinstance(cell, float):
                return f"{cell:.0f}" if cell >= 100 else f"{cell:.{1 if cell >= 10 else 2}f}"
            return str(cell)

        rule = ["---"] * self.texts + ["---:"] * (len(self.headings) - self.texts)
        lines = (self.headings, rule, *([text(cell) for cell in row] for row in self.rows))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
