"""The description of each machine.

A pass asks a target for a capability. Only the inventory reads its device and its series.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ascir.dialects.kernel import FUNCTIONS
from ascir.errors import AscirError, suggestion
from ascir.hosts import refuse_first_generation
from ascir.ir import DType
from ascir.targets import timing
from ascir.targets.timing import Speeds


@dataclass(frozen=True)
class KernelSupport:
    """What generated kernels may do on a target."""

    language: Literal["triton", "c"]
    moves: frozenset[DType]
    """The dtypes that a kernel may load, select between and store."""
    computes: frozenset[DType]
    """The dtypes in which it may do arithmetic, compare and cast."""
    max_tile: int
    """The most elements in one tile."""
    shares_launches: bool = True
    """Whether unrelated small kernels are worth merging, though each merger must be built."""
    max_operands: int = 40
    max_operations: int = 400
    """A cap on a kernel's code after its loops are rolled, which bounds the time to build it."""
    slow_functions: frozenset[str] = frozenset()
    """The primitives that ATen computes faster than a kernel does."""
    prefers_unrolled_sums: bool = False
    """Whether the compiler vectorises an unrolled sum better than a loop."""
    has_tiles: bool = True
    """Whether the language computes on tiles, in a grid. Otherwise threads loop over scalars."""
    divides_exactly: bool = False
    """Whether integer division is exact over all of int64."""
    gathers_tiles: bool = False
    """Whether one load may gather several rows. Ascend would read them unmasked, as scalars."""
    batches_lookups: bool = True
    """Whether a kernel that loops over the ids of many tables is used in place of the library."""
    can_raise: bool = False
    """Whether a kernel reports a bad index itself. Otherwise it sets flags for the host to read."""
    miscompiles_stride_two: bool = False
    """Whether the compiler takes any constant stride of 2 for an interleaved pair of accesses."""
    saturates_int8: bool = False
    """Whether a cast to int8 should saturate, because one that wraps fills the buffer."""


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
    """The bytes of on-chip memory in a vector core."""
    reserved_buffer: int = 0
    """The part of it that the compiler keeps for itself."""
    alignment: int = 1
    """The bytes to which each row of a tile is padded in that memory."""
    for_capture: bool = False
    """Whether the program will be replayed as a graph, which rules out some vendor calls."""
    ranks: int = 2
    """The ranks that a collective is estimated for. A program's own groups may have more."""
    lacks: frozenset[str] = frozenset()
    """The operators that the installed torch_npu is too old for, where that is known."""

    has_vendor_library: bool = False
    """Whether torch_npu supplies the fused operators, attention among them, in place of ATen."""
    has_private_formats: bool = False
    """Whether the library may hold a tensor in a blocked format, such as NZ."""
    has_exact_strides: bool = False
    """Whether a new tensor is known to lie in memory as its predicted strides say."""
    copies_strided_operands: bool = False
    """Whether each operator of the library first copies an operand that is not contiguous."""
    has_cheap_dispatch: bool = False
    """Whether a matmul of a high rank costs the host less than the views that would flatten it."""
    has_packed_matmul: bool = False
    """Whether a library packs f32 weights ahead of time, and fuses the activation."""
    has_general_matmuls: bool = True
    """Whether the int8 and grouped matmuls take any number of rows, and wait for no transfer."""
    has_general_sdpa: bool = False
    """Whether torch's attention fuses any dtype, grouped heads and a mask, as an additive bias."""
    replays_rng: bool = True
    """Whether a captured graph draws new random numbers at each replay."""

    chip: Speeds = timing.CPU

    def __str__(self) -> str:
        return self.name

    @cached_property
    def speeds(self) -> Speeds:
        return self.chip.replayed() if self.for_capture else self.chip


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
    miscompiles_stride_two=True,
    saturates_int8=True,
)
_C_KERNELS = KernelSupport(
    "c",
    moves=_PLAIN,
    computes=_PLAIN,
    max_tile=2048,
    shares_launches=False,
    slow_functions=frozenset(name for name, f in FUNCTIONS.items() if f.is_slow_in_c),
    prefers_unrolled_sums=True,
    has_tiles=False,
    divides_exactly=True,
    gathers_tiles=True,
    can_raise=True,
)
_24_CORES = timing.ascend(1.76, 376, 354, 99.5)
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
    has_vendor_library=True,
    has_private_formats=True,
    copies_strided_operands=True,
    replays_rng=False,
    chip=timing.ascend(1.76, 313, 295, 83),
)
_ASCEND_950_CORES = {
    56: "PR_9579 PR_957a PR_957b PR_957c PR_957d DT_9571 DT_9572 DT_9573 DT_9574 DT_9575 DT_9576 "
    "DT_9577 DT_9578",
    64: "PR_9589 PR_958a PR_958b PR_958c PR_958d DT_9581 DT_9582 DT_9583 DT_9584 DT_9585 DT_9586 "
    "DT_9587 DT_9588",
    72: "PR_9599 PR_959a PR_959b DT_9591 DT_9592 DT_9595 DT_9596 DT_95A1 DT_95A2",
    16: "DT_950x DT_950y",
    8: "PR_950z",
}
_VECTOR_CORES = {
    **dict.fromkeys(("Ascend910B1", "Ascend910B2", "Ascend910B2C"), 48),
    **{f"Ascend910_93{n}": 48 for n in (81, 82, 91, 92)},
    **{f"Ascend950{n}": cores for cores, names in _ASCEND_950_CORES.items() for n in names.split()},
}
"""The number of vector cores of each SoC that may differ from its family."""
_CHIPS = {
    "Ascend910B4": timing.ascend(0.88, 280, 246, 75),
    **dict.fromkeys(("Ascend910B4-1", "Ascend910B4_1"), timing.ascend(1.76, 280, 246, 75)),
}

