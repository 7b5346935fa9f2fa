"""The README's chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.tables import Table

_COLOURS = {"Eager": "#b8bec7", "Inductor": "#6b7a90", "ascir": "#c7442e"}


def _bars(
    axes, title: str, names: list[str], series: Mapping[str, list[float]], label: str
) -> None:
    height = 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        places = [row + (number + 0.5) * height - 0.4 for row in range(len(names))]
        bars = axes.barh(places, values, height, color=_COLOURS[name], label=name)
        axes.bar_label(bars, [label.format(value) for value in values], padding=2, fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.set_title(title, loc="left", fontsize=11)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")


def draw(tables: Mapping[str, Table], path: Path) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    names, eager, ours = (
        tables["ranker-launches"].column(heading) + tables["zoo-launches"].column(heading)
        for heading in ("Model", "Eager", "ascir")
    )
    title = "Launches on ascend910b (counted in simulation)"
    _bars(left, title, names, {"Eager": eager, "ascir": ours}, "{}")

    calls = tables["cpu-calls"]
    ours, over_theirs = (calls.column(h)[:-1] for h in ("Speed over eager", "Speed over Inductor"))
    series = {"Inductor": [a / b for a, b in zip(ours, over_theirs, strict=True)], "ascir": ours}
    right.set_xscale("log")
    right.xaxis.set_major_formatter("{x:g}x")
    _bars(
        right, "Speed over eager on cpu (measured)", calls.column("Model")[:-1], series, "{:.1f}x"
    )
    right.axvline(1, color=_COLOURS["Eager"], zorder=0)
    figure.savefig(path, dpi=110)
