"""This module defines the element types, and how a Python number rounds to each."""

from __future__ import annotations

import math
import struct
from enum import Enum
from functools import cached_property


class DType(Enum):
    """An element type, named as in the IR: `DType.f16`, `DType.i64`, `DType.bool` and so on."""

    bool = ("bool", "bool", 1)
    u8 = ("uint8", "unsigned", 1)
    u16 = ("uint16", "unsigned", 2)
    u32 = ("uint32", "unsigned", 4)
    u64 = ("uint64", "unsigned", 8)
    i8 = ("int8", "signed", 1)
    i16 = ("int16", "signed", 2)
    i32 = ("int32", "signed", 4)
    i64 = ("int64", "signed", 8)
    f16 = ("float16", "float", 2)
    bf16 = ("bfloat16", "float", 2)
    f32 = ("float32", "float", 4)
    f64 = ("float64", "float", 8)
    c32 = ("complex32", "complex", 4)
    c64 = ("complex64", "complex", 8)
    c128 = ("complex128", "complex", 16)
    f8e4m3fn = ("float8_e4m3fn", "packed", 1)
    f8e4m3fnuz = ("float8_e4m3fnuz", "packed", 1)
    f8e5m2 = ("float8_e5m2", "packed", 1)
    f8e5m2fnuz = ("float8_e5m2fnuz", "packed", 1)
    f8e8m0fnu = ("float8_e8m0fnu", "packed", 1)
    f4e2m1fn_x2 = ("float4_e2m1fn_x2", "packed", 1)

    def __init__(self, torch_name: str, kind: str, size: int) -> None:
        self.torch_name = torch_name
        self.kind = kind
        self.size = size
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_half = self.is_float and size == 2

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__
    __hash__ = object.__hash__  # Enum's own is written in Python.

    @property
    def arithmetic(self) -> DType:
        """The type in which eager computes on elements of this type."""
        return DType.f32 if self.is_half else self

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest element."""
        if not self.is_integer:
            return (0, 1) if self is DType.bool else (-math.inf, math.inf)
        low = -(1 << (8 * self.size - 1)) if self.kind == "signed" else 0
        return low, low + (1 << (8 * self.size)) - 1


def represent(value: object, dtype: DType) -> bool | int | float | None:
    """Return the element that a Python number becomes, or None if that is not plain rounding."""
    if not isinstance(value, int | float):
        return None
    if dtype is DType.bool:
        return bool(value)
    if dtype.is_float:
        # Eager may or may not take an integer through f64, which matters if that lands on a tie.
        near = float(value)
        sides = (math.nextafter(near, side) for side in (-math.inf, math.inf))
        is_lossy = isinstance(value, int) and near != value and dtype is not DType.f64
        if is_lossy and len({_round(side, dtype) for side in sides}) > 1:
            return None
        return _round(near, dtype)
    if dtype.is_integer and isinstance(value, int):
        return int(value) if dtype.limits[0] <= value <= dtype.limits[1] else None
    return None


def _round(value: float, dtype: DType) -> float:
    if dtype is DType.f64 or not math.isfinite(value):
        return value
    try:
        single = struct.pack("<f", value)
        if dtype is DType.bf16:
            bits = int.from_bytes(single, "little")
            single = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).to_bytes(4, "little")
        (value,) = struct.unpack("<f", single)
        if dtype is DType.f16:
            (value,) = struct.unpack("<e", struct.pack("<e", value))
    except OverflowError:
        return math.copysign(math.inf, value)
    return float(value)