TARGETS = {
    target.name: target
    for target in (
        _ASCEND_910B,
        replace(
            _ASCEND_910B,
            name="ascend910_93",
            series="A3",
            socs=tuple(f"Ascend910_93{n}" for n in (62, 63, 72, 81, 82, 91, 92)),
            chip=timing.ascend(1.76, 280, 246, 75, links=timing.SWITCHED),
        ),
        replace(
            _ASCEND_910B,
            name="ascend950",
            series="950",
            socs=tuple(soc for soc in _VECTOR_CORES if soc.startswith("Ascend950")),
            vector_cores=56,
            unified_buffer=256 * 1024,
            reserved_buffer=8 * 1024,
            # The Atlas 350's, with HF32 for f32. No figure for its links is published.
            chip=timing.ascend(1.54, 378, 378, 189, links=timing.SWITCHED),
        ),
        replace(
            _ASCEND_910B,
            name="ascend310p",
            dtypes=_PLAIN - {DType.bf16},
            kernels=None,
            series="310P",
            socs=tuple(f"Ascend310P{n}" for n in (1, 2, 3, 4, 5, 7)),
            vector_cores=8,
            unified_buffer=256 * 1024,
            chip=timing.ascend(0.2, 70, 70, 18, links=timing.PCIE),
        ),
        Target(
            "cuda",
            "cuda",
            _EVERY,
            KernelSupport("triton", _PLAIN, _PLAIN, max_tile=1024, batches_lookups=False),
            has_general_matmuls=False,
            chip=timing.CUDA,
        ),
        Target(
            "cpu",
            "cpu",
            _EVERY,
            _C_KERNELS,
            has_exact_strides=True,
            has_cheap_dispatch=True,
            has_packed_matmul=True,
            has_general_sdpa=True,
        ),
    )
}


def _soc_target(family: Target, soc: str) -> Target:
    """Return the family's target with one SoC's own cores and speeds."""
    cores = _VECTOR_CORES.get(soc, family.vector_cores)
    chip = _24_CORES if cores == 48 else _CHIPS.get(soc, family.chip)
    chip = replace(chip, links=family.chip.links)
    return replace(family, name=soc.lower(), socs=(soc,), vector_cores=cores, chip=chip)


_BY_NAME = TARGETS | {
    soc.lower(): _soc_target(family, soc) for family in TARGETS.values() for soc in family.socs
}


def find_target(name: str) -> Target:
    """Return a target by its name or its SoC's, in any letter case, with or without `Ascend`."""
    if not isinstance(name, str):
        raise AscirError(f"a target is a name such as 'ascend910b', not {name!r}")
    spelled = name.lower().replace(" ", "")
    if found := _BY_NAME.get(spelled) or _BY_NAME.get(f"ascend{spelled}"):
        return found
    if re.fullmatch(r"(ascend)?950(pr|dt)(_\w+)?", spelled):  # torch_npu takes any such name too.
        return TARGETS["ascend950"]
    if spelled in ("npu", "ascend"):
        families = ", ".join(target.name for target in TARGETS.values() if target.series)
        raise AscirError(f"unknown target '{name}'; name the kind of NPU: {families}")
    names_soc = any(spelled.startswith(t.name) for t in TARGETS.values() if t.socs)
    raise AscirError(
        f"unknown target '{name}'{suggestion(spelled, _BY_NAME if names_soc else TARGETS)}"
    )


def target_of_soc(soc: str) -> Target:
    """Return the target for a name that a device reports, where `Ascend910B` is an older chip."""
    refuse_first_generation(soc)
    is_unlisted_950 = soc.startswith("Ascend950") and soc.lower() not in _BY_NAME
    return TARGETS["ascend950"] if is_unlisted_950 else find_target(soc)
