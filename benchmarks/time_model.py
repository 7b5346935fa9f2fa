"""Compares the cost model with a profile of a real device.

python -m benchmarks.time_model kernel_details.csv Ascend910B2
"""

import argparse
import collections
import csv
import math
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

from ascir.analysis.contents import Band
from ascir.ir import DType
from ascir.targets.catalog import find_target
from ascir.targets.timing import Speeds
from ascir.targets.work import share_inside

_DTYPES = {
    "FLOAT": DType.f32,
    "FLOAT16": DType.f16,
    "DT_BF16": DType.bf16,
    "BOOL": DType.bool,
    "INT64": DType.i64,
    "INT32": DType.i32,
    "UINT8": DType.u8,
}
# The model has no figure for these units, or the profile gives no size to work from.
_LEFT_OUT = ("AI_CPU", "DSA_SQE", "HCCL", "COMMUNICATION", "MemSet")
_PICKS = ("GatherV2", "Index", "Slice", "StridedSliceD", "AsStrided")
_FILLS = ("ZerosLike", "OnesLike")
Tensors = list[tuple[list[int], DType]]


def _tensors(row: Mapping[str, str], side: str) -> Tensors:
    shapes, dtypes = (row[f"{side} {x}"].strip('"').split(";") for x in ("Shapes", "Data Types"))
    return [
        ([int(size) for size in shape.split(",")], _DTYPES[dtype])
        for shape, dtype in zip(shapes, dtypes, strict=False)
        if shape[:1].isdigit() and dtype in _DTYPES
    ]


def _bytes(tensors: Tensors) -> int:
    return sum(math.prod(shape) * dtype.size for shape, dtype in tensors)


def estimated_us(row: Mapping[str, str], speeds: Speeds) -> float:
    kind, inputs, outputs = row["Type"], _tensors(row, "Input"), _tensors(row, "Output")
    moved, computing = _bytes(inputs + outputs), 0.0
    if kind in _PICKS or kind in _FILLS:
        moved = _bytes(outputs) * (1 + (kind in _PICKS))
    elif "MatMul" in kind:
        (left, dtype), (right, _), (result, _) = *inputs[:2], outputs[0]
        inner = math.sqrt(math.prod(left[-2:]) * math.prod(right[-2:]) / math.prod(result[-2:]))
        computing = speeds.matmul_time(2 * math.prod(result) * inner, dtype)
    elif kind.startswith("FlashAttentionScore"):  # In the SBH layout; the fixed mask means causal.
        (query, dtype), (key, _) = inputs[:2]
        is_causal = ([2048, 2048], DType.bool) in inputs
        share = share_inside(Band(None, 0 if is_causal else None), query[0], key[0])
        products = 5 if kind.endswith("Grad") else 2
        flops = 2 * products * math.prod(query) * key[0] * share
        computing = speeds.matmul_time(flops, dtype) / speeds.attention_share
    return speeds.call(moved, computing).device_us


def _launches(path: Path, speeds: Speeds) -> Iterator[tuple[float, float, int]]:
    """For each distinct launch: its estimate, its median time, and how often it ran."""
    timed = collections.defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["Type"] not in _LEFT_OUT and row["Accelerator Core"] not in _LEFT_OUT:
                time = float(row.get("Duration(us)") or row["Median(us)"])
                key = (
                    row["Type"],
                    row["Input Shapes"],
                    row["Output Shapes"],
                    estimated_us(row, speeds),
                )
                timed[key] += [time] * int(row.get("Launches", 1))
    return ((key[-1], statistics.median(times), len(times)) for key, times in timed.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path)
    parser.add_argument("soc")
    options = parser.parse_args()
    launches = list(_launches(options.profile, find_target(options.soc).speeds))
    errors = [abs(estimate / time - 1) for estimate, time, _ in launches]
    weighted = [
        error for error, (*_, count) in zip(errors, launches, strict=True) for _ in range(count)
    ]
    estimated, measured = (sum(x[side] * x[2] for x in launches) for side in (0, 1))
    print(f"{len(launches)} distinct launches, {len(weighted)} in all")
    print(f"median error of the distinct: {statistics.median(errors):.0%}")
    print(f"median error of all: {statistics.median(weighted):.0%}")
    print(f"90th percentile of the distinct: {statistics.quantiles(errors, n=10)[-1]:.0%}")
    print(f"sum: {estimated / measured - 1:+.0%}")


if __name__ == "__main__":
    main()
