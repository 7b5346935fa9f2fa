"""The cost model, which decides between plans. It gives estimates, never measurements.

`docs/estimates.md` has the source of each figure, and the model's error on a published trace.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ascir.ir import DType
from ascir.report import in_bytes


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    moved: int = 0
    device_us: float = 0
    host_us: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.launches + other.launches,
            self.moved + other.moved,
            self.device_us + other.device_us,
            self.host_us + other.host_us,
        )

    @property
    def us(self) -> float:
        """The sum of both times. They overlap, but a rule cannot see which the call waits for."""
        return self.device_us + self.host_us

    def __str__(self) -> str:
        launches = f"{self.launches} {'launch' if self.launches == 1 else 'launches'}"
        return f"{launches} moving {in_bytes(self.moved)} in an estimated {self.us:.0f} us"


@dataclass(frozen=True)
class Links:
    """The connections among the cards of one host. A share is the bytes that one rank owns."""

    bandwidth: float
    """The bytes per microsecond that an all-gather reaches among eight cards."""
    is_mesh: bool = False
    """Whether each pair has a link of its own, so that fewer cards get less."""
    gather_us: tuple[float, float] = (6.7, 70)
    """The latency of an all-gather, for a small share and for a large one."""
    scatter_us: tuple[float, float] = (8.1, 100)

    def _time(
        self, latencies: tuple[float, float], share: float, ranks: int, reach: float
    ) -> float:
        bandwidth = self.bandwidth * (min(ranks - 1, 7) / 7 if self.is_mesh else 1)
        return latencies[share >= _LARGE_SHARE] + (ranks - 1) * share / (bandwidth * reach)

    def all_gather(self, share: float, ranks: int) -> float:
        return self._time(self.gather_us, share, ranks, 1)

    def all_reduce(self, size: float, ranks: int) -> float:
        """Return the time of a reduce-scatter and an all-gather."""
        share = size / ranks
        return self._time(self.scatter_us, share, ranks, _SCATTER_REACH) + self.all_gather(
            share, ranks
        )


_LARGE_SHARE, _SCATTER_REACH = 1 << 20, 0.85
_GIGA, _LINK_REACHED = 1e3, 0.7
MESH = Links(196 * _GIGA * _LINK_REACHED, is_mesh=True)
SWITCHED = Links(200 * _GIGA)
PCIE = Links(64 * _GIGA * _LINK_REACHED)


@dataclass(frozen=True)
class Speeds:
    """A chip's rates per microsecond and its latencies, as reached and not as specified."""

    bandwidth: float
    f16_flops: float
    bf16_flops: float
    f32_flops: float
    launch_us: float = 1.5
    """The device's time for the shortest kernel."""
    call_us: float = 12.1
    """The host's time to enqueue a library's operator."""
    kernel_us: float = 23.7
    """The host's time to enqueue a generated kernel."""
    view_us: float = 1.5
    """The host's time for a view or an allocation."""
    kernel_share: float = 0.9
    """The share of the bandwidth that a generated kernel reaches."""
    attention_share: float = 0.46
    """The share of a matmul's rate that attention reaches."""
    shortest_burst: int = 138
    """The bytes that could move in the time of any shorter run of memory."""
    transfer_us: float = 0.0115
    """The time for one core to start a transfer."""
    scalar_read_us: float = 0.136
    """The time for one core to read an address, and wait for it."""
    links: Links = MESH

    def memory_time(self, size: float) -> float:
        return size / self.bandwidth

    def matmul_time(self, flops: float, dtype: DType) -> float:
        f16, bf16 = self.f16_flops, self.bf16_flops
        rates = {
            DType.f16: f16,
            DType.bf16: bf16,
            **dict.fromkeys((DType.i8, DType.u8, DType.f8e4m3fn), 2 * f16),
        }
        return flops / rates.get(dtype, self.f32_flops)

    def call(self, moved: int, compute_time: float = 0) -> Cost:
        """Return the cost of a library's operator, whose transfers overlap its arithmetic."""
        return Cost(
            1, moved, self.launch_us + max(self.memory_time(moved), compute_time), self.call_us
        )

    def kernel(self, moved: int, busy_us: float) -> Cost:
        return Cost(1, moved, self.launch_us + busy_us / self.kernel_share, self.kernel_us)

    def replayed(self) -> Speeds:
        return replace(self, call_us=_REPLAY_US, kernel_us=_REPLAY_US, view_us=0)


_REPLAY_US = 0.3
_TERA = 1e6
"""A rate of 10^12 a second, per microsecond."""
_BANDWIDTH_REACHED, _FLOPS_REACHED = 0.74, 0.82


def ascend(terabytes: float, *teraflops: float, links: Links = MESH) -> Speeds:
    """Return the speeds for a chip's peak bandwidth, and its peak matmuls in f16, bf16 and f32."""
    f16, bf16, f32 = (peak * _TERA * _FLOPS_REACHED for peak in teraflops)
    return Speeds(terabytes * _TERA * _BANDWIDTH_REACHED, f16, bf16, f32, links=links)


def _with_caches(speeds: Speeds) -> Speeds:
    """Return the speeds of a chip whose caches hide short transfers and scalar reads."""
    return replace(speeds, shortest_burst=1, transfer_us=0, scalar_read_us=0, kernel_share=1)


# These are round figures for a small server and an A100, held against no trace.
_GLOO = Links(2 * _GIGA, gather_us=(100, 100), scatter_us=(100, 100))
CPU = _with_caches(
    Speeds(0.02 * _TERA, 0.1 * _TERA, 0.1 * _TERA, 0.1 * _TERA, 0, 3, 3, 1, links=_GLOO)
)
CUDA = _with_caches(
    replace(ascend(2.0, 312, 312, 19.5, links=SWITCHED), call_us=6, kernel_us=10, view_us=1)
)
