"""Reads and plans int4 in Huawei's order: eight along the last axis in an i32, the lowest first."""

from ascir.dialects.torch import build
from ascir.ir import Device, DType, TensorType, Term

PER_WORD = 8
_SHIFTS = {"start": 28, "end": -4, "step": -4}


def unpacked(words: Term) -> Term:
    """Plan the levels in i8. Each is moved to the top of its word, and back with its sign."""
    kind = TensorType.of((PER_WORD,), DType.i32)
    shifts = build.aten(
        "arange.start_step", **_SHIFTS, dtype=DType.i32, device=Device(), gives=kind
    )
    kind = TensorType.of((*words.shape, PER_WORD), DType.i32)
    top = build.aten(
        "__lshift__.Tensor", build.reshape(words, (*words.shape, 1)), shifts, gives=kind
    )
    levels = build.aten("__rshift__.Scalar", top, 28, gives=kind)
    return build.cast(
        build.reshape(levels, (*words.shape[:-1], PER_WORD * words.shape[-1])), DType.i8
    )


def _before(x: Term, *keys: str) -> Term:
    """Return what the tensor is made from by these operations, on signed integers."""
    while (made := x.definition) and made[0] in keys and x.dtype.kind == "signed":
        x = made[1]["self"]
    return x


def words_of(levels: Term) -> Term | None:
    """Return what `unpacked` would take to give these levels, if the program has it."""
    down = _before(levels, "aten.reshape", "aten.contiguous", "aten._to_copy").definition
    if not down or down[0] != "aten.__rshift__.Scalar" or down[1]["other"] != 28:
        return None
    up = down[1]["self"].definition
    if not up or up[0] != "aten.__lshift__.Tensor" or down[1]["self"].dtype is not DType.i32:
        return None
    column, shifts = up[1]["self"], up[1]["other"].definition
    if not shifts or shifts[0] != "aten.arange.start_step":
        return None
    *outer, count = (words := _before(column, "aten.reshape")).shape or (0,)
    fits = column.shape == (*words.shape, 1) and levels.shape == (*outer, PER_WORD * count)
    is_in_order = all(shifts[1][name] == x for name, x in _SHIFTS.items())
    return words if fits and is_in_order and words.dtype is DType.i32 else None
