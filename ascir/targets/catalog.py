"""What the compiler knows of each machine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ascir.dialects.dtypes import DType
from ascir.errors import AscirError, suggestion


@dataclass(frozen=True)
class KernelSupport:
    """What generated kernels may do on a target."""

    language: Literal["triton", "c"]
    moves: frozenset[DType]
    """The dtypes that a kernel may load, select between and store."""
    computes: frozenset[DType]
    """The dtypes in which it may do arithmetic, compare and cast."""
    max_tile: int
    """Elements in one piece of work."""
    launch_cost: int
    """The bytes that the device could move in the time of one launch. A rough figure."""
    slow_functions: frozenset[str] = frozenset()
    """Scalar functions that ATen computes so much faster that fusing them loses."""
    shares_launches: bool = True
    """Whether unrelated small kernels are worth merging, though each merger must be built."""
    max_operands: int = 40
    max_operations: int = 400
    """A cap on a kernel's code after its loops are rolled, which bounds the time to build it."""


@dataclass(frozen=True)
class Target:
    name: str
    device: str
    """The torch device type."""
    dtypes: frozenset[DType]
    kernels: KernelSupport | None = None
    series: str | None = None
    """The vendor's name for the product line, by which its manuals list what is supported."""
    socs: tuple[str, ...] = ()
    vector_cores: int | None = None
    """A kernel launches at most this many programs, each with a loop inside."""
    unified_buffer: int | None = None
    """Bytes of on-chip memory in a vector core."""
    alignment: int = 1
    """Bytes to which each row of a tile is padded in that memory."""
    for_capture: bool = False
    """Whether the program will be replayed as a graph, which rules out some vendor calls."""

    def __str__(self) -> str:
        return self.name


_EVERY = frozenset(DType)
_HALF = frozenset({DType.f16, DType.bf16})
_INTEGERS = frozenset({DType.u8, DType.i8, DType.i16, DType.i32, DType.i64})
_PLAIN = _INTEGERS | _HALF | {DType.bool, DType.f32, DType.f64}

_ASCEND_KERNELS = KernelSupport(
    "triton",
    # The compiler rejects fp64, the manual excludes unsigned types, and int64 runs as scalars.
    moves=_PLAIN - {DType.f64, DType.u8, DType.i64},
    computes=_HALF | {DType.bool, DType.f32, DType.i32},
    max_tile=16384,
    launch_cost=8 << 20,  # 10 us at 800 GB/s
)
_ASCEND_910B = Target(
    "ascend910b",
    "npu",
    _PLAIN | {DType.c64},
    _ASCEND_KERNELS,
    series="A2",
    socs=tuple(f"Ascend910B{n}" for n in ("1", "2", "2C", "3", "4", "4-1", "4_1")),
    vector_cores=40,
    unified_buffer=192 * 1024,
    alignment=32,
)
_48_CORE_SOCS = (
    *("Ascend910B1", "Ascend910B2", "Ascend910B2C"),
    *("Ascend910_9381", "Ascend910_9382", "Ascend910_9391", "Ascend910_9392"),
)

TARGETS = {
    target.name: target
    for target in (
        _ASCEND_910B,
        replace(
            _ASCEND_910B,
            name="ascend910_93",
            series="A3",
            socs=tuple(f"Ascend910_93{n}" for n in (62, 63, 72, 81, 82, 91, 92)),
        ),
        Target(
            "ascend310p",
            "npu",
            _PLAIN - {DType.bf16},
            series="310P",
            socs=tuple(f"Ascend310P{n}" for n in (1, 2, 3, 4, 5, 7)),
            vector_cores=8,
            unified_buffer=256 * 1024,
            alignment=32,
        ),
        Target(
            "cuda",
            "cuda",
            _EVERY,
            KernelSupport("triton", _PLAIN, _PLAIN, max_tile=1024, launch_cost=8 << 20),
        ),
        Target(
            "cpu",
            "cpu",
            _EVERY,
            KernelSupport(
                "c",
                _PLAIN,
                _PLAIN,
                2048,
                64 << 10,
                frozenset({"log", "sin", "cos"}),
                shares_launches=False,
            ),
        ),
    )
}


def _soc_target(family: Target, soc: str) -> Target:
    """A family's name promises the cores that all its members have; a SoC's name, its own."""
    cores = 48 if soc in _48_CORE_SOCS else family.vector_cores
    return replace(family, name=soc.lower(), socs=(soc,), vector_cores=cores)


_BY_NAME = TARGETS | {
    soc.lower(): _soc_target(family, soc) for family in TARGETS.values() for soc in family.socs
}


def find_target(name: str) -> Target:
    """A target by its name or its SoC's, in any letter case, with or without `Ascend`."""
    if not isinstance(name, str):
        raise AscirError(f"a target is a name such as 'ascend910b', not {name!r}")
    spelled = name.lower().replace(" ", "")
    if found := _BY_NAME.get(spelled) or _BY_NAME.get(f"ascend{spelled}"):
        return found
    if spelled in ("npu", "ascend"):
        families = ", ".join(target.name for target in TARGETS.values() if target.series)
        raise AscirError(f"unknown target '{name}'; name the kind of NPU: {families}")
    names_soc = any(spelled.startswith(t.name) for t in TARGETS.values() if t.socs)
    raise AscirError(
        f"unknown target '{name}'{suggestion(spelled, _BY_NAME if names_soc else TARGETS)}"
    )
