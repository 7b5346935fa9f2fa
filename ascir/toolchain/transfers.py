"""Counts a kernel's transfers in the final IR of Huawei's compiler. None of it is a timing.

A burst is one contiguous run of global memory within a transfer. The counts are for one launch, and
are upper bounds: a tile that a run-time mask cuts short counts as whole.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ascir.report import in_bytes

_RUN_TIME_SIZE = 1024
"""The value that is assumed for each scalar argument."""
_GRID_ARGUMENTS = 3
_PAD_WITH_VALUE = 2
_LARGE = 4_000_000
_SHORTEST_GOOD_BURST = 256
_MOST_EXCESS = 1.5
_VALUE = re.compile(r"%\w+")
_MEMREF = re.compile(r"memref<((?:[\d?]+x)*)[a-z]+(\d+)(?:, strided<\[([^\]]*)\])?")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": operator.floordiv,
    "minsi": min,
    "maxsi": max,
}


@dataclass
class Transfers:
    bytes: int = 0
    transfers: int = 0
    bursts: int = 0
    fills: int = 0
    """The loads whose tile is first filled, which delays them."""
    vector_calls: int = 0
    scalar_reads: int = 0

    @property
    def typical_burst(self) -> int:
        return self.bytes // max(self.bursts, 1)

    def inefficiencies(self, needed: int | None) -> list[str]:
        """Return what is slow about a large kernel whose sizes are known."""
        if needed is None or self.bytes <= _LARGE:
            return []
        found = []
        if self.typical_burst < _SHORTEST_GOOD_BURST:
            found.append(f"bursts of {self.typical_burst} bytes")
        if (excess := self.bytes / max(needed, 1)) > _MOST_EXCESS:
            found.append(f"it moves {excess:.1f} times what it needs")
        return found

    def __str__(self) -> str:
        return (
            f"{in_bytes(self.bytes)} in {self.transfers} transfers, typically {self.typical_burst} "
            f"bytes a burst; {self.fills} fills, {self.vector_calls} vector calls, "
            f"{self.scalar_reads} scalar reads"
        )


def _source(value: str, made: Mapping[str, str]) -> str:
    source: str = _VALUE.findall(made[value])[0]
    return source


def _layout(value: str, made: Mapping[str, str]) -> tuple[list[int], list[int | None], int]:
    """Return sizes, strides and element bytes. A run-time size becomes that of its whole tile."""
    while made[value].startswith("memref.cast"):
        value = _source(value, made)
    axes, bits, strides = _MEMREF.findall(made[value])[-1]
    sizes = [0 if size == "?" else int(size) for size in axes.split("x")[:-1]]
    if 0 in sizes:
        whole = _layout(_source(value, made), made)[0]
        if groups := re.match(r"memref\.collapse_shape \S+ (\[.*?\]\])", made[value]):
            whole = [math.prod(whole[axis] for axis in group) for group in json.loads(groups[1])]
        while len(whole) > len(sizes):
            whole.remove(min(whole))
        whole = [1] * (len(sizes) - len(whole)) + whole
        sizes = [size or most for size, most in zip(sizes, whole, strict=True)]
    steps = [None if step == "?" else int(step) for step in strides.split(", ") if step]
    dense = (math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
    return sizes, steps or [*dense], math.ceil(int(bits) / 8)


def _run_length(sizes: list[int], steps: list[int | None]) -> int:
    run = 1
    for extent, step in zip(reversed(sizes), reversed(steps), strict=True):
        if extent != 1 and step != run:
            break
        run *= extent
    return run


def count_transfers(hivm: str, name: str) -> Transfers:
    """Count the vector core's transfers. A kernel with a matmul has a function for the cube too."""
    found = re.search(rf"func\.func @{name}(_mix_aiv)?\(", hivm)
    assert found is not None, f"the compiler's IR has no function {name}"
    head, *lines = hivm[found.start() :].splitlines()
    scalars = re.findall(r"(%arg\d+): i32", head)[:-_GRID_ARGUMENTS]
    numbers: dict[str, int] = dict.fromkeys(scalars, _RUN_TIME_SIZE)
    made: dict[str, str] = {}
    total, trips = Transfers(), {0: 1}
    for line in lines[: lines.index("  }")]:
        indent, text = len(line) - len(line.lstrip()), line.strip()
        result, _, text = text.partition(" = ") if text.startswith("%") else ("", "", text)
        trips = {depth: count for depth, count in trips.items() if depth < indent}
        times, values = math.prod(trips.values()), _VALUE.findall(text)
        known, op = [numbers.get(x) for x in values], text.split(" ")[0].removeprefix("arith.")
        made[result] = text
        numbers.pop(result, None)
        if constant := re.match(r"arith\.constant (-?\d+) :", text):
            numbers[result] = int(constant[1])
        elif op in ("extsi", "trunci", "index_cast") and known[0] is not None:
            numbers[result] = known[0]
        elif op in _ARITHMETIC and None not in known:
            numbers[result] = _ARITHMETIC[op](*(numbers[x] for x in values))
        elif op == "scf.for":  # One that starts at the program's id counts for all programs.
            start, stop, step = known[1:4]
            trips[indent] = math.ceil(((stop or 1) - (start or 0)) / (step or 1))
        elif op == "memref.load" and "<gm>" in text:
            total.scalar_reads += times
        elif call := re.search(r"call @(load_gm_to_ubuf|store_ubuf_to_gm)?", text):
            if not call[1]:
                total.vector_calls += times
                continue
            is_load = call[1].startswith("load")
            sizes, steps, element = _layout(values[not is_load], made)
            total.transfers += times
            total.bytes += times * math.prod(sizes) * element
            total.bursts += times * math.prod(sizes) // _run_length(sizes, steps)
            total.fills += times * (is_load and known[2] == _PAD_WITH_VALUE)
    return total
