"""Measures launches, call time, compile time and memory. Run it as python -m benchmarks.run."""

import argparse
import importlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import by_name, chart, counts, decoding, lookups, many_cards, quantized, training
from benchmarks.layers import layer_tables
from benchmarks.tables import Table
from benchmarks.timings import timings
from scripts.update_docs import DOCS, replace_block

_PARTS = ("launches", "cards", "timings", "tokens", "training")


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}; "
        f"Python {platform.python_version()}, torch {torch.__version__}."
    )


def _tables(parts: list[str], devices: list[str]) -> Iterator[Table]:
    if "launches" in parts:
        yield from layer_tables()
        yield decoding.step_table()
        yield by_name.by_name_table()
        yield quantized.layer_table()
        yield counts.ranker_launches()
        yield from counts.zoo_launches()
        yield counts.other_launches()
        yield from lookups.count_tables()
    if "cards" in parts:
        yield many_cards.estimate_table()
    if "timings" in parts:
        for device in devices:
            yield from timings(device)
        yield lookups.speed_table()
    if "tokens" in parts:
        yield decoding.token_table()
        yield decoding.int8_table()
        yield quantized.token_table()
    if "training" in parts:
        yield training.count_table()
        yield training.speed_table()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "npu", "cuda"), default="cpu", help="time here")
    parser.add_argument("--only", choices=_PARTS, help="measure just this part")
    parser.add_argument("--update-docs", action="store_true", help="rewrite the tables and chart")
    options = parser.parse_args()
    if options.device == "npu":
        importlib.import_module("torch_npu")
    devices = [options.device, *["cuda"] * (options.device == "cpu" and torch.cuda.is_available())]

    torch.manual_seed(0)
    tables = {}
    print(_hardware())
    for table in _tables([options.only] if options.only else list(_PARTS), devices):
        print(f"\n{table.name}\n{table}", flush=True)
        tables[table.name] = table
    if options.update_docs:
        for name, table in tables.items():
            replace_block(DOCS / "performance.md", name, str(table))
        if "cpu-calls" in tables:
            replace_block(DOCS / "performance.md", "hardware", _hardware())
            if "zoo-launches" in tables:
                chart.draw(tables, DOCS / "performance.png")


if __name__ == "__main__":
    main()
