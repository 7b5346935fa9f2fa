"""The cost model, which decides between plans. It gives estimates, never measurements.

`docs/estimates.md` has the source of each figure, and the model's error on a published trace.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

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
        """Host and device overlap, but a rule cannot see which of them the whole call waits for."""
        return self.device_us + self.host_us

    def __str__(self) -> str:
        launches = f"{self.launches} launch{'es' * (self.launches != 1)}"
        return f"{launches} moving {in_bytes(self.moved)} in an estimated {self.us:.0f} us"


@dataclass(frozen=True)
class Speeds:
    """Rates are for a microsecond, as reached and not as specified."""

    bandwidth: float
    f16_flops: float
    bf16_flops: float
    f32_flops: float
    launch_us: float = 1.5
    """The shortest kernel, on the device."""
    call_us: float = 12.1
    """The host's time to enqueue a library's operator."""
    kernel_us: float = 23.7
    """The same for a generated kernel."""
    view_us: float = 1.5
    """The same for a view or an allocation."""
    kernel_share: float = 0.9
    """Of the bandwidth, what a generated kernel reaches."""
    attention_share: float = 0.46
    """Of the rate of a product, what attention reaches."""
    shortest_burst: int = 138
    """The bytes that could move in the time of any shorter run of memory."""
    transfer_us: float = 0.0115
    """For one core to start a transfer."""
    scalar_read_us: float = 0.136
    """For one core to read an address, and wait for it."""

    def memory_time(self, size: float) -> float:
        return size / self.bandwidth

    def matmul_time(self, flops: float, dtype: DType) -> float:
        rates = {
            DType.f16: self.f16_flops,
            DType.bf16: self.bf16_flops,
            DType.i8: 2 * self.f16_flops,
        }
        return flops / rates.get(dtype, self.f32_flops)

    def call(self, moved: int, compute_time: float = 0) -> Cost:
        """Of a library's operator. Its transfers overlap its arithmetic."""
        return Cost(
            1, moved, self.launch_us + max(self.memory_time(moved), compute_time), self.call_us
        )

    def kernel(self, moved: int, busy_us: float) -> Cost:
        return Cost(1, moved, self.launch_us + busy_us / self.kernel_share, self.kernel_us)

    def replayed(self) -> Speeds:
        return replace(self, call_us=_REPLAY_US, kernel_us=_REPLAY_US, view_us=0)


_REPLAY_US = 0.3
_TERA = 1e6
"""A second's, in a microsecond."""
_BANDWIDTH_REACHED, _FLOPS_REACHED = 0.74, 0.82


def ascend(terabytes: float, *teraflops: float) -> Speeds:
    """From a chip's specified peaks: of its memory, and of products in f16, bf16 and f32."""
    f16, bf16, f32 = (peak * _TERA * _FLOPS_REACHED for peak in teraflops)
    return Speeds(terabytes * _TERA * _BANDWIDTH_REACHED, f16, bf16, f32)


_CACHED: dict[str, Any] = {
    "shortest_burst": 1,
    "transfer_us": 0,
    "scalar_read_us": 0,
    "kernel_share": 1,
}
CPU = Speeds(0.02 * _TERA, 0.1 * _TERA, 0.1 * _TERA, 0.1 * _TERA, 0, 3, 3, 1, **_CACHED)
CUDA = replace(ascend(2.0, 312, 312, 19.5), call_us=6, kernel_us=10, view_us=1, **_CACHED)
"""These two are round figures for a small server and an A100, held against no trace."""
