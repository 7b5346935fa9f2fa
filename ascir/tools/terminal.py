"""Tables, and one live line that says what a command is doing. A log gets no such line."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from ascir.utils.status import STEPS

_WIDTH = 100


def table(rows: Iterable[Sequence[str]], *, indent: int = 0, numeric: bool = False) -> str:
    """Return the table as text. The last column wraps between words, so a path stays whole."""
    cells = [list(map(Text, row)) for row in rows]
    grid = Table.grid(padding=(0, 2))
    for number in range(len(cells[0])):
        is_last = number + 1 == len(cells[0])
        grid.add_column(justify="right" if numeric and number else "left", no_wrap=not is_last)
    for row in cells:
        grid.add_row(*row)
    longest = max(len(word) for row in cells for word in row[-1].plain.split(" "))
    lines = Console(width=max(_WIDTH, _WIDTH // 2 + longest), height=1).render_lines(
        Padding.indent(grid, indent)
    )
    return "\n".join("".join(piece.text for piece in line).rstrip() for line in lines)


@contextlib.contextmanager
def live_status() -> Iterator[None]:
    console = Console(stderr=True, soft_wrap=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    line = Progress(
        TimeElapsedColumn(),
        text,
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = line.add_task("", total=None)

    def show(record: logging.LogRecord) -> bool:
        doing = "".join(c if c.isprintable() else "?" for c in record.getMessage())
        line.update(task, description=doing, refresh=True)
        if not doing:  # From here on the command writes parts of lines, which this would break up.
            line.stop()
        return False

    with contextlib.ExitStack() as stack, line:
        stack.callback(STEPS.setLevel, STEPS.level)
        stack.callback(STEPS.removeFilter, show)
        STEPS.setLevel(logging.INFO)
        STEPS.addFilter(show)
        yield
